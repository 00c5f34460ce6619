"""Detection of changes in an interpreted function, during a run or between machines.

An interpreted function can depend on state that no digest of its code shows, such as a data file. A
*snapshot* records the results of a *probe call*, a call on fixed inputs, and a digest of the files read.
Comparing later calls with it keeps a result table or a checkpoint from mixing two versions of the function.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.errors import FunctionFailureError, RiskmcError
from riskmc.estimators.checks import describe_estimator, flatten_outputs
from riskmc.estimators.forms.user import is_user_function
from riskmc.kernels.sampling import draw_batch
from riskmc.models.data_function import DataFunction
from riskmc.simulation.validation.probes import draw_probes
from riskmc.user_functions.checks import (
    BooleanEvidence,
    Check,
    Comparison,
    Evidence,
    Tolerance,
    check_user_function,
    run_probe,
)
from riskmc.user_functions.errors import CallError
from riskmc.user_functions.file_tracking import hash_data_files, track_file_reads
from riskmc.user_functions.function import UserFunction
from riskmc.user_functions.return_values import flatten_numbers

SNAPSHOT_REPLICATE_COUNT = 2
ESTIMATOR_SNAPSHOT_PROBE_COUNT = 1
"""An estimator may be slow, and its snapshot is checked at every checkpoint and on every worker."""
SNAPSHOT_TOLERANCE = 1e-6
"""The permitted difference from a snapshot, relative to a number's magnitude plus `ProbeCall.scale`."""


class FunctionChangedError(RiskmcError):
    """A function's results, or the files that it reads, differ from its snapshot."""


class ProbeResult(NamedTuple):
    """The result of a probe call."""

    values: FloatArray
    """The returned numbers as one vector, or a single NaN if the function failed."""
    file_digest: str
    """A digest of the data files that the call read."""


@dataclass(frozen=True)
class ProbeCall:
    """A repeatable evaluation of one user's function on fixed inputs.

    Attributes:
        subject: The description of the function in error messages.
        evaluate: A callable that evaluates the function.
        scale: The typical magnitude of the results, which bounds the rounding error of one that is near 0.
            If None, their mean magnitude is used.
    """

    subject: str
    evaluate: Callable[[], FloatArray]
    scale: float | None = None

    def record_result(self) -> ProbeResult:
        """Evaluate the function, and record its results and the files that it reads."""
        with track_file_reads() as files:
            try:
                values = run_probe(self.evaluate).ravel()
            except CallError, FunctionFailureError:
                values = np.array([np.nan])
        return ProbeResult(values, hash_data_files(files))


def _draw_numbers(function: DataFunction, replicate_count: int) -> FloatArray:
    """Return all the numbers in the first replicates that a user's data function generates."""
    return flatten_numbers(function.draw(function.seed, 0, replicate_count).values())


def build_probe_calls(
    problem: Problem, replicate_count: int = SNAPSHOT_REPLICATE_COUNT
) -> dict[UserFunction, ProbeCall]:
    """Build a probe call for each user-defined loss, metric and data function (sampler) of `problem`.

    A loss or metric is omitted if none of the problem's estimators returns the outputs that it reads.
    """
    descriptions = problem.user_function_roles
    data_function = problem.data_function
    calls: dict[UserFunction, ProbeCall] = {}
    if data_function:
        function = data_function.user_function
        calls[function] = ProbeCall(
            descriptions[function], partial(_draw_numbers, data_function, replicate_count)
        )
    if len(calls) == len(descriptions):  # There is no user-defined loss or metric.
        return calls

    seed = data_function.seed if data_function else 0
    batch = draw_batch(problem, theta_index=0, seed=seed, count=replicate_count)
    # Users' estimator functions come last, so that they are called only if no other estimator suffices.
    for configured in sorted(problem.configured_estimators, key=is_user_function):
        remaining_functions = [function for function in descriptions if function not in calls]
        if not remaining_functions:
            break
        output = configured.estimate(batch)
        context = problem.get_scoring_context(configured, batch, output).with_estimator_level()
        for function in remaining_functions:
            if not context.bind(function).missing:
                evaluate = partial(context.evaluate, function, shape=None)
                calls[function] = ProbeCall(descriptions[function], evaluate)
    return calls


@dataclass(frozen=True)
class FunctionSnapshot(Check[Evidence]):
    """A recorded result of a probe call, and the check that the call still gives that result."""

    probe_call: ProbeCall
    recorded: ProbeResult

    @staticmethod
    def from_probe_call(probe_call: ProbeCall) -> FunctionSnapshot:
        """Record a call. One that reads files is repeated, to ignore those that are read once and cached."""
        result = probe_call.record_result()
        if result.file_digest != hash_data_files(()):
            result = probe_call.record_result()
        return FunctionSnapshot(probe_call, result)

    @property
    def _tolerance(self) -> Tolerance:
        """The tolerance for a comparison with the recorded values."""
        scale = self.probe_call.scale
        if scale is None:
            values = self.recorded.values
            scale = abs(values[np.isfinite(values)]).sum() / max(values.size, 1)
        return Tolerance(relative=SNAPSHOT_TOLERANCE, absolute=SNAPSHOT_TOLERANCE * scale)

    def collect_evidence(self) -> list[Evidence]:
        values, file_digest = self.probe_call.record_result()
        if file_digest != self.recorded.file_digest:  # A new worker's first call may read extra files.
            file_digest = self.probe_call.record_result().file_digest
        return [
            BooleanEvidence(is_violation=file_digest != self.recorded.file_digest),
            Comparison(self.recorded.values, values, self._tolerance),
        ]

    def create_error(self, subject: str, violation: Evidence | None) -> FunctionChangedError:
        return FunctionChangedError(
            f"{subject}, or a file that it reads, changed during the run. "
            "Run again. If you first revert the change, the run resumes from its last checkpoint."
        )

    def is_unchanged(self) -> bool:
        """Return whether the function passes this check."""
        try:
            check_user_function(self.probe_call.subject, [self])
        except FunctionChangedError:
            return False
        return True


def create_snapshots(
    problems: Iterable[Problem], known_identities: Container[str] = ()
) -> dict[str, FunctionSnapshot]:
    """Create a snapshot of one use of each interpreted function. Compiled estimators get none.

    Args:
        problems: The problems whose estimators, data functions, losses and metrics are recorded.
        known_identities: The `identity` strings of the functions that already have a snapshot.

    Returns:
        The new snapshots, by the identity of the function.
    """
    snapshots: dict[str, FunctionSnapshot] = {}

    def needs_snapshot(identity: str) -> bool:
        return identity not in known_identities and identity not in snapshots

    for problem in problems:
        for configured in filter(is_user_function, problem.configured_estimators):
            estimator = configured.estimator
            if needs_snapshot(estimator.identity) and estimator.is_interpreted:
                batch = draw_probes(problem, 0, slice(0, ESTIMATOR_SNAPSHOT_PROBE_COUNT))
                evaluate = partial(flatten_outputs, configured, batch)  # The estimates are in units of σ.
                probe_call = ProbeCall(describe_estimator(configured), evaluate, scale=1)
                snapshots[estimator.identity] = FunctionSnapshot.from_probe_call(probe_call)
        functions = [
            function for function in problem.user_function_roles if needs_snapshot(function.identity)
        ]
        probe_calls = build_probe_calls(problem) if functions else {}
        for function in functions:
            if function in probe_calls:
                snapshots[function.identity] = FunctionSnapshot.from_probe_call(probe_calls[function])
    return snapshots


class ChangeDetector:
    """Snapshots of all interpreted functions of a run, taken when the detector is constructed."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._snapshots = create_snapshots(problems)

    def raise_if_changed(self) -> None:
        """Raise FunctionChangedError if any function differs from its snapshot."""
        for snapshot in self._snapshots.values():
            check_user_function(snapshot.probe_call.subject, [snapshot])
