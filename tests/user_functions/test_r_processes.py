"""R functions on threads, worker processes and Dask; their digests; and the life of R's process."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import riskmc
from riskmc.simulation.execution import local_executor
from riskmc.user_functions import resource_limits
from riskmc.user_functions.file_tracking import track_file_reads
from riskmc.user_functions.r.process import RError
from riskmc.user_functions.r.references import is_r_reference
from riskmc.user_functions.r.session import close_sessions
from riskmc.user_functions.serialization import serialize
from support.helpers import PROCESS_TIMEOUT_SECONDS, RISKMC_COMMAND
from support.long_runs import start_process
from support.r_functions import call_r, load_r, requires_r, run_small_study

STUDY_FILES = {
    "rival.R": """
        source("lib/helper.R")
        offset <- scan(paste0("offset", ".txt"), quiet = TRUE)
        fit <- function(x) {
          if (x[1] > 1e9) read_natively("rare.csv", Sys.getenv("RISKMC_TEST_SETTING"))
          source("late.R", local = TRUE)
          x * factor + offset + late
        }
    """,
    "lib/helper.R": "factor <- 2\n",
    "late.R": "late <- 100\n",
    "offset.txt": "10\n",
    "rare.csv": "1\n",
}


@pytest.fixture
def study_directory(tmp_path):
    directory = tmp_path / "study"
    (directory / "lib").mkdir(parents=True)
    for name, text in STUDY_FILES.items():
        (directory / name).write_text(text)
    return directory


def wait_until(condition):
    deadline = time.monotonic() + PROCESS_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_reference_syntax():
    assert all(map(is_r_reference, ["a.R:f", "C:\\a.r:f.g", "r:a::f", "r:\\(x) x / 2"]))
    assert not any(map(is_r_reference, ["a.py:f", "a.R", "package:f", "ash", print]))


def test_missing_rpy2_error_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "rpy2.py").write_text("raise ModuleNotFoundError(\"No module named 'rpy2'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(riskmc.RiskmcError, match=r'Install R.*pip install "\.\[r\]"'):
        load_r("r:identity")


@requires_r
def test_missing_r_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delenv("R_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(riskmc.RiskmcError, match=r"needs R, which was not found\. Install R"):
        load_r("r:identity")


@requires_r
@pytest.mark.slow
def test_digest_covers_source_files_environment_and_packages(study_directory, tmp_path, monkeypatch):
    description_path = tmp_path / "library/extra/DESCRIPTION"
    description_path.parent.mkdir(parents=True)
    description_path.write_text("Package: extra\nVersion: 1\n")
    monkeypatch.setenv("R_LIBS", str(tmp_path / "library"))
    function = load_r("rival.R:fit", study_directory)
    assert "rpy2" not in sys.modules
    assert function.files >= {(study_directory / name).resolve() for name in STUDY_FILES}
    assert load_r("rival.R:fit", study_directory).digest == function.digest

    digests = {function.digest}
    paths = [description_path, *(study_directory / name for name in STUDY_FILES)]
    for path in paths:
        path.write_text(path.read_text() + "\n")
        digests.add(load_r("rival.R:fit", study_directory).digest)
    monkeypatch.setenv("RISKMC_TEST_SETTING", "1")
    digests.add(load_r("rival.R:fit", study_directory).digest)
    digests.add(load_r("rival.R:fit", study_directory, outputs={"estimate": "-."}).digest)
    assert len(digests) == len(paths) + 3


@requires_r
def test_files_that_a_call_reads_are_tracked(tmp_path):
    function = load_r("r:function(name) { saveRDS(1, name); readRDS(name) }", tmp_path)
    for _ in range(2):
        with track_file_reads() as files:
            call_r(function, "value.rds")
        assert files == {tmp_path.resolve() / "value.rds"}


@requires_r
def test_source_travels_with_the_function(study_directory):
    function = load_r("rival.R:fit", study_directory)
    payload = serialize(function)
    (study_directory / "late.R").write_text("late <- 0")
    assert call_r(function, 1.0) == 112
    close_sessions()
    shutil.rmtree(study_directory)
    assert call_r(pickle.loads(payload), 1.0) == 112


@requires_r
def test_two_loads_of_one_source_keep_their_processes():
    functions = [load_r("r:function(x) Sys.getpid()") for _ in range(2)]
    assert len({call_r(function, 0) for function in functions * 2}) == 2


@requires_r
def test_calls_from_many_threads_receive_their_own_results():
    function = load_r("r:function(x) x + runif(1)")
    noise = call_r(function, 0.0)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda value: call_r(function, value), range(200)))
    np.testing.assert_array_equal(results, np.arange(200) + noise)


@requires_r
def test_r_restarts_after_quit_and_after_a_timeout(monkeypatch):
    function = load_r("r:function(x) if (x == 1) quit(status = 3) else if (x == 2) repeat {} else x")
    with pytest.raises(RError, match="R exited with status 3"):
        call_r(function, 1)
    assert call_r(function, 0) == 0
    monkeypatch.setattr(resource_limits, "MIN_TIMEOUT_SECONDS", 0.2)
    assert resource_limits.ResourceLimits(0).run(lambda: call_r(function, 2)) is None
    assert resource_limits.ResourceLimits(0.01).run(lambda: call_r(function, 0)) == 0


@requires_r
@pytest.mark.parametrize("scheduler", [None, pytest.param("local", marks=pytest.mark.slow)])
def test_workers_give_the_same_table(study_directory, monkeypatch, caplog, scheduler):
    (study_directory / "random.R").write_text("""
        draw <- function(k) list(theta = rnorm(k))
        fit <- function(x) {
          source("lib/helper.R")
          cat(Sys.getpid(), "\\n", file = "processes.log", append = TRUE)
          x / factor + sample(3, 1)
        }
    """)
    prefix = f"{study_directory}/random.R:"
    config = {
        "model": "normal",
        "k": 5,
        "replicates": 600,
        "data": prefix + "draw",
        "estimator": prefix + "fit",
    }
    expected = riskmc.run(config, threads=1)
    (study_directory / "processes.log").unlink()
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    assert riskmc.run(config, threads=2, scheduler=scheduler).equals(expected)
    assert "one core" not in caplog.text
    assert len(set((study_directory / "processes.log").read_text().split())) > 1


@requires_r
def test_each_run_starts_from_the_current_files(study_directory):
    estimator = {"name": f"{study_directory}/rival.R:fit", "units": "data"}
    (first_row,) = run_small_study(estimator=estimator)
    (study_directory / "lib/helper.R").write_text("factor <- 3\n")
    (second_row,) = run_small_study(estimator=estimator)
    assert first_row["risk"] != second_row["risk"]


@requires_r
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("call_count", [1, 1000], ids=["in validation", "in the simulation"])
def test_interrupt_ends_riskmc_and_r(tmp_path, call_count):
    (tmp_path / "rival.R").write_text(f"""
        count <- 0
        fit <- function(x) {{
          count <<- count + 1
          if (count == {call_count}) {{ cat(Sys.getpid(), file = "pid"); repeat {{}} }}
          x / 2
        }}
    """)
    (tmp_path / "study.toml").write_text(
        'model = "normal"\nreplicates = 1e4\nestimator = "rival.R:fit"\ntheta = {values = [1, 2, 3]}'
    )
    pid_path = tmp_path / "pid"
    command = [*RISKMC_COMMAND, "run", tmp_path / "study.toml", "--threads", 1, "-o", tmp_path / "a.parquet"]
    with start_process(*command, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        wait_until(lambda: pid_path.exists() and pid_path.read_text())
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(10) in (128 + signal.SIGINT, -signal.SIGINT)
    executable_link = Path("/proc", pid_path.read_text(), "exe")
    wait_until(lambda: not executable_link.exists())
