"""The functions of the Python API print, write and import no more than they need to."""

import subprocess
import sys

import polars as pl
import pytest

import riskmc

CONFIG = {"k": 5, "theta": {"shape": "spike", "norm": [0, 2]}, "estimator": "james_stein", "replicates": 1000}


def test_check_prints_nothing_and_raises_with_the_report_on_failure(capsys):
    baseline = riskmc.run(CONFIG)
    for current in (CONFIG, baseline.to_pandas(), pl.from_arrow(baseline)):
        assert riskmc.check(current, baseline) is None
    riskmc.check(CONFIG, baseline, seed=2)
    changed = baseline.to_pandas().assign(risk=lambda frame: frame.risk + frame.theta_norm)
    with pytest.raises(AssertionError, match=r"(?s)spike\(norm=2\).* risk .*FAILED: 1 moved"):
        riskmc.check(changed, baseline)
    with pytest.raises(riskmc.RiskmcError, match='"seed" applies to a config'):
        riskmc.check(baseline, baseline, seed=2)
    assert capsys.readouterr() == ("", "")


def test_worst_returns_a_table_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (row,) = riskmc.worst(CONFIG, estimator={"name": "james_stein", "c": 9}).to_pylist()
    assert row["verdict"] == "worse"
    assert row["exact_risk"] == pytest.approx(14, rel=1e-3)
    assert not list(tmp_path.iterdir())


def test_package_import_is_lazy_and_reporting_does_not_import_numba():
    code = (
        "import sys, riskmc; assert 'plot' in dir(riskmc) and 'numpy' not in sys.modules; "
        "riskmc.show; assert 'matplotlib' not in sys.modules; riskmc.plot; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
