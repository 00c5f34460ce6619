"""The totals of failures in a run's summary and report."""

import riskmc
from riskmc.reporting.summary import print_summary
from support.failing_estimators import halve_unless_large
from support.helpers import make_spike_theta


def test_failed_replicate_counts_once_however_many_losses_score_it(capsys, tmp_path):
    estimator = {"name": halve_unless_large, "on_error": "skip"}
    config = {"k": 5, "theta": make_spike_theta([1, 2]), "estimator": estimator, "replicates": 100}
    expected = sum(riskmc.run(config)["failures"].to_pylist())
    table = riskmc.run(config, loss=["squared", "absolute"])
    print_summary(table)
    summary = capsys.readouterr().out
    assert f"Commonest failures, of {expected}\n" in summary
    assert f"{expected} times" in summary
    riskmc.report(table, output=tmp_path / "report.html")
    assert f" {expected} failures" in (tmp_path / "report.html").read_text()
