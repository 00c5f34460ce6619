"""Detects counts from which the smallest have been omitted or suppressed, which biases every estimate."""

from riskmc.errors import RiskmcError, logger
from riskmc.models.base import Batch

MIN_OMITTED_COUNT = 7
"""The number of rows that must be missing. The probability that chance omits so many is exp(−7) < 0.001."""


def check_truncation(batch: Batch, *, is_default_estimator: bool) -> None:
    """Raise for the default estimator, or warn for another, if rows with small counts are missing."""
    counts = batch.x[0]
    omitted_count = batch.model.bound_omitted_count(counts)
    if omitted_count < MIN_OMITTED_COUNT:
        return
    message = (
        f"no count is below {counts.min():,.0f}, but about {omitted_count:,.0f} or more rows should have "
        "such a count. If those were omitted or suppressed, the estimates are too high and wrongly ranked. "
        "Restore those rows, or merge small units until no count needs suppressing."
    )
    if is_default_estimator:
        raise RiskmcError(f"{message} To fit the data as they are, name an estimator, such as -e gamma_eb.")
    logger.warning(message[0].upper() + message[1:])
