"""Prints the one-screen summary of a run.

It ranks the estimators if the results have few settings, and one θ or a design with no ordinary estimator.
Otherwise it shows each one's best and worst row.
A setting is a combination of model, loss, dimension k and noise. A ratio is the risk over the
ordinary (unshrunk) estimator's, and a verdict says whether it is below 1; a row with no ratio has the verdict
"". A group is a set of rows that are summarised together. The columns "sigmas", "theta" and "params" hold the
labels of the noise, θ and the estimator's parameters. A shape is a pattern of θ or σ, such as "spike".
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from riskmc.arrays import FloatArray
from riskmc.errors import format_count
from riskmc.reporting import labels
from riskmc.reporting.digits import format_with_error
from riskmc.reporting.incidents import count_incidents, find_commonest_messages, find_conditional_rows
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.rows import ESTIMATOR_COLUMNS, ResultRows, RowKey
from riskmc.reporting.tables.cells import UNRELIABLE_ERROR_FLAGS
from riskmc.reporting.terminal import escape_unprintable, print_table
from riskmc.results.schema import INCIDENT_COUNT_COLUMNS

type RowIndices = list[int]

MAX_LINE_COUNT = 16
MAX_DESIGN_LINE_COUNT = 32
"""The limit on the lines of rankings for several θ, which a study with no ordinary estimator gets."""
MAX_MESSAGE_COUNT = 4
"""The number of messages that are listed for failures, and for warnings."""
FLAG_DESCRIPTIONS = {
    "infinite_risk": "the estimate, or the loss, grows too fast near some point for the mean loss to exist.",
    "heavy_tail": "a few large losses dominate the mean. The simulated interval may be too narrow.",
    "rare_events": "the risk may depend on events that few or no replicates drew. The interval is widened.",
    "rare_differences": "a difference between risks depends on few replicates. Its error is widened.",
    "heavy_metric": "the risk is reliable, but a few replicates dominate a metric, whose error is widened.",
    "few_replicates": "too few to search for poles and rare losses, so never better. Try twice as many.",
    "failed_replicates": "results are conditional on success, so they are unranked and unresolved.",
}


class SummaryTable(NamedTuple):
    """A table of a summary, as unescaped text."""

    headers: list[str]
    lines: list[list[str]]
    alignments: str
    """One character for each column: "<" for text, or ">" for numbers."""
    omitted_count: int = 0
    """The number of lines that did not fit."""


type SummaryBlock = str | SummaryTable
"""A line of text, or a table."""


def format_ratio(ratio: float | None) -> str:
    """Return the text of a risk ratio; empty for None."""
    if ratio is None or np.isnan(ratio):
        return ""
    return f"{ratio:.4f}" if ratio < 100 else f"{ratio:.3g}"


def _group_rows(rows: ResultRows, columns: Sequence[str]) -> dict[RowKey, RowIndices]:
    """Return the indices of the rows that have each combination of values in `columns`."""
    groups = defaultdict(list)
    for row_index, key in enumerate(rows.get_keys(columns)):
        groups[key].append(row_index)
    return groups


def _get_group_values(rows: ResultRows, column: str, group: RowIndices) -> list[Any]:
    """Return the distinct values of `column` within a group."""
    values = rows[column]
    return list(dict.fromkeys(values[row_index] for row_index in group))


def _format_setting(rows: ResultRows, row_index: int, columns: Sequence[str]) -> str:
    """Return one row's values in `columns`, such as "k=10, squared loss"."""
    formatter = NameFormatter(rows)
    return labels.join_nonempty(
        formatter.format_phrase(column, labels.format_value(rows[column][row_index])) for column in columns
    )


def _format_distinguishing_noise(rows: ResultRows, row_index: int, group: RowIndices) -> str:
    """Return the noise parameters that distinguish a row from the rest of its group."""
    parameters = rows["sigmas"][row_index].parameters
    noise_labels = _get_group_values(rows, "sigmas", group)
    assignments = []
    for name in labels.find_varying_parameters(noise_labels):
        if name in parameters:
            other_values = (label.parameters.get(name, "") for label in noise_labels)
            assignments.append(f"{name}={labels.abbreviate_shape_label(parameters[name], other_values)}")
    return labels.join_nonempty(assignments)


def _format_grid_point(rows: ResultRows, row_index: int, group: RowIndices) -> str:
    """Return the values that distinguish a row from the rest of its group or, if none does, its θ."""

    def is_varying(column: str) -> bool:
        return len(_get_group_values(rows, column, group)) > 1

    setting = _format_setting(rows, row_index, list(filter(is_varying, ("k", "sigma"))))
    noise = _format_distinguishing_noise(rows, row_index, group)
    params = rows["params"][row_index] if is_varying("params") else ""
    theta = rows["theta"][row_index]
    if is_varying("theta"):
        theta = labels.abbreviate_shape_label(theta, _get_group_values(rows, "theta", group))
    elif setting or noise or params:
        theta = ""
    if "=" in theta and not is_varying("theta_shape"):
        theta = labels.drop_shape_name(theta)
    return labels.join_nonempty([setting, noise, theta, params])


def _get_extra_estimate_columns(rows: ResultRows) -> list[str]:
    """Return the columns of the metrics and, if present, of the risk minus the baseline estimator's risk."""
    return ["baseline_excess", *rows.metric_columns] if "baseline_excess" in rows else rows.metric_columns


def _format_verdicts(verdicts: Sequence[str]) -> str:
    """Return the common verdict or, if they differ, "worse in 2 of 5", or "better in …" if none is worse."""
    counts = Counter(verdicts)
    if len(counts) == 1:
        return verdicts[0]
    reported_verdict = "worse" if counts["worse"] else "better"
    suffix = f", {counts['unresolved']} unresolved" if counts["unresolved"] else ""
    return f"{reported_verdict} in {counts[reported_verdict]} of {len(verdicts)}{suffix}"


def _format_range(rows: ResultRows, column: str, group: RowIndices) -> str:
    """Return a single estimate with its standard error, or the range of several rows or of a vector."""
    value_vectors = []
    error_vectors = []
    for row_index in group:
        if rows[column][row_index] not in (None, ""):
            vector = np.array(rows[column][row_index], float, ndmin=1)
            standard_error = np.array(rows[f"{column}_se"][row_index] or np.nan, float)
            value_vectors.append(vector)
            error_vectors.append(np.broadcast_to(standard_error, vector.shape))
    if not value_vectors:
        return ""
    values = np.hstack(value_vectors)
    errors = np.hstack(error_vectors)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]  # NaN sorts last.
    min_text, error_text = format_with_error(values[order[0]], errors[order[0]])
    max_text, _ = format_with_error(values[order[-1]], errors[order[-1]])
    if order.size == 1 and error_text:
        return f"{min_text} ({error_text})"
    return min_text if min_text == max_text else f"{min_text} to {max_text}"


def _format_run_counts(rows: ResultRows) -> str:
    """Return text such as "12 rows, 1,000 to 5,000 replicates"."""
    row_count = format_count(rows.row_count, "row")
    replicate_counts = set(rows["replicates"]) - {0}
    if not replicate_counts:
        return f"{row_count}, exact"
    bounds = sorted({min(replicate_counts), max(replicate_counts)})
    return f"{row_count}, {' to '.join(f'{count:,}' for count in bounds)} replicates"


def _print_omitted_count(omitted_count: int) -> None:
    """Print how many lines did not fit, if any."""
    if omitted_count > 0:
        print(f"... and {omitted_count:,} more, which `riskmc show` lists.")


def _rank_rows(rows: ResultRows) -> list[RowIndices]:
    """Sort each setting's rows by risk. Above MAX_LINE_COUNT rows, retain only each estimator's best."""
    risks = np.nan_to_num(rows.get_numbers("risk"), nan=np.inf, posinf=np.inf).tolist()
    rankings = []
    for group in _group_rows(rows, [*rows.setting_columns, "theta"]).values():
        ranking = sorted(group, key=risks.__getitem__)
        if rows.row_count > MAX_LINE_COUNT:
            best_by_estimator = {rows["estimator"][row_index]: row_index for row_index in reversed(ranking)}
            ranking = sorted(best_by_estimator.values(), key=lambda row_index: (risks[row_index], row_index))
        rankings.append(ranking)
    return rankings


def _build_ranking_lines(
    rows: ResultRows, rankings: list[RowIndices], setting_columns: list[str], has_ratios: bool
) -> list[list[str]]:
    """Return the cells of the rankings. Oracles, which read θ, and rows that drop replicates have no rank."""
    extra_columns = _get_extra_estimate_columns(rows)
    configuration_counts = Counter(estimator for estimator, _ in rows.get_distinct_keys(ESTIMATOR_COLUMNS))
    is_unranked = [find_conditional_rows(rows), rows.get_booleans("oracle")]
    unranked_labels = np.select(is_unranked, ["failed", "oracle"], "").tolist()
    lines = []
    for ranking in rankings:
        ranked_risks = [rows["risk"][row_index] for row_index in ranking if not unranked_labels[row_index]]
        for row_index in ranking[:MAX_LINE_COUNT]:
            rank = unranked_labels[row_index] or str(ranked_risks.index(rows["risk"][row_index]) + 1)
            estimator = rows["estimator"][row_index]
            if configuration_counts[estimator] > 1:
                estimator = labels.join_nonempty([estimator, rows["params"][row_index]])
            cells = [_format_setting(rows, row_index, setting_columns)] if setting_columns else []
            mark = "?" if rows["flags"][row_index] in UNRELIABLE_ERROR_FLAGS else ""
            cells += [rank, estimator, _format_range(rows, "risk", [row_index]) + mark]
            extra_cells = [_format_range(rows, column, [row_index]) for column in extra_columns]
            if has_ratios:
                cells += [
                    format_ratio(rows["risk_ratio"][row_index]),
                    *extra_cells,
                    rows["verdict"][row_index],
                ]
            else:
                cells += extra_cells
            lines.append(cells)
    return lines


def _build_rankings(rows: ResultRows, rankings: list[RowIndices]) -> Iterator[SummaryBlock]:
    """Yield the estimators in order of risk, for each setting."""
    setting_columns = rows.find_varying_columns([*rows.setting_columns, "theta"])
    extra_columns = _get_extra_estimate_columns(rows)
    has_ratios = any(rows["verdict"])
    if has_ratios:
        yield f"Ranked by risk; a ratio below 1 beats the ordinary estimator ({_format_run_counts(rows)})"
        headers = ["rank", "estimator", "risk", "ratio", *extra_columns, "verdict"]
        alignments = "><>>" + ">" * len(extra_columns) + "<"
    else:
        yield f"Ranked by risk ({_format_run_counts(rows)})"
        headers = ["rank", "estimator", "risk", *extra_columns]
        alignments = "><>" + ">" * len(extra_columns)
    if setting_columns:
        headers.insert(0, "at")
        alignments = "<" + alignments
    lines = _build_ranking_lines(rows, rankings, setting_columns, has_ratios)
    yield SummaryTable(headers, lines, alignments, rows.row_count - len(lines))
    if any(rows["risk_se"]):
        needs_baseline = "baseline_excess" not in rows and rows.row_count > 1
        advice = " For a paired test of the order, set a baseline." if needs_baseline else ""
        has_marks = not set(rows["flags"]).isdisjoint(UNRELIABLE_ERROR_FLAGS)
        yield f"Standard errors are in brackets{', and ? marks a flagged row' if has_marks else ''}.{advice}"


def _format_extremes(rows: ResultRows, values: FloatArray, group: RowIndices, has_ratios: bool) -> list[str]:
    """Return the cells of a group's minimum and maximum of `values`, which are ratios or risks."""
    # A value is missing if nearly every replicate failed.
    candidates = [row_index for row_index in group if not np.isnan(values[row_index])] or group
    min_index = candidates[np.argmin(values[candidates])]
    max_index = candidates[np.argmax(values[candidates])]
    is_constant = len(group) > 1 and values[min_index] == values[max_index]
    cells = []
    for row_index in (min_index, max_index):
        cells.append(
            format_ratio(values[row_index]) if has_ratios else _format_range(rows, "risk", [row_index])
        )
        cells.append("all" if is_constant else _format_grid_point(rows, row_index, group))
    if has_ratios:
        cells.append(_format_verdicts([rows["verdict"][row_index] for row_index in group]))
    return cells


def _build_extremes(rows: ResultRows) -> Iterator[SummaryBlock]:
    """Yield each estimator's best and worst ratio, or its lowest and highest risk if any row has no ratio."""
    extra_columns = _get_extra_estimate_columns(rows)
    key_columns = ["k", *rows.find_varying_columns(["loss"]), "estimator"]
    available_line_count = MAX_LINE_COUNT // 2 if extra_columns else MAX_LINE_COUNT
    if rows.count_distinct_keys(key_columns) > available_line_count:
        key_columns.remove("k")
    key_alignments = "".join(">" if column == "k" else "<" for column in key_columns)
    groups = _group_rows(rows, key_columns)
    shown_groups = list(groups.items())[:MAX_LINE_COUNT]
    has_ratios = all(rows["verdict"])
    values = rows.get_numbers("risk_ratio" if has_ratios else "risk")
    lines = [
        [*map(str, key), *_format_extremes(rows, values, group, has_ratios)] for key, group in shown_groups
    ]
    omitted_count = len(groups) - len(shown_groups)
    if has_ratios:
        yield f"Risk divided by the ordinary risk; below 1 is better ({_format_run_counts(rows)})"
        headers = [*key_columns, "best", "at", "worst", "at", "verdict"]
        yield SummaryTable(headers, lines, key_alignments + "><><<", omitted_count)
    else:
        yield f"Risk, with standard errors in brackets ({_format_run_counts(rows)})"
        headers = [*key_columns, "lowest", "at", "highest", "at"]
        yield SummaryTable(headers, lines, key_alignments + "><><", omitted_count)
    if has_ratios and any(rows["replicates"]):
        max_error = np.fmax.reduce(cast(FloatArray, rows.get_standard_errors("risk_ratio")), initial=0)
        yield f"Standard errors of the ratios are at most {max_error:.2g}."
    if extra_columns:
        yield f"\nRange of {'each metric' if rows.metric_columns else 'the difference from the baseline'}"
        lines = [
            [*map(str, key), *(_format_range(rows, column, group) for column in extra_columns)]
            for key, group in shown_groups
        ]
        alignments = key_alignments + ">" * len(extra_columns)
        yield SummaryTable([*key_columns, *extra_columns], lines, alignments)


def _count_conflicting_verdicts(rows: ResultRows) -> int:
    """Return the number of rows whose exact verdict contradicts their simulated ratio."""
    ratios = rows.get_numbers("risk_ratio")
    verdicts = np.array(rows["verdict"])
    return int(((verdicts == "better") & (ratios > 1) | (verdicts == "worse") & (ratios < 1)).sum())


def _print_notes(rows: ResultRows) -> None:
    """Print the baseline, the numbers of rows with a misleading ratio or none, and each flag's meaning."""
    if "baseline_excess" in rows:
        baseline = escape_unprintable(NameFormatter(rows).format_value("baseline", rows["baseline"][0]))
        print(f"baseline_excess is the risk less that of {baseline}, paired on the same draws.")
    if conflict_count := _count_conflicting_verdicts(rows):
        print(
            f"In {format_count(conflict_count, 'row')}, simulation error puts the ratio on the other side "
            "of 1. The verdict comes from exact_risk."
        )
    no_ratio_count = rows["verdict"].count("")
    if no_ratio_count:
        count_text = format_count(no_ratio_count, "row")
        print(f"No ratio ({count_text}): the estimator does not use x, or the loss of x itself is undefined.")
    for flag, row_count in Counter(rows["flags"]).items():
        if flag:
            print(f"{flag} ({format_count(row_count, 'row')}): {FLAG_DESCRIPTIONS[flag]}")


def _print_messages(rows: ResultRows) -> None:
    """Print the commonest messages of failures and of warnings, each with a replicate that raised it."""
    totals = find_commonest_messages(rows)
    varying_columns = rows.find_varying_columns(["k", "sigma", "sigmas", "theta"])
    for column in INCIDENT_COUNT_COLUMNS:
        listed = [total for total in totals if total.count_column == column][:MAX_MESSAGE_COUNT]
        if listed:
            print(f"\nCommonest {column}, of {count_incidents(rows, column):,}")
        for total in listed:
            estimator, params = (rows[name][total.row_index] for name in ESTIMATOR_COLUMNS)
            count = f"{total.replicate_count:,}" if total.is_exact else f"about {total.replicate_count:,}"
            location = labels.join_nonempty(
                [
                    f"replicate {total.replicate}",
                    params,
                    _format_setting(rows, total.row_index, varying_columns),
                ]
            )
            print(
                escape_unprintable(
                    f"  {estimator}, {count} times, for example at {location}: {total.message}"
                )
            )
    if totals:
        print("riskmc.replay(config, replicate=..., estimator=...) repeats one call.")


def build_summary(rows: ResultRows) -> Iterator[SummaryBlock]:
    """Return the ranking of the estimators or, if it does not fit, each one's best and worst row."""
    # Without ratios, an estimator's best and worst rows would only show which design is the easiest.
    is_ranked_by_design = rows.has_design_without_ordinary
    rankings = _rank_rows(rows) if is_ranked_by_design or not rows.is_varying("theta") else []
    max_line_count = MAX_DESIGN_LINE_COUNT if is_ranked_by_design else MAX_LINE_COUNT
    # Several settings are ranked only if they fit, and if one of them has more than one row.
    if len(rankings) == 1 or len(rankings) < sum(map(len, rankings)) <= max_line_count:
        return _build_rankings(rows, rankings)
    return _build_extremes(rows)


def print_blocks(blocks: Iterable[SummaryBlock], wrap: bool) -> None:
    """Print the blocks of a summary. With `wrap`, a narrowed column is wrapped instead of truncated."""
    for block in blocks:
        if isinstance(block, SummaryTable):
            print_table(block.headers, block.lines, block.alignments, wrap)
            _print_omitted_count(block.omitted_count)
        else:
            print(block)


def print_summary(table: pa.Table) -> None:
    """Print the summary of a result table."""
    rows = ResultRows(table)
    print_blocks(build_summary(rows), wrap=False)
    _print_notes(rows)
    _print_messages(rows)
