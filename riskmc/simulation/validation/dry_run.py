"""The dry run, which infers the outputs of estimators, losses and metrics from their first replicates.

It is part of every study's validation, with or without `--dry-run`. It uses the first θ of each *problem*
(the part of a study with one noise and loss). An estimator's *outputs* are the named arrays that it returns:
"estimate", the interval *bounds* "low" and "high", and any others. A name is *requested* if the problem's
loss or a metric reads it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from riskmc.config.study import Problem, Study
from riskmc.errors import RiskmcError, logger, make_unknown_name_error
from riskmc.estimators.base import DEFAULT_LEVEL, ConfiguredEstimator, Estimator
from riskmc.estimators.forms.user import UserEstimator, is_user_function
from riskmc.jit.numba_internals.config_overrides import IS_JIT_DISABLED
from riskmc.kernels.incidents import evaluate_estimator
from riskmc.kernels.ordinary_risk import select_ordinary_risk
from riskmc.kernels.sampling import draw_batch
from riskmc.kernels.scoring import find_failed_replicates, report_scoring_failure
from riskmc.metrics.losses import UserLoss
from riskmc.metrics.metric import Metric
from riskmc.metrics.scoring_context import ScoringContext
from riskmc.metrics.special import METRIC_DESCRIPTIONS
from riskmc.models.base import Batch
from riskmc.models.counts import CountModel
from riskmc.simulation.execution.failures import raise_estimator_failure, raise_if_estimator_fails
from riskmc.simulation.validation.probes import limit_probe_count
from riskmc.user_functions.argument_binding import BOUND_NAMES
from riskmc.user_functions.function import UserFunction

DRY_RUN_REPLICATE_COUNT = 2
MAX_SEARCHED_REPLICATES = 4096
"""The limit on the replicates that are tried for a success of an estimator whose failures are tolerated."""
MAX_METRIC_SIZE = 10**5
"""The limit on the number of values that a metric returns for one replicate."""
MAX_METRIC_VALUE_COUNT = 2 * 10**7
"""The limit on the number of metric values in a result table."""

type ScoringContexts = Mapping[ConfiguredEstimator, ScoringContext]
type OutputNames = tuple[str, ...] | None
"""The names of an estimator's outputs, or None if it returns a bare array of estimates."""
type FirstUseCallback = Callable[[str, UserFunction, ScoringContext], None]
"""A callback that receives a loss or metric: its name in messages, its function, and a context for it."""


def _is_defined_at_extreme_counts(problem: Problem, batch: Batch) -> bool:
    """Return whether the unshrunk estimate's loss is defined at x = 0 and at the maximum count, if any.

    A run may never draw those counts. The result is True unless riskmc draws x from a count model.
    """
    model = problem.model
    if not (isinstance(model, CountModel) and problem.is_x_drawn_by_model):
        return True
    for rate in filter(math.isfinite, (0.0, model.max_rate)):  # A rate is a count per trial or exposure.
        # If θ is at an end of its range, x is always there too.
        is_degenerate = (batch.theta == 0) | (batch.theta == model.max_rate)
        x = np.where(is_degenerate, batch.x, rate * batch.sizes)  # The sizes are those trials or exposures.
        if np.isnan(select_ordinary_risk(problem).compute_ordinary_losses(batch.with_arrays(x=x))).any():
            return False
    return True


def _find_requested_names(problem: Problem) -> set[str]:
    """Return the names that the problem's loss and metrics read. Either bound implies both."""
    names = set(problem.loss.user_function.parameters) if isinstance(problem.loss, UserLoss) else set()
    for metric in problem.metrics:
        names.update(metric.parameter_names)
    if not names.isdisjoint(BOUND_NAMES):
        names.update(BOUND_NAMES)
    return names


def _build_scoring_contexts(
    problem: Problem, batches: Mapping[ConfiguredEstimator, Batch]
) -> ScoringContexts:
    """Apply each estimator to its batch, and raise if one fails."""
    contexts = {}
    for configured, batch in batches.items():
        output = configured.estimate(batch)
        has_failed = find_failed_replicates(output)
        if has_failed.any():
            raise_estimator_failure(problem, 0, configured, batch[int(has_failed.argmax()) :])
        contexts[configured] = problem.get_scoring_context(configured, batch, output)
    return contexts


def _check_fallback_loss(loss: UserLoss, configured: ConfiguredEstimator, context: ScoringContext) -> None:
    """Raise if the loss requires an output that the ordinary estimator cannot supply for a failure."""
    required_names = loss.user_function.parameters.keys() - loss.user_function.defaults.keys()
    if missing_names := required_names & (context.output.keys() - {"estimate", *BOUND_NAMES}):
        raise RiskmcError(
            f'loss "{loss.name}" has the parameter "{min(missing_names)}", which the ordinary estimator '
            f'lacks, so estimator "{configured}" cannot have on_error = "ordinary". Use "skip".'
        )


class _DryRun:
    """The state that the dry runs of a study's problems share."""

    def __init__(self, study: Study, on_first_use: FirstUseCallback) -> None:
        self._seed = study.seed
        self._search_limit = min(study.replicate_count, MAX_SEARCHED_REPLICATES)
        self._on_first_use = on_first_use
        self._used_functions: set[UserFunction] = set()
        self._output_names: dict[Estimator | tuple[ConfiguredEstimator, int], OutputNames] = {}
        self._interpreted_copies: dict[UserEstimator, UserEstimator] = {}
        self._always_missing_names: dict[str, set[str]] = {}
        """The names that a metric reads and every estimator so far has lacked, by the metric's name."""
        self._available_names: set[str] = set()
        self.warnings: list[str] = []

    def _get_interpreted_copy(self, estimator: UserEstimator) -> UserEstimator:
        """Return the copy of an estimator that is never compiled."""
        return self._interpreted_copies.setdefault(estimator, replace(estimator, compile=False))

    def _select_batch(self, problem: Problem, configured: ConfiguredEstimator, batch: Batch) -> Batch | None:
        """Return `batch`, or if failures are tolerated the first successful replicates; None if none is."""
        if not configured.tolerates_failures:
            return batch
        max_count = limit_probe_count(problem, self._search_limit)
        while (has_failed := evaluate_estimator(configured, batch).has_failed).all():
            start = batch.replicate_indices[-1] + 1
            if start >= self._search_limit:
                return None
            count = min(start, max_count, self._search_limit - start)
            batch = draw_batch(problem, 0, self._seed, count, start)
        return batch[np.flatnonzero(~has_failed)[:DRY_RUN_REPLICATE_COUNT]]

    def _infer_all_outputs(
        self, problem: Problem, requested_names: set[str]
    ) -> tuple[Problem, dict[ConfiguredEstimator, Batch]]:
        """Return the problem with its estimators' outputs, and a batch for each that has succeeded."""
        first_batch = draw_batch(problem, 0, self._seed, DRY_RUN_REPLICATE_COUNT)
        configured_estimators = []
        batches = {}
        for configured in problem.configured_estimators:
            batch = self._select_batch(problem, configured, first_batch)
            if batch is not None:
                configured = self._infer_estimator_outputs(problem, configured, batch, requested_names)
                if requested_names:  # A replicate can also fail because of a requested output.
                    batch = self._select_batch(problem, configured, batch)
            elif is_user_function(configured):  # Nothing shows that it could be compiled.
                configured = replace(configured, estimator=self._get_interpreted_copy(configured.estimator))
            if batch is None and requested_names:
                self.warnings.append(
                    f'estimator "{configured.label}" fails in each of the first {self._search_limit:,} '
                    f"replicates at {problem.describe_theta(0)}, so only its estimates are read there."
                )
            configured_estimators.append(configured)
            if batch is not None:
                batches[configured] = batch
        if requested_names and not batches:  # The shapes of the metrics cannot be inferred.
            raise_estimator_failure(problem, 0, configured_estimators[0], first_batch)
        return replace(problem, configured_estimators=tuple(configured_estimators)), batches

    def _get_output_names(
        self, problem: Problem, configured: ConfiguredEstimator, batch: Batch, *, are_outputs_read: bool
    ) -> OutputNames:
        """Return the output names. If nothing reads them, one call serves all uses of the estimator."""
        # Problems that differ only in their loss have the same `loss_group_index`.
        key = (configured, problem.loss_group_index) if are_outputs_read else configured.estimator
        if key not in self._output_names:
            try:
                self._output_names[key] = configured.estimator.get_output_names(configured, batch[:1])
            except RiskmcError:
                raise_if_estimator_fails(problem, 0, configured, batch[:1])
                raise
        return self._output_names[key]

    def _validate_bounds(
        self, configured: ConfiguredEstimator, output_names: tuple[str, ...], requested_names: set[str]
    ) -> None:
        """Raise if only one bound is returned. Warn if none is, but unused outputs may be bounds."""
        bound_names = set(BOUND_NAMES).intersection(output_names)
        if len(bound_names) == 1:
            raise RiskmcError(
                f'estimator "{configured}" returns only "{bound_names.pop()}". An interval requires '
                '"low" and "high": return -np.inf or np.inf for the other.'
            )
        unused_names = [name for name in output_names if name not in (*requested_names, "estimate")]
        if unused_names and not bound_names:
            self.warnings.append(
                f'estimator "{configured.label}" has no interval: '
                f'it returns {", ".join(unused_names)}, but not "low" and "high".'
            )

    def _infer_estimator_outputs(
        self, problem: Problem, configured: ConfiguredEstimator, batch: Batch, requested_names: set[str]
    ) -> ConfiguredEstimator:
        """Return a copy that lists which requested outputs it has and lacks, uncompiled if necessary."""
        estimator = configured.estimator
        if not (isinstance(estimator, UserEstimator) or requested_names):
            return configured
        output_names = self._get_output_names(
            problem, configured, batch, are_outputs_read=bool(requested_names)
        )
        if isinstance(estimator, UserEstimator):
            if output_names is not None and "low" in requested_names:
                self._validate_bounds(configured, output_names, requested_names)
                ignores_level = "low" in output_names and "level" not in estimator.user_function.parameters
                if ignores_level and problem.level not in (None, DEFAULT_LEVEL):
                    self.warnings.append(
                        f'estimator "{configured.label}" has no parameter "level", so its intervals do not '
                        f"follow level = {problem.level:g}. Add one, unless they already have that level."
                    )
            # A compiled function cannot return a dict of outputs, and numba's random generator is not the
            # one that riskmc seeds.
            if output_names is not None or estimator.user_function.uses_global_generators or IS_JIT_DISABLED:
                estimator = self._get_interpreted_copy(estimator)
        if output_names is None:
            return replace(configured, estimator=estimator)
        self._available_names.update(output_names)
        return replace(
            configured,
            estimator=estimator,
            requested_outputs=tuple(
                name for name in output_names if name in requested_names and name != "estimate"
            ),
            absent_outputs=frozenset(requested_names - {"estimate", *batch.get_user_arrays(), *output_names}),
        )

    def _report_use(
        self,
        problem: Problem,
        configured: ConfiguredEstimator,
        context: ScoringContext,
        function: UserFunction,
    ) -> None:
        """Invoke the callback if this is the first use of a loss or metric."""
        if function not in self._used_functions:
            self._used_functions.add(function)
            subject = problem.user_function_roles[function]
            with report_scoring_failure(subject, problem, configured):
                self._on_first_use(subject, function, context)

    def _infer_metric_shape(
        self, problem: Problem, metric: Metric, contexts: ScoringContexts
    ) -> tuple[int, ...]:
        """Return the shape of the metric's value for one replicate, which all estimators must share."""
        estimators_by_shape = {}
        for configured, context in contexts.items():
            missing_names = set(metric.find_missing(context))
            self._always_missing_names.setdefault(metric.name, missing_names).intersection_update(
                missing_names
            )
            if missing_names:
                continue
            if metric.user_function:
                self._report_use(problem, configured, context.with_estimator_level(), metric.user_function)
            with report_scoring_failure(f'metric "{metric.name}"', problem, configured):
                values = metric.evaluate(context, shape=None)
            estimators_by_shape[values.shape[1:]] = configured
        if len(estimators_by_shape) > 1:
            shapes = " and ".join(
                f'{shape} for "{configured}"' for shape, configured in estimators_by_shape.items()
            )
            raise RiskmcError(
                f'metric "{metric.name}" has the shapes {shapes}. It must have one shape for all estimators.'
            )
        shape = next(iter(estimators_by_shape), ())
        has_valid_axes = len(shape) <= 1 or shape == problem.layout.get_shape(problem.k)
        if not (has_valid_axes and 0 < math.prod(shape) <= MAX_METRIC_SIZE):
            raise RiskmcError(
                f'metric "{metric.name}" has the shape {shape}. '
                f"It must be a number, or a vector of 1 to {MAX_METRIC_SIZE:,} numbers, which may have the "
                "shape of theta."
            )
        return shape

    def _infer_loss_properties(self, problem: Problem, loss: UserLoss, contexts: ScoringContexts) -> UserLoss:
        """Record the power of the error at which the loss grows, and if it is defined at extreme counts."""
        for configured, context in contexts.items():
            missing_names = context.bind(loss.user_function).missing
            if missing_names:
                raise RiskmcError(
                    f'loss "{loss.name}" has the parameter "{missing_names[0]}", which estimator '
                    f'"{configured}" lacks. Available names: {", ".join(sorted(context.namespace.names))}.'
                )
            if configured.on_error == "ordinary":
                _check_fallback_loss(loss, configured, context)
            self._report_use(problem, configured, context, loss.user_function)
        first_estimator = next(iter(contexts))
        first_context = contexts[first_estimator]
        with report_scoring_failure(f'loss "{loss.name}"', problem, first_estimator):
            loss = loss.with_measured_growth(first_context)
        return replace(loss, is_defined_for_x=_is_defined_at_extreme_counts(problem, first_context.batch))

    def infer_problem_outputs(self, problem: Problem) -> Problem:
        """Return the problem with the inferred properties of its estimators, loss and metrics."""
        requested_names = _find_requested_names(problem)
        if not (requested_names or any(map(is_user_function, problem.configured_estimators))):
            return problem
        problem, batches = self._infer_all_outputs(problem, requested_names)
        if not requested_names:
            return problem

        contexts = _build_scoring_contexts(problem, batches)
        for context in contexts.values():
            self._available_names |= context.namespace.names
        loss = problem.loss
        if isinstance(loss, UserLoss):
            loss = self._infer_loss_properties(problem, loss, contexts)
        metrics = tuple(
            replace(metric, shape=self._infer_metric_shape(problem, metric, contexts))
            for metric in problem.metrics
        )
        return replace(problem, loss=loss, metrics=metrics)

    def validate_metric_names(self, metric: Metric) -> None:
        """Raise if a metric reads a name that no estimator provides. Missing bounds cause only a warning."""
        missing_names = self._always_missing_names[metric.name]
        unknown_names = missing_names - set(BOUND_NAMES)
        if unknown_names and metric.user_function:
            known_names = sorted(self._available_names | set(BOUND_NAMES))
            raise make_unknown_name_error(
                f'argument of metric "{metric.name}":', min(unknown_names), known_names
            )
        if unknown_names:
            output_names = {name for names in self._output_names.values() for name in names or ()}
            known_names = [*METRIC_DESCRIPTIONS, *sorted(output_names - {"estimate"})]
            raise make_unknown_name_error("metric", min(unknown_names), known_names)
        if missing_names:
            logger.warning(f'metric "{metric.name}" is empty, as no estimator has intervals.')


def infer_outputs(study: Study, on_first_use: FirstUseCallback) -> Study:
    """Return the study with each estimator's outputs, each metric's shape and each loss's growth order.

    Args:
        study: The study, as it was configured.
        on_first_use: A callback that is invoked once for each user-defined loss and metric, before the dry
            run calls that function.
    """
    dry_run = _DryRun(study, on_first_use)
    with np.errstate(all="ignore"):
        problems = tuple(map(dry_run.infer_problem_outputs, study.problems))
    for warning in dict.fromkeys(dry_run.warnings):
        logger.warning(warning)
    metrics_by_name = {metric.name: metric for problem in problems for metric in problem.metrics}
    for metric in metrics_by_name.values():
        dry_run.validate_metric_names(metric)
    # `problem.shape` is (θ count, estimator count).
    value_count = sum(problem.metric_series_count * math.prod(problem.shape) for problem in problems)
    if value_count > MAX_METRIC_VALUE_COUNT:
        raise RiskmcError(
            f"the metrics would list {value_count:,} numbers; the limit is {MAX_METRIC_VALUE_COUNT:,}. "
            "Use fewer rows, or metrics with fewer values."
        )
    return replace(study, problems=problems)
