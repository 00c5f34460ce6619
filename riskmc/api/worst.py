"""Implements `riskmc.worst`, which maximises each estimator's risk ratio over θ.

The ratio is to the *ordinary risk*, that of the unshrunken estimator. The search is an evolution strategy
with elitist selection, over points (θ in the coordinates of a `SearchSpace`). It scores a generation by exact
risks if all are known, and otherwise on common random numbers. The risk at the maximiser is then estimated on
independent draws, because the maximum of many noisy scores is biased upward.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from riskmc.api.execution import ExecutionOptions, open_executor, prepare_study
from riskmc.api.loading import Config, add_config_path_to_errors, load_study
from riskmc.api.search_spaces import create_search_space
from riskmc.arrays import FloatArray
from riskmc.config.study import Problem, Study
from riskmc.errors import RiskmcError
from riskmc.io.writing.output_policy import validate_output_path
from riskmc.kernels.ordinary_risk import select_ordinary_risk
from riskmc.kernels.sampling import draw_batch
from riskmc.models.theta import ThetaSpec
from riskmc.reporting.terminal import show_progress
from riskmc.results.arrow import build_list_array
from riskmc.results.storage import RESULT_TABLE, write_table
from riskmc.results.table_builder import build_table
from riskmc.simulation.execution.executor import Executor
from riskmc.simulation.execution.progress_store import NullProgressStore
from riskmc.simulation.execution.scheduler import ProgressCallback
from riskmc.simulation.runner import Simulation
from riskmc.simulation.validation.audit import run_with_interpreter_fallback
from riskmc.simulation.validation.probes import select_evenly_spaced
from riskmc.user_functions.loader import user_module_scope

MAX_SEARCH_K = 10**5
MAX_CONFIG_POINT_COUNT = 64
"""The maximum number of the config's θ that the search may start from."""

GENERATION_COUNT = 14
PARENT_COUNT = 3
"""The number of highest-scoring points that each generation retains."""
OFFSPRING_COUNT = 24
"""The number of mutations of the parents that each generation evaluates."""
FINAL_STEP_SIZE = 0.02
"""The step size of the last generation. It decreases geometrically from 1."""

SEARCH_REPLICATE_DIVISOR = 50
"""The ratio of the study's replicate count to that of each score, before the limits below apply."""
MIN_SEARCH_REPLICATES = 500
MAX_SEARCH_REPLICATES = 20_000
SEARCH_SEED_MASK = 2**62
"""The bit of the seed that the search flips, so that the final estimate uses independent draws."""
PENALTY_IN_STANDARD_ERRORS = 2
"""The amount subtracted from a simulated risk, so that the search does not select for noise."""


class _Mutation(Enum):
    """The ways to derive a new point from a parent."""

    RESCALE = auto()
    """Multiply θ by a random factor."""
    SHIFT_TIED_COORDINATES = auto()
    """Shift a random coordinate, together with all that equal it."""
    SHIFT_ONE_COORDINATE = auto()
    """Shift the coordinate farthest from the median, or a random one."""
    CHANGE_PATTERN = auto()
    """Copy one coordinate's value to another, or add noise to all."""


class _RiskRatioSearch:
    """The search for the worst θ of a problem (one k, loss and noise model) that has one estimator."""

    def __init__(self, study: Study, problem: Problem, executor: Executor) -> None:
        self._problem = problem
        self._executor = executor
        self._space = create_search_space(problem)
        self._rng = np.random.default_rng(study.seed)
        replicate_count = study.replicate_count // SEARCH_REPLICATE_DIVISOR
        self._scoring_study = replace(
            study,
            seed=study.seed ^ SEARCH_SEED_MASK,
            replicate_count=min(max(replicate_count, MIN_SEARCH_REPLICATES), MAX_SEARCH_REPLICATES),
            precision=None,  # No target standard error, so the replicate count is fixed.
            reports_coordinates=False,
        )
        theta_indices = select_evenly_spaced(range(len(problem.theta_specs)), MAX_CONFIG_POINT_COUNT)
        self._config_points = [self._space.to_point(self._get_config_theta(index)) for index in theta_indices]
        lower_bound, upper_bound = self._space.bounds
        self._lower_bound = min(lower_bound, np.min(self._config_points))
        self._upper_bound = max(upper_bound, np.max(self._config_points))

    def _get_config_theta(self, theta_index: int) -> FloatArray:
        """Return a θ of the config, or one draw of it if it is a prior."""
        if fixed_theta := self._problem.theta_specs[theta_index].values:
            return fixed_theta.to_array()
        batch = draw_batch(self._problem, theta_index, self._scoring_study.seed, count=1)
        return np.asarray(batch.theta[0])

    def _clip_point(self, point: FloatArray) -> FloatArray:
        """Clip each coordinate to the bounds of the search."""
        return np.clip(point, self._lower_bound, self._upper_bound)

    def _compute_scores(self, points: Sequence[FloatArray]) -> FloatArray:
        """Return each point's risk ratio minus 1, penalised if it is simulated."""
        problem = replace(self._problem, theta_specs=tuple(map(self._space.to_theta_spec, points)))
        study = replace(self._scoring_study, problems=(problem,))
        simulation = Simulation(study, self._executor, NullProgressStore())
        (exact_results,) = simulation.exact_results
        excess = exact_results.excess  # The risk minus the ordinary risk, of shape (points, 1).
        if np.isnan(excess).any():  # NaN means that there is no exact value.
            (result,) = simulation.run_without_diagnostics(simulation.jobs)
            excess = result.excess - PENALTY_IN_STANDARD_ERRORS * result.standard_error
        return excess[:, 0] / exact_results.ordinary_risk

    def _mutate_point(self, point: FloatArray, step_size: float, mutation: _Mutation) -> FloatArray:
        """Return a random neighbour of `point`, which may lie outside the bounds."""
        rng = self._rng
        coordinate_index = rng.integers(point.size)
        step = step_size * rng.normal()
        step_scale = self._space.get_step_scale(point)
        match mutation:
            case _Mutation.RESCALE:
                return self._space.rescale_point(point, step)
            case _Mutation.SHIFT_TIED_COORDINATES:
                is_shifted = point == point[coordinate_index]
            case _Mutation.SHIFT_ONE_COORDINATE:
                if rng.random() < 0.5:
                    coordinate_index = abs(point - np.median(point)).argmax()
                is_shifted = np.arange(point.size) == coordinate_index
            case _Mutation.CHANGE_PATTERN:
                if rng.random() < 0.5:
                    return np.where(np.arange(point.size) == coordinate_index, rng.choice(point), point)
                noise = rng.normal(size=point.size)
                return np.asarray(point + step_size * step_scale * noise / np.sqrt(point.size))
        return np.asarray(point + is_shifted * step * step_scale)

    def _generate_offspring(self, parents: Sequence[FloatArray], step_size: float) -> list[FloatArray]:
        """Return OFFSPRING_COUNT new points, cycling through the parents and the mutations."""
        mutations = list(_Mutation)
        offspring = []
        for index in range(OFFSPRING_COUNT):
            parent = parents[index % PARENT_COUNT]
            mutation = mutations[index % len(mutations)]
            offspring.append(self._clip_point(self._mutate_point(parent, step_size, mutation)))
        return offspring

    def find_worst_theta(self) -> ThetaSpec:
        """Return the θ with the highest score found."""
        initial_grid = self._space.generate_initial_grid(self._config_points)
        points = [self._clip_point(point) for point in (*self._config_points, *initial_grid)]
        scores = self._compute_scores(points)
        if np.isfinite(scores).all():  # An infinite risk is already the maximum.
            for step_size in np.geomspace(1, FINAL_STEP_SIZE, GENERATION_COUNT):
                parent_indices = np.argsort(-scores, kind="stable")[:PARENT_COUNT]
                parents = [points[index] for index in parent_indices]
                offspring = self._generate_offspring(parents, step_size)
                points = parents + offspring
                scores = np.append(scores[parent_indices], self._compute_scores(offspring))
        return self._space.to_theta_spec(points[scores.argmax()])


def _search_study(study: Study, execution: ExecutionOptions, progress: ProgressCallback) -> pa.Table:
    """Search for each estimator's worst θ, and return the result table at those θ."""
    problems = [
        replace(problem, configured_estimators=(configured,), baseline_index=None)
        for problem in study.problems
        for configured in problem.configured_estimators
    ]
    start_time = time.perf_counter()
    with open_executor(execution) as executor, add_config_path_to_errors(study):
        max_k = max(problem.k for problem in problems)
        if max_k > MAX_SEARCH_K:
            raise RiskmcError(f"worst requires k <= {MAX_SEARCH_K:,}; got k = {max_k:,}.")
        worst_case_problems = []
        for problem in problems:
            theta_spec = _RiskRatioSearch(study, problem, executor).find_worst_theta()
            worst_case_problems.append(replace(problem, theta_specs=(theta_spec,)))
            progress(len(worst_case_problems) / (len(problems) + 1))  # The final simulation is one more step.
        study = replace(study, problems=tuple(worst_case_problems))
        results = Simulation(study, executor, NullProgressStore()).run()
    elapsed_seconds = time.perf_counter() - start_time

    table = build_table(study, results, device=execution.device, seconds=round(elapsed_seconds, 3))
    worst_thetas = [problem.theta_specs[0].values for problem in study.problems]
    column = build_list_array([theta.to_array()[np.newaxis] for theta in worst_thetas if theta])
    return table.append_column("worst_theta", column)


def _has_problem_per_theta(study: Study) -> bool:
    """Return whether several problems have the same k, loss and noise, and so differ only in θ.

    That occurs if an estimator reads a key of a [[theta]] table, such as `sd`, which a searched θ lacks.
    """
    problem_keys = {
        (problem.k, problem.loss, problem.sigma.min, problem.noise.label) for problem in study.problems
    }
    return len(problem_keys) < len(study.problems)


def _check_searchable(study: Study) -> None:
    """Raise if the study uses a feature that the search does not support."""
    has_known_ordinary_risk = all(select_ordinary_risk(problem).is_known for problem in study.problems)
    has_outputs_besides_risk = (
        study.metric_names or study.replicate_table_path
    )  # `keep` is the per-replicate file.
    if not has_known_ordinary_risk or has_outputs_besides_risk or _has_problem_per_theta(study):
        raise RiskmcError(
            "worst varies theta and compares only risks, so it takes no data function, user-defined loss, "
            "metric or keep, and no estimator that reads theta's parameters. Remove them from the config.",
            (study.config_path,) if study.config_path else (),
        )
    if "skip" in study.on_error_values:
        raise RiskmcError(
            'worst does not support on_error = "skip", as a risk that is conditional on success is no '
            'counterexample. Use on_error = "ordinary".',
            (study.config_path,) if study.config_path else (),
        )


@user_module_scope
def worst(
    config: Config,
    output: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
    quiet: bool = False,
    **overrides: Any,
) -> pa.Table:
    """Search for the θ that maximises the ratio of each estimator's risk to the ordinary estimator's.

    Args:
        config: The path of a TOML file, or a dict with the same keys. Its θ are among the starting points.
        output: A Parquet file to which the table is also written.
        threads: The number of threads, or of processes for Python code. The default is every usable core.
        quiet: True hides the progress bar that a terminal or a notebook shows.
        **overrides: Replacements for the config's top-level keys, as in `replicates=1e4`. None is ignored.

    Returns:
        A result table with one row for each k, loss, σ and estimator. The column `worst_theta` holds the θ
        found, and a `verdict` of "worse" makes it a counterexample to dominance.

    Raises:
        RiskmcError: If the input is invalid, or the config uses a feature that the search does not support.
    """
    study = load_study(config, **overrides)
    output_path = None if output is None else Path(output)
    if output_path:
        validate_output_path(output_path, RESULT_TABLE, study.input_files)
    _check_searchable(study)

    execution = ExecutionOptions(threads=threads)
    # This estimate of the workload only decides whether a user-defined estimator is worth compiling.
    workload_replicate_count = GENERATION_COUNT * OFFSPRING_COUNT * MIN_SEARCH_REPLICATES
    with (
        show_progress("Searching", quiet) as progress,
        prepare_study(
            study, execution, quiet=quiet, replicate_count=workload_replicate_count
        ) as prepared_study,
    ):
        if output_path:  # `prepare_study` ran the user's code, so `input_files` now has the files it read.
            validate_output_path(output_path, RESULT_TABLE, study.input_files)
        table = run_with_interpreter_fallback(
            prepared_study, partial(_search_study, execution=execution, progress=progress)
        )
    if output_path:
        write_table(table, output_path, study.input_files)
    return table
