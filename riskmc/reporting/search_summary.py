"""Prints the result of `riskmc worst`: the θ with the largest risk relative to the ordinary estimator."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa

from riskmc.errors import format_count
from riskmc.reporting.summary import SummaryBlock, SummaryTable, format_ratio, print_blocks

MAX_RUN_COUNT = 4
"""The maximum number of runs of equal consecutive coordinates that are displayed for each θ."""


def _format_theta(theta: Sequence[float]) -> str:
    """Return θ in run-length encoding, such as "9.1, 0.1 (9 times)"."""
    value_texts = (f"{value + 0.0:.3g}" for value in theta)  # Adding 0.0 converts -0.0 to 0.0.
    runs = [(text, len(list(run))) for text, run in groupby(value_texts)]
    run_texts = [
        f"{text} ({length:,} times)" if length > 1 else text for text, length in runs[:MAX_RUN_COUNT]
    ]
    if len(runs) > MAX_RUN_COUNT:
        run_texts.append("...")
    return ", ".join(run_texts)


def _format_row(row: Mapping[str, Any], problem_columns: Sequence[str]) -> list[str]:
    """Return the cells of one search result. The verdict "worse" means a ratio demonstrably above 1."""
    ratio_se = row["risk_se"] / row["ordinary_risk"]
    return [
        *(str(row[column]) for column in problem_columns),
        f"{row['estimator']} ({row['params']})" if row["params"] else row["estimator"],
        format_ratio(row["risk_ratio"]),
        f"{ratio_se:.1g}",
        _format_theta(row["worst_theta"]),
        "counterexample" if row["verdict"] == "worse" else "none found",
    ]


def build_search_summary(table: pa.Table) -> Iterator[SummaryBlock]:
    """Yield each estimator's worst θ, and whether it is a counterexample to dominance."""
    rows = table.to_pylist()
    # k is always shown. The loss, the common σ and `sigmas` (other noise parameters) appear if they vary.
    problem_columns = ["k"]
    problem_columns += [name for name in ("loss", "sigma", "sigmas") if len({row[name] for row in rows}) > 1]
    headers = ["noise" if column == "sigmas" else column for column in problem_columns]
    headers += ["estimator", "worst ratio", "SE", "at theta", "dominance"]
    alignments = ">" + "<" * len(problem_columns) + ">><<"
    yield SummaryTable(headers, [_format_row(row, problem_columns) for row in rows], alignments)
    counterexample_count = sum(row["verdict"] == "worse" for row in rows)
    if counterexample_count:
        count_text = format_count(counterexample_count, "counterexample")
        yield f"{count_text}: at that theta the estimator loses to the ordinary one."
    if counterexample_count < len(rows):
        yield '"None found" is no proof of dominance: the search can miss a theta.'


def print_search_summary(table: pa.Table) -> None:
    """Print the summary of a table from `riskmc worst`."""
    print_blocks(build_search_summary(table), wrap=True)
