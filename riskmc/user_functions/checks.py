"""The interface through which riskmc checks the behaviour of users' functions.

A `Check` evaluates a function on *probes*, which are test inputs that riskmc chooses, and returns evidence
about one property. Most checks are metamorphic tests: their evidence is a `Comparison` of two evaluations
that must agree. `check_user_function` runs checks, and raises the error of the first that is violated.

Each check is defined in the module that builds its probes. A batched function takes many replicates per call,
a `rule` is an estimator given as a formula, and the config key `units` states whether an estimator receives x
or x/σ. The *audit* recomputes some replicates of a run in plain Python, one at a time.

    Check                        Applies to                          Runs
    ---------------------------  ----------------------------------  --------------------------------------
    config.data_checks
      DataRepeatabilityCheck     data functions                      when the config is read
      FixedSeedCheck             data functions that return x        when the config is read
      SharedDrawCheck            batched data functions              when the config is read
    estimators.checks
      EstimateRepeatabilityCheck estimator functions                 before a run
      BatchIndependenceCheck     batched estimator functions         before a run, and in the audit after it
      UnitIndependenceCheck      a `rule` or function, no `units`    before a run, and on real data
    simulation.validation.study_validation
      ScoreRepeatabilityCheck    losses and metrics                  before a run
    simulation.validation.audit
      CompilationCheck           compiled estimator functions        in the audit after a run
    simulation.validation.function_snapshot
      FunctionSnapshot           every function that runs as Python  at each checkpoint, after a run, and
                                                                     once on each worker
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import RiskmcError
from riskmc.user_functions.calling import USER_CODE_LOCK
from riskmc.user_functions.resource_limits import ResourceLimits

RNG_ADVICE = (
    "In R, remove any call of set.seed. In Python, add the parameter `rng`, a NumPy Generator that is new "
    "for each replicate, and draw from it."
)


class Evidence(Protocol):
    """The result of testing a property on one set of evaluations."""

    @property
    def is_violation(self) -> bool:
        """True if the evaluations contradict the property."""


class Tolerance(NamedTuple):
    """The permitted difference between two numbers: absolute + relative·|expected|."""

    relative: float = 0.0
    absolute: float | FloatArray = 0.0
    """A number, or an array with a value for each element."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two results that must have the same shape and agree within a tolerance. NaN equals NaN."""

    actual: FloatArray
    expected: FloatArray
    tolerance: Tolerance

    def find_mismatches(self) -> BoolArray:
        """Return a mask of the elements that differ by more than the tolerance. The shapes must be equal."""
        relative, absolute = self.tolerance
        with np.errstate(all="ignore"):
            return ~np.isclose(self.actual, self.expected, rtol=relative, atol=absolute, equal_nan=True)

    @property
    def is_violation(self) -> bool:
        return self.actual.shape != self.expected.shape or bool(self.find_mismatches().any())


class BooleanEvidence(NamedTuple):
    """Evidence that is only a pass or a failure, such as the decision of a statistical test."""

    is_violation: bool
    key: str = ""
    """The name of the returned array that failed, such as "x", or "" if the error message needs none."""


class CallBudget(NamedTuple):
    """The expected cost of `Check.collect_evidence`, from which its time and memory limits are derived."""

    calibration_call: Callable[[], object]
    """A call of the user's function on one typical replicate, which is timed to set the timeout."""
    call_count: int
    """The number of such calls that `collect_evidence` makes."""


class Check[EvidenceType: Evidence](ABC):
    """A property that a user's function must have, with the evaluations that test it."""

    @abstractmethod
    def collect_evidence(self) -> Iterable[EvidenceType]:
        """Call the user's function, and return the evidence about the property.

        All calls must be complete when this returns, as USER_CODE_LOCK and the resource limits end there.
        """

    @abstractmethod
    def create_error(self, subject: str, violation: EvidenceType | None) -> Exception:
        """Create the error about the function `subject`. `violation` is None if it exceeded its budget."""

    def get_budget(self) -> CallBudget | None:
        """Return the budget of `collect_evidence`, or None to run it without resource limits."""
        return None


class RepeatabilityCheck(Check[Comparison]):
    """The property that two evaluations of the same replicates give the same results."""

    TOLERANCE = Tolerance(relative=1e-9)
    """The tolerance for the results of data functions, losses and metrics."""

    def create_error(self, subject: str, violation: Comparison | None) -> RiskmcError:
        return RiskmcError(
            f"{subject} returned different results for the same replicate. It must not keep state between "
            f"calls, or use a random generator that it creates unseeded or shares between calls. {RNG_ADVICE}"
        )


def run_probe[Result](evaluate: Callable[[], Result]) -> Result:
    """Return `evaluate()`, with USER_CODE_LOCK held and floating-point errors ignored."""
    with USER_CODE_LOCK, np.errstate(all="ignore"):
        return evaluate()


def _collect_within_budget[EvidenceType: Evidence](
    check: Check[EvidenceType],
) -> Iterable[EvidenceType] | None:
    """Return the check's evidence, or None if its calls exceed their budget."""
    budget = check.get_budget()
    if budget is None:
        return run_probe(check.collect_evidence)
    # ResourceLimits has a lock too, which every thread acquires before USER_CODE_LOCK to avoid a deadlock.
    limits = ResourceLimits.from_calibration_call(lambda: run_probe(budget.calibration_call))
    return limits.run(lambda: run_probe(check.collect_evidence), budget.call_count)


def check_user_function(subject: str, checks: Iterable[Check[Any]]) -> None:
    """Run checks in order, and raise the error of the first that is violated.

    Args:
        subject: The function as messages name it, such as `loss "huber"`.
        checks: The checks of that function. Those after a violation are not run.
    """
    for check in checks:
        all_evidence = _collect_within_budget(check)
        if all_evidence is None:
            raise check.create_error(subject, None)
        for evidence in all_evidence:
            if evidence.is_violation:
                raise check.create_error(subject, evidence)
