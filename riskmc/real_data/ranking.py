"""Ranks the scores of `compare`, and states which differences are significant."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from riskmc.errors import format_count
from riskmc.models.base import Model
from riskmc.real_data.split_risk import SplitRiskEvaluator, SplitScore

RANKING_DECIMAL_PLACES = 10
"""The precision at which risk ratios are ranked. Ties keep the order of the estimators."""
NEGATIVE_RISK_STANDARD_ERRORS = 2
"""The number of standard errors below 0 at which an estimated risk contradicts the sampling variances."""
MAX_LISTED_NAME_COUNT = 6


class ComparisonRow(NamedTuple):
    """The estimated risk of one estimator. The field names are the columns of the public result table."""

    estimator: str
    risk_ratio: float
    """The estimated risk divided by that of the ordinary estimator."""
    risk_ratio_se: float
    excess: float
    """The estimated total risk minus that of the ordinary estimator."""
    gap_se: float
    """The standard error of `risk_ratio` minus the best estimator's, conditional on these units' θ."""
    clearly_behind: bool
    """True if that difference is significant, after a correction for multiple comparisons."""


def rank_estimators(scores: Mapping[str, SplitScore], evaluator: SplitRiskEvaluator) -> list[ComparisonRow]:
    """Return a row for each estimator, in increasing order of risk."""
    ranked_scores = sorted(scores.items(), key=lambda item: round(item[1].excess, RANKING_DECIMAL_PLACES))
    _, best_score = ranked_scores[0]
    comparison_count = max(len(scores) - 1, 1)
    # A score's `excess` is relative: the risk ratio minus 1. The column `excess` is absolute.
    return [
        ComparisonRow(
            estimator=label,
            risk_ratio=1 + score.excess,
            risk_ratio_se=evaluator.compute_standard_error(score),
            excess=score.excess * evaluator.ordinary_risk,
            gap_se=evaluator.compute_standard_error(score - best_score, is_conditional=True),
            clearly_behind=evaluator.is_significantly_better(best_score, score, comparison_count),
        )
        for label, score in ranked_scores
    ]


def _format_name_list(names: Sequence[str]) -> str:
    """Join names as in "a, b and c", or as in "a, b and 5 others" if there are too many."""
    if len(names) > MAX_LISTED_NAME_COUNT:
        listed_count = MAX_LISTED_NAME_COUNT - 1
        names = [*names[:listed_count], format_count(len(names) - listed_count, "other")]
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name


def _describe_differences(rows: Sequence[ComparisonRow]) -> str:
    """Return a sentence that states which estimators are significantly worse than the best."""
    if len(rows) == 1:
        return "There is nothing to compare the raw values with."
    best = rows[0].estimator
    tied = [row.estimator for row in rows[1:] if not row.clearly_behind]
    if not tied:
        return f"{best} is clearly the best of these on your data."
    if len(tied) == len(rows) - 1:
        suffix = "" if best == "ordinary" else ", even the raw values"
        return f"{best} comes first, but your data cannot tell it from any of the others{suffix}."
    worse = [row.estimator for row in rows if row.clearly_behind]
    tied.sort(key=lambda label: label != "ordinary")  # It goes first, so that it is never truncated.
    return (
        f"{best} comes first: your data cannot tell it from {_format_name_list(tied)}, but it clearly beats "
        f"{_format_name_list(worse)}."
    )


def format_conclusion(rows: Sequence[ComparisonRow], model: Model) -> str:
    """Return a sentence that states the significant differences, or why the ranking is unreliable."""
    best = rows[0]
    if best.risk_ratio >= -NEGATIVE_RISK_STANDARD_ERRORS * best.risk_ratio_se:
        return _describe_differences(rows)
    cause = "the counts vary less than the model says."
    if model.has_sigma:
        cause = (
            "the standard errors are too large, or were computed from the values. If the values are "
            "proportions or rates, give the counts with their trials or exposures."
        )
    finding = f"the risk of {best.estimator} comes out below 0, beyond chance"
    return f"Do not trust this ranking: {finding}, so {cause}"
