"""The interface of a diagnostic, which flags the unreliable risks in a simulation's result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.estimators.forms.user import is_user_function
from riskmc.exact.call_budget import DiagnosticBudget
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.result import ProblemResult
from riskmc.simulation.validation.audit import SimulatedRow


@dataclass(frozen=True, eq=False)
class DiagnosticContext:
    """The inputs of a diagnostic besides the result, for one problem."""

    jobs: Sequence[Job]
    """The jobs that produced the result."""
    user_defined_rows: Sequence[SimulatedRow]
    """The rows (pairs of θ and estimator) whose estimator is a user's per-coordinate formula or function."""
    run_confirmation: Callable[[IntArray], ProblemResult]
    """A function that simulates again on independent draws, given each row's replicate count (0 to skip)."""
    _budgets: dict[int, DiagnosticBudget] = field(default_factory=dict)

    def get_budget(self, result: ProblemResult, flat_index: int) -> DiagnosticBudget:
        """Return the limit on the estimator's calls that all diagnostics share, for one row of `result`."""
        problem = result.problem
        estimator_index = flat_index % problem.shape[1]
        if not is_user_function(problem.configured_estimators[estimator_index]):
            return DiagnosticBudget()
        if flat_index not in self._budgets:
            replicate_count = int(result.replicate_counts.flat[flat_index])
            pole = result.exact_results.poles[estimator_index]
            self._budgets[flat_index] = DiagnosticBudget.from_replicate_count(
                replicate_count, pole.call_count
            )
        return self._budgets[flat_index]


@dataclass(frozen=True, eq=False)
class Finding:
    """The changes that a diagnostic requests. Arrays have shape (θ, configured estimators)."""

    flags: IntArray
    """A `DiagnosticFlag` for each row."""
    error_inflation: FloatArray | float = 0.0
    """A term added in quadrature to a flagged row's standard error. The largest over all findings applies."""
    is_exact_invalid: BoolArray | None = None
    """A mask of the rows whose exact (analytic) risk is wrong, or None for no rows."""
    warnings: Sequence[str] = ()
    """Messages for the user."""
    is_unchecked: BoolArray | bool = False
    """A mask of the rows whose budget of calls did not cover the diagnostic."""
    ordinary_error_inflation: float = 0.0
    """A term for the standard error of the simulated ordinary risk, which is flagged if it is positive."""

    def apply_to(self, result: ProblemResult) -> ProblemResult:
        """Return `result` with these flags, and without the invalid exact risks."""
        if self.is_exact_invalid is not None:
            result = replace(result, exact_results=result.exact_results.without_rows(self.is_exact_invalid))
        if self.ordinary_error_inflation:
            result = result.with_ordinary_inflation(self.ordinary_error_inflation)
        result = replace(result, is_unchecked=result.is_unchecked | self.is_unchecked)
        return result.with_flags(self.flags, self.error_inflation)


type Diagnostic = Callable[[ProblemResult, DiagnosticContext], Finding]
