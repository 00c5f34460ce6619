"""Loading users' estimators from files and modules, and reloading them after an edit."""

import importlib
import os

import pytest

import riskmc
from riskmc.results.storage import read_table
from support.helpers import assert_risk_close, make_fixed_theta, run_one_row, run_process

ESTIMATOR_SOURCE = """\
import helper
from tools.more import OFFSET

def shrink(x):
    return helper.scale(x) + OFFSET
"""
CONFIG_TEMPLATE = """\
model = "normal"
k = 4
replicates = 1000
theta = {{ shape = "spike", norm = 0 }}
estimator = {{ name = "{}", compile = true }}
"""


def write_study_files(directory, factor, offset):
    """Write a study and return its risk. File sizes and mtimes are constant, as in edits within a second."""
    (directory / "tools").mkdir(exist_ok=True, parents=True)
    texts = {
        "mine.py": ESTIMATOR_SOURCE,
        "helper.py": f"def scale(x):\n    return {factor} * x\n",
        "tools/more.py": f"OFFSET = {offset}\n",
        "study.toml": CONFIG_TEMPLATE.format("mine.py:shrink"),
        "module.toml": CONFIG_TEMPLATE.format("mine:shrink"),
    }
    for name, text in texts.items():
        (directory / name).write_text(text)
        os.utime(directory / name, (1e9, 1e9))
    return 4 * (factor**2 + offset**2)


def test_loader_detects_source_edits_within_one_process(tmp_path):
    for directory, factor, offset in (("a", 2, 0), ("a", 3, 0), ("a", 3, 5), ("b", 2, 7)):
        expected = write_study_files(tmp_path / directory, factor, offset)
        for config in ("study.toml", "module.toml"):
            assert_risk_close(riskmc.run(tmp_path / directory / config).to_pylist()[0], expected)


def test_import_after_run_loads_edited_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = tmp_path / "edited_in_a_notebook.py"
    source.write_text("def shrink(x):\n    return 0.5 * x\n")
    run_one_row(
        theta=make_fixed_theta([0]),
        estimator={"name": "edited_in_a_notebook:shrink", "compile": False},
        replicates=10,
    )
    source.write_text("def shrink(x):\n    return 0.25 * x\n")
    assert importlib.import_module("edited_in_a_notebook").shrink(1) == 0.25


@pytest.mark.slow
def test_function_is_recompiled_only_after_an_edit(tmp_path):
    # A random constant ensures that no earlier run has left this code in the cache.
    offset = int.from_bytes(os.urandom(2)) / 2**16
    for factor, should_compile in ((2, True), (2, False), (3, True)):
        expected = write_study_files(tmp_path, factor, offset)
        result = run_process("run", "study.toml", cwd=tmp_path)
        assert ("Compiling" in result.stderr) == should_compile
        assert "runs as Python" not in result.stderr
        assert_risk_close(read_table(tmp_path / "results/study.parquet").to_pylist()[0], expected)


def test_import_error_reports_file_and_line(cli, tmp_path):
    write_study_files(tmp_path, 2, 0)
    (tmp_path / "helper.py").write_text("\nundefined_name\n")
    result = cli("run", "study.toml")
    assert result.exit_code == 2
    assert "NameError" in result.stderr
    assert "(helper.py, line 2)" in result.stderr
