"""The *incidents* of an estimator on a batch, which are its failures and warnings, and their series.

A kernel returns only sums, so a message is summed as a *code*, a hash of its text. Groups of replicates with
the same mean code then have the same messages, and `simulation.incident_messages` recovers the text by
simulating one of them again.
"""

import re
import zlib
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.estimators.forms.call_log import CallLog
from riskmc.estimators.forms.user import is_user_function
from riskmc.metrics.scoring_context import MAX_ESTIMATE_MAGNITUDE, NOT_FINITE_MESSAGE
from riskmc.models.base import Batch

CODE_MODULUS = 2**24
"""The bound on a code, at which the sum of 2²⁹ of them is still exact."""
NUMBER_PATTERN = re.compile(r"0x[0-9a-f]+|[-+]?\d[\d.]*(?:e[-+]?\d+)?", re.IGNORECASE)


class IncidentKind(IntEnum):
    """A kind of incident. Its value indexes the arrays that have an element for each kind."""

    FAILURE = 0
    WARNING = 1


class Evaluation(NamedTuple):
    """An estimator's output for a batch, with its incidents."""

    output: EstimatorOutput
    messages: tuple[Mapping[int, str], Mapping[int, str]]
    """For each `IncidentKind`, the message of each affected replicate, by its index in the batch."""

    @property
    def has_failed(self) -> BoolArray:
        """A mask of the replicates with a tolerated failure."""
        has_failed = np.zeros(len(self.output.estimate), bool)
        has_failed[list(self.messages[IncidentKind.FAILURE])] = True
        return has_failed


def compute_message_code(message: str) -> int:
    """Hash a message without its numbers, so that "gap 0.3" and "gap 0.5" count as one message."""
    return zlib.crc32(NUMBER_PATTERN.sub("", message).encode(errors="replace")) % CODE_MODULUS


def evaluate_estimator(configured: ConfiguredEstimator, batch: Batch) -> Evaluation:
    """Apply an estimator to a batch. A failure that is not tolerated is left in the output, unlisted."""
    log = CallLog()
    if is_user_function(configured):
        with np.errstate(all="ignore"):
            output = configured.estimator.compute_logged_output(configured, batch, log)
    else:
        output = configured.estimate(batch)
    failures = {}
    if configured.tolerates_failures:
        is_valid = (abs(output.estimate) < MAX_ESTIMATE_MAGNITUDE).all(axis=1)
        for index in np.flatnonzero(~is_valid).tolist():
            failures[index] = log.exceptions.get(index, NOT_FINITE_MESSAGE)
    return Evaluation(output, (failures, log.warnings))


def record_incidents(evaluation: Evaluation, counts: FloatArray, codes: FloatArray) -> None:
    """Write the series of a row's incidents.

    Args:
        evaluation: The row's evaluation on a batch.
        counts, codes: Zero-filled arrays of shape (kinds, replicates), for 1 and the message's code.
    """
    for kind, messages in enumerate(evaluation.messages):
        for index, message in messages.items():
            counts[kind, index] = 1
            codes[kind, index] = compute_message_code(message)
