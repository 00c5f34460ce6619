"""The notices of a run's failures and warnings, which are logged even if no summary is printed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from riskmc.errors import format_count, logger
from riskmc.estimators.base import OnError
from riskmc.kernels.incidents import IncidentKind
from riskmc.simulation.statistics.result import ProblemResult

CONSEQUENCES: dict[OnError, str] = {
    "skip": "They are dropped, so its results are conditional on success.",
    "ordinary": "In those, its estimates are replaced by the ordinary ones.",
}


@dataclass
class _Tally:
    """The incidents of one kind, over the rows of one estimator that have any."""

    incident_count: int = 0
    replicate_count: int = 0
    row_count: int = 0
    missing_risk_count: int = 0
    example: str = ""
    theta_description: str = ""
    """The θ of the last of those rows."""


def log_incidents(results: Sequence[ProblemResult]) -> None:
    """Log one warning for each estimator that failed, and one for each that raised warnings."""
    tallies: dict[tuple[IncidentKind, str, OnError], _Tally] = defaultdict(_Tally)
    # Problems that differ only in their loss have the same replicates, which are counted once.
    shown_results = {
        result.problem.loss_group_index: result for result in results if result.problem.appears_in_table
    }
    for result in shown_results.values():
        for flat_index, row_messages in sorted(result.messages.items()):
            row = divmod(flat_index, result.problem.shape[1])
            configured = result.problem.configured_estimators[row[1]]
            for kind, messages in zip(IncidentKind, row_messages, strict=True):
                if incident_count := int(result.estimates.incident_counts[row][kind]):
                    tally = tallies[kind, configured.label, configured.on_error]
                    tally.incident_count += incident_count
                    tally.replicate_count += int(result.replicate_counts[row])
                    tally.row_count += 1
                    tally.theta_description = result.problem.describe_theta(row[0])
                    tally.missing_risk_count += math.isnan(result.risk[row])
                    if messages and not tally.example:
                        tally.example = f" For example: {messages[0].message!r}"

    for (kind, label, on_error), tally in tallies.items():
        extent = f"{tally.incident_count:,} of {tally.replicate_count:,} replicates"
        extent += (
            f" of the {tally.row_count:,} affected rows"
            if tally.row_count > 1
            else f" at {tally.theta_description}"
        )
        if kind == IncidentKind.WARNING:
            logger.warning(f'Estimator "{label}" raised a warning in {extent}.{tally.example}')
            continue
        consequence = CONSEQUENCES[on_error]
        if tally.missing_risk_count:
            consequence += f" Too few remain for a risk in {format_count(tally.missing_risk_count, 'row')}."
        logger.warning(f'Estimator "{label}" failed in {extent}. {consequence}{tally.example}')
