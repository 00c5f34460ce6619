"""Risk estimation from one data set, without θ, by data splitting (data fission).

Each of the k *units* (coordinates of x) is split at random into independent training and test parts, and an
estimator is fitted to the training parts. The results are averaged over several such *splits*.
A unit's *shift* g is its estimate minus its ordinary (unshrunk) estimate.
Its *excess*, the squared error minus that of the ordinary estimate, is g² + 2g(ordinary − θ). The test part's
ordinary estimate is unbiased for θ and independent of g. So if d is the training part's ordinary estimate
minus the test part's, g² + 2gd is unbiased for the excess, at the noise variance of the training part.
"""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import stdtrit

from riskmc.arrays import FloatArray, IntArray
from riskmc.errors import InsufficientDataError
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.models.base import Batch
from riskmc.models.split import Split
from riskmc.numerics.special import normal_upper_quantile
from riskmc.priors.size import VarianceFunction
from riskmc.real_data.noisy_units import find_noisy_units
from riskmc.real_data.sigma_dependence import compute_log_sigma_changes, compute_value_biases

MIN_UNIT_COUNT = 5
"""The number of units that the standard error of a risk estimate requires."""

TARGET_VALUE_COUNT = 40_000
"""The approximate number of values in all splits together: the number of splits times k."""
MAX_SPLIT_COUNT = 400
MAX_SLOW_SPLIT_COUNT = 64
"""The limit if an estimator takes milliseconds per fit. All estimators share the splits, to remain paired."""
PREFERRED_MIN_SPLIT_COUNT = 16
MAX_VALUE_COUNT = 400_000
"""The limit on splits × k that overrides PREFERRED_MIN_SPLIT_COUNT. Many units compensate for few splits."""

SIGNIFICANCE_LEVEL = 0.025
"""The one-sided error probability of a comparison."""
TIE_TOLERANCE = 1e-12
"""The difference in risk ratio (risk over the ordinary risk) below which two estimators are tied."""

NOISE_VARIANCE_FACTOR = 8
"""The noise in one unit gives its excess a variance of at most about this multiple of σ²g²."""
MIN_OUTLIER_SQUARED_SHIFT = 8
"""The value of g²/σ² above which a unit's variance may be replaced by NOISE_VARIANCE_FACTOR·σ²g²."""
DF_TO_EFFECTIVE_SIZE_RATIO = 3
"""The ratio of degrees of freedom to effective sample size (Σe²)²/Σe⁴, which is about k/3 for k normal e."""
MIN_SUM_OF_SQUARES = 1e-150
"""The sum of squared deviations at or below which the effective sample size is taken to be 1."""
LINEAR_RULE_CORRECTION = 4
"""The c in the small-sample factor 1 + c·noise_relative_error² on a linear estimator's standard error."""


def choose_split_count(k: int, has_slow_estimator: bool) -> int:
    """Return an even number of splits for which splits × k is near TARGET_VALUE_COUNT."""
    min_split_count = max(min(PREFERRED_MIN_SPLIT_COUNT, MAX_VALUE_COUNT // k), 2)
    max_split_count = MAX_SLOW_SPLIT_COUNT if has_slow_estimator else MAX_SPLIT_COUNT
    split_count = min(max(TARGET_VALUE_COUNT // k, min_split_count), max_split_count)
    return split_count // 2 * 2


def _compute_data_checksum(batch: Batch) -> int:
    """Return a checksum of the data that is invariant to reordering the rows and to rescaling x and σ."""
    # Flooring absorbs the rounding error of a rescaling. The factor π keeps round ratios off the bin edges.
    quantized = np.floor(batch.x / batch.sigma * np.pi) if batch.model.has_sigma else batch.x
    return zlib.crc32(np.sort(quantized + 0.0).tobytes())  # Adding 0 converts −0 to 0.


def _sort_units(batch: Batch) -> IntArray:
    """Return the indices that sort the units by σ, then by x, then by their covariates."""
    covariates = batch.arrays.get("covariates")
    covariate_keys = covariates[0].T if covariates is not None and covariates.ndim == 3 else ()
    return np.lexsort((*covariate_keys, batch.x[0], batch.sigma[0]))


def _draw_splits(batch: Batch, split_count: int, seed: int) -> Split:
    """Split the data. The units are split in sorted order, so the result does not depend on their order."""
    order = _sort_units(batch)
    # The seed depends on the data, or the Monte Carlo error of the splits would be a bias common to all data.
    rng = np.random.default_rng([seed, _compute_data_checksum(batch)])
    split = batch.model.split_data(batch.x[0, order], batch.sizes[0, order], rng, split_count)
    assert split is not None
    inverse_order = np.argsort(order)
    return split._replace(
        x=np.ascontiguousarray(split.x[:, inverse_order]),
        scale=split.scale[inverse_order],
        differences=split.differences[:, inverse_order],
        variances=split.variances[inverse_order],
        is_splittable=split.is_splittable[inverse_order],
    )


@dataclass(frozen=True)
class SplitScore:
    """The estimated excess of one estimator, or the difference between two, divided by the ordinary risk."""

    unit_excesses: FloatArray
    """The contribution of each scored unit."""
    total_squared_shift: float
    """The term Σg² of the excess. Once divided by the ordinary risk, only this term depends on the true σ."""
    squared_shifts: FloatArray
    """The g² of each scored unit. For a difference, this is the sum over both estimators."""
    value_bias_effect: float
    """The term 2Σg·bias that `excess` omits if the values are biased: see `compute_value_biases`."""
    max_bias: float = 0
    """The approximate bound on the part of `excess` that the splitting causes: see `split_invariance`."""

    @property
    def excess(self) -> float:
        """The risk ratio minus 1, or the difference between two risk ratios."""
        return float(self.unit_excesses.sum())

    def __sub__(self, other: SplitScore) -> SplitScore:
        return SplitScore(
            unit_excesses=self.unit_excesses - other.unit_excesses,
            total_squared_shift=self.total_squared_shift - other.total_squared_shift,
            squared_shifts=self.squared_shifts + other.squared_shifts,
            value_bias_effect=self.value_bias_effect - other.value_bias_effect,
            max_bias=self.max_bias + other.max_bias,
        )


class SplitRiskEvaluator:
    """The splits of one data set, on which every estimator is scored.

    Args:
        batch: The data, as one replicate, of a model that supports splitting.
        split_count: The number of splits, which must be even.
        seed: The seed of the splits.
        variance_function: The formula by which σ is recomputed on each split, or None to keep σ fixed.

    Attributes:
        is_noisy: True for each unit that would dominate the score. Estimators are fitted to all units, and
            scored on those that are splittable and not noisy.
        ordinary_risk: The estimated risk of the ordinary estimator on the training part of the scored units.
    """

    def __init__(
        self, batch: Batch, split_count: int, seed: int, variance_function: VarianceFunction | None
    ) -> None:
        split = _draw_splits(batch, split_count, seed)
        training_scale = split.scale[None]
        value_biases = np.zeros(batch.x.size)
        if variance_function:
            log_sigma_changes = compute_log_sigma_changes(variance_function, batch.x[0], split.x)
            training_scale = training_scale * np.exp(log_sigma_changes)
            value_biases = compute_value_biases(variance_function, batch.x[0], batch.sigma[0])
        training_batch = batch.with_arrays(x=split.x, **batch.model.build_scale_arrays(training_scale))
        self._training_batch = replace(training_batch, explicit_indices=None)  # Each has replicate index 0.
        self._model = batch.model
        self._estimate_multiplier = split.estimate_multiplier  # Converts to the full data's means.

        # The nominal variances are proportional to those that the units would have if all θ were equal.
        nominal_variances = split.is_splittable * (batch.sigma[0] / batch.sigma.max()) ** 2
        self.is_noisy = find_noisy_units(nominal_variances, MIN_UNIT_COUNT)
        self._is_scored = split.is_splittable & ~self.is_noisy
        self._differences = self.select_scored(split.differences)
        self._value_biases = self.select_scored(value_biases)
        variances = self.select_scored(split.variances)
        self.ordinary_risk = variances.sum()
        if not self.ordinary_risk:
            raise InsufficientDataError(
                "the estimated sampling variance is 0 for every observation that can be scored. compare "
                "requires a count above 0 or, with trials, an observation with both a success and a failure."
            )
        if variances.size < MIN_UNIT_COUNT:
            raise InsufficientDataError(
                f"compare requires at least {MIN_UNIT_COUNT} observations that can be split, which one trial "
                f"cannot; got {variances.size}."
            )
        self._risk_fractions = variances / self.ordinary_risk
        nominal_variances = self.select_scored(nominal_variances)
        self._nominal_risk_fractions = nominal_variances / nominal_variances.sum()
        # The relative standard error of a sum of squared noise: √(2/k) for equal σ.
        self._noise_relative_error = math.sqrt(2 * np.square(self._nominal_risk_fractions).sum())

    def select_scored(self, values: FloatArray) -> FloatArray:
        """Return the entries of the scored units, from an array whose last axis has the length k."""
        return values[..., self._is_scored]

    def compute_estimates(self, configured: ConfiguredEstimator) -> FloatArray:
        """Return the estimates from each training part on the scale of the full data, shape (splits, k).

        A user's function is interpreted, because it is called too few times to be worth compiling.
        """
        estimator = configured.estimator
        estimates = configured.estimate_interpreted(self._training_batch).estimate
        returns_counts = (
            self._model.has_exposures_or_trials and estimator.is_user_code and not estimator.receives_scale
        )
        if returns_counts:  # A user's function that receives no exposures or trials estimates mean counts.
            return estimates * (self._estimate_multiplier / self._training_batch.sizes)
        return estimates * self._estimate_multiplier

    def compute_shifts(self, estimates: FloatArray) -> FloatArray:
        """Return the shifts g, of shape (splits, scored units), for a result of `compute_estimates`."""
        ordinary_estimates = self._estimate_multiplier * self._training_batch.ordinary_estimates
        return self.select_scored(estimates - ordinary_estimates)

    def score_estimates(self, estimates: FloatArray) -> SplitScore:
        """Average g² + 2gd over the splits, for a result of `compute_estimates`."""
        with np.errstate(all="ignore"):
            shifts = self.compute_shifts(estimates)
            squared_shifts = np.square(shifts).mean(axis=0) / self.ordinary_risk
            cross_products = (shifts * self._differences).mean(axis=0) / self.ordinary_risk
            return SplitScore(
                unit_excesses=squared_shifts + 2 * cross_products,
                total_squared_shift=squared_shifts.sum(),
                squared_shifts=squared_shifts,
                value_bias_effect=2 * (shifts.mean(axis=0) * self._value_biases).sum() / self.ordinary_risk,
            )

    def compute_standard_error(
        self, score: SplitScore, tail_probability: float = SIGNIFICANCE_LEVEL, is_conditional: bool = False
    ) -> float:
        """Return the standard error of `score.excess`, from its variation between units.

        The result is at least that of a linear shrinkage estimator under a normal prior. If σ is estimated,
        on `model.df` degrees of freedom, it includes the error of that estimate.

        Args:
            score: The score of an estimator, or the difference between two.
            tail_probability: The one-sided error probability of the test that will use the result.
            is_conditional: True to condition on the θ of these units, so that only their noise counts.
                False for inference about other units from the same population.
        """
        empirical_error = self._compute_empirical_error(score, tail_probability, is_conditional)
        linear_estimator_error = self._compute_linear_estimator_error(score, is_conditional)
        df = self._model.df
        sigma_error = score.total_squared_shift * math.sqrt(2 / df) if df else 0
        return math.hypot(max(empirical_error, linear_estimator_error), sigma_error)

    def _compute_empirical_error(
        self, score: SplitScore, tail_probability: float, is_conditional: bool
    ) -> float:
        """Return the standard error that the squared deviations of the units' excesses imply.

        This estimate is itself imprecise if a few units dominate it. It is therefore multiplied by the ratio
        of Student's quantile to the normal one, with degrees of freedom from the effective sample size.
        """
        k = self._risk_fractions.size
        squared_deviations = np.square(score.unit_excesses - score.excess * self._risk_fractions)
        bounded_variance = 0.0
        if is_conditional:  # An outlier contributes at most the variance that its noise can cause.
            risk_fractions = np.maximum(self._risk_fractions, self._nominal_risk_fractions)
            variance_bounds = NOISE_VARIANCE_FACTOR * risk_fractions * score.squared_shifts
            is_outlier = score.squared_shifts > MIN_OUTLIER_SQUARED_SHIFT * self._nominal_risk_fractions
            is_bounded = is_outlier & (squared_deviations > variance_bounds)
            bounded_variance = variance_bounds[is_bounded].sum()
            squared_deviations = squared_deviations[~is_bounded]

        sum_of_squares = squared_deviations.sum()
        effective_sample_size = 1.0
        if sum_of_squares > MIN_SUM_OF_SQUARES:
            effective_sample_size = sum_of_squares**2 / np.square(squared_deviations).sum()
        df = min(k - 1, DF_TO_EFFECTIVE_SIZE_RATIO * effective_sample_size)
        t_to_z_ratio = -stdtrit(df, tail_probability) / normal_upper_quantile(tail_probability)
        return math.sqrt(bounded_variance + sum_of_squares * k / (k - 1) * t_to_z_ratio**2)

    def _compute_linear_estimator_error(self, score: SplitScore, is_conditional: bool) -> float:
        """Approximate the standard error of this score for a linear estimator under a normal prior."""
        magnitude = max(abs(score.excess), abs(score.total_squared_shift))
        if is_conditional:
            magnitude = min(magnitude, 1)
        corrected_magnitude = magnitude * (1 + LINEAR_RULE_CORRECTION * self._noise_relative_error**2)
        return min(corrected_magnitude, max(magnitude, 1)) * self._noise_relative_error

    def is_significantly_better(self, score: SplitScore, baseline: SplitScore, comparison_count: int) -> bool:
        """Return whether a paired test at SIGNIFICANCE_LEVEL shows a lower risk, given the θ of these units.

        The difference must also exceed any bias that the splitting or the values may cause.

        Args:
            score: The score of the estimator whose risk may be lower.
            baseline: Another estimator's score on the same splits.
            comparison_count: The number of tests, for a Bonferroni correction.
        """
        difference = score - baseline
        tail_probability = SIGNIFICANCE_LEVEL / comparison_count
        standard_error = self.compute_standard_error(difference, tail_probability, is_conditional=True)
        bias_allowance = difference.max_bias + abs(difference.value_bias_effect)
        margin = normal_upper_quantile(tail_probability) * standard_error + bias_allowance
        return difference.excess < -margin - TIE_TOLERANCE
