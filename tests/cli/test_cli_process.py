"""The command line as a process: its imports, standard streams, signals and exit codes."""

import os
import signal
import subprocess
import sys
import time

import pytest

from riskmc.results.storage import read_table
from support.helpers import RISKMC_COMMAND, run_process

WINDOWS_PIPE_MOCK = """
import errno, io, sys, types
import riskmc.cli

class WindowsPipe(io.FileIO):
    def write(self, data):
        try:
            return super().write(data)
        except BrokenPipeError:
            raise OSError(errno.EINVAL, "Invalid argument") from None

class WindowsSys(types.ModuleType):
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)

sys.stdout = io.TextIOWrapper(io.BufferedWriter(WindowsPipe(1, "w", closefd=False)), "utf-8")
riskmc.cli.sys = WindowsSys("sys")
riskmc.cli.main()
"""


def test_help_does_not_import_numpy_numba_pyarrow_or_rich():
    script = "import sys, riskmc.cli as c; c.main(['--help'], standalone_mode=False); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "riskmc.cli.shrink" in module_names
    assert not {"numpy", "numba", "pyarrow", "rich"} & set(module_names)


@pytest.mark.slow
def test_run_does_not_import_pandas_when_it_creates_or_replaces_a_table(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "riskmc", "run", "-k5", "--norm=1", "-ejames_stein"]
    for _ in range(2):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert "pandas" not in result.stderr


def test_run_writes_the_table_without_a_traceback_if_stdout_is_closed(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [*RISKMC_COMMAND, "run", "-k", "10", "--norm", "0:10:21", "-e", "james_stein", "-n", "1000"]
    with os.fdopen(write_descriptor, "wb") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert "Traceback" not in result.stderr
    assert "Exception" not in result.stderr
    assert read_table(tmp_path / "results" / "run.parquet").num_rows == 21


@pytest.mark.parametrize(
    "command", [RISKMC_COMMAND, [sys.executable, "-c", WINDOWS_PIPE_MOCK]], ids=["native", "windows"]
)
@pytest.mark.parametrize("argument", ["list", "--help"])
def test_closed_pipe_exits_without_a_traceback(command, argument):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        result = subprocess.run([*command, argument], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "")


def test_run_prints_labels_without_markup_and_escaped_on_an_ascii_terminal(tmp_path):
    config = 'model = "normal"\nk = 3\n[theta]\nvalues = [1, 2, 3]\n[estimator]\nname = "james_stein"\n'
    (tmp_path / "study.toml").write_text(config + 'label = "[bold]θ[/x]"', encoding="utf-8")
    result = run_process("run", "study.toml", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0
    assert "[bold]\\u03b8[/x]" in result.stdout


@pytest.mark.slow
def test_sigint_during_compilation_exits_with_code_130(tmp_path):
    command = [*RISKMC_COMMAND, "run", "-k", "5", "--norm", "1", "-e", "james_stein", "-n", "100"]
    for attempt in range(8):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / str(attempt))}
        with subprocess.Popen(
            command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
        ) as child:
            assert "Compiling" in child.stderr.readline()
            time.sleep(0.2 * attempt)
            child.send_signal(signal.SIGINT)
            assert (child.stderr.read(), child.wait()) == ("Interrupted.\n", 130)


def test_uncaught_exception_has_a_different_exit_code_from_a_failed_check():
    script = "import riskmc.cli, riskmc.results.storage as s; s.read_table = None; riskmc.cli.main()"
    result = subprocess.run([sys.executable, "-c", script, "check", "a", "b"], capture_output=True)
    assert result.returncode == 3


def test_thousands_separator_in_a_flag_is_rejected(cli):
    result = cli("run", "-k", 5, "--norm", "1,000", "-e", "james_stein")
    assert result.exit_code == 2
    assert "Write 1000 for 1,000" in result.stderr
