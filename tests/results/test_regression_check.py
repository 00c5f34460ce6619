import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.results.regression_check import compare_tables
from riskmc.results.storage import read_table
from support.helpers import DATA_DIRECTORY, MAX_STANDARD_ERRORS, make_spike_theta

CONFIG = {
    "k": [2, 10],
    "theta": make_spike_theta([0, 2, 5]),
    "estimator": [{"name": "james_stein", "c": 1}, "limited_translation"],
    "replicates": 20_000,
}


@pytest.fixture(scope="module")
def table():
    return riskmc.run(CONFIG)


def change_cell(table, column, change, row=6):
    values = table[column].to_pylist()
    values[row] = change(values[row])
    return table.set_column(table.column_names.index(column), column, pa.array(values, table[column].type))


@pytest.fixture
def check(cli, tmp_path, table):
    def run_check(new_table):
        pq.write_table(table, tmp_path / "old.parquet")
        pq.write_table(new_table, tmp_path / "new.parquet")
        return cli("check", "new.parquet", "old.parquet")

    return run_check


def test_check_ignores_row_order_and_pandas_round_trip(check, table):
    pytest.importorskip("pandas")
    result = check(pa.Table.from_pandas(table.to_pandas().iloc[::-1]))
    assert (result.exit_code, result.stdout) == (0, "OK: compared 12 rows with the same draws, to 1e-09.\n")


@pytest.mark.parametrize("column", ["risk", "excess", "risk_se", "exact_risk"])
def test_check_requires_agreement_to_rounding_for_same_draws(check, table, column):
    assert check(change_cell(table, column, lambda value: value * (1 + 1e-10))).exit_code == 0
    for change in (
        lambda value: value * (1 + 1e-8),
        lambda value: math.nan,
        lambda value: None,
        lambda value: math.inf,
    ):
        result = check(change_cell(table, column, change))
        assert result.exit_code == 1
        assert f"k=10 squared spike(norm=0) james_stein c=1 {column} " in " ".join(result.stdout.split())


def test_check_fails_on_nan_risk_in_both_tables(table):
    corrupted = change_cell(table, "risk", lambda value: math.nan)
    assert not compare_tables(corrupted, corrupted).passed


def test_check_fails_on_missing_and_extra_rows(check, table):
    result = check(change_cell(table, "params", lambda text: "c=2"))
    assert result.exit_code == 1
    assert "missing: k=10 squared spike(norm=0) james_stein c=1" in result.stdout
    assert "extra: k=10 squared spike(norm=0) james_stein c=2" in result.stdout


def test_check_uses_statistical_test_for_other_draws(check, table):
    other_seed_table = riskmc.run(CONFIG, seed=2)
    assert check(other_seed_table).exit_code == 0
    result = check(
        change_cell(other_seed_table, "risk", lambda risk: risk + 14 * other_seed_table["risk_se"][6].as_py())
    )
    assert result.exit_code == 1
    assert " SE)" in result.stdout


def test_check_compares_every_column_for_same_draws():
    table = riskmc.run(CONFIG, k=10, coordinates=True, baseline="james_stein")
    changes = {
        "coordinate_risks": lambda risks: [*risks[:-1], risks[-1] * 1.001],
        "oracle": lambda oracle: not oracle,
    }
    changes |= dict.fromkeys(["flags", "verdict", "baseline", "controls"], lambda text: "other")
    numeric_columns = (
        "risk_low",
        "risk_high",
        "risk_ratio",
        "baseline_excess",
        "baseline_excess_se",
        "max_coordinate_risk",
    )
    changes |= dict.fromkeys([*numeric_columns, "ordinary_risk", "theta_norm"], lambda value: value * 1.001)
    assert compare_tables(table, table).passed
    for column, change in changes.items():
        assert [
            row_change.column
            for row_change in compare_tables(change_cell(table, column, change, row=3), table).changes
        ] == [column]
    assert not compare_tables(table.drop_columns("max_coordinate_risk"), table).passed


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("flags", lambda flag: "heavy_tail"),
        ("risk_se", lambda error: 4 * error),
        ("exact_risk", lambda risk: 1.03 * risk),
        ("exact_risk", lambda risk: None),
        ("flags", lambda flag: "rare_events"),
        ("risk_high", lambda risk: math.nan),
        ("verdict", lambda verdict: "worse"),
    ],
)
def test_check_fails_on_corrupted_row_with_other_draws(check, column, change):
    result = check(change_cell(riskmc.run(CONFIG, seed=2), column, change))
    assert result.exit_code == 1
    assert f"james_stein c=1 {column} " in " ".join(result.stdout.split())


def test_check_detects_new_pole_under_any_seed():
    def run_study(function, seed):
        return riskmc.run(CONFIG | {"k": 10, "estimator": {"name": function, "label": "mine"}, "seed": seed})

    baseline = run_study(lambda x: 0.8 * x, 1)
    assert compare_tables(run_study(lambda x: 0.8 * x, 2), baseline).passed
    for seed in range(2, 6):
        assert (
            len(compare_tables(run_study(lambda x: 0.8 * x + 0.01 / (x - 1.5), seed), baseline).changes) == 3
        )


@pytest.mark.parametrize(
    "baseline_path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if path.with_suffix(".py").exists() else [])
        for path in sorted((DATA_DIRECTORY / "stream_1").glob("*.parquet"))
    ],
)
def test_check_passes_against_stream_1_baselines(baseline_path):
    new_table = riskmc.run(baseline_path.with_suffix(".toml"))
    assert compare_tables(new_table, read_table(baseline_path)).passed
    raised_flags = [flag for flag in new_table["flags"].to_pylist() if flag not in ("", "infinite_risk")]
    assert len(raised_flags) <= 0.02 * new_table.num_rows


def test_check_passes_rare_event_sweep_under_other_seeds_and_replicate_counts():
    estimators = ["james_stein", "james_stein_plus", "pretest"]
    config = {
        "k": 10,
        "theta": make_spike_theta({"from": 0, "to": 8, "steps": 33}),
        "estimator": estimators,
        "baseline": "james_stein",
    }
    baseline = riskmc.run(config, replicates=1e5)
    tables = [
        riskmc.run(config, seed=seed, replicates=count) for seed in range(2, 12) for count in (1e3, 1e5)
    ]
    assert sum(not compare_tables(table, baseline).passed for table in tables) <= 2


def test_check_detects_swapped_coordinate_risks_under_another_seed():
    def run_study(factors, seed):
        estimator = {"name": lambda x: x * factors, "label": "mine"}
        return riskmc.run(
            CONFIG | {"k": 2, "theta": make_spike_theta(0), "estimator": estimator},
            coordinates=True,
            seed=seed,
            replicates=2e5,
        )

    baseline = run_study(np.array([0.5, 1]), 1)
    assert compare_tables(run_study(np.array([0.5, 1]), 2), baseline).passed
    assert [
        row_change.column for row_change in compare_tables(run_study(np.array([1, 0.5]), 2), baseline).changes
    ] == ["coordinate_risks"]


@pytest.mark.slow
def test_check_has_nominal_false_alarm_rate():
    tables = [riskmc.run(CONFIG, seed=seed, replicates=2000) for seed in range(600)]
    alarm_count = sum(
        not compare_tables(*pair).passed for pair in zip(tables[::2], tables[1::2], strict=True)
    )
    assert alarm_count <= 0.3 + MAX_STANDARD_ERRORS * math.sqrt(0.3)


def test_check_rejects_invalid_and_corrupted_tables(cli, check, table, tmp_path):
    assert "has this row twice" in check(pa.concat_tables([table, table])).stderr
    assert 'no column "model"' in check(pa.table({"x": [1]})).stderr
    assert (
        "format version 2" in check(table.replace_schema_metadata({"riskmc": '{"format_version": 2}'})).stderr
    )
    (tmp_path / "truncated.parquet").write_bytes((tmp_path / "old.parquet").read_bytes()[:-100])
    result = cli("check", "truncated.parquet", "old.parquet")
    assert (result.exit_code, "damaged" in result.stderr) == (2, True)


def test_check_does_not_execute_stored_config(check, table, tmp_path):
    (tmp_path / "side_effect.py").write_text("open('executed', 'w')")
    config = "{\"config\": \"model = 'normal'\\nk = 3\\n[estimator]\\nname = 'side_effect.py:f'\"}"
    assert check(table.replace_schema_metadata({"riskmc": config})).exit_code == 0
    assert not (tmp_path / "executed").exists()


def test_check_compares_searches_only_with_same_draws_or_same_theta(table):
    search_table = table.take([6, 7]).append_column("worst_theta", pa.array([[1.0, 0.0]] * 2))
    changed_table = change_cell(
        change_cell(search_table, "theta", lambda _: "worst(norm=2)", 0), "worst_theta", lambda _: [2, 0], 0
    )
    assert [row_change.column for row_change in compare_tables(changed_table, search_table).changes] == [
        "worst_theta"
    ]
    assert compare_tables(change_cell(search_table, "seed", lambda _: 2, 0), search_table).passed
    with pytest.raises(riskmc.RiskmcError, match="ended at another theta"):
        riskmc.check(change_cell(changed_table, "seed", lambda _: 2, 0), search_table)
    with pytest.raises(riskmc.RiskmcError, match="only the baseline table is from `worst`"):
        riskmc.check(table, search_table)
