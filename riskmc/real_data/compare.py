"""`riskmc.compare`, which ranks estimators by their risk on real data, estimated by data splitting.

A split divides every observation at random into a training part and a test part: see `split_risk`.
A unit is one of the k coordinates of x. The ordinary estimator returns the raw values, with no shrinkage.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import pyarrow as pa
from numpy.typing import ArrayLike

from riskmc.config import validation
from riskmc.errors import InsufficientDataError, RiskmcError, add_error_context, format_count
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.jit.interpreter import Caller, call_interpreted
from riskmc.metrics.scoring_context import NOT_FINITE_MESSAGE
from riskmc.models.base import Batch
from riskmc.real_data.compared_estimators import select_estimators
from riskmc.real_data.dataset import CompleteCases, Dataset
from riskmc.real_data.estimator_spec import EstimatorConfig, EstimatorSpec, build_estimator_config
from riskmc.real_data.interpreter_budget import FUNCTION_CALL_SECONDS, InterpreterBudget, is_interpretable
from riskmc.real_data.noisy_units import describe_noisy_units
from riskmc.real_data.python_input import build_dataset
from riskmc.real_data.ranking import ComparisonRow, format_conclusion, rank_estimators
from riskmc.real_data.row_posterior import configure_threads
from riskmc.real_data.sigma_dependence import RECOMPUTED_SIGMA_NOTE, detect_variance_function
from riskmc.real_data.split_invariance import bound_split_bias, describe_split_biases
from riskmc.real_data.split_risk import MIN_UNIT_COUNT, SplitRiskEvaluator, SplitScore, choose_split_count
from riskmc.reporting.compilation_progress import run_compile_tasks
from riskmc.user_functions.loader import user_module_scope

DEFAULT_SEED = 1
MAX_SEED = 2**53


@dataclass(frozen=True, kw_only=True)
class RiskComparison:
    """The estimated risks of several estimators on one data set."""

    rows: Sequence[ComparisonRow]
    """One row per estimator, in increasing order of risk."""
    noise_description: str
    """A sentence that states the loss and the noise level that the risks apply to."""
    conclusion: str
    """A sentence that states which differences are significant, or why the ranking is unreliable."""
    notes: Sequence[str]
    """Sentences about the rows and estimators that were left out, and any correction to the scores."""
    input_paths: set[Path]
    """The input files of user-defined estimators, which the output must not overwrite."""

    def to_table(self) -> pa.Table:
        """Return the rows as a table, with the metadata keys "noise" and "conclusion".

        The notes follow the conclusion, one to a line.
        """
        metadata = {"noise": self.noise_description, "conclusion": "\n".join([self.conclusion, *self.notes])}
        return pa.Table.from_pylist([row._asdict() for row in self.rows], metadata=metadata)


def _require_splittable_data(cases: CompleteCases) -> None:
    """Raise unless the model can split its data, and there are enough units to estimate a risk."""
    model = cases.batch.model
    if not model.supports_splitting:
        raise RiskmcError(f"compare requires a model that can split its data; the {model.name} model cannot.")
    if cases.unit_count < MIN_UNIT_COUNT:
        raise InsufficientDataError(
            f"compare requires at least {MIN_UNIT_COUNT} observations; got {cases.unit_count}."
        )


def _score_estimators(
    estimators: Mapping[str, ConfiguredEstimator],
    evaluator: SplitRiskEvaluator,
    batch: Batch,
    report_progress: Callable[[float], None],
    *,
    is_interpreted: bool,
) -> dict[str, SplitScore]:
    """Return the score of each estimator by label. Built-ins are compiled, unless `is_interpreted`."""
    if not is_interpreted:
        compile_tasks = {
            key: task
            for configured in estimators.values()
            for key, task in configured.estimator.get_compile_tasks(configured, batch.model).items()
        }
        run_compile_tasks(compile_tasks)
    scores: dict[str, SplitScore] = {}
    for label, configured in estimators.items():
        report_progress(len(scores) / len(estimators))
        with add_error_context(f'estimator "{label}", on a split of the data'), configure_threads(configured):
            call: Caller = (
                call_interpreted if is_interpreted and is_interpretable(configured) else operator.call
            )
            split_estimates = call(evaluator.compute_estimates, configured)
            score = evaluator.score_estimates(split_estimates)
            if not math.isfinite(score.excess):
                raise RiskmcError(f"{NOT_FINITE_MESSAGE}.")
            max_bias = bound_split_bias(configured, evaluator, split_estimates, batch)
            scores[label] = replace(score, max_bias=max_bias)
    return scores


def compare_dataset(
    dataset: Dataset,
    configs: Sequence[EstimatorConfig],
    *,
    seed: object,
    is_sigma_independent: bool,
    budget: InterpreterBudget,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> RiskComparison:
    """Estimate the risk of several estimators on the complete cases of a data set.

    Args:
        dataset: The validated data, which may include units with missing values.
        configs: The [[estimator]] TOML tables. The ordinary estimator is added, and so is every suitable
            built-in if no table names a built-in.
        seed: The unvalidated seed of the splits.
        is_sigma_independent: True if the user states that no σ was computed from its x.
        budget: The time for which the built-in estimators may run as Python.
        report_progress: A function that receives the fraction of the estimators that have been scored.
    """
    with validation.add_key_context("seed", seed):
        validated_seed = validation.check_integer(validation.parse_number(seed), 0, MAX_SEED)
    dataset = dataset.moderate_sigma(dataset.fit_variance_prior())
    cases = dataset.build_complete_cases()
    batch = cases.batch
    _require_splittable_data(cases)
    selection = select_estimators(configs, cases, is_sigma_independent)
    estimators = selection.estimators
    variance_function = None if is_sigma_independent else detect_variance_function(batch)
    has_slow_estimator = any(configured.calls_prior_fitting for configured in estimators.values())
    split_count = choose_split_count(cases.unit_count, has_slow_estimator)
    evaluator = SplitRiskEvaluator(batch, split_count, validated_seed, variance_function)
    is_interpreted = budget.try_reserve(estimators.values(), (split_count, cases.unit_count))
    scores = _score_estimators(estimators, evaluator, batch, report_progress, is_interpreted=is_interpreted)
    rows = rank_estimators(scores, evaluator)

    notes = describe_split_biases(scores)
    if evaluator.is_noisy.any():
        notes.append(describe_noisy_units(dataset, cases, evaluator.is_noisy))
    if variance_function:
        notes.append(RECOMPUTED_SIGMA_NOTE)
    if selection.omitted_names:
        notes.append(selection.describe_omissions())
    scored_count = cases.unit_count - int(evaluator.is_noisy.sum())
    noise_description = (
        f"Squared error relative to that of the raw values, on {format_count(scored_count, 'unit')}. "
        f"Estimators were fitted to {dataset.model.split_description}."
    )
    return RiskComparison(
        rows=rows,
        noise_description=noise_description,
        conclusion=format_conclusion(rows, dataset.model),
        notes=notes,
        input_paths={path for configured in estimators.values() for path in configured.estimator.input_files},
    )


@user_module_scope
def compare(
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    estimators: EstimatorSpec | Sequence[EstimatorSpec] = (),
    *,
    sample_size: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    covariates: object = None,
    df: float | None = None,
    weights: ArrayLike | None = None,
    model: str | None = None,
    independent_se: bool = False,
    seed: int = DEFAULT_SEED,
) -> pa.Table:
    """Estimate each estimator's risk on these data, as a ratio to the risk of the raw values.

    The arguments that are not listed here are those of `riskmc.shrink`.

    Args:
        estimators: One estimator or a list. User-defined estimators are compared with every built-in that
            suits the data. If any built-in is named, the other built-ins except `ordinary` are excluded.
        independent_se: True to state that no `sigma` was computed from its x, so that any trend on `sigma` is
            real. It is also passed to `location_scale` and `auto`.
        seed: The seed of the random splits.

    Returns:
        A table with one row per estimator, the best first. `table.schema.metadata[b"conclusion"]` is a
        sentence that states which differences are significant. Its further lines name any rows or estimators
        that were left out, and any correction to the scores.
    """
    specs = cast(
        Sequence[EstimatorSpec], estimators if isinstance(estimators, list | tuple) else [estimators]
    )
    configs = [build_estimator_config(spec, {}) for spec in specs]
    dataset = build_dataset(
        x,
        sigma=sigma,
        sample_size=sample_size,
        exposure=exposure,
        trials=trials,
        covariates=covariates,
        df=df,
        weights=weights,
        model_name=model,
        estimator_name=configs[0].get("name") if configs else None,
    )
    is_sigma_independent = validation.parse_boolean("independent_se", independent_se)
    budget = InterpreterBudget(FUNCTION_CALL_SECONDS)
    comparison = compare_dataset(
        dataset, configs, seed=seed, is_sigma_independent=is_sigma_independent, budget=budget
    )
    return comparison.to_table()
