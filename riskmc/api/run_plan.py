"""Describes what a run would do, for `riskmc run --dry-run`."""

from collections import Counter

from riskmc.api.execution import DEFAULT_EXECUTION, ExecutionOptions, open_simulation, prepare_study
from riskmc.config.study import Study
from riskmc.simulation.argument_descriptions import describe_arguments
from riskmc.simulation.execution.progress_store import NullProgressStore
from riskmc.simulation.runner import Simulation, format_duration
from riskmc.simulation.validation.audit import run_with_interpreter_fallback


def _format_row_counts(simulation: Simulation) -> str:
    """Format the number of rows of the result table, in total and by the method that computes them."""
    row_counts: Counter[str] = Counter()
    for job in simulation.jobs:
        # Unreported rows only supply other rows with their metric `mse`, or their baseline estimator's loss.
        if job.row_set.problem.appears_in_table:
            draws = "sufficient statistics" if job.row_set.draws_sufficient_statistics else "every coordinate"
            row_counts[f"drawing {draws}"] += int(job.is_reported.sum())
    total_row_count = simulation.study.row_count
    row_counts["from theory alone"] = total_row_count - row_counts.total()
    breakdown = ", ".join(f"{count:,} {method}" for method, count in row_counts.items() if count)
    return f"{total_row_count:,} ({breakdown})"


def _format_replicate_range(simulation: Simulation) -> str:
    """Format the number of replicates per row, as a range if the rows differ."""
    replicate_counts = [job.row_set.replicate_count for job in simulation.jobs]
    min_count = min(replicate_counts, default=0)
    max_count = max(replicate_counts, default=0)
    return f"{min_count:,}" if min_count == max_count else f"{min_count:,} to {max_count:,}"


def describe_run_plan(study: Study, execution: ExecutionOptions = DEFAULT_EXECUTION) -> str:
    """Describe a study's rows, replicates and expected duration, and the arguments of users' functions.

    If the study sets `precision`, a target standard error, this runs the pilot that sets replicate counts.
    """

    def time_simulation(current_study: Study) -> tuple[Simulation, float]:
        with open_simulation(current_study, NullProgressStore(), execution) as simulation:
            return simulation, simulation.estimate_duration()

    with prepare_study(study, execution) as prepared_study:
        simulation, seconds = run_with_interpreter_fallback(prepared_study, time_simulation)
    lines = [
        f"Rows: {_format_row_counts(simulation)}",
        f"Replicates per row: {_format_replicate_range(simulation)}",
        f"Time: about {format_duration(seconds)}",
        *describe_arguments(simulation.study),
    ]
    return "\n".join(lines)
