"""The costs outside the kernels: start-up, compilation, threads, large grids, checkpoints and Dask."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import (
    BENCHMARK_DIRECTORY,
    RISKMC_COMMAND,
    measure_min_call_time,
    measure_min_process_time,
    time_call,
    time_process,
)
lazy from distributed import Client, LocalCluster

import riskmc
from riskmc.api.loading import load_study
from riskmc.exact.results import compute_exact_results
from riskmc.simulation.checkpoint import store
from riskmc.simulation.execution import dask_executor

REPOSITORY_ROOT = BENCHMARK_DIRECTORY.parents[1]
SMALL_RUN_ARGUMENTS = "run", "-k", 10, "--norm", "0:10:21", "-e", "james_stein", "-n", 10_000
MINIMAL_NUMBA_SCRIPT = "import numba\n@numba.njit(cache=True)\ndef f(x): return x + 1\nf(1.0)\n"
EMPTY_TASK_COUNT = 2000

MEASUREMENT_SCRIPT = """
import json, re, sys, time, riskmc
config = json.loads(sys.argv[1])
riskmc.run(config | {"k": 3, "replicates": 2, "theta": {"shape": "spike", "norm": 0}})
start_time = time.perf_counter()
riskmc.run(config)
print(time.perf_counter() - start_time)
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""
"""A script that runs the JSON config in its argument, and prints the seconds and the peak memory in MB."""


def _make_range(steps, low=0, high=10):
    """Return the config table for a grid of evenly spaced values."""
    return {"from": low, "to": high, "steps": steps}


def _make_spike_grid(norm_count, c_count=1):
    """Return a James-Stein study at k = 10, with `norm_count` × `c_count` rows."""
    c = _make_range(c_count, 1, 20) if c_count > 1 else "k-2"
    return {
        "k": 10,
        "theta": {"shape": "spike", "norm": _make_range(norm_count)},
        "estimator": {"name": "james_stein_plus", "c": c},
    }


def measure_startup(directory):
    """Print the times of small commands with a warm cache."""
    (directory / "bare.py").write_text(MINIMAL_NUMBA_SCRIPT)
    for argument in ("verify", "--help"):
        print(f"{argument:34} {measure_min_process_time(*RISKMC_COMMAND, argument):6.2f} s")

    seconds = measure_min_process_time(
        *RISKMC_COMMAND, *SMALL_RUN_ARGUMENTS, "--fresh", repeats=7, cwd=directory
    )
    numba_seconds = measure_min_process_time(sys.executable, "bare.py", repeats=7, cwd=directory)
    print(f"{'small warm run':34} {seconds:6.2f} s, {seconds / numba_seconds:.2f} times a bare numba script")

    study = _make_spike_grid(21) | {"estimator": "james_stein", "replicates": 1e4}
    seconds = measure_min_call_time(riskmc.run, study, repeats=20)
    print(f"{'riskmc.run(), warm':34} {seconds * 1e3:6.1f} ms")

    output_path = directory / "out.parquet"
    make_command = (
        "make",
        "-C",
        REPOSITORY_ROOT,
        "run",
        f"VENV={sys.prefix}",
        f"ARGS=--fresh -o {output_path}",
    )
    seconds = measure_min_process_time(*make_command, "-o", f"{sys.prefix}/.installed")
    print(f"{'make run':34} {seconds:6.2f} s")


def _time_with_cache(command, directory, cache_directory, checkout=REPOSITORY_ROOT):
    """Return the seconds of a command of the riskmc in `checkout`, with this cache and no checkpoint."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), "PYTHONPATH": str(checkout)}
    with tempfile.TemporaryDirectory(dir=directory) as working_directory:
        return time_process(*RISKMC_COMMAND, *command, cwd=working_directory, env=environment)[0]


def measure_cold_start(directory):
    """Print the time of each config and command with an empty numba cache, and of a second run.

    If the environment variable BASELINE_CHECKOUT names another checkout, its first run of each config that it
    has is timed too. COLD_NAMES, a comma-separated list, selects some of the configs and commands.
    """
    baseline = Path(os.environ["BASELINE_CHECKOUT"]) if "BASELINE_CHECKOUT" in os.environ else None
    for checkout in filter(None, (REPOSITORY_ROOT, baseline)):
        compileall.compile_dir(checkout / "riskmc", quiet=1)
    rng = np.random.default_rng(1)
    data_path = directory / "data.csv"
    se = rng.uniform(0.3, 1, 1000)
    np.savetxt(
        data_path, np.c_[rng.normal(0, np.hypot(1, se)), se], delimiter=",", header="x,se", comments=""
    )
    data_arguments = data_path, "--value", "x", "--se", "se"
    commands = {path.stem: ("run", path) for path in sorted((REPOSITORY_ROOT / "configs").glob("*.toml"))}
    commands |= {
        "verify": ("verify",),
        "shrink -e npmle": ("shrink", *data_arguments, "-e", "npmle"),
        "shrink": ("shrink", *data_arguments),
        "compare": ("compare", *data_arguments),
    }
    print(
        f"{'seconds':20} {'first':>6} {'again':>6}" + (f" {'baseline':>8} {'ratio':>6}" if baseline else "")
    )
    for name in os.environ["COLD_NAMES"].split(",") if "COLD_NAMES" in os.environ else commands:
        cache_directory = directory / "cache" / name
        try:
            first_seconds = _time_with_cache(commands[name], directory, cache_directory)
        except subprocess.CalledProcessError as error:  # A config may need R or scikit-learn.
            print(f"{name:20} failed: {error.stderr.strip().splitlines()[-1]}")
            continue
        comparison = ""
        if baseline and (config_path := baseline / "configs" / f"{name}.toml").exists():
            seconds = _time_with_cache(
                ("run", config_path), directory, cache_directory / "baseline", baseline
            )
            comparison = f" {seconds:8.1f} {seconds / first_seconds:5.2f}x"
        second_seconds = _time_with_cache(commands[name], directory, cache_directory)
        print(f"{name:20} {first_seconds:6.1f} {second_seconds:6.1f}{comparison}", flush=True)


def measure_thread_speedup(directory):
    """Print the speedup from all cores, in studies whose time is not dominated by sampling."""
    exact = _make_spike_grid(10**5) | {"estimator": "james_stein_plus", "method": "exact"}
    sparse = {"k": 1000, "theta": {"shape": "sparse", "count": 50, "value": 4}, "estimator": "npmle"}
    studies = {
        "1e5 rows, 1e4 replicates": _make_spike_grid(1000, 100) | {"replicates": 1e4},
        "1e5 theta, exact risks alone": exact,
        "npmle, k = 1000, 100 replicates": sparse | {"replicates": 100},
        "npmle, k = 1e5, 100 replicates": sparse | {"k": 1e5, "replicates": 100},
    }
    for title, study in studies.items():
        serial_seconds = measure_min_call_time(riskmc.run, study, threads=1, repeats=3)
        speedup = serial_seconds / measure_min_call_time(riskmc.run, study, threads=None, repeats=3)
        print(
            f"{title:36} {serial_seconds:7.3f} s on one core, {speedup:.2f} times faster on {os.cpu_count()}"
        )


def measure_large_studies(directory):
    """Print the total time, the time for exact risks and the peak memory of large studies."""
    studies = {
        "1e4 rows, 1e4 replicates": _make_spike_grid(100, 100) | {"replicates": 1e4},
        "1e5 rows, 1e4 replicates": _make_spike_grid(1000, 100) | {"replicates": 1e4},
        "1e5 rows, 1e5 replicates": _make_spike_grid(1000, 100) | {"replicates": 1e5},
        "1e5 rows, 1e6 replicates": _make_spike_grid(1000, 100) | {"replicates": 1e6},
        "1e5 rows, each its own theta": _make_spike_grid(10**5) | {"replicates": 1e4},
        "k = 1e6, 200 theta, 100 replicates": {
            "k": 1e6,
            "theta": {"shape": "linear", "low": 0, "high": _make_range(200, 1)},
            "replicates": 100,
            "estimator": ["james_stein_plus", "soft_threshold"],
        },
    }
    print(f"{'':36} {'seconds':>8} {'of it exact':>12} {'peak MB':>8}")
    for title, study in studies.items():
        _, output = time_process(sys.executable, "-c", MEASUREMENT_SCRIPT, json.dumps(study))
        seconds, megabytes = map(float, output.split())
        (problem,) = load_study(study).problems
        exact_seconds = measure_min_call_time(compute_exact_results, problem, repeats=2)
        print(f"{title:36} {seconds:8.2f} {exact_seconds:12.2f} {megabytes:8.0f}", flush=True)


def measure_checkpoint_cost(directory):
    """Print the time spent saving checkpoints. It is timed directly, as it is below the run-to-run noise."""
    save_times = []
    original_save = store.CheckpointStore.save_if_due

    def time_save(*arguments, **keywords):
        save_times.append(time_call(original_save, *arguments, **keywords)[0])

    store.CheckpointStore.save_if_due = time_save
    config_path = BENCHMARK_DIRECTORY / "stein.toml"
    seconds, _ = time_call(riskmc.run, config_path, directory / "out.parquet", replicates=1.5e9)
    store.CheckpointStore.save_if_due = original_save
    save_seconds = sum(save_times)
    print(f"checkpoints took {save_seconds:.2f} s of a {seconds:.0f} s run: {save_seconds / seconds:.2%}")


def _run_empty_tasks(executor):
    """Submit EMPTY_TASK_COUNT tasks that have no work, and wait for them all."""
    futures = [executor.submit([]) for _ in range(EMPTY_TASK_COUNT)]
    for future in futures:
        future.result()


def measure_dask_overhead(directory):
    """Print the cost of a local Dask cluster relative to threads, and its scheduler's task throughput."""
    config_path = BENCHMARK_DIRECTORY / "dense.toml"
    pilot_seconds, _ = time_call(riskmc.run, config_path, replicates=1e8)
    replicates = int(60 * 1e8 / pilot_seconds)  # About one minute.
    command = *RISKMC_COMMAND, "run", config_path, "-n", replicates, "-o", directory / "out.parquet"
    thread_seconds, _ = time_process(*command, "--fresh")
    dask_seconds, _ = time_process(*command, "--fresh", "--scheduler", "local")
    overhead = dask_seconds / thread_seconds - 1
    print(f"threads {thread_seconds:.1f} s, --scheduler local {dask_seconds:.1f} s: {overhead:+.1%}")

    options = {
        "n_workers": 1,
        "threads_per_worker": 16,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        executor = dask_executor.DaskExecutor(client)
        executor.submit([]).result()
        seconds, _ = time_call(_run_empty_tasks, executor)
    required_rate = 1 / dask_executor.TASK_SECONDS_PER_WORKER
    print(f"{EMPTY_TASK_COUNT / seconds:.0f} empty tasks a second; need {required_rate:.0f}")
