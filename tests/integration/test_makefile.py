"""The Makefile's rules for the virtual environment and for sweeps."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from riskmc.results.storage import read_table
from support.helpers import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
BASE_INTERPRETER = Path(sys.executable).resolve()


@pytest.fixture
def make_environment(tmp_path):
    shutil.copy(ROOT / ".python-version", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "pip.py").touch()  # Shadows pip, so that nothing is downloaded.
    (tmp_path / "riskmc").mkdir()

    def run_make(interpreter):
        command = ["make", "-f", ROOT / "Makefile", "VENV=.venv", f"PYTHON={interpreter}", ".venv/.installed"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run_make


def test_make_rejects_a_python_that_is_too_old(tmp_path, make_environment):
    required_version = f"3.{sys.version_info.minor + 1}"
    (tmp_path / ".python-version").write_text(required_version)
    result = make_environment(BASE_INTERPRETER)
    assert result.returncode
    assert f"requires Python {required_version} or later" in result.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("is_activated", [False, True])
def test_make_refreshes_an_existing_environment(tmp_path, make_environment, is_activated):
    # Created under the name python3, an environment links its other interpreter names to that one.
    (tmp_path / "python3").symlink_to(BASE_INTERPRETER)
    subprocess.run([tmp_path / "python3", "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    result = make_environment(tmp_path / ".venv/bin/python3" if is_activated else BASE_INTERPRETER)
    assert result.returncode == 0, result.stderr
    assert BASE_INTERPRETER.samefile(tmp_path / ".venv/bin/python")


@pytest.mark.slow
def test_make_sweep_rebuilds_a_table_that_another_command_overwrote(tmp_path):
    for directory_name in ("configs", "riskmc", "env"):
        (tmp_path / directory_name).mkdir()
    (tmp_path / "configs/small.toml").write_text(
        'model = "normal"\nestimator = "james_stein"\ntheta = {values = [1, 2, 3]}'
    )
    for file_name in ("pyproject.toml", ".python-version", "env/.installed"):
        (tmp_path / file_name).touch()

    def run_make(*arguments):
        command = [
            "make",
            "-f",
            ROOT / "Makefile",
            "VENV=env",
            f"BIN={Path(sys.executable).parent}",
            *arguments,
        ]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    assert "riskmc run" in run_make("sweep")
    assert "riskmc run" not in run_make("sweep")
    run_make("run", "CONFIG=configs/small.toml", "ARGS=-n 100")
    run_make("sweep")
    assert read_table(tmp_path / "results/small.parquet")["replicates"].to_pylist() == [10**6]
    assert sorted(path.name for path in (tmp_path / "results").iterdir()) == [".small.cksum", "small.parquet"]
