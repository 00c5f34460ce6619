import io
import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import riskmc
from riskmc.reporting.summary import print_summary
from riskmc.results.schema import STRUCTURED_COLUMNS
from riskmc.results.storage import read_table
from support.helpers import DATA_DIRECTORY
from support.sample_tables import fill_columns, get_theta_grid_table, run_exact_study

AMBIGUOUS_TEXT = "a, h=9"


def shrink_linearly(x, h, note):
    return (1 - h) * x


def generate_data(rng, k, h, note):
    theta = h * rng.normal(size=k)
    return {"theta": theta, "x": theta + rng.normal(size=k), "sigma": 1}


def drop_structured_columns(table):
    return table.drop_columns([name for name in STRUCTURED_COLUMNS.values() if name in table.column_names])


def get_legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.fixture(scope="module")
def text_parameter_table():
    estimator = {
        "name": shrink_linearly,
        "label": "linear",
        "h": [0.2, 0.5],
        "note": {"fixed": AMBIGUOUS_TEXT},
    }
    theta = {"shape": "spike", "norm": [0, 2]}
    return riskmc.run({"k": 4, "theta": theta, "estimator": estimator}, replicates=200)


def test_structured_columns_store_parameters_as_json():
    table = run_exact_study(
        theta={"shape": "sparse", "count": "k/10", "value": 3},
        estimator=[{"name": "james_stein", "c": "k-2"}, "ordinary"],
        baseline="james_stein",
        df=5,
    )
    first_row, second_row = table.to_pylist()
    assert {label: json.loads(first_row[name]) for label, name in STRUCTURED_COLUMNS.items()} == {
        "sigmas": {"df": "5"},
        "theta": {"count": "k/10", "value": "3"},
        "params": {"c": "k-2"},
        "baseline": {"c": "k-2"},
    }
    assert second_row["structured_params"] == "{}"


def test_structured_noise_separates_scale_from_df():
    config = {"k": 4, "theta": {"shape": "spike", "norm": 0}, "estimator": "ordinary", "df": 5}
    (row,) = riskmc.run(config, sigma={"shape": "linear", "low": 1, "high": 2}, replicates=200).to_pylist()
    assert row["sigmas"] == "linear(low=1, high=2), df=5"
    assert json.loads(row["structured_sigmas"]) == {"sigma": "linear(low=1, high=2)", "df": "5"}


@pytest.mark.parametrize("convert", [lambda table: table, pa.Table.to_pandas, pl.from_arrow])
def test_reports_keep_text_parameter_of_estimator_intact(text_parameter_table, convert):
    source = convert(text_parameter_table)
    text = riskmc.show(source).to_text()
    assert f"h=0.2, note={AMBIGUOUS_TEXT}" in text
    assert f"h=0.5, note={AMBIGUOUS_TEXT}" in text
    assert get_legend(riskmc.plot(source))[:2] == ["linear, h=0.2", "linear, h=0.5"]


def test_reports_keep_text_parameter_of_data_function_intact(capsys):
    data = {"name": generate_data, "label": "design", "h": [1, 2], "note": {"fixed": AMBIGUOUS_TEXT}}
    table = riskmc.run({"k": 4, "data": data, "estimator": {"rule": "x / 2"}}, replicates=200)
    report = riskmc.show(table)
    assert report.to_csv().splitlines()[0] == "estimator,theta_h=1,theta_h=2"
    assert f"design(note={AMBIGUOUS_TEXT})" in report.to_text()
    print_summary(table)
    assert {"h=1", "h=2"} <= set(capsys.readouterr().out.split())


def test_show_keeps_text_parameter_of_unselected_baseline_intact():
    estimator = {"name": shrink_linearly, "label": "linear", "h": 0.2, "note": {"fixed": AMBIGUOUS_TEXT}}
    config = {"k": 4, "theta": {"shape": "spike", "norm": 0}, "estimator": [estimator, "ordinary"]}
    table = riskmc.run(config, baseline="linear", replicates=200)
    title = riskmc.show(table.slice(1), "baseline_excess").to_text().splitlines()[0]
    assert f"baseline=linear (h=0.2, note={AMBIGUOUS_TEXT})" in title


def test_show_displays_edited_labels(text_parameter_table):
    frame = text_parameter_table.to_pandas()
    frame["theta"] = frame.theta.replace({"spike(norm=0)": "origin"})
    frame["params"] = frame.h.map({0.2: "weak", 0.5: "h=half"})
    frame["sigmas"] = "known"
    text = riskmc.show(frame).to_text()
    assert {"origin", "spike(norm=2)", "weak", "h=half"} <= set(text.split())
    assert "sigma=known" in text
    assert "note" not in text


@pytest.mark.parametrize("stored", [pa.scalar(None, pa.string()), "not JSON", "[1]", '{"count": 1}', "{}"])
def test_show_parses_labels_if_structured_column_is_unusable(stored):
    table = get_theta_grid_table()
    assert (
        riskmc.show(fill_columns(table, structured_theta=stored)).to_latex() == riskmc.show(table).to_latex()
    )


def test_format_1_table_is_shown_like_new_table():
    old_table = read_table(DATA_DIRECTORY / "format_1.parquet")
    new_table = riskmc.run(DATA_DIRECTORY / "format_1.toml")
    assert "structured_theta" not in old_table.column_names
    assert riskmc.show(old_table, "k").to_latex() == riskmc.show(new_table, "k").to_latex()


def test_concatenated_old_and_new_rows_use_stored_parameters(text_parameter_table):
    tables = [drop_structured_columns(text_parameter_table[:2]), text_parameter_table[2:]]
    expected = riskmc.show(text_parameter_table).to_text()
    assert riskmc.show(pa.concat_tables(tables, promote_options="default")).to_text() == expected
    assert riskmc.show(pd.concat([table.to_pandas() for table in tables])).to_text() == expected


def test_check_ignores_structured_columns(text_parameter_table):
    old_table = drop_structured_columns(text_parameter_table)
    riskmc.check(old_table, text_parameter_table)
    riskmc.check(text_parameter_table, old_table)


def test_table_survives_deduplication_and_csv_writers(text_parameter_table):
    table = text_parameter_table
    frame = pa.concat_tables([table, table]).to_pandas().drop_duplicates()
    assert len(frame) == table.num_rows
    arrow_csv = io.BytesIO()
    pyarrow.csv.write_csv(table, arrow_csv)
    for text in (frame.to_csv(), pl.from_arrow(table).write_csv(), arrow_csv.getvalue().decode()):
        assert riskmc.show(pd.read_csv(io.StringIO(text))).to_text() == riskmc.show(table).to_text()


def test_duckdb_reads_structured_parameters(text_parameter_table):
    duckdb = pytest.importorskip("duckdb")
    notes = duckdb.from_arrow(text_parameter_table).project("structured_params ->> 'note'").distinct()
    assert notes.fetchall() == [(AMBIGUOUS_TEXT,)]
