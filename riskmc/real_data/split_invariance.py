"""Checks, for `compare`, that a user's estimator behaves on the splits as it does on the full data.

A split divides every observation into a training part and a test part. The training part has more variance
than the data, or fewer counts. An estimator that does not receive σ or the exposures cannot rescale a
hard-coded mean or threshold to that, and its score on the splits would then be unrelated to its risk.
A large effect is an error. A small one is bounded, and a difference within the bound is not significant.

An adjustment is an estimate minus the ordinary (unshrunk) estimate. A risk ratio is a risk divided by that of
the ordinary estimator, and a score's `excess` is that ratio minus 1.
"""

from collections.abc import Mapping

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.models.base import Batch
from riskmc.models.split import EXTRA_VARIANCE
from riskmc.real_data.split_risk import SplitRiskEvaluator, SplitScore

MEAN_SHIFT_TOLERANCE = 0.1
"""The fraction of a risk ratio that may come from the change in the mean estimate on the splits."""
RISK_RATIO_FLOOR = 0.2
"""The floor on the risk ratio to which MEAN_SHIFT_TOLERANCE applies."""
ADJUSTMENT_RELATIVE_TOLERANCE = 0.25
"""The relative tolerance on the sum of squared adjustments. It must exceed EXTRA_VARIANCE."""
ADJUSTMENT_ABSOLUTE_TOLERANCE = 0.02
"""The additional absolute tolerance on that sum, as a fraction of the ordinary risk."""
MAX_TUNING_REGRET = 4 / 27 * EXTRA_VARIANCE**2
"""The most by which the Bayes rule for the data trails that for the splits, in risk ratio, for a conjugate
prior. With the shrinkage factor B, the regret is about B(1 − B)²·EXTRA_VARIANCE²."""
MIN_REPORTED_BIAS = 0.01


def _measure_mean_shift_effects(
    evaluator: SplitRiskEvaluator, split_estimates: FloatArray, full_estimates: FloatArray
) -> tuple[float, float]:
    """Return the changes in risk ratio from shifting, and from scaling, to the mean of `full_estimates`."""
    split_mean = evaluator.select_scored(split_estimates).mean()
    full_mean = evaluator.select_scored(full_estimates).mean()
    factor = full_mean / split_mean if min(split_mean, full_mean) > 0 else 1
    excess = evaluator.score_estimates(split_estimates).excess
    shifted_excess = evaluator.score_estimates(split_estimates + full_mean - split_mean).excess
    scaled_excess = evaluator.score_estimates(split_estimates * factor).excess
    return abs(excess - shifted_excess), abs(excess - scaled_excess)


def _has_adjustment_mismatch(
    evaluator: SplitRiskEvaluator, split_estimates: FloatArray, full_adjustments: FloatArray
) -> bool:
    """Return whether the sum of squared adjustments on the full data is far from that of every split."""
    # Each sum is relative to its ordinary risk. That of the splits is 1 + EXTRA_VARIANCE times the data's.
    split_adjustments = evaluator.compute_shifts(split_estimates)
    split_sums = np.square(split_adjustments).sum(axis=1) / evaluator.ordinary_risk
    full_sum = np.square(full_adjustments).sum() * (1 + EXTRA_VARIANCE) / evaluator.ordinary_risk
    nearest_sum = np.clip(full_sum, split_sums.min(), split_sums.max())
    tolerance = ADJUSTMENT_RELATIVE_TOLERANCE * max(full_sum, nearest_sum) + ADJUSTMENT_ABSOLUTE_TOLERANCE
    return bool(abs(full_sum - nearest_sum) > tolerance)


def bound_split_bias(
    configured: ConfiguredEstimator, evaluator: SplitRiskEvaluator, split_estimates: FloatArray, batch: Batch
) -> float:
    """Return the approximate bound on the bias in the risk ratio of an estimator that receives no scale.

    It is 0 for any other estimator. Raise if the estimator behaves very differently on the splits.

    Args:
        configured: The estimator to check.
        evaluator: The splits of the data.
        split_estimates: The estimates on each split, of shape (splits, k).
        batch: The full data, as one replicate.
    """
    estimator = configured.estimator
    has_sigma = batch.model.has_sigma
    if estimator.tags.is_builtin or estimator.receives_scale:
        return 0
    if has_sigma and isinstance(estimator, PhiEstimator):  # It shrinks by a function of Σ((x − centre)/σ)².
        return 0
    full_estimates = configured.estimate_interpreted(batch).estimate
    shift_effect = scaling_effect = 0.0
    if not has_sigma:  # Thinning lowers the mean count, whereas added noise leaves the mean unchanged.
        shift_effect, scaling_effect = _measure_mean_shift_effects(evaluator, split_estimates, full_estimates)
    risk_ratio = 1 + evaluator.score_estimates(split_estimates).excess
    has_mean_shift = shift_effect > MEAN_SHIFT_TOLERANCE * max(risk_ratio, RISK_RATIO_FLOOR)
    full_adjustments = evaluator.select_scored(full_estimates - batch.ordinary_estimates)
    if not (has_mean_shift or _has_adjustment_mismatch(evaluator, split_estimates, full_adjustments)):
        return max(shift_effect, scaling_effect) + MAX_TUNING_REGRET
    if has_sigma:
        cause = "a split has more variance and the estimator does not receive `sigma`"
        fix = "Use `sigma`"
    else:
        cause = "a split has fewer counts and the estimator does not receive `exposure`"
        fix = "Specify exposures, even if all are 1, and use `exposure`"
    raise RiskmcError(
        f"the estimator behaves differently than on the full data, because {cause}. {fix} in the rule or "
        "function to scale any fixed mean or threshold."
    )


def describe_split_biases(scores: Mapping[str, SplitScore]) -> list[str]:
    """Return a note for each estimator, by label, whose bias may reach MIN_REPORTED_BIAS."""
    return [
        f"A split has fewer counts and {label} does not receive `exposure`, so its risk ratio may be off by "
        f'{score.max_bias:.3f}. "Clearly behind" allows for that. To avoid it, specify exposures and use '
        "`exposure`."
        for label, score in scores.items()
        if score.max_bias >= MIN_REPORTED_BIAS
    ]
