"""The values of the config key `shape`: families of fixed vectors and of priors, for θ or σ.

The parameters of each builder, after k, are the config keys of its shape. Of a shape's `exclusive_keys` only
one is given and the others default to 0, so a builder sums them. A `Vector` has `head_count` values evenly
spaced from `first` to `last`, followed by copies of `rest`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from riskmc.errors import RiskmcError, format_number
from riskmc.estimators.base import Parameter
from riskmc.models.distributions import Prior
from riskmc.models.vector import Vector

MAX_SHAPE_VALUE = 1e100
# Each is Parameter(default, low, high). A default of None makes the key required, except in `exclusive_keys`.
REQUIRED_REAL = Parameter(None, -MAX_SHAPE_VALUE, MAX_SHAPE_VALUE)
REQUIRED_NONNEGATIVE = Parameter(None, 0, MAX_SHAPE_VALUE)
LOCATION = Parameter(0, -MAX_SHAPE_VALUE, MAX_SHAPE_VALUE)
SCALE = Parameter(1, 0, MAX_SHAPE_VALUE)
POSITIVE_SCALE = Parameter(1, 1 / MAX_SHAPE_VALUE, MAX_SHAPE_VALUE)
ALPHA_OR_BETA = Parameter(None, 1e-3, 1e9)  # The shape parameters of the gamma and beta distributions.
DEGREES_OF_FREEDOM = Parameter(None, 0, 1e9)


@dataclass(frozen=True)
class Shape:
    """A family of fixed vectors or of priors."""

    summary: str
    """The description in `riskmc list`."""
    build: Callable[..., Vector | Prior] | None = None
    """A function of k and the parameters. None if `ShapeTable` builds the shape from TOML lists or a file."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    exclusive_keys: tuple[str, ...] = ()
    """The parameters of which exactly one must be given."""
    is_prior: bool = False


def _build_constant(k: int, value: float = 0, norm: float = 0, total: float = 0) -> Vector:
    """Return a vector of equal coordinates, with the given value, norm or total."""
    return Vector(k, rest=value + norm / math.sqrt(k) + total / k)


def _build_spike(k: int, rest: float, norm: float = 0, total: float = 0) -> Vector:
    """Return a vector with `norm` or `total` in the first coordinate, and `rest` in the others."""
    return Vector(k, head_count=1, first=norm + total, last=norm + total, rest=rest)


def _build_sparse(k: int, count: float, value: float, rest: float) -> Vector:
    """Return a vector with `value` in the first `count` coordinates, and `rest` in the others."""
    if count != round(count) or count > k:
        raise RiskmcError(f"count must be an integer from 0 to k = {k}; got {format_number(count)}.")
    return Vector(k, head_count=int(count), first=value, last=value, rest=rest)


def _build_linear(k: int, low: float, high: float) -> Vector:
    """Return a vector that is evenly spaced from `low` to `high`."""
    return Vector(k, head_count=k, first=low, last=high if k > 1 else low)


def _build_normal(k: int, mean: float, sd: float) -> Prior:
    """Return a normal prior."""
    return Prior("normal", (mean, sd))


def _build_laplace(k: int, mean: float, scale: float) -> Prior:
    """Return a Laplace prior."""
    return Prior("laplace", (mean, scale))


def _build_student_t(k: int, df: float, mean: float, scale: float) -> Prior:
    """Return a Student's t prior, which must have a finite variance."""
    if df <= 2:
        raise RiskmcError(
            f"df must be greater than 2; got {format_number(df)}. Otherwise the Bayes risk of a shrinkage "
            "estimator may not exist."
        )
    return Prior("student_t", (mean, scale, df))


def _build_uniform(k: int, low: float, high: float) -> Prior:
    """Return a uniform prior."""
    if low > high:
        raise RiskmcError(
            f"low must be at most high; got low = {format_number(low)} and high = {format_number(high)}."
        )
    return Prior("uniform", (low, high))


def _build_gamma(k: int, alpha: float, scale: float) -> Prior:
    """Return a gamma prior, which `Prior` parameterises by its mean and standard deviation."""
    return Prior("gamma", (alpha * scale, math.sqrt(alpha) * scale))


def _build_beta(k: int, alpha: float, beta: float) -> Prior:
    """Return a beta prior."""
    return Prior("beta", (alpha, beta))


SHAPES = {
    "constant": Shape(
        "every coordinate the same",
        _build_constant,
        {"value": REQUIRED_REAL, "norm": REQUIRED_NONNEGATIVE, "total": REQUIRED_REAL},
        exclusive_keys=("value", "norm", "total"),
    ),
    "spike": Shape(
        "norm or total in the first coordinate, rest in the others",
        _build_spike,
        {"norm": REQUIRED_NONNEGATIVE, "total": REQUIRED_REAL, "rest": LOCATION},
        exclusive_keys=("norm", "total"),
    ),
    "sparse": Shape(
        "count coordinates at value, the others at rest",
        _build_sparse,
        {"count": REQUIRED_NONNEGATIVE, "value": REQUIRED_REAL, "rest": LOCATION},
    ),
    "linear": Shape(
        "evenly spaced from low to high", _build_linear, {"low": REQUIRED_REAL, "high": REQUIRED_REAL}
    ),
    "values": Shape("values = [...], or file and column; sets k"),
    "normal": Shape("prior: N(mean, sd^2)", _build_normal, {"mean": LOCATION, "sd": SCALE}, is_prior=True),
    "laplace": Shape(
        "prior: density proportional to exp(-|theta - mean| / scale)",
        _build_laplace,
        {"mean": LOCATION, "scale": SCALE},
        is_prior=True,
    ),
    "student_t": Shape(
        "prior: mean + scale * t on df degrees, df > 2",
        _build_student_t,
        {"df": DEGREES_OF_FREEDOM, "mean": LOCATION, "scale": SCALE},
        is_prior=True,
    ),
    "uniform": Shape(
        "prior: uniform from low to high",
        _build_uniform,
        {"low": REQUIRED_REAL, "high": REQUIRED_REAL},
        is_prior=True,
    ),
    "gamma": Shape(
        "prior: gamma with shape alpha and mean alpha * scale",
        _build_gamma,
        {"alpha": ALPHA_OR_BETA, "scale": POSITIVE_SCALE},
        is_prior=True,
    ),
    "beta": Shape(
        "prior: beta, with mean alpha / (alpha + beta)",
        _build_beta,
        {"alpha": ALPHA_OR_BETA, "beta": ALPHA_OR_BETA},
        is_prior=True,
    ),
    "mixture": Shape(
        "prior: weights = [...], means = [...] and sds = [...] (default 0) of normal components",
        is_prior=True,
    ),
}
