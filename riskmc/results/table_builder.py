"""Builds the result table from the results of a study's problems.

A problem is one model, dimension k, noise and loss, and has a row for each (θ, estimator) pair. It adds one
block to each column; a block broadcasts to (θ count, estimator count). schema.py describes the columns.
A `structured_` column holds the parameters of a label as JSON. The ordinary estimator does not shrink.
"""

import json
import platform
from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from riskmc import __version__
from riskmc.config.formatting import format_value
from riskmc.config.study import Problem, Study
from riskmc.config.validation import is_number
from riskmc.errors import RiskmcError
from riskmc.estimators.base import DEFAULT_LEVEL, ConfiguredEstimator
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.estimators.forms.user import UserEstimator
from riskmc.kernels.incidents import IncidentKind
from riskmc.kernels.ordinary_risk import select_ordinary_risk
from riskmc.metrics.losses import SQUARED
from riskmc.metrics.special import BASELINE_RATIO
from riskmc.models.theta import ThetaSpec
from riskmc.numerics.philox import STREAM_VERSION
from riskmc.results.arrow import ColumnBlock, IndexedText, build_column
from riskmc.results.schema import (
    DECLARED_COLUMNS,
    FORMAT_VERSION,
    INCIDENT_COUNT_COLUMNS,
    INCIDENT_MESSAGE_COLUMNS,
    METADATA_KEY,
    QUANTILE_COLUMN,
    QUANTILE_PROBABILITY_COLUMN,
    REPLICATE_COLUMNS,
    STRUCTURED_COLUMNS,
)
from riskmc.results.structured_labels import encode_parameters
from riskmc.simulation.checkpoint.fingerprint import compute_estimator_digest, compute_function_digest
from riskmc.simulation.statistics.control_levels import CONTROL_LEVEL_NAMES
from riskmc.simulation.statistics.coordinates import pool_coordinate_risks
from riskmc.simulation.statistics.quantiles import estimate_quantiles
from riskmc.simulation.statistics.ratios import estimate_ratio
from riskmc.simulation.statistics.result import ProblemResult
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag

type ColumnBlocks = dict[str, ColumnBlock]
"""The blocks of one problem, by column name."""

VERDICTS = ("better", "tie", "worse", "unresolved")
"""The verdicts for an excess (risk minus the ordinary estimator's risk) of sign -1, 0, 1 and unknown."""
METHODS = ("exact", "full", "sufficient")
"""The methods of a row that is not simulated, draws every coordinate, and draws sufficient statistics."""
FLAG_NAMES = [flag.name.lower() if flag else "" for flag in DiagnosticFlag]
RESERVED_PREFIXES = ("theta_", "param_")
RENAMED_THETA_COLUMNS = {"draw": "theta_draw_number", "shape": "theta_param_shape"}
"""The columns of the θ parameters for which `theta_<name>` would collide with one of DECLARED_COLUMNS."""
TAIL_PROBABILITY = 0.025
"""The probability in each tail of a 95% interval."""
RELATIVE_ROUNDING_ERROR = 1e-15
"""The fraction of risk + ordinary risk that is added to each side of a simulated risk's interval."""


def _round_derived_value(value: float) -> float:
    """Round to 13 significant digits, so that norm = 3 is stored as 3 and not as 2.9999999999999996."""
    return float(f"{value:.13g}")


def _convert_parameter_values(values: Sequence[object]) -> NDArray[Any]:
    """Return a float array, with NaN for None, if every value is a number or None; else an object array."""
    example_by_type = dict(zip(map(type, values), values, strict=True))
    if all(value is None or is_number(value) for value in example_by_type.values()):
        return np.array(values, float)
    return np.fromiter(values, object)


def _get_theta_draw(theta_spec: ThetaSpec) -> str:
    """Return whether θ is "fixed", drawn "once" from a prior, or "redrawn" in each replicate."""
    if theta_spec.values is None:
        return "redrawn"
    return "once" if theta_spec.prior else "fixed"


def _index_theta_texts(texts: Sequence[str]) -> IndexedText:
    """Return the block for one text for each θ, of which few are distinct."""
    index_by_text = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    return IndexedText(list(index_by_text), np.array([index_by_text[text] for text in texts])[:, None])


def _build_theta_blocks(theta_specs: Sequence[ThetaSpec]) -> ColumnBlocks:
    """Return the blocks that describe θ."""
    values_by_column: dict[str, list[Any]] = {}
    for name in dict.fromkeys(name for spec in theta_specs for name in spec.parameters):
        column = RENAMED_THETA_COLUMNS.get(name, f"theta_{name}")
        values_by_column[column] = [spec.parameters.get(name) for spec in theta_specs]
    for name in ("norm", "total"):
        column = f"theta_{name}"
        if theta_specs[0].function and column in values_by_column:
            if _convert_parameter_values(values_by_column[column]).dtype != object:
                continue  # The user's data function has a numeric parameter of this name, which is stored.
            values_by_column[f"theta_param_{name}"] = values_by_column.pop(column)  # `column` is numeric.
        values_by_column[column] = [
            _round_derived_value(getattr(spec.values, name)) if spec.values else None for spec in theta_specs
        ]
    indices = np.arange(len(theta_specs))[:, None]
    encoded_parameters = [encode_parameters(spec.parameter_labels) for spec in theta_specs]
    return {
        "theta": IndexedText([spec.label for spec in theta_specs], indices),
        "structured_theta": IndexedText(encoded_parameters, indices),
        "theta_shape": _index_theta_texts([spec.shape_name for spec in theta_specs]),
        "theta_draw": _index_theta_texts([_get_theta_draw(spec) for spec in theta_specs]),
        **{name: _convert_parameter_values(values)[:, None] for name, values in values_by_column.items()},
    }


def _get_parameter_column(study: Study, name: str) -> str:
    """Return the column of an estimator's parameter, which has the prefix `param_` if `name` is reserved."""
    is_reserved = (
        name in DECLARED_COLUMNS or name in study.noise_column_names or name.startswith(RESERVED_PREFIXES)
    )
    is_metric = not {name, name.removesuffix("_se"), f"{name}_se"}.isdisjoint(study.metric_names)
    # The declared column `c` is itself an estimator's parameter: the shrinkage constant.
    return f"param_{name}" if (is_reserved and name != "c") or is_metric else name


def _build_estimator_blocks(study: Study, estimators: Sequence[ConfiguredEstimator]) -> ColumnBlocks:
    """Return the blocks that describe the configured estimators."""
    parameter_names = dict.fromkeys(
        ["c", *(name for configured in estimators for name in configured.arguments)]
    )
    parameter_blocks = {}
    for name in parameter_names:
        values = [configured.arguments.get(name) for configured in estimators]
        parameter_blocks[_get_parameter_column(study, name)] = _convert_parameter_values(values)
    if parameter_blocks["c"].dtype == object:  # The column `c` is declared numeric.
        parameter_blocks["param_c"] = parameter_blocks["c"]
        parameter_blocks["c"] = np.array(np.nan)
    builtin_names = [
        configured.estimator.name if configured.estimator.tags.is_builtin else "" for configured in estimators
    ]
    indices = np.arange(len(estimators))
    encoded_parameters = [encode_parameters(configured.parameter_labels) for configured in estimators]
    return {
        "estimator": IndexedText([configured.label for configured in estimators], indices),
        "params": IndexedText([configured.parameter_text for configured in estimators], indices),
        "structured_params": IndexedText(encoded_parameters, indices),
        **parameter_blocks,
        "builtin": IndexedText(builtin_names, indices),
        "oracle": np.array([configured.is_oracle for configured in estimators]),
    }


def _build_problem_blocks(problem: Problem) -> ColumnBlocks:
    """Return the blocks that describe the model, the loss and the noise."""
    return {
        "model": IndexedText([problem.model.name]),
        "k": np.array(problem.stated_k),
        "loss": IndexedText([problem.loss.name]),
        "sigma": np.array(np.nan),  # The noise overrides this if it has a common σ.
        "sigmas": IndexedText([problem.noise.label]),
        "structured_sigmas": IndexedText([encode_parameters(problem.noise.parameter_labels)]),
        **{name: np.array(value, float) for name, value in problem.noise.scalar_inputs.items()},
    }


def _build_verdict_block(result: ProblemResult, tested_row_count: int) -> IndexedText:
    """Return the verdicts, from intervals with a Bonferroni correction for `tested_row_count` rows."""
    signs = result.compute_excess_signs(TAIL_PROBABILITY / max(tested_row_count, 1))
    indices = np.nan_to_num(signs, nan=2).astype(int) + 1  # Maps -1, 0, 1 and NaN to indices of VERDICTS.
    # A row that is not compared with the ordinary estimator has a null verdict.
    return IndexedText((*VERDICTS, None), np.where(result.has_ordinary, indices, len(VERDICTS)))


def _build_risk_blocks(study: Study, result: ProblemResult) -> ColumnBlocks:
    """Return the blocks of the risk, of how it was computed, and of its comparison with the ordinary risk."""
    ordinary_risk = result.ordinary_risk
    excess = result.excess
    risk = np.maximum(result.risk, 0)
    magnitude = np.where(result.has_ordinary, ordinary_risk, 0) + risk
    rounding_error = np.where(result.is_simulated, RELATIVE_ROUNDING_ERROR * magnitude, 0)
    lower_margin, upper_margin = (
        margin + rounding_error for margin in result.compute_half_widths(TAIL_PROBABILITY)
    )
    method_indices = result.is_simulated * (1 + result.draws_sufficient_statistics)
    return {
        "ordinary_risk": ordinary_risk,
        "excess": excess,
        "risk_ratio": np.where(excess == 0, 1, risk / ordinary_risk),
        "replicates": result.replicate_counts,
        "seed": np.array(study.seed),
        "method": IndexedText(METHODS, method_indices),
        "stream": np.array(STREAM_VERSION),
        "risk": risk,
        "risk_se": result.standard_error,
        "risk_low": np.maximum(result.risk - lower_margin, 0),
        "risk_high": risk + upper_margin,
        "exact_risk": np.maximum(ordinary_risk + result.exact_results.excess, 0),
        "exact_excess": result.exact_results.excess,
        "flags": IndexedText(FLAG_NAMES, result.flags),
        "controls": IndexedText(CONTROL_LEVEL_NAMES, result.estimates.control_level),
    }


def _build_comparison_error_blocks(result: ProblemResult) -> ColumnBlocks:
    """Return the standard errors that are stored if any problem's ordinary risk is not known exactly."""
    error_columns = ("ordinary_risk_se", "excess_se", "risk_ratio_se")
    return {
        "own_data": np.array(bool(result.problem.data_function)),  # True if a user's function draws the data.
        **dict(zip(error_columns, result.comparison_errors, strict=True)),
    }


def _build_metric_blocks(
    study: Study, result: ProblemResult, squared_loss_result: ProblemResult | None
) -> ColumnBlocks:
    """Return the blocks of the metrics. `mse` is the risk in `squared_loss_result`, if given, over k."""
    problem = result.problem
    confidence_levels = [
        configured.parameter_values.get("level", problem.level or DEFAULT_LEVEL)
        for configured in problem.configured_estimators
    ]
    blocks: ColumnBlocks = {"level": np.array(confidence_levels)}
    is_simulated = result.is_simulated[..., None]
    offset = 0
    for metric in problem.metrics:
        statistics_by_column = {
            metric.name: result.estimates.metric_means,
            f"{metric.name}_se": result.estimates.metric_errors,
        }
        for column, statistics in statistics_by_column.items():
            values = np.where(is_simulated, statistics[..., offset : offset + metric.size], np.nan)
            blocks[column] = values if metric.shape else values[..., 0]
        offset += metric.size
    if squared_loss_result is None or "mse" not in study.metric_names:
        return blocks
    k = squared_loss_result.problem.k
    blocks["mse"] = np.maximum(squared_loss_result.risk, 0) / k
    blocks["mse_se"] = squared_loss_result.standard_error / k
    if not problem.metrics:  # The only metric is `mse`, which inherits the flags of the squared-loss risk.
        is_flagged = np.isin(
            squared_loss_result.risk_flags, (DiagnosticFlag.RARE_EVENTS, DiagnosticFlag.HEAVY_TAIL)
        )
        # Flags are ordered by severity, and a row reports the most severe.
        blocks["flags"] = IndexedText(
            FLAG_NAMES, np.maximum(result.flags, is_flagged * DiagnosticFlag.HEAVY_METRIC)
        )
    return blocks


def _build_quantile_blocks(result: ProblemResult, probabilities: Sequence[float]) -> ColumnBlocks:
    """Return the blocks of the quantiles of the loss, which is the first of each row's kept values."""
    shape = (*result.problem.shape, len(probabilities))
    quantiles, errors = np.full((2, *shape), np.nan)
    for flat_index, kept_values in result.kept_values.items():
        row = divmod(flat_index, shape[1])
        quantiles[row], errors[row] = estimate_quantiles(kept_values[0], probabilities)
    return {
        QUANTILE_PROBABILITY_COLUMN: np.broadcast_to(probabilities, shape),
        QUANTILE_COLUMN: quantiles,
        f"{QUANTILE_COLUMN}_se": errors,
    }


def _build_ratio_blocks(result: ProblemResult, baseline_index: int) -> ColumnBlocks:
    """Return the blocks of each row's risk over the baseline's, on the replicates that both rows have."""
    comparison = result.compare_with_baseline(baseline_index)
    ratios = comparison.ratio
    errors = comparison.ratio_error
    estimator_count = result.problem.shape[1]
    for theta_index, estimator_index in np.argwhere(result.estimates.unpaired_count > 0).tolist():
        indices = [estimator_index, baseline_index]
        losses, baseline_losses = (
            result.kept_values[theta_index * estimator_count + index][0] for index in indices
        )
        # The baseline's own ratio is exactly 1, even if its risk is flagged.
        inflations = () if estimator_index == baseline_index else result.error_inflation[theta_index, indices]
        row = theta_index, estimator_index
        ratios[row], errors[row] = estimate_ratio(losses, baseline_losses, *inflations)
    return {BASELINE_RATIO: ratios, f"{BASELINE_RATIO}_se": errors}


def _build_baseline_blocks(result: ProblemResult, baseline_index: int) -> ColumnBlocks:
    """Return the blocks of the paired comparison with the baseline estimator."""
    baseline = result.problem.configured_estimators[baseline_index]
    comparison = result.compare_with_baseline(baseline_index)
    return {
        "baseline": IndexedText([str(baseline)]),
        "structured_baseline": IndexedText([encode_parameters(baseline.parameter_labels)]),
        "baseline_excess": comparison.difference,
        "baseline_excess_se": comparison.standard_error,
    }


def _build_incident_blocks(result: ProblemResult) -> ColumnBlocks:
    """Return the blocks of each row's failure policy, failures and warnings."""
    problem = result.problem
    policies = [configured.on_error for configured in problem.configured_estimators]
    blocks: ColumnBlocks = {"on_error": IndexedText(policies, np.arange(len(policies)))}
    text_indices = np.zeros(problem.shape, np.int64)
    text_indices.flat[list(result.messages)] = np.arange(1, len(result.messages) + 1)
    for kind in IncidentKind:
        texts = [
            json.dumps([message._asdict() for message in row_messages[kind]])
            for row_messages in result.messages.values()
        ]
        blocks[INCIDENT_COUNT_COLUMNS[kind]] = result.estimates.incident_counts[..., kind]
        blocks[INCIDENT_MESSAGE_COLUMNS[kind]] = IndexedText(["[]", *texts], text_indices)
    return blocks


def _build_coordinate_blocks(result: ProblemResult) -> ColumnBlocks:
    """Return the blocks of the risk by coordinate, converted to the units of the data."""
    problem = result.problem
    risks = pool_coordinate_risks(problem, result.estimates.coordinate_risks) * problem.loss_scale_factor
    return {
        "coordinate_risks": np.where(result.is_simulated[..., None], risks, np.nan),
        "max_coordinate_risk": np.where(result.is_simulated, risks.max(axis=-1), np.inf),
    }


def _build_blocks(
    study: Study, result: ProblemResult, squared_loss_result: ProblemResult | None, tested_row_count: int
) -> ColumnBlocks:
    """Return all blocks of one problem. `squared_loss_result` is for the same problem under squared loss."""
    problem = result.problem
    blocks = {
        **_build_problem_blocks(problem),
        **_build_theta_blocks(problem.theta_specs),
        **_build_estimator_blocks(study, problem.configured_estimators),
        **_build_risk_blocks(study, result),
        "verdict": _build_verdict_block(result, tested_row_count),
    }
    if study.metric_names:
        blocks |= _build_metric_blocks(study, result, squared_loss_result)
    if study.quantile_probabilities:
        blocks |= _build_quantile_blocks(result, study.quantile_probabilities)
    if problem.baseline_index is not None:
        blocks |= _build_baseline_blocks(result, problem.baseline_index)
        if BASELINE_RATIO in study.metric_names:
            blocks |= _build_ratio_blocks(result, problem.baseline_index)
        if "skip" in study.on_error_values:
            blocks["baseline_replicates"] = result.replicate_counts - result.estimates.unpaired_count
    if study.reports_coordinates:
        blocks |= _build_coordinate_blocks(result)
    return blocks


def _sort_columns(column_names: Sequence[str], study: Study) -> list[str]:
    """Sort the declared, metric and structured columns in that order.

    A noise, θ or estimator parameter goes directly after `sigmas`, `theta_total` or `c` respectively.
    """
    structured = list(STRUCTURED_COLUMNS.values())
    order = [name for name in DECLARED_COLUMNS if name not in structured]
    order += [name + suffix for name in study.metric_names for suffix in ("", "_se")]
    order += structured

    def get_rank(name: str) -> float:
        if name in order:
            return order.index(name)
        if name in study.noise_column_names:
            return order.index("sigmas") + 0.5
        return order.index("theta_total" if name.startswith("theta_") else "c") + 0.5

    return sorted(column_names, key=get_rank)


def _format_parameter_value(value: object) -> str:
    """Return the text of a value in a non-numeric parameter column; empty for None and NaN."""
    is_missing = value is None or (is_number(value) and value != value)
    return "" if is_missing else format_value(value)


def _concatenate_blocks(
    name: str, blocks: Sequence[ColumnBlock], shapes: Sequence[tuple[int, int]]
) -> pa.Array:
    """Return the column `name`. A parameter that is not a number in every row becomes text.

    `shapes` holds each problem's (θ count, estimator count). A block with a third axis holds vectors.
    """
    arrays = [block for block in blocks if not isinstance(block, IndexedText)]
    if any(array.dtype == object for array in arrays):
        blocks = [
            IndexedText(
                list(map(_format_parameter_value, array.flat)), np.arange(array.size).reshape(array.shape)
            )
            for array in arrays
        ]
    elif any(array.ndim == 3 for array in arrays) and any(
        array.ndim < 3 and not np.isnan(array).all() for array in arrays
    ):
        raise RiskmcError(
            f'metric "{name}" is a number in some rows, and a vector in others. Return the same kind in all.'
        )
    return build_column(blocks, shapes)


def _encode_provenance(study: Study, run_details: Mapping[str, object]) -> str:
    """Return the JSON metadata that records how the table was computed."""
    estimators = dict.fromkeys(
        configured.estimator for problem in study.problems for configured in problem.configured_estimators
    )
    user_functions = dict.fromkeys(
        function for problem in study.problems for function in problem.user_function_roles
    )
    digests = {
        estimator.name: compute_estimator_digest(estimator)
        for estimator in estimators
        if isinstance(estimator, UserEstimator)
    }
    digests |= {function.name: compute_function_digest(function) for function in user_functions}
    formulas = {
        configured.label: configured.estimator.formula
        for problem in study.problems
        for configured in problem.configured_estimators
        if isinstance(configured.estimator, ScalarEstimator) and not configured.estimator.tags.is_builtin
    }
    versions = {"python": platform.python_version(), "riskmc": __version__}
    versions |= {module.__name__: module.__version__ for module in (np, numba, pa)}
    return json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "stream_version": STREAM_VERSION,
            "config": study.config_text,
            "plugins": digests,
            "formulas": formulas,
            "versions": versions,
            **run_details,
        }
    )


def check_metric_names(study: Study) -> None:
    """Raise if a metric's columns would collide with another column of the result or replicate table."""
    reserved_names = {*DECLARED_COLUMNS, *REPLICATE_COLUMNS, *study.noise_column_names}
    for name in study.metric_names:
        if {name, f"{name}_se"} & reserved_names or name.startswith(RESERVED_PREFIXES):
            raise RiskmcError(
                f'metric "{name}" has a name that the table uses for another column. Rename it.'
            )


def build_table(study: Study, results: Sequence[ProblemResult], **run_details: object) -> pa.Table:
    """Return the result table of `study`. `run_details`, such as the device, are stored in its metadata."""
    # Problems that differ only in their loss share a `loss_group_index`.
    squared_loss_results = {
        result.problem.loss_group_index: result for result in results if result.problem.loss == SQUARED
    }
    # An unreported problem is a squared-loss copy that exists only to supply the `mse` of other problems.
    results = [result for result in results if result.problem.appears_in_table]
    # A verdict requires a statistical test unless the sign of the excess is known exactly.
    tested_row_count = sum(
        int((np.isnan(result.exact_results.excess_sign) & result.has_ordinary).sum()) for result in results
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        blocks_by_problem = [
            _build_blocks(
                study, result, squared_loss_results.get(result.problem.loss_group_index), tested_row_count
            )
            for result in results
        ]
        may_simulate_ordinary = "skip" in study.on_error_values or not all(
            select_ordinary_risk(problem).is_known for problem in study.problems
        )
        records_incidents = any(problem.records_incidents.any() for problem in study.problems)
        has_array_theta = not all(problem.layout.is_flat for problem in study.problems)
        for blocks, result in zip(blocks_by_problem, results, strict=True):
            if has_array_theta:
                blocks["entries"] = np.array(result.problem.k)
            if may_simulate_ordinary:
                blocks.update(_build_comparison_error_blocks(result))
            if records_incidents:
                blocks.update(_build_incident_blocks(result))
    shapes = [result.problem.shape for result in results]
    names = _sort_columns(list(dict.fromkeys(name for blocks in blocks_by_problem for name in blocks)), study)
    missing_block = np.array(np.nan)
    columns = [
        _concatenate_blocks(name, [blocks.get(name, missing_block) for blocks in blocks_by_problem], shapes)
        for name in names
    ]
    return pa.Table.from_arrays(
        columns, names, metadata={METADATA_KEY: _encode_provenance(study, run_details)}
    )
