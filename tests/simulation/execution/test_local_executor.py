"""Interpreted code on the process pool: its results, its fallback to one core, and its workers' lifetime."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.simulation.execution import local_executor
from support.helpers import RISKMC_COMMAND, run_process
from support.study_functions import (
    FULL_STUDY,
    HALVING_RULE,
    add_normal_noise,
    draw_linked_batch,
    draw_standard_normal,
)

UNGUARDED_SCRIPT = """\
import os, sys, time
import numpy as np, riskmc, threadpoolctl

def halve_slowly(x):
    time.sleep(0.01)
    blas_threads = max(library["num_threads"] for library in threadpoolctl.threadpool_info())
    with open("log", "a") as log:
        print(os.getpid(), blas_threads, file=log)
    return x / 2

for replicates in map(int, sys.argv[1:]):
    estimator = {"name": halve_slowly, "compile": False}
    riskmc.run({"theta": {"values": [1, 2]}, "estimator": estimator, "replicates": replicates}, threads=2)
    calls = [line.split() for line in open("log")]
    worker_blas_threads = {blas_threads for pid, blas_threads in calls if int(pid) != os.getpid()}
    print(len({pid for pid, _ in calls}), calls[-1][1], *worker_blas_threads)
"""
"""A script that prints the process count, and the BLAS thread counts of the last call and of the workers."""

CRASHING_PLUGIN_SOURCE = """\
import multiprocessing, os, signal, time

def draw_data(rng, k):
    return {"theta": rng.normal(size=k)}

def shrink_slowly(x):
    import helper
    time.sleep(0.002)
    with open("pids", "a") as log:
        print(os.getpid(), file=log)
    if x[0] > CRASH_THRESHOLD and multiprocessing.parent_process():
        os.kill(os.getpid(), signal.SIGSEGV)
    return x * helper.FACTOR
"""
CRASHING_STUDY = """\
model = "normal"
k = 2
replicates = 20000
data = "plugin.py:draw_data"
estimator = { name = "plugin.py:shrink_slowly", compile = false }
"""


@pytest.fixture
def force_process_pool(monkeypatch):
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(local_executor, "MIN_MEASUREMENT_SECONDS", 0)


def write_crashing_study(directory, crash_threshold):
    """Write a study whose estimator logs its process ID, and crashes a worker if x[0] > crash_threshold."""
    plugin_source = CRASHING_PLUGIN_SOURCE.replace("CRASH_THRESHOLD", str(crash_threshold))
    (directory / "plugin.py").write_text(plugin_source)
    (directory / "helper.py").write_text("FACTOR = 0.5\n")
    (directory / "study.toml").write_text(CRASHING_STUDY)


def read_logged_pids(directory):
    path = directory / "pids"
    return set(path.read_text().split()) if path.exists() else set()


def is_process_alive(pid):
    try:
        state = Path(f"/proc/{pid}/stat").read_text().split()[2]
    except OSError:
        return False
    return state != "Z"


@pytest.mark.slow
def test_process_pool_results_do_not_depend_on_worker_count(force_process_pool, tmp_path):
    def shrink_with_blas(x, sigma):
        return x / np.linalg.norm(np.linalg.inv(np.eye(150) + x[0] ** 2 * np.ones((150, 150))))

    user_function_config = FULL_STUDY | {
        "k": 5,
        "replicates": 4500,
        "data": [FULL_STUDY["data"], {"name": draw_linked_batch, "batched": True}],
        "estimator": [HALVING_RULE, {"name": add_normal_noise, "units": "data"}],
    }
    blas_config = {
        "k": 3,
        "replicates": 300,
        "data": draw_standard_normal,
        "estimator": shrink_with_blas,
    }
    serial_keep_path = tmp_path / "serial.parquet"
    parallel_keep_path = tmp_path / "parallel.parquet"
    for config in (user_function_config, blas_config):
        serial_table = riskmc.run(config, threads=1, keep=serial_keep_path)
        parallel_table = riskmc.run(config, threads=3, keep=parallel_keep_path)
        assert serial_table.equals(parallel_table)
        assert pq.read_table(serial_keep_path).equals(pq.read_table(parallel_keep_path))


@pytest.mark.slow
def test_process_pool_needs_no_main_guard_and_starts_only_for_long_run(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    result = subprocess.run(
        [sys.executable, "script.py", "20", "450"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stderr == ""
    assert result.stdout.splitlines() == ["1 1", "3 1 1"]


def test_process_pool_is_abandoned_if_function_is_not_serializable(force_process_pool, caplog):
    lock = threading.Lock()

    def halve_with_lock(x):
        with lock:
            return x / 2

    estimator = {"name": halve_with_lock, "compile": False}
    config = {"k": 3, "replicates": 3000, "data": draw_standard_normal, "estimator": estimator}
    assert riskmc.run(config, threads=2).equals(riskmc.run(config, threads=1))
    assert caplog.text.count("runs on one core") == 1


@pytest.mark.slow
def test_process_pool_is_abandoned_if_function_differs_on_worker(force_process_pool, caplog):
    def halve_in_parent_only(x, parent_pid):
        return x / 2 if os.getpid() == parent_pid else x

    estimator = {"name": halve_in_parent_only, "parent_pid": os.getpid(), "compile": False}
    config = {"k": 3, "replicates": 3000, "data": draw_standard_normal, "estimator": estimator}
    assert riskmc.run(config, threads=2).equals(riskmc.run(config, threads=1))
    assert "returns different values" in caplog.text


def test_worker_crash_error_names_signal_and_estimator(tmp_path):
    write_crashing_study(tmp_path, crash_threshold=4)
    result = run_process("run", "study.toml", "--threads", 2, cwd=tmp_path)
    assert result.returncode == 2
    assert "a worker process died with SIGSEGV" in result.stderr
    assert 'estimator "plugin.py:shrink_slowly"' in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_workers_exit_with_parent_process(tmp_path, signal_number):
    write_crashing_study(tmp_path, crash_threshold=99)
    command = [*RISKMC_COMMAND, "run", "study.toml", "--threads", "2", "-q"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while len(read_logged_pids(tmp_path)) < 3 and process.poll() is None:
            time.sleep(0.1)
        if signal_number == signal.SIGINT:  # Ctrl-C signals the whole process group.
            os.killpg(process.pid, signal_number)
        else:
            os.kill(process.pid, signal_number)
        _, stderr = process.communicate(timeout=60)  # This waits for every process that inherited stderr.
    time.sleep(0.2)
    pids = read_logged_pids(tmp_path)
    assert len(pids) == 3
    assert not any(map(is_process_alive, pids))
    if signal_number == signal.SIGINT:
        assert process.returncode == 130
        assert stderr == "Interrupted.\n"
