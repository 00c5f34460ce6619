"""Tests of the inputs and options of `show`."""

import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import riskmc
from support.report_inspection import (
    parse_html_rows,
    run_show_as_json,
)
from support.sample_tables import get_sample_table, run_exact_study, save_sample_table


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ("k=10", 9),
        ("k=4,10", 18),
        ("k!=4", 9),
        ("theta_norm <= 2", 12),
        ("theta_norm<2", 6),
        ("params=c=max(0,k-2)", 6),
    ],
)
def test_show_where_filters_rows(cli, condition, count):
    assert (
        len(
            run_show_as_json(
                cli, save_sample_table("spikes"), "-w", condition, "--rows", "k", "--columns", ""
            )
        )
        == count
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-w k=7", "values of k are: 4, 10"),
        ("-w k=ten", "not a number"),
        ("-w k", "write a condition"),
        ("-w estimator>1", "does not hold numbers"),
        ("-w estimator=pretst", 'Did you mean "pretest"'),
        ("--value risc", 'Did you mean "risk"'),
        ("--rows k --columns k", "named twice"),
        ("-f csv -o spikes.parquet", "it is an input"),
        ("-o out.docx", "Give --format"),
        ("--digits 2.5", "not a valid integer"),
        ("--digits -1", "from 0 to 15"),
        ("--digits 1,2", "2 numbers for 1 value"),
        ("--scale nan", "above 0"),
        ("--label a}b", "as in tab:risk"),
        ("--rename pretest", "OLD=NEW"),
        ("--rename pretst=P", 'Did you mean "pretest"'),
        ("--rename k=10=ten", "cannot replace one of its numbers"),
        ("--rename pretest=james_stein", "more than one estimator"),
    ],
)
def test_show_rejects_invalid_options(cli, flags, message):
    result = cli("show", save_sample_table("spikes"), *flags.split())
    assert result.exit_code == 2, result.stderr
    assert message in result.stderr


def test_show_separates_concatenated_runs_and_rejects_duplicate_rows(cli):
    first = get_sample_table("one")
    second = first.set_column(first.column_names.index("seed"), "seed", pa.array([2]))
    pq.write_table(pa.concat_tables([first, second]), "seeds.parquet")
    assert [record["seed"] for record in run_show_as_json(cli, "seeds.parquet")] == [1, 2]
    pq.write_table(pa.concat_tables([first, first]), "twice.parquet")
    assert "more than once" in cli("show", "twice.parquet").stderr


def test_show_reads_tables_rewritten_by_pandas_and_polars(cli):
    expected = cli("show", save_sample_table("mixed")).stdout
    pd.read_parquet("mixed.parquet").astype({"estimator": "category"}).to_parquet("pandas.parquet")
    pl.read_parquet("mixed.parquet").write_parquet("polars.parquet")
    assert cli("show", "pandas.parquet").stdout == cli("show", "polars.parquet").stdout == expected


def test_show_api_matches_cli_for_path_table_and_dataframes(cli):
    expected = cli(
        "show", save_sample_table("mixed"), "-w", "k=10", "-w", "theta_norm=0,2", "--se", "-f", "latex"
    ).stdout
    frame = get_sample_table("mixed").to_pandas()
    for source in (
        Path("mixed.parquet"),
        get_sample_table("mixed"),
        frame[frame.k > 2],
        pl.from_arrow(get_sample_table("mixed")),
    ):
        where = {"k": 10, "theta_norm": pd.Series([0, 2])}
        assert riskmc.show(source, where=where, se=True).to_latex() == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([1, 2], "not list"),
        (pl.LazyFrame(), "not LazyFrame"),
        (pd.DataFrame({"k": [1]}), 'no column "model"'),
    ],
)
def test_show_rejects_source_that_is_not_a_result_table(source, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.show(source)


def test_show_and_plot_do_not_import_numba(cli):
    calls = "; ".join(
        f"main([{name!r}, {save_sample_table('one')!r}], standalone_mode=False)" for name in ("show", "plot")
    )
    script = f"import sys; from riskmc.cli import main; {calls}; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0


def test_show_truncates_long_table_in_notebook(monkeypatch):
    monkeypatch.setattr("riskmc.api.show.MAX_DISPLAYED_ROW_COUNT", 10)
    report = riskmc.show(get_sample_table("many"))
    assert len(parse_html_rows(report.to_html())) - len(parse_html_rows(report._repr_html_())) == 40
    assert all("40 more lines" in text for text in (repr(report), report._repr_html_()))


def test_show_matches_float32_by_its_printed_value():
    sigmas = pd.Series([0.1, 0.3], dtype="float32")
    with warnings.catch_warnings(action="error"):
        results = run_exact_study(sigma=sigmas)
    assert set(results["sigma"].to_pylist()) == {0.1, 0.3}
    assert "sigma=0.1" in str(riskmc.show(results, where={"sigma": sigmas[:1]}))


def test_show_caption_makes_latex_float(cli):
    command = ["show", save_sample_table("one"), "--caption", "Risks", "--label", "tab:risk", "-o"]
    assert [cli(*command, name).exit_code for name in ("a.tex", "a.html") * 2] == [0] * 4
    assert "\\begin{table}\n\\centering\n\\caption{Risks}\n\\label{tab:risk}\n" in Path("a.tex").read_text()
