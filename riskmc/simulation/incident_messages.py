"""The counts and the commonest messages of each row's *incidents*: its failures and warnings.

A kernel sums a hash, or *code*, of each message over *groups* of replicates. Groups with the same mean code
have the same mix of messages. So a few groups are selected from the sums, and simulated again for the text.
The result depends on the sums alone, and hence not on the workers or on a checkpoint.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.errors import truncate_text
from riskmc.kernels.incidents import IncidentKind, compute_message_code, evaluate_estimator
from riskmc.kernels.row_set import RowSet
from riskmc.kernels.sampling import draw_row_batch
from riskmc.simulation.statistics.row_estimates import INCIDENT_SAMPLE_SIZE, RowEstimates

MAX_INCIDENTS_PER_GROUP = 256
"""The limit on the messages that are read from one group."""
MAX_MESSAGE_LENGTH = 300


class IncidentMessage(NamedTuple):
    """A message of one row, with the number of replicates that raised it or one that differs in numbers."""

    message: str
    replicate_count: int
    replicate: int
    """The number, from 1, of a replicate that raised it."""
    is_exact: bool
    """False if `replicate_count` is estimated from a sample."""


type RowMessages = list[list[IncidentMessage]]
"""For each `IncidentKind`, the messages of one row, with the commonest first."""


def record_incident_counts(row_set: RowSet, sums: FloatArray, estimates: RowEstimates) -> None:
    """Record each row's number of incidents, and the first group with each of the commonest mean codes.

    Args:
        row_set: The simulated rows.
        sums: Their group sums, of shape (series, groups).
        estimates: Their estimates, which are updated in place.
    """
    for row in range(row_set.row_count) if row_set.layout.has_incident_series else ():
        for kind, (counts, codes) in enumerate(
            zip(*row_set.layout.get_incident_series(sums, row), strict=True)
        ):
            groups = np.flatnonzero(counts)
            if not groups.size:
                continue
            _, first_indices, classes = np.unique(
                codes[groups] / counts[groups], return_index=True, return_inverse=True
            )
            weights = np.bincount(classes, counts[groups])
            selected = np.lexsort((first_indices, -weights))[:INCIDENT_SAMPLE_SIZE]
            estimates.incident_counts[row, kind] = counts.sum()
            estimates.incident_groups[row, kind, : selected.size] = groups[first_indices[selected]]
            estimates.incident_group_weights[row, kind, : selected.size] = weights[selected]


def _iterate_group_messages(
    row_set: RowSet, row: int, kind: IncidentKind, group: int
) -> Iterator[tuple[int, str]]:
    """Simulate one group of a row again, and yield the replicate number and message of each incident."""
    configured = row_set.problem.configured_estimators[row_set.estimator_indices[row]]
    group_start = group << row_set.log2_group_size
    group_stop = min(group_start + (1 << row_set.log2_group_size), row_set.replicate_count)
    for start in range(group_start, group_stop, row_set.batch_size):
        batch = draw_row_batch(row_set, row, start, min(row_set.batch_size, group_stop - start))
        for index, message in sorted(evaluate_estimator(configured, batch).messages[kind].items()):
            yield batch.replicate_indices[index] + 1, message


def _collect_messages(
    row_set: RowSet, estimates: RowEstimates, row: int, kind: IncidentKind
) -> list[IncidentMessage]:
    """Return the messages of one kind in a row's selected groups, with their counts in the whole row."""
    total_count = int(estimates.incident_counts[row, kind])
    weights = estimates.incident_group_weights[row, kind]
    is_exact = bool(weights.sum() == total_count)
    counts: dict[int, float] = {}
    examples: dict[int, tuple[int, str]] = {}
    for group, weight in zip(estimates.incident_groups[row, kind].tolist(), weights.tolist(), strict=True):
        if not weight:
            break
        incidents = list(islice(_iterate_group_messages(row_set, row, kind, group), MAX_INCIDENTS_PER_GROUP))
        codes = [compute_message_code(message) for _, message in incidents]
        is_exact &= len(incidents) < MAX_INCIDENTS_PER_GROUP or len(set(codes)) == 1
        for code, incident in zip(codes, incidents, strict=True):
            examples[code] = min(incident, examples.get(code, incident))
        for code, count in Counter(codes).items():
            counts[code] = counts.get(code, 0) + weight * count / len(codes)
    return [
        IncidentMessage(
            truncate_text(examples[code][1], MAX_MESSAGE_LENGTH),
            round(counts[code] * total_count / weights.sum()),
            examples[code][0],
            is_exact,
        )
        for code in sorted(counts, key=lambda code: (-counts[code], examples[code]))[:INCIDENT_SAMPLE_SIZE]
    ]


def collect_row_messages(row_set: RowSet, estimates: RowEstimates, row: int) -> RowMessages:
    """Return the commonest messages of a row, by calling its estimator again on a few groups.

    Args:
        row_set, estimates: The simulated rows, and their estimates.
        row: The index of the row.
    """
    return [_collect_messages(row_set, estimates, row, kind) for kind in IncidentKind]
