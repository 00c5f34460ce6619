"""Planning of how each row is simulated, and the grouping of rows that can share draws into jobs.

A *problem* is one noise model and loss, and a *row* is one of its θ with one configured estimator. A row's
*flat index* is its row-major index in arrays of shape (θ, configured estimators). A *sampling variant* is one
θ, with or without importance sampling, and *centred* (its controls apply to X − X̄) or not. The *general*
kernel runs the estimators that the SIMD and GPU kernels cannot. The *baseline* is the estimator with which
the user compares the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.config.study import Problem, Study
from riskmc.exact.results import ExactResults
from riskmc.kernels.failure_policy import find_dropping_estimators
from riskmc.kernels.ordinary_risk import OrdinaryRisk, select_ordinary_risk
from riskmc.kernels.row_set import RowSet, find_general_estimators, find_sufficient_estimators
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector

# Limits on a row set (the rows of one job). They bound its memory and the duration of its smallest task.
MAX_ROW_COUNT = 256
MAX_GENERAL_ROW_COUNT = 16
MAX_STORED_ELEMENTS = 2**22
MAX_METRIC_SERIES = 2**14
"""The limit on the number of quantities that are summed: each row's loss and its metrics' elements."""
MAX_COORDINATES_PER_REPLICATE = 2**25
"""The limit on rows × k."""
MIN_ROW_LIMIT = 4
"""The number of rows that MAX_COORDINATES_PER_REPLICATE allows at any k."""

MAX_TABULATED_TOTAL = 1e6
"""The cap on Σθ when estimating the size of the table from which the total count is sampled."""
GENERAL_VECTORS_PER_THETA = 3
"""The approximate number of k-vectors that the general kernel stores for each θ."""

UNREPORTED = -1
"""The flat index of a row whose estimates are not used, such as one that serves only as a baseline."""


@dataclass(frozen=True, eq=False)
class Job:
    """Rows that share their draws, with the information that converts their sums to estimates."""

    row_set: RowSet
    problem_index: int
    """The index of the problem in the study."""
    flat_indices: IntArray
    """The flat index of each row, or UNREPORTED."""
    ordinary_control_means: FloatArray
    """The mean of the ORDINARY_LOSS control in each variant, in units of `Problem.loss_scale_factor`.

    It is the ordinary risk if that is known. Otherwise the control has its own mean subtracted, so this is 0.
    """
    is_exact_tie: BoolArray
    """A mask of the rows whose risk is known to equal the ordinary estimator's exactly."""

    @property
    def baseline_rows(self) -> IntArray | None:
        """The row of the baseline estimator at each row's θ; None if it is not simulated."""
        return self.row_set.baseline_rows

    @property
    def is_reported(self) -> BoolArray:
        """A mask of the rows whose estimates go into the result."""
        return np.asarray(self.flat_indices != UNREPORTED)

    @property
    def user_defined_rows(self) -> IntArray:
        """The indices of the rows whose estimator is a user's `rule` formula or function."""
        row_set = self.row_set
        is_user_defined = np.array(
            [configured.estimator.is_user_code for configured in row_set.problem.configured_estimators]
        )
        return np.flatnonzero(is_user_defined[row_set.estimator_indices])

    @property
    def estimated_nanoseconds(self) -> float:
        """The approximate nanoseconds that the job takes on one core."""
        return self.row_set.replicate_cost * self.row_set.replicate_count


class _VariantPlan(NamedTuple):
    """The choice of sampling variants for a problem."""

    is_centred: BoolArray
    """A mask of shape (configured estimators,)."""
    uses_importance_sampling: BoolArray
    """A mask of shape (θ, configured estimators)."""


def find_sufficient_rows(study: Study, problem: Problem) -> BoolArray:
    """Return a mask, of shape `problem.shape`, of the rows that draw only sufficient statistics."""
    is_fixed = np.array([theta_spec.values is not None for theta_spec in problem.theta_specs])
    is_eligible = find_sufficient_estimators(problem, study.reports_coordinates)
    # Rows are paired with a baseline through their draws, so then either all qualify or none does.
    if study.method != "auto" or (problem.baseline_index is not None and not is_eligible.all()):
        return np.zeros(problem.shape, bool)
    return np.outer(is_fixed, is_eligible)


def _plan_variants(
    ordinary_risk: OrdinaryRisk, exact_results: ExactResults, is_sufficient: bool, replicate_count: int
) -> _VariantPlan:
    """Centre the estimators that shrink to a mean, and use importance sampling for rare counts and poles.

    A *pole* is a singularity of an estimator, as at x = 0 or where all x are equal.
    """
    problem = ordinary_risk.problem
    pairs = zip(problem.configured_estimators, exact_results.poles, strict=True)
    shrinks_to_mean = [
        pole.location == "mean" or configured.estimator.tags.target != "zero" for configured, pole in pairs
    ]
    is_centred = ordinary_risk.select_centring(np.array(shrinks_to_mean))

    has_rare_counts = [
        problem.is_x_drawn_by_model
        and problem.model.has_rare_draws(theta_spec, problem.noise.scale, replicate_count, is_sufficient)
        for theta_spec in problem.theta_specs
    ]
    uses_importance_sampling = np.outer(has_rare_counts, np.ones_like(is_centred))
    pole_radii = np.array([pole.importance_sampling_radius for pole in exact_results.poles])
    if pole_radii.any():
        zero = Vector(problem.k)  # A θ that is redrawn may be anywhere, including at the pole.
        # These are the norms of θ/σ, along and across the vector 1/σ.
        parallel, orthogonal = problem.compute_component_norms(
            [spec.values or zero for spec in problem.theta_specs]
        )
        pole_distances = np.where(is_centred, orthogonal[:, None], np.hypot(parallel, orthogonal)[:, None])
        uses_importance_sampling |= pole_distances < pole_radii
    # Failures are counted and dropped as they occur under the model, so their draws must not be tilted.
    is_tolerant = problem.tolerates_failures
    if not ordinary_risk.is_known:  # Each row is paired with one simulated ordinary loss, on the same draws.
        is_tolerant = is_tolerant.any(keepdims=True)
    return _VariantPlan(is_centred, uses_importance_sampling & ~is_tolerant)


def _adapt_to_failure_policies(problem: Problem, exact_results: ExactResults) -> ExactResults:
    """Remove the exact results that do not hold for the estimators whose failures are tolerated.

    An infinite risk may be due to the inputs on which the estimator fails, so it is simulated. And without
    importance sampling, a pole of codimension d ≤ 2qp leaves the loss with an infinite variance.
    """
    is_tolerant = problem.tolerates_failures
    if not is_tolerant.any():
        return exact_results
    has_strong_pole = np.array([pole.codimension <= 2 * pole.loss_order for pole in exact_results.poles])
    return replace(
        exact_results.without_rows(np.isinf(exact_results.excess) & is_tolerant),
        has_infinite_variance=exact_results.has_infinite_variance | (has_strong_pole & is_tolerant),
    )


def _estimate_stored_elements(
    problem: Problem, theta_spec: ThetaSpec, *, is_sufficient: bool, is_general: bool
) -> float:
    """Estimate the array elements that a kernel stores for one θ: its values, and count lookup tables."""
    theta = theta_spec.values
    if theta is None:  # θ is redrawn in each replicate.
        return problem.k if is_general else 0
    if is_sufficient:
        return problem.model.get_table_size(min(theta.total, MAX_TABULATED_TOTAL))

    if not problem.sigma.is_constant:
        value_count = problem.k
        table_count = problem.k
    else:
        value_count = theta.head_count  # θ is a head of this many values, then copies of one value.
        has_constant_head = theta.explicit_values is None and theta.first == theta.last
        table_count = 2 if has_constant_head else theta.head_count
    if is_general:
        value_count = GENERAL_VECTORS_PER_THETA * problem.k
    table_size = problem.model.get_table_size(abs(theta.max) * problem.noise.scale.max)
    return value_count + table_count * table_size


def _compute_row_limit(problem: Problem, *, is_sufficient: bool, is_general: bool) -> int:
    """Return the maximum number of rows in a row set, not counting added baselines."""
    limit = MAX_ROW_COUNT
    if not is_sufficient:
        kernel_limit = MAX_GENERAL_ROW_COUNT if is_general else MAX_ROW_COUNT
        limit = max(MIN_ROW_LIMIT, min(kernel_limit, MAX_COORDINATES_PER_REPLICATE // problem.k))
    return max(1, min(limit, MAX_METRIC_SERIES // (1 + problem.metric_series_count)))


def _partition_rows(
    problem: Problem, theta_indices: IntArray, *, is_sufficient: bool, is_general: bool
) -> Iterator[slice]:
    """Split rows with sorted `theta_indices` into row sets, keeping each θ together where possible."""
    row_limit = _compute_row_limit(problem, is_sufficient=is_sufficient, is_general=is_general)
    distinct_indices, row_counts = np.unique(theta_indices, return_counts=True)
    start = 0
    stop = 0
    stored_elements = 0.0
    for theta_index, row_count in zip(distinct_indices.tolist(), row_counts.tolist(), strict=True):
        theta_elements = _estimate_stored_elements(
            problem, problem.theta_specs[theta_index], is_sufficient=is_sufficient, is_general=is_general
        )
        is_full = (
            stop + row_count - start > row_limit or stored_elements + theta_elements > MAX_STORED_ELEMENTS
        )
        if stop > start and is_full:
            yield slice(start, stop)
            start = stop
            stored_elements = 0.0
        stop += row_count
        stored_elements += theta_elements
        while stop - start > row_limit:
            yield slice(start, start + row_limit)
            start += row_limit
    if stop > start:
        yield slice(start, stop)


def _has_unbatched_python_function(problem: Problem) -> bool:
    """Return whether the problem runs Python code, other than an estimator that is vectorised (batched)."""
    return bool(problem.user_function_roles) or any(
        configured.calls_prior_fitting
        or (configured.estimator.is_interpreted and not configured.estimator.tags.is_batched)
        for configured in problem.configured_estimators
    )


def _factorize_jointly(*keys: ArrayLike) -> IntArray:
    """Return an integer code for each combination of values of `keys`, which broadcast together."""
    codes = [np.unique(key, return_inverse=True)[1].reshape(np.shape(key)) for key in keys]
    return np.asarray(np.ravel_multi_index(codes, [code.max() + 1 for code in codes]))


def _select_subproblem(
    problem: Problem, theta_indices: IntArray, estimator_indices: IntArray
) -> tuple[Problem, IntArray, IntArray]:
    """Return a problem with only the θ and estimators of these rows, and the rows' two indices into it."""
    used_thetas, local_theta_indices = np.unique(theta_indices, return_inverse=True)
    used_estimators, local_estimator_indices = np.unique(estimator_indices, return_inverse=True)
    subproblem = replace(
        problem,
        theta_specs=tuple(problem.theta_specs[index] for index in used_thetas.tolist()),
        configured_estimators=tuple(
            problem.configured_estimators[index] for index in used_estimators.tolist()
        ),
        baseline_index=None,
    )
    return subproblem, local_theta_indices, local_estimator_indices


def select_job_rows(job: Job, rows: IntArray) -> Job:
    """Return a job that computes the sums of these rows of `job`, on the same draws, and reports none."""
    row_set = job.row_set.select_rows(rows)
    subproblem, theta_indices, estimator_indices = _select_subproblem(
        row_set.problem, row_set.theta_indices, row_set.estimator_indices
    )
    row_set = replace(
        row_set,
        problem=subproblem,
        theta_indices=theta_indices,
        estimator_indices=estimator_indices,
        on_gpu=job.row_set.on_gpu,
        has_unbatched_python_function=_has_unbatched_python_function(subproblem),
    )
    variants = job.row_set.variant_indices[rows[row_set.variant_first_rows]]
    return replace(
        job,
        row_set=row_set,
        flat_indices=np.full(rows.size, UNREPORTED),
        ordinary_control_means=job.ordinary_control_means[variants],
        is_exact_tie=job.is_exact_tie[rows],
    )


class Planner:
    """The builder of one problem's jobs."""

    def __init__(self, study: Study, problem_index: int, exact_results: ExactResults, on_gpu: bool) -> None:
        self._study = study
        self._problem_index = problem_index
        self.problem = study.problems[problem_index]
        self._on_gpu = on_gpu and not (study.reports_coordinates or self.problem.model.df)
        self.exact_results = _adapt_to_failure_policies(self.problem, exact_results)
        self.ordinary_risk = select_ordinary_risk(self.problem)
        self.draws_sufficient_statistics = find_sufficient_rows(study, self.problem)
        """A mask, of shape (θ, configured estimators), of the rows that draw only sufficient statistics."""
        self.uses_general_kernel = find_general_estimators(self.problem, study.reports_coordinates)
        """A mask of the configured estimators that require the general kernel."""
        self._has_unbatched_python_function = _has_unbatched_python_function(self.problem)
        self._needs_simulation = self._find_rows_to_simulate()
        self._get_variant_plan = cache(partial(_plan_variants, self.ordinary_risk, self.exact_results))

    def _find_rows_to_simulate(self) -> BoolArray:
        """Return a mask of the rows whose risk is not known to be infinite.

        With method "auto", a row with an exact risk and a loss of infinite variance is excluded too, unless
        an output needs its draws. An exact excess of NaN means that the risk is unknown.
        """
        exact_excess = self.exact_results.excess
        needs_draws = self._study.reports_coordinates or self.problem.metrics or self.problem.keeps_replicates
        # A row that drops replicates is paired with its baseline in each replicate.
        needs_pairs = self.problem.baseline_index is not None and find_dropping_estimators(self.problem).any()
        if needs_draws or needs_pairs or self._study.method != "auto":
            return ~np.isinf(exact_excess)
        return np.where(
            self.exact_results.has_infinite_variance, np.isnan(exact_excess), ~np.isinf(exact_excess)
        )

    def plan_jobs(self, replicate_counts: IntArray, first_replicate: int = 0) -> Iterator[Job]:
        """Yield jobs for the rows that have a positive replicate count and that exact results do not settle.

        Args:
            replicate_counts: The replicate count of each row, of shape (θ, configured estimators).
            first_replicate: The index of the first replicate in the random stream.
        """
        problem = self.problem
        priors = (spec.per_replicate_prior for spec in problem.theta_specs)
        prior_families = np.array([prior.family if prior else "" for prior in priors])[:, None]
        is_baseline_simulated = (
            False if problem.baseline_index is None else self._needs_simulation[:, [problem.baseline_index]]
        )
        # Rows can share a job only if they agree in all of these, and so have the same integer code.
        codes = _factorize_jointly(
            replicate_counts,
            prior_families,
            self.draws_sufficient_statistics,
            self.uses_general_kernel,
            is_baseline_simulated,
        )
        is_included = self._needs_simulation & (replicate_counts != 0)
        for code in np.unique(codes[is_included]):
            theta_indices, estimator_indices = np.nonzero(is_included & (codes == code))
            first_row = theta_indices[0], estimator_indices[0]
            replicate_count = int(replicate_counts[first_row])
            is_sufficient = bool(self.draws_sufficient_statistics[first_row])
            is_general = bool(self.uses_general_kernel[estimator_indices[0]])
            for rows in _partition_rows(
                problem, theta_indices, is_sufficient=is_sufficient, is_general=is_general
            ):
                yield self.build_job(
                    theta_indices[rows], estimator_indices[rows], replicate_count, first_replicate
                )

    def build_job(
        self, theta_indices: IntArray, estimator_indices: IntArray, replicate_count: int, first_replicate: int
    ) -> Job:
        """Build the job for rows that can share draws, adding their baselines.

        Args:
            theta_indices: The index of each row's θ in the problem.
            estimator_indices: The index of each row's configured estimator in the problem.
            replicate_count: The number of replicates, which is the same for all the rows.
            first_replicate: The index of the first replicate in the random stream.
        """
        problem = self.problem
        study = self._study
        estimator_count = len(problem.configured_estimators)
        is_sufficient = bool(self.draws_sufficient_statistics[theta_indices[0], estimator_indices[0]])
        variant_plan = self._get_variant_plan(is_sufficient, replicate_count)

        baseline = problem.baseline_index
        if baseline is not None and not self._needs_simulation[theta_indices[0], baseline]:
            baseline = None
        requested_flat_indices = theta_indices * estimator_count + estimator_indices
        flat_indices = requested_flat_indices
        if baseline is not None:
            flat_indices = np.union1d(flat_indices, theta_indices * estimator_count + baseline)

        # Sort the rows so that those of one sampling variant are consecutive.
        theta_indices, estimator_indices = np.divmod(flat_indices, estimator_count)
        is_centred = variant_plan.is_centred[estimator_indices]
        uses_importance_sampling = variant_plan.uses_importance_sampling[theta_indices, estimator_indices]
        order = np.lexsort((is_centred, theta_indices, uses_importance_sampling))
        flat_indices = flat_indices[order]
        theta_indices = theta_indices[order]
        estimator_indices = estimator_indices[order]

        subproblem, local_theta_indices, local_estimator_indices = _select_subproblem(
            problem, theta_indices, estimator_indices
        )
        baseline_rows = None
        if baseline is not None:
            rows = np.flatnonzero(estimator_indices == baseline)
            baseline_row_by_theta = rows[np.argsort(local_theta_indices[rows])]
            baseline_rows = baseline_row_by_theta[local_theta_indices]
            flat_indices = np.where(np.isin(flat_indices, requested_flat_indices), flat_indices, UNREPORTED)
        row_set = RowSet(
            problem=subproblem,
            theta_indices=local_theta_indices,
            estimator_indices=local_estimator_indices,
            is_centred=is_centred[order],
            uses_importance_sampling=uses_importance_sampling[order],
            draws_sufficient_statistics=is_sufficient,
            seed=study.seed,
            replicate_count=replicate_count,
            first_replicate=first_replicate,
            reports_coordinates=study.reports_coordinates,
            on_gpu=self._on_gpu and not self.uses_general_kernel[estimator_indices].any(),
            has_unbatched_python_function=self._has_unbatched_python_function
            and _has_unbatched_python_function(subproblem),
            baseline_rows=baseline_rows,
        )
        return Job(
            row_set,
            self._problem_index,
            flat_indices,
            ordinary_control_means=self.exact_results.ordinary_risk[theta_indices[row_set.variant_first_rows]]
            / problem.loss_scale_factor,
            is_exact_tie=self.exact_results.excess_sign[theta_indices, estimator_indices] == 0,
        )
