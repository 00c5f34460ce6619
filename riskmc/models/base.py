"""`Model`, the contract of a sampling model, and `Batch`, the data that a model produces.

Code outside the SIMD and GPU kernels depends only on this contract, and never tests which model it has.

A *unit* is one of the k coordinates of x. Its *scale* is its noise level: σ or, for a count, its *size*,
which is an exposure or a number of trials. Its *ordinary estimate* is the unbiased one: x, or count/size. A
size n corresponds to σ = 1/√n, so the variance of that estimate is always σ² times a function of θ.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.errors import LocationFormatter, RiskmcError, raise_if_any_invalid
from riskmc.models.covariates import NO_EFFECT_FORMS
from riskmc.models.distributions import ThetaDistribution
from riskmc.models.layout import VECTOR_LAYOUT, Layout
from riskmc.models.likelihood import Likelihood
from riskmc.models.split import Split
from riskmc.models.vector import Vector
from riskmc.numerics.special import normal_upper_quantile
lazy from riskmc.numerics.stream import RandomStream

MIN_SCALE = 1e-50
MAX_SCALE = 1e50
MAX_SIMULATED_SIGNAL = 1e6
"""The limit on |θ|/σ in a simulation."""
MAX_SIGNAL = MAX_SIMULATED_SIGNAL**2
"""The limit on |θ|/σ for exact risks, and for a θ that a user's data function returns."""
LIMIT_TOLERANCE = 1e-12
"""The relative amount by which a computed value may exceed a limit."""

SIZE_NAMES = ("exposure", "trials")
"""The config keys that give the sizes of counts."""

# The keys of the arrays in a Batch that are hidden from users. They are not valid parameter names.
TRUE_SIGMA_KEY = "true sigma"
REGRESSORS_KEY = "the regressors"
EFFECT_FORMS_KEY = "the effect forms"
NOISE_DF_KEY = "the noise df"

# The indices of the control variates: statistics of known mean that are computed with each loss.
# Every kernel sums them in this order.
ORDINARY_LOSS = 0
"""The loss of the ordinary estimator."""
NOISE_TERM = 1
"""A model-specific control variate: X·ε, with ε = X − θ, for normal data; for counts, Σ(count/size − θ)."""
TOTAL_WEIGHT = 2
"""The replicate's importance weight, under importance sampling."""
MEAN_TERM = 3
"""A second model-specific control variate: for normal data, the part of X·ε that is due to the mean of X."""
ORACLE_LOSS = 4
"""The loss of the best coordinatewise estimator given θ, for an estimator that reads all of x; else 0."""
CONTROL_COUNT = 5

type Sampler = Callable[[RandomStream, FloatArray, FloatArray], FloatArray]
"""A function of (stream, theta, scale) that returns a new array x of shape (replicates, k).

`theta` and `scale` each have the shape (replicates, k) or (1, k).
"""
type TunedKernels = Literal["", "normal", "poisson"]
type SearchDomain = Literal["", "signed", "positive"]


class Model(ABC):
    """The distribution of the data x given the means θ.

    To add a model, put a module in this package that subclasses `Model` and names an instance `MODEL`.

    Required: `name`, `build_sampler`, `compute_variances` and `compute_expected_error`. These are enough
    to run `ordinary`, users' functions and their coordinatewise formulas (`rule`) under every loss.

    Optional: every other member has a default, which in most cases means "unsupported".
    """

    # Required members.

    name: str
    """The value of `model` in a config."""

    @abstractmethod
    def build_sampler(self, fixed: tuple[FloatArray, FloatArray] | None) -> Sampler:
        """Build the function that draws x. That function must take all its randomness from its stream.

        Args:
            fixed: θ and the scale, each of shape (k,), if all replicates share them, so that lookup tables
                can be built once. None otherwise.
        """

    @abstractmethod
    def compute_variances(self, theta: FloatArray, sigma: FloatArray) -> FloatArray:
        """Compute the variance of each ordinary estimate, elementwise in `theta` and `sigma`."""

    @abstractmethod
    def compute_expected_error(self, power: int, theta: ThetaDistribution, sigma: Vector) -> float:
        """Compute ΣE|ordinary estimate − θᵢ|^power, the risk of the ordinary estimator.

        Args:
            power: 1 or 2.
            theta: The distribution of θ. If `theta.values` is None, the mean is also over `theta.prior`.
            sigma: The σ of each unit.
        """

    # Optional: inputs.

    has_sigma = False
    """True if the noise level σ is specified separately from the mean."""
    exposure_or_trials_key = ""
    """The member of SIZE_NAMES that the model accepts, or "" for none."""
    has_exposures_or_trials = False
    """True if sizes were specified. Then x holds counts, and θ and the estimates are counts per unit size."""
    accepts_df = False
    """True if σ can be an estimate with `df` degrees of freedom."""
    df: float | None = None
    """The degrees of freedom of the estimate of σ. None if σ is known."""
    default_loss = "squared"
    """The name of the loss that applies if the config has none."""
    theta_alias = ""
    """A config key that may replace [[theta]], such as "lambda", or "" for none."""

    @property
    def noise_config_keys(self) -> tuple[str, ...]:
        """The top-level config keys that the model accepts."""
        keys = []
        if self.has_sigma:
            keys.append("sigma")
        if self.accepts_df:
            keys.append("df")
        if self.exposure_or_trials_key:
            keys.append(self.exposure_or_trials_key)
        return tuple(keys)

    @property
    def scale_name(self) -> str:
        """The key of the scale in a Batch."""
        return self.exposure_or_trials_key if self.has_exposures_or_trials else "sigma"

    @property
    def count_names(self) -> tuple[str, ...]:
        """The keys of the arrays that hold integers."""
        return ()

    def with_inputs(self, has_exposures_or_trials: bool = False, df: float | None = None) -> Model:
        """Return the form of this model for data with sizes, or with σ estimated with this `df`."""
        return self

    def build_scale_arrays(self, scale: FloatArray) -> dict[str, FloatArray]:
        """Build the arrays of a Batch that follow from the scale: σ, and the sizes if there are any."""
        if self.has_exposures_or_trials:
            return {"sigma": scale**-0.5, self.exposure_or_trials_key: scale}
        return {"sigma": scale}

    def draw_sigma_estimate(self, stream: RandomStream, sigma: FloatArray) -> FloatArray | None:
        """Draw the σ̂ that estimators receive, of shape (replicates, k). Return None if they receive σ."""
        return None

    # Optional: validation. Each method raises RiskmcError for invalid input.

    def check_scale(self, scale: FloatArray, format_location: LocationFormatter) -> None:
        """Check that every value of `scale` is a valid σ or size."""
        noun = "an exposure" if self.has_exposures_or_trials else "a standard error"
        cause = f"cannot be {noun}: it must be greater than 0"
        raise_if_any_invalid(scale <= 0, scale, cause, format_location)
        cause = f"is out of range: {noun} must be in [{MIN_SCALE:g}, {MAX_SCALE:g}]. Rescale the data"
        raise_if_any_invalid((scale < MIN_SCALE) | (scale > MAX_SCALE), scale, cause, format_location)

    def check_theta(
        self, theta: ThetaDistribution, scale: Vector, is_loss_normalized: bool, is_simulated: bool
    ) -> None:
        """Check a θ that the config specifies.

        Args:
            theta: The distribution of θ.
            scale: The σ or size of each unit.
            is_loss_normalized: True if a loss divides by the variance.
            is_simulated: False if only exact risks are requested.
        """
        if not self.has_additive_noise:
            return
        _, magnitude = theta.min_and_magnitude
        signal_to_noise = magnitude / scale.min
        if theta.values is not None and signal_to_noise > MAX_SIMULATED_SIGNAL and not scale.is_constant:
            signal_to_noise = abs(theta.values.to_array() / scale.to_array()).max()
        limit = MAX_SIMULATED_SIGNAL if is_simulated else MAX_SIGNAL
        if signal_to_noise > limit * (1 + LIMIT_TOLERANCE):
            raise RiskmcError(
                f"{theta.label} has |theta|/sigma = {signal_to_noise:g}; the limit is {limit:g}. "
                "Reduce theta or increase sigma."
            )

    def check_drawn_theta(
        self,
        theta: FloatArray,
        scale: FloatArray,
        is_loss_normalized: bool,
        format_location: LocationFormatter,
    ) -> None:
        """Check a θ that a data function returned.

        Args:
            theta: Finite means, of shape (replicates, k).
            scale: Valid σ or sizes, of shape (replicates or 1, k).
            is_loss_normalized: True if a loss divides by the variance.
            format_location: Formats a flat index for the error message.
        """
        if self.has_additive_noise:
            cause = f"in theta exceeds {MAX_SIGNAL:g} times sigma, so rounding error would hide the noise"
            raise_if_any_invalid(abs(theta) > MAX_SIGNAL * scale, theta, cause, format_location)

    def check_data(self, x: FloatArray, scale: FloatArray, format_location: LocationFormatter) -> None:
        """Check that observations are in the support of the model.

        Args:
            x: The observations, with units on the last axis. NaN is a missing value.
            scale: The σ or sizes, broadcastable to `x`.
            format_location: Formats a flat index for the error message.
        """
        return

    # Optional: the ordinary estimator.

    def has_expected_error(self, power: int, theta: ThetaDistribution) -> bool:
        """Return True if `compute_expected_error` applies. Otherwise the ordinary risk is simulated."""
        return True

    def compute_mean_absolute_errors(self, theta: FloatArray, sigma: FloatArray) -> FloatArray | None:
        """Compute E|ordinary estimate − θᵢ| elementwise. Return None if it is unknown."""
        return None

    def compute_critical_value(self, level: float) -> float:
        """Compute the half-width, in standard errors, of the two-sided interval with confidence `level`."""
        return normal_upper_quantile((1 - level) / 2)

    def compute_interval(self, batch: Batch, level: float) -> tuple[FloatArray, FloatArray] | None:
        """Compute the standard confidence bounds (low, high) for each θᵢ. Return None if there are none."""
        return None

    def find_nearest_data(self, estimates: FloatArray, batch: Batch) -> FloatArray:
        """Return the x whose ordinary estimates are nearest to `estimates`, given the sizes in `batch`."""
        return estimates

    # Optional: control variates. See docs/method.md.

    def compute_controls(self, batch: Batch, is_centred: bool) -> dict[int, FloatArray]:
        """Compute the model-specific control variates.

        Args:
            batch: The replicates, with the true θ and σ.
            is_centred: True to compute them about the mean of x, and False about the origin.

        Returns:
            An array of shape (replicates,) for NOISE_TERM, for MEAN_TERM, for both or for neither.
        """
        return {}

    def get_control_means(self, k: int, is_centred: BoolArray) -> dict[int, FloatArray | float]:
        """Return the expectation of each result of `compute_controls`, at each value in `is_centred`."""
        return {}

    def compute_noise_cdf(self, points: FloatArray) -> FloatArray | None:
        """Compute P((x − θ)/σ ≤ point) at each point. Return None if it depends on θ.

        A model that implements this gets the ORACLE_LOSS control variate.
        """
        return None

    def compute_expected_total_count(self, theta: ThetaDistribution, scale: Vector) -> float:
        """Compute the expected number of events in one replicate. Return 0 if the data are not counts."""
        return 0

    def has_low_counts(self, expected_totals: FloatArray, replicate_count: int) -> BoolArray:
        """Return True for each expected total count that gives too few events to fit control variates."""
        return np.zeros(expected_totals.shape, bool)

    # Optional: importance sampling. See docs/method.md.

    def has_rare_draws(
        self, theta: ThetaDistribution, scale: Vector, replicate_count: int, uses_sufficient_statistics: bool
    ) -> bool:
        """Return True if a run without importance sampling would miss draws that affect the risk.

        Args:
            theta: The distribution of θ.
            scale: The σ or size of each unit.
            replicate_count: The number of replicates in the run.
            uses_sufficient_statistics: True if the run draws only sufficient statistics, and not all of x.
        """
        return False

    def apply_importance_sampling(self, stream: RandomStream, batch: Batch, is_centred: bool) -> FloatArray:
        """Move x in some replicates into a region that is rarely sampled.

        Args:
            stream: The stream that drew the batch.
            batch: The replicates. `batch.x` is modified in place.
            is_centred: True if the estimators shrink toward the mean of x, and False toward the origin.

        Returns:
            The importance weights that keep means unbiased, of shape (replicates,).
        """
        raise NotImplementedError(f"the {self.name} model does not implement importance sampling.")

    # Optional: estimators, kernels and exact results.

    phi_argument = ""
    """The name of the statistic S in a formula for an estimator (1 − φ(S)/S)x, or "" if there is none."""
    phi_power = 2
    """The power p for which S = Σ(x/σ)ᵖ, after any centring."""
    likelihood: Likelihood | None = None
    """The likelihood, for estimators that fit a prior."""
    has_additive_noise = False
    """True if x = θ + σ·noise. Then θ may be shifted and scaled, and all θ can share their noise."""
    tuned_kernel_name: TunedKernels = ""
    """The branch of the SIMD and GPU kernels that draws x, or "" if they do not support the model."""
    exact_solver_name = ""
    """The key in `exact.solvers.SOLVERS` of the solver for exact risks, poles (singularities of an
    estimator) and tail bias (the part of a risk that a run is likely to miss in the tail of the noise)."""
    search_domain: SearchDomain = ""
    """The range of θ that `riskmc worst` searches for the maximum risk, or "" if it is unsupported."""

    def get_table_size(self, mean: float) -> float:
        """Return the number of entries in the sampler's lookup table for a fixed expected count `mean`."""
        return 0

    # Optional: real data.

    split_description = "a part of the data"
    """The training part of a split, as a phrase that completes "Estimators were fitted to"."""

    @property
    def supports_splitting(self) -> bool:
        """True if the model overrides `split_data`."""
        return type(self).split_data is not Model.split_data

    def split_data(
        self, x: FloatArray, scale: FloatArray, rng: np.random.Generator, split_count: int
    ) -> Split | None:
        """Split one data set into independent training and test parts, to estimate risks from it.

        Args:
            x: The observations, of shape (k,).
            scale: Their σ or sizes, of shape (k,).
            rng: The generator from which all splits are drawn.
            split_count: The number of splits. It is even.

        Returns:
            The splits, or None if the model cannot split its data.
        """
        return None

    def bound_omitted_count(self, x: FloatArray) -> float:
        """Return a lower confidence bound on the expected number of units with a value below min x."""
        return 0

    def get_default_estimator_name(self, sigma: Vector) -> str:
        """Return the name of the built-in that the estimator `auto` uses if none is significantly better."""
        return "ordinary"


@dataclass(frozen=True)
class Batch:
    """The data of several replicates, in the form that estimators and losses receive.

    Attributes:
        model: The model of the data.
        arrays: Arrays by name, not divided by σ. Each has a row for each replicate, or one row that all
            replicates share. `x` always has every row.
        seed: The seed that, with a replicate's index, determines that replicate's `rng`.
        explicit_indices: The zero-based index of each replicate. If None, every index is 0.
        auxiliary: The arrays that a user's data function returns in addition to x, θ and the scale. Each may
            have the dtype object.
        layout: The shape in which users' functions receive `arrays`, which are flat here.
    """

    model: Model
    arrays: Mapping[str, FloatArray]
    seed: int = 1
    explicit_indices: Sequence[int] | None = None
    auxiliary: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    layout: Layout = VECTOR_LAYOUT

    @property
    def x(self) -> FloatArray:
        return self.arrays["x"]

    @property
    def theta(self) -> FloatArray:
        return self.arrays["theta"]

    @property
    def sigma(self) -> FloatArray:
        """The σ that estimators receive, which may be an estimate. For counts it is 1/√size."""
        return self.arrays["sigma"]

    @property
    def true_sigma(self) -> FloatArray:
        """The σ with which x was drawn."""
        return self.arrays.get(TRUE_SIGMA_KEY, self.sigma)

    @property
    def sizes(self) -> FloatArray:
        """The exposures or trials of counts, or ones if the counts have no sizes."""
        return self.arrays[self.model.scale_name]

    @property
    def regressors(self) -> FloatArray:
        """An orthonormal basis of the intercept and covariates, of shape (replicates or 1, vectors, k)."""
        return self.arrays[REGRESSORS_KEY]

    @property
    def effect_forms(self) -> FloatArray:
        """The result of `build_effect_forms` for the categorical covariates, which all replicates share."""
        return self.arrays[EFFECT_FORMS_KEY][0] if EFFECT_FORMS_KEY in self.arrays else NO_EFFECT_FORMS

    @property
    def noise_df(self) -> FloatArray | None:
        """The degrees of freedom of each moderated σ, of shape (k,), or None without sample sizes."""
        return self.arrays[NOISE_DF_KEY][0] if NOISE_DF_KEY in self.arrays else None

    @property
    def has_random_effects(self) -> bool:
        """True if a categorical covariate has enough levels for `location_scale` to shrink their effects."""
        return bool(self.effect_forms.size)

    @cached_property
    def ordinary_estimates(self) -> FloatArray:
        """The unbiased estimates with which all others are compared."""
        return self.x / self.sizes if self.model.has_exposures_or_trials else self.x

    @property
    def replicate_indices(self) -> Sequence[int]:
        """The zero-based index of each replicate."""
        return [0] * len(self) if self.explicit_indices is None else self.explicit_indices

    def get_user_arrays(self, true_sigma: bool = False) -> dict[str, NDArray[Any]]:
        """Return the arrays that a user's function may receive. If `true_sigma`, σ replaces its estimate."""
        hidden_keys = (TRUE_SIGMA_KEY, REGRESSORS_KEY, EFFECT_FORMS_KEY, NOISE_DF_KEY)
        arrays = {name: values for name, values in self.arrays.items() if name not in hidden_keys}
        if not self.model.has_sigma:
            del arrays["sigma"]
        elif true_sigma:
            arrays["sigma"] = self.true_sigma
        return arrays | dict(self.auxiliary)

    def restore_shapes(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Return `arrays`, which have the keys of `get_user_arrays`, with θ's shape unless auxiliary."""
        return {
            name: values if name in self.auxiliary else self.layout.restore_shape(values)
            for name, values in arrays.items()
        }

    def with_arrays(self, **arrays: FloatArray) -> Batch:
        """Return a copy with these arrays added or replaced."""
        return replace(self, arrays={**self.arrays, **arrays})

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | list[int] | IntArray | BoolArray) -> Batch:
        """Return the replicates selected by a slice, indices or a mask."""
        arrays = {
            name: values[rows] if len(values) == len(self) else values for name, values in self.arrays.items()
        }
        auxiliary = {name: values[rows] for name, values in self.auxiliary.items()}
        indices = np.array(self.replicate_indices)[rows].tolist()
        return Batch(self.model, arrays, self.seed, indices, auxiliary, self.layout)
