"""Detection of an estimator's poles (singularities), which determine whether its loss has finite moments.

If the shift, estimate − x, grows like r⁻ᵖ at distance r from a set of codimension d, then a loss that grows
like |error|^q has a finite mean iff d > qp, and a finite variance iff d > 2qp. The order p is measured on a
geometric sequence of small radii. Only the *standard locations*, which `Pole.location` lists, are tested.
A *rule* is an estimator whose function maps one coordinate of x to its estimate.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from riskmc.arrays import FloatArray, IntArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.forms.user import UserEstimator, is_user_function
from riskmc.exact.call_budget import MIN_REPLICATES_FOR_FULL_POLE_SCREEN
from riskmc.exact.limited_evaluation import build_limited_evaluator
from riskmc.models.base import Batch

MAX_TEST_VECTOR_LENGTH = 200
"""The limit on the length of the x at which a user-defined estimator is tested.

A pole at the origin or mean matters only at small k, and a pole in one coordinate is detectable at any k.
"""

# The measurement of the order p. Slopes are those of log₁₀(shift) per decade of radius.
RADII = np.asarray(10.0 ** -np.arange(1, 12), np.float64)
SCREENING_RADII = RADII[[1, 5, 9]]
MIN_SCREENING_LOG_GROWTH = 0.3
"""There is no pole unless log₁₀(shift) grows by more than this over SCREENING_RADII."""
PRESCREENING_RADIUS = RADII[5]
MIN_PRESCREENING_SHIFT = 8
"""A short run tests a location only if the shift at that radius is not below this, in units of σ.

No coordinate of the test points exceeds 3, so a shrinkage estimator without a pole passes.
"""
SLOPE_WINDOW_DECADES = 3
INNER_WINDOW_RADII = RADII[5 : 6 + SLOPE_WINDOW_DECADES]
MAX_INNER_SLOPE_RANGE = 1e-3
"""If the slopes over INNER_WINDOW_RADII agree to this, the other radii are not evaluated."""
MIN_SLOPE = 0.05
MAX_SLOPE_RANGE = 0.03
"""The limit on the range of slopes in a window. Rounding error also grows, but with irregular slopes."""
CAP_TEST_RADII = np.array([RADII[5], 1e-20, 1e-60, 1e-153])
"""A pole is capped unless its growth continues over these radii. The last squared is about 1e-306."""
CAP_SLOPE_TOLERANCE = 0.02

# The search for the *support* of a pole: the coordinates that must all be near it.
SUPPORT_BLOCK_COUNT = 3
"""The number of blocks that are left out in turn. One of them is outside any support of two coordinates."""
MAX_SIZE_FOR_SINGLE_COORDINATES = 12
"""Once the support has been reduced to this size, each coordinate is left out in turn."""
MIN_RETAINED_SHIFT_FRACTION = 0.1
"""A block is outside the support if this fraction of the shift remains without it."""

# Importance sampling is used if θ is within these distances of the pole, in units of σ. At greater
# distances too few draws come near the pole to matter.
INFINITE_VARIANCE_RADIUS = 6
INFINITE_KURTOSIS_RADIUS = 4
WEIGHTED_VARIANCE_MARGIN = 0.99
"""The importance-weighted variance is treated as infinite if d ≤ qp + this.

The weighted loss behaves like r^(d − 1 − qp), so it is unbounded if d < qp + 1.
"""

type PoleKind = Literal["", "origin", "mean", "coordinate"]
type ShiftProfile = Callable[[np.float64], float]
"""The magnitude of the shift, as a function of the distance from a suspected pole."""

type _Path = Callable[[np.float64], FloatArray]
"""A point, as a function of its distance from a suspected pole."""


class _StandardLocation(NamedTuple):
    """A set at which a pole is suspected."""

    kind: PoleKind
    codimension: int
    path: _Path
    precise_path: _Path | None = None
    """A path that approaches the same set near 0, where floats resolve smaller distances."""


class Pole(NamedTuple):
    """A singularity of an estimator. The default value means that there is none.

    Attributes:
        location: "origin", "mean" (where all x are equal), "coordinate" (where some coordinates or one
            linear combination are fixed), or empty if there is no pole.
        codimension: The d of the module docstring.
        loss_order: The product qp: the loss grows like r^(−qp).
        is_capped: True if the growth stops very near the pole, as when 1e-12 is added to a divisor.
        is_at_standardized_mean: True if the pole is where all x/σ are equal, and σ is not constant.
        call_count: The number of calls of a user's function that the test for poles made.
    """

    location: PoleKind = ""
    codimension: int = 1
    loss_order: float = 0.0
    is_capped: bool = False
    is_at_standardized_mean: bool = False
    call_count: int = 0

    @property
    def supports_importance_sampling(self) -> bool:
        """True if the pole is at the origin or where all x are equal, or if there is no pole."""
        return self.location != "coordinate" and not self.is_at_standardized_mean

    @property
    def has_infinite_risk(self) -> bool:
        return self.codimension <= self.loss_order and not self.is_capped

    @property
    def importance_sampling_radius(self) -> float:
        """The distance from the pole, in units of σ, within which a θ needs importance sampling.

        It is 0 if none is used. A loss with a variance but no fourth moment needs importance sampling too, as
        its standard error is erratic.
        """
        if not self.supports_importance_sampling or self.codimension > 4 * self.loss_order:
            return 0
        if self.codimension <= 2 * self.loss_order:
            return INFINITE_VARIANCE_RADIUS
        return INFINITE_KURTOSIS_RADIUS

    @property
    def has_infinite_weighted_variance(self) -> bool:
        """True if the risk is finite, and the variance is in effect infinite despite importance sampling."""
        if self.supports_importance_sampling:
            max_codimension = self.loss_order + WEIGHTED_VARIANCE_MARGIN
        else:
            max_codimension = 2 * self.loss_order
        return self.loss_order > 0 and not self.has_infinite_risk and self.codimension <= max_codimension


def _compute_log_shifts(profile: ShiftProfile, radii: FloatArray) -> FloatArray:
    """Return log₁₀ of the shift at each of these decreasing radii, with NaN from the first failure on."""
    shifts = np.full(len(radii), np.nan)
    for index, radius in enumerate(radii):
        with suppress(ArithmeticError, ValueError):  # The simulation reports any failure that it encounters.
            shifts[index] = profile(np.float64(radius))
        if math.isnan(shifts[index]):
            break
    return np.log10(shifts)


def _measure_order(profile: ShiftProfile) -> float:
    """Return p if the shift grows at a constant rate over SLOPE_WINDOW_DECADES, and otherwise 0."""
    outer, *inner = _compute_log_shifts(profile, SCREENING_RADII)
    if math.isnan(outer) or (np.array(inner) <= outer + MIN_SCREENING_LOG_GROWTH).all():
        return 0.0
    inner_slopes = np.diff(_compute_log_shifts(profile, INNER_WINDOW_RADII))
    if inner_slopes.min() > MIN_SLOPE and np.ptp(inner_slopes) < MAX_INNER_SLOPE_RANGE:
        return round(float(inner_slopes.mean()), 2)
    slopes = sliding_window_view(np.diff(_compute_log_shifts(profile, RADII)), SLOPE_WINDOW_DECADES)
    # A window with a NaN or a small slope gets the range 1, which excludes it.
    slope_ranges = np.where(slopes.min(axis=1) > MIN_SLOPE, np.nan_to_num(np.ptp(slopes, axis=1), nan=1), 1)
    if slope_ranges.min() < MAX_SLOPE_RANGE:
        return round(float(slopes[slope_ranges.argmin()].mean()), 2)
    return 0.0


def _measure_pole(
    location: PoleKind,
    codimension: int,
    growth_order: float,
    profile: ShiftProfile,
    precise_profile: ShiftProfile | None = None,
) -> Pole:
    """Test one location. `precise_profile`, if any, replaces `profile` in the test for a cap."""
    order = _measure_order(profile)
    if not order:
        return Pole()
    if codimension > growth_order * order:  # The risk is finite, so a cap makes no difference.
        return Pole(location, codimension, growth_order * order)
    log_shifts = _compute_log_shifts(precise_profile or profile, CAP_TEST_RADII)
    slopes = np.diff(log_shifts) / -np.diff(np.log10(CAP_TEST_RADII))
    # Overflow, or underflow of a divisor, gives a slope of NaN, which does not count as a cap.
    is_capped = bool((slopes < order - CAP_SLOPE_TOLERANCE).any())
    return Pole(location, codimension, growth_order * order, is_capped)


def _evaluate_unscaled(configured: ConfiguredEstimator, batch: Batch) -> FloatArray:
    """Call a user-defined function in the interpreter, without dividing x by σ. Return NaN if it fails."""
    assert is_user_function(configured)
    return configured.estimator.compute_unscaled_estimates(configured, batch)


class _ShiftEvaluator:
    """The largest |estimate − x| of a user-defined rule or function, at points that may be shorter than k.

    Points and shifts are in units of σ. Each point is evaluated once.
    """

    def __init__(self, problem: Problem, configured: ConfiguredEstimator) -> None:
        self._problem = problem
        self._configured = configured
        self._evaluate = build_limited_evaluator(problem, configured, _evaluate_unscaled)
        self._scale = problem.sigma.to_array().min() if configured.estimator.works_in_data_units else 1.0
        self._shifts: dict[bytes, float] = {}

    @property
    def call_count(self) -> int:
        """The number of points at which a user's function has been evaluated."""
        return len(self._shifts)

    def _compute_function_shifts(self, points: FloatArray) -> FloatArray:
        """Call a user's function on each row of `points`."""
        x = points * self._scale
        sigma = self._problem.sigma.to_array()[None, : x.shape[1]]
        batch = Batch(self._problem.model, {"x": x, "sigma": sigma, "theta": np.ones_like(sigma)})
        return np.asarray(abs(self._evaluate(batch) - x).max(axis=1) / self._scale)

    def _compute_rule_shift(self, estimator: ScalarEstimator, point: FloatArray) -> float:
        """Evaluate a rule at the first coordinate only."""
        x = point * self._scale
        statistics = {
            "s2": x @ x,
            "mean": x.mean(),
            "total": x.sum(),
            "k": np.float64(self._problem.k),
            "sigma": self._problem.sigma.to_array()[0],
        }
        return float(abs(estimator.call_function(self._configured, x[0], statistics) - x[0]) / self._scale)

    def precompute_shifts(self, points: Sequence[FloatArray]) -> None:
        """Evaluate a user's function at many points at once, which lets the calls run in parallel."""
        shifts = self._compute_function_shifts(np.array(points))
        if not np.isnan(shifts).all():  # Otherwise one point may have failed, or timed out, for all.
            self._shifts.update(zip((point.tobytes() for point in points), shifts.tolist(), strict=True))

    def compute_shift(self, point: FloatArray) -> float:
        """Return the shift at one point."""
        estimator = self._configured.estimator
        if isinstance(estimator, ScalarEstimator):
            return self._compute_rule_shift(estimator, point)
        key = point.tobytes()
        if key not in self._shifts:
            self._shifts[key] = float(self._compute_function_shifts(point[None])[0])
        return self._shifts[key]

    def measure_pole(self, location: _StandardLocation) -> Pole:
        """Test one location."""
        return _measure_pole(
            location.kind,
            location.codimension,
            self._problem.loss.growth_order,
            lambda r: self.compute_shift(location.path(r)),
            lambda r: self.compute_shift((location.precise_path or location.path)(r)),
        )


def _find_phi_pole(problem: Problem, configured: ConfiguredEstimator, estimator: PhiEstimator) -> Pole:
    """Test an estimator (1 − φ(r²)/r²)x, whose shift has the norm φ(r²)/r, at r = |x − centre| = 0."""
    is_centred = estimator.tags.target != "zero"
    codimension = problem.k - is_centred
    if problem.data_function and estimator.tags.uses_covariates:
        codimension -= problem.data_function.covariate_count
    if codimension <= 0:
        return Pole()

    def compute_shift_norm(r: np.float64) -> float:
        # "cross" is the inner product with x that an oracle (which knows θ) reads, so it is of order r.
        return float(abs(estimator.call_function(configured, r * r, {"k": problem.k, "cross": r})) / r)

    location: PoleKind = "mean" if is_centred else "origin"
    return _measure_pole(location, codimension, problem.loss.growth_order, compute_shift_norm)


def _create_generic_point(k: int) -> FloatArray:
    """Return a point at no standard location. Its coordinates are multiples of 1/1024, so sums are exact."""
    return 2 + np.round(1024 * np.cos(np.arange(min(k, MAX_TEST_VECTOR_LENGTH)))) / 1024


def _list_standard_locations(k: int, *, is_separable: bool) -> list[_StandardLocation]:
    """Return the locations at which a user-defined rule or function is tested."""
    generic = _create_generic_point(k)
    is_first = np.arange(generic.size) == 0
    locations = [
        _StandardLocation("coordinate", 1, lambda r: np.where(is_first, r, generic)),
        _StandardLocation("coordinate", 1, lambda r: np.where(is_first, -r, generic)),
    ]
    if k == 1 or is_separable:
        return locations

    centred = generic - generic.mean()
    zero_sum_rest = generic * (generic.size - 1) - generic[1:].sum()  # All but the first sum to 0.
    first_near_mean = _StandardLocation(
        "coordinate",
        1,
        lambda r: np.where(is_first, generic[1:].mean() + r, generic),
        lambda r: np.where(is_first, r, zero_sum_rest),
    )
    total_near_zero = _StandardLocation("coordinate", 1, lambda r: centred + r)
    # 0.75 is an arbitrary non-zero mean.
    all_near_mean = _StandardLocation("mean", k - 1, lambda r: 0.75 + r * centred, lambda r: r * centred)
    all_near_origin = _StandardLocation("origin", k, lambda r: r * generic)
    return [*locations, first_near_mean, total_near_zero, all_near_mean, all_near_origin]


def _restrict_location(location: _StandardLocation, support: IntArray, k: int) -> _StandardLocation:
    """Return the location at which only the coordinates in `support` are near the origin, or equal."""
    generic = _create_generic_point(k)
    is_in_support = np.isin(np.arange(generic.size), support)
    precise_path = location.precise_path or location.path
    return _StandardLocation(
        "coordinate",
        max(1, support.size - (location.kind == "mean")),
        lambda r: np.where(is_in_support, location.path(r), generic),
        lambda r: np.where(is_in_support, precise_path(r), generic),
    )


def _find_restricted_location(
    evaluator: _ShiftEvaluator, location: _StandardLocation, k: int
) -> _StandardLocation | None:
    """Return the location of a pole that was seen at the origin or the mean, if it needs fewer coordinates.

    An example is James-Stein on a block of x, whose codimension is the size of the block instead of k.
    """
    point = location.path(PRESCREENING_RADIUS)
    min_shift = max(MIN_RETAINED_SHIFT_FRACTION * evaluator.compute_shift(point), MIN_PRESCREENING_SHIFT)
    support = np.arange(point.size)
    restricted = None
    while support.size > 1:
        is_small = restricted is not None and support.size <= MAX_SIZE_FOR_SINGLE_COORDINATES
        block_count = support.size if is_small else min(support.size, SUPPORT_BLOCK_COUNT)
        for block in np.array_split(support, block_count):
            remainder = np.setdiff1d(support, block)
            candidate = _restrict_location(location, remainder, k)
            if evaluator.compute_shift(candidate.path(PRESCREENING_RADIUS)) >= min_shift:
                support = remainder
                restricted = candidate
                break
        else:
            break
    return restricted


def _compute_severity(pole: Pole) -> tuple[bool, float]:
    """Return a key that is greatest for the pole with the greatest effect on the moments of the loss."""
    return pole.has_infinite_risk, pole.loss_order / pole.codimension


def _find_worst_pole(problem: Problem, configured: ConfiguredEstimator, replicate_count: float) -> Pole:
    """Test a user-defined rule or function at each standard location, or at those with a large shift."""
    evaluator = _ShiftEvaluator(problem, configured)
    locations = _list_standard_locations(problem.k, is_separable=configured.estimator.is_separable)
    if is_user_function(configured):
        is_short_run = replicate_count < MIN_REPLICATES_FOR_FULL_POLE_SCREEN
        radii = [PRESCREENING_RADIUS] if is_short_run else SCREENING_RADII
        evaluator.precompute_shifts([location.path(radius) for location in locations for radius in radii])
        if is_short_run:
            locations = [
                location
                for location in locations
                if not evaluator.compute_shift(location.path(PRESCREENING_RADIUS)) < MIN_PRESCREENING_SHIFT
            ]
    worst = max(map(evaluator.measure_pole, locations), key=_compute_severity, default=Pole())
    if worst.location in ("origin", "mean"):
        (location,) = (location for location in locations if location.kind == worst.location)
        if restricted := _find_restricted_location(evaluator, location, problem.k):
            worst = max(worst, evaluator.measure_pole(restricted), key=_compute_severity)
    return worst._replace(call_count=evaluator.call_count)


def find_normal_pole(problem: Problem, configured: ConfiguredEstimator, replicate_count: float) -> Pole:
    """Return the estimator's most severe pole at a standard location, for normal data.

    Args:
        problem, configured: The problem and one of its estimators.
        replicate_count: The length of the run, which limits the calls of a user's function.
    """
    estimator = configured.estimator
    if isinstance(estimator, PhiEstimator):
        return _find_phi_pole(problem, configured, estimator)
    # Auxiliary data are the extra arrays from a user's data function, which the test points lack.
    reads_auxiliary_data = isinstance(estimator, UserEstimator) and not set(estimator.input_names) <= {
        "sigma",
        "theta",
    }
    if not (estimator.is_user_code and estimator.reads_x) or reads_auxiliary_data:
        return Pole()
    worst = _find_worst_pole(problem, configured, replicate_count)
    is_standardized = not (estimator.works_in_data_units or problem.sigma.is_constant)
    return worst._replace(is_at_standardized_mean=worst.location == "mean" and is_standardized)
