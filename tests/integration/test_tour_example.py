"""The example script examples/tour.py."""

import runpy
from pathlib import Path

from support.helpers import ROOT


def test_tour_example_prints_a_fit_and_writes_a_table_and_a_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "tour.py"))
    assert "auto chose location_scale" in capsys.readouterr().out
    assert r"\toprule" in Path("tour.tex").read_text()
    assert Path("tour.pdf").read_bytes().startswith(b"%PDF")
