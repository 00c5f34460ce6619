"""The output of the commands, run in this process."""

import riskmc
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.results.schema import COLUMNS
from riskmc.results.storage import get_provenance, read_table

RUN_FLAGS = ["-k", 10, "--norm", "0:10:21", "-e", "james_stein", "-n", 1000]


def test_init_writes_a_config_that_runs(cli, tmp_path):
    assert cli("init").exit_code == 0
    result = cli("run", "study.toml", "-n", "1e3")
    table = read_table(tmp_path / "results" / "study.parquet")
    assert table.num_rows == 3 * 21 * 4
    assert [name for name in table.column_names if name in COLUMNS] == list(COLUMNS)
    assert get_provenance(table)["config"] == (tmp_path / "study.toml").read_text()
    assert "252 rows, 1,000 replicates" in result.stdout
    assert "\x1b" not in result.output


def test_run_with_flags_equals_run_with_the_equivalent_config(cli, tmp_path):
    cli(
        "run",
        *RUN_FLAGS,
        "-e",
        "soft_threshold",
        "-c",
        "max(1,k-2),k",
        "-p",
        "threshold=1",
        "-o",
        "a b.parquet",
    )
    estimators = [
        {"name": "james_stein", "c": ["max(1,k-2)", "k"]},
        {"name": "soft_threshold", "threshold": 1},
    ]
    theta = {"shape": "spike", "norm": {"from": 0, "to": 10, "steps": 21}}
    expected = riskmc.run({"k": 10, "theta": theta, "estimator": estimators}, replicates=1000)
    assert read_table(tmp_path / "a b.parquet").equals(expected)


def test_run_summary_reports_the_min_and_max_risk_ratio(cli):
    line = cli("run", *RUN_FLAGS, "--method", "exact").stdout.splitlines()[2]
    assert line.split() == ["10", "james_stein", "0.2000", "norm=0", "0.9397", "norm=10", "better"]


def test_run_summary_has_at_most_22_lines(cli):
    names = ",".join(["james_stein", "james_stein_plus", "efron_morris", "pretest"])
    result = cli("run", "-k", "1:200:200", "--norm", "0,1", "-e", names, "-c", 1, "--method", "exact")
    assert len(result.stdout.splitlines()) <= 22
    assert "infinite_risk (8 rows)" in result.stdout


def test_dry_run_reports_the_plan_and_writes_no_file(cli, tmp_path):
    result = cli("run", *RUN_FLAGS, "-n", "1e14", "--dry-run")
    assert "Rows: 21 (21 drawing sufficient statistics)" in result.stdout
    assert any(unit in result.stdout for unit in ("hours", "days"))
    assert not list(tmp_path.iterdir())


def test_list_shows_every_estimator_and_citation(cli):
    listing = cli("list").stdout
    assert all(
        estimator.name in listing and estimator.citation in listing
        for estimator in get_builtin_estimators().values()
    )


def test_help_lists_the_commands_after_list_has_run(cli):
    cli("list")
    assert "verify" in cli("--help").stdout


def test_compare_does_not_compare_the_ordinary_estimator_with_itself(cli, tmp_path):
    (tmp_path / "data.csv").write_text("x\n5\n-4\n6\n-7\n3\n9\n")
    stdout = cli("compare", "data.csv", "--sigma", 1, "-e", "ordinary,pretest").stdout
    assert "ordinary comes first, but your data cannot tell it from any of the others." in stdout
