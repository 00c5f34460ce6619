"""Lists the built-in code that a study needs, so that it can be compiled in parallel before the run.

A *compile task* compiles one large function, by calling it on a minimal problem. The scheduler estimates a
task's cost from the first uncached function that it calls, so each task calls its largest function first.
Code that no task covers is compiled on first use.

A *row* is one θ with one estimator. The *ordinary risk* is that of the unshrunk estimator, such as x itself.
"""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from riskmc.config.study import Problem, Study
from riskmc.estimators.base import ConfiguredEstimator, Estimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.exact import quadrature
from riskmc.exact.evaluation import compile_pointwise_function
from riskmc.exact.results import compute_exact_results
from riskmc.jit.parallel_compilation import CompileTask
from riskmc.kernels.dispatch import build_kernel
from riskmc.kernels.ordinary_risk import select_ordinary_risk
from riskmc.kernels.row_set import find_general_estimators, find_sufficient_estimators
from riskmc.kernels.sampling import draw_batch
from riskmc.kernels.simd.bindings import is_poisson
from riskmc.kernels.simd.kernel import compile_chunk_function
from riskmc.kernels.simd.tile_functions import compile_tile_function
from riskmc.metrics.losses import LOSSES, SQUARED, UserLoss
from riskmc.models import DEFAULT_MODEL, Model, get_models
from riskmc.models.base import Batch
from riskmc.models.noise import Noise
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector
from riskmc.numerics.priors import MEAN_SQUARE_FAMILY, compile_prior_sampler
from riskmc.simulation.planner import Job, Planner, find_sufficient_rows
from riskmc.simulation.statistics.estimation import estimate_rows
from riskmc.simulation.statistics.jackknife import summarize_influences

MINIMAL_K = 8
MINIMAL_REPLICATE_COUNT = 8

type _KeyedCompileTask = tuple[Hashable, CompileTask]
"""A key that is equal for tasks that compile the same code, and the task."""


def _make_minimal_problem(model: Model, estimator_name: str = "ordinary", **parameters: float) -> Problem:
    """Return a problem with one θ and one built-in estimator. Its values are arbitrary."""
    configured = ConfiguredEstimator(get_builtin_estimators()[estimator_name], parameter_values=parameters)
    return Problem(
        noise=Noise(model, Vector(MINIMAL_K, rest=1)),
        loss=LOSSES[model.default_loss],
        theta_specs=(ThetaSpec("", "", {}, Vector(MINIMAL_K, rest=0.5)),),
        configured_estimators=(configured,),
    )


def _make_minimal_job(model: Model, *, is_sufficient_path: bool) -> Job:
    """Return the only job of the model's minimal problem."""
    problem = _make_minimal_problem(model)
    study = Study((problem,), MINIMAL_REPLICATE_COUNT, method="auto" if is_sufficient_path else "full")
    planner = Planner(study, problem_index=0, exact_results=compute_exact_results(problem), on_gpu=False)
    return next(planner.plan_jobs(np.full(problem.shape, MINIMAL_REPLICATE_COUNT)))


def _compile_simd_kernel(model: Model, is_sufficient_path: bool) -> None:
    """Compile the SIMD kernel that draws only sufficient statistics, or else the one that draws all of x."""
    compile_chunk_function(is_sufficient_path, is_poisson(_make_minimal_problem(model)))
    job = _make_minimal_job(model, is_sufficient_path=is_sufficient_path)
    build_kernel(job.row_set).run(0, 1, 0)  # The start, the replicate count and log2_group_size.


def _make_minimal_batch(model: Model) -> Batch:
    """Return one replicate of the model's minimal problem, without compiling its sampler."""
    return _make_minimal_problem(model).make_batch(np.ones(MINIMAL_K), np.ones(MINIMAL_K))


def _compile_general_sampler(model: Model) -> None:
    """Compile the sampler of the general (not SIMD or GPU) kernel."""
    draw_batch(_make_minimal_problem(model), theta_index=0, seed=0, count=1)


def _compile_general_controls(model: Model) -> None:
    """Compile the control variates of the general kernel."""
    model.compute_controls(_make_minimal_batch(model), is_centred=False)


def _compile_general_loss(model: Model) -> None:
    """Compile the built-in losses of the general kernel."""
    batch = _make_minimal_batch(model)
    SQUARED.compute_excess_and_ordinary_loss(batch, batch.ordinary_estimates, batch.ordinary_estimates)


def _compile_row_estimation() -> None:
    """Compile the code that turns a job's sums into estimates and standard errors."""
    job = _make_minimal_job(get_models()[DEFAULT_MODEL], is_sufficient_path=True)
    estimate_rows(job, job.row_set.allocate_sums(MINIMAL_REPLICATE_COUNT))


def _compile_quadrature() -> None:
    """Compile the numerical integration of exact risks."""
    quadrature.fill_excesses.get_dispatcher()
    compute_exact_results(_make_minimal_problem(get_models()[DEFAULT_MODEL], "james_stein", c=1.0))


def _needs_pointwise_function(estimator: Estimator, problem: Problem) -> bool:
    """Return whether the exact-risk solver evaluates a function of one x_i, or the φ of (1 − φ/|x|²)x."""
    if estimator.is_separable:
        return True
    return (
        isinstance(estimator, PhiEstimator)
        and problem.is_quadratic
        and not (estimator.tags.is_ordinary or estimator.is_oracle)
    )


def _list_exact_risk_tasks(problem: Problem) -> Iterator[_KeyedCompileTask]:
    """Yield the compile tasks for the problem's exact risks."""
    for configured in problem.configured_estimators:
        estimator = configured.estimator
        if _needs_pointwise_function(estimator, problem):
            yield (estimator, "pointwise function"), partial(compile_pointwise_function, estimator)
            if problem.model.has_additive_noise:
                yield "quadrature", _compile_quadrature


def _list_simulation_tasks(study: Study, problem: Problem) -> Iterator[_KeyedCompileTask]:
    """Yield the compile tasks for simulating the problem on this CPU."""
    model = problem.model
    is_general = find_general_estimators(problem, study.reports_coordinates)
    yield "row estimation", _compile_row_estimation
    if problem.baseline_index is not None or problem.metrics or not select_ordinary_risk(problem).is_known:
        yield "paired errors", partial(summarize_influences, np.zeros((1, MINIMAL_REPLICATE_COUNT)))

    for is_sufficient_path in np.unique(find_sufficient_rows(study, problem)[:, ~is_general]).tolist():
        yield (model.name, is_sufficient_path), partial(_compile_simd_kernel, model, is_sufficient_path)

    uses_sufficient_statistics = find_sufficient_estimators(problem, study.reports_coordinates).tolist()
    for estimator_index in np.flatnonzero(~is_general).tolist():
        estimator = problem.configured_estimators[estimator_index].estimator
        is_coordinatewise = not uses_sufficient_statistics[estimator_index]
        arguments = (estimator, is_coordinatewise, is_poisson(problem), problem.loss.is_absolute)
        yield arguments, partial(compile_tile_function, *arguments)

    if is_general.any():
        if not isinstance(problem.loss, UserLoss):
            yield "general loss", partial(_compile_general_loss, model)
        if problem.is_x_drawn_by_model:
            for compile_part in _compile_general_sampler, _compile_general_controls:
                yield (compile_part, model.name, model.exact_solver_name), partial(compile_part, model)

    priors = (theta_spec.per_replicate_prior for theta_spec in problem.theta_specs)
    families = {prior.family for prior in priors if prior}
    if model.df:
        families.add(MEAN_SQUARE_FAMILY)
    for family in families:
        yield family, partial(compile_prior_sampler, family)

    for configured in problem.configured_estimators:
        yield from configured.estimator.get_compile_tasks(configured, model).items()


def _select_representative_problems(study: Study) -> list[Problem]:
    """Return one problem for each combination of the main properties that determine its compile tasks."""
    representatives = {}
    for problem in study.problems:
        key = (
            problem.model.exact_solver_name,
            problem.loss,
            problem.is_x_drawn_by_model,
            select_ordinary_risk(problem).is_known,
            problem.configured_estimators[0].estimator,
        )
        representatives[key] = problem
    return list(representatives.values())


def collect_compile_tasks(study: Study, *, needs_cpu_kernels: bool = True) -> dict[Hashable, CompileTask]:
    """Return the study's compile tasks by key. `needs_cpu_kernels` is False on a GPU or a remote cluster."""
    tasks: dict[Hashable, CompileTask] = {}
    for problem in _select_representative_problems(study):
        if select_ordinary_risk(problem).is_known:
            tasks.update(_list_exact_risk_tasks(problem))
        if needs_cpu_kernels and study.method != "exact":
            tasks.update(_list_simulation_tasks(study, problem))
    return tasks
