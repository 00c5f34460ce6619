"""The serialization of tasks and their results, for workers in other processes.

A *task* is a list of ranges of replicates to simulate. Once serialized, it includes a *snapshot* of each
interpreted user-defined function: its outputs on a few fixed inputs. A worker runs the task only if its own
copy of the function reproduces them. A function's *identity* is a string that all its copies share.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import cast

from riskmc.config.study import Problem
from riskmc.errors import RiskmcError
from riskmc.estimators.forms.user import InterpreterRequiredError, is_user_function
from riskmc.simulation.execution.remote_errors import RemoteError
from riskmc.simulation.execution.tasks import Task, TaskResult, run_task
from riskmc.simulation.validation.function_snapshot import FunctionSnapshot, create_snapshots
from riskmc.user_functions.loader import get_registered_modules, register_modules, user_module_scope
from riskmc.user_functions.serialization import serialize

type WorkerResponse = bytes | str
"""A task's pickled results or exception; or else the message of an `IncompatibleWorkerError`.

Both are built-in types, so that a worker with another version of riskmc can respond.
"""

_verified_function_identities: set[str] = set()
"""The functions that have reproduced their snapshots in this worker process."""


class IncompatibleWorkerError(Exception):
    """A task cannot run in another process. The message is a clause, for use within a sentence."""


def _collect_function_identities(problems: list[Problem]) -> set[str]:
    """Return the identities of the problems' user-defined metrics, losses, data functions and estimators."""
    identities: set[str] = set()
    for problem in problems:
        identities.update(function.identity for function in problem.user_function_roles)
        identities.update(
            configured.estimator.identity
            for configured in problem.configured_estimators
            if is_user_function(configured)
        )
    return identities


class TaskSerializer:
    """The serializer of one run's tasks, which takes the snapshot of each function only once."""

    def __init__(self) -> None:
        self._snapshots: dict[str, FunctionSnapshot] = {}
        """The snapshots, by function identity."""

    def serialize_task(self, task: Task) -> bytes:
        """Return the input of `run_serialized_task`, or raise `IncompatibleWorkerError`."""
        problems = [replicate_range.job.row_set.problem for replicate_range in task]
        return self.serialize_call(partial(run_task, task), problems)

    def serialize_call(self, call: Callable[[], object], problems: list[Problem]) -> bytes:
        """Do the same for any call that uses the functions of `problems`."""
        self._snapshots |= create_snapshots(problems, self._snapshots)
        identities = _collect_function_identities(problems)
        task_snapshots = {
            identity: snapshot for identity, snapshot in self._snapshots.items() if identity in identities
        }
        try:
            payload = serialize((call, task_snapshots))
        except Exception as error:
            raise IncompatibleWorkerError(
                f"the study's functions cannot be serialized for a worker ({error})"
            ) from None
        # The payload is nested because unpickling it requires the user's modules to be importable.
        return pickle.dumps((get_registered_modules(), payload))


@user_module_scope
def run_serialized_task(serialized_task: bytes) -> WorkerResponse:
    """Verify the user-defined functions of a serialized task, and run it. This is called on a worker."""
    modules, payload = pickle.loads(serialized_task)
    register_modules(modules)
    call: Callable[[], object]
    snapshots: dict[str, FunctionSnapshot]
    try:
        call, snapshots = pickle.loads(payload)
    except Exception as error:
        return f"a worker cannot load the study's functions ({type(error).__name__}: {error})"
    for identity, snapshot in snapshots.items():
        if identity not in _verified_function_identities and not snapshot.is_unchanged():
            function_description = snapshot.probe_call.subject
            return f"{function_description} returns different values or reads different files on a worker"
        _verified_function_identities.add(identity)
    try:
        return pickle.dumps(call())
    except (RiskmcError, InterpreterRequiredError) as error:
        return pickle.dumps(RemoteError.from_error(error))


def deserialize_call_result(response: WorkerResponse) -> object:
    """Return the result of a call from `serialize_call`, or raise the error that the worker reports."""
    if isinstance(response, str):
        raise IncompatibleWorkerError(response)
    result = pickle.loads(response)
    if isinstance(result, RemoteError):
        result.raise_error()
    return result


def deserialize_task_results(response: WorkerResponse) -> list[TaskResult]:
    """Return the results of a task from `serialize_task`, or raise the error that the worker reports."""
    return cast(list[TaskResult], deserialize_call_result(response))
