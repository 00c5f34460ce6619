"""The five workloads against `peers`, as whole processes on all cores, excluding start-up time."""

import sys
import tomllib
from functools import partial

import numpy as np
from timing import BENCHMARK_DIRECTORY, RISKMC_COMMAND, measure_min_call_time, time_process

import riskmc
from riskmc.jit.linker import compile_function
from riskmc.jit.options import NO_ALLOCATION_OPTIONS
from riskmc.numerics.tile_sampling import draw_bits
from riskmc.numerics.vectors import allocate_aligned
from riskmc.results.storage import read_table

EXTRA_K_VALUES = {
    "stein": (3, 7, 10_000),
    "dense": (7, 10_000),
    "sparse": (600, 10_000),
    "poisson": (3, 1000),
    "plugin": (7, 300),
}
"""The values of k at which each workload runs, in addition to the one in its config."""

STARTUP_REPLICATES = 4
REPEATS = 3


def _run_riskmc(directory, workload, k, replicates):
    """Return the elapsed seconds and the mean risk."""
    config_path = BENCHMARK_DIRECTORY / f"{workload}.toml"
    output_path = directory / "out.parquet"
    seconds, _ = time_process(
        *RISKMC_COMMAND, "run", config_path, "-k", k, "-n", replicates, "-o", output_path, "--fresh"
    )
    return seconds, np.mean(read_table(output_path)["risk"].to_pylist())


def _run_peer(peer, workload, k, replicates):
    """Return the elapsed seconds and the mean risk."""
    script_path = BENCHMARK_DIRECTORY / "peers.py"
    seconds, risk = time_process(sys.executable, script_path, peer, workload, replicates, "--k", k)
    return seconds, float(risk)


def _measure_nanoseconds(run, replicates, repeats):
    """Return the nanoseconds per replicate, excluding start-up time, and the mean risk."""
    startup_seconds = min(run(STARTUP_REPLICATES)[0] for _ in range(REPEATS))
    seconds, risk = min(run(replicates) for _ in range(repeats))
    return (seconds - startup_seconds) / replicates * 1e9, risk


def compare_workloads(directory):
    """Print the time per replicate of riskmc and of both peers, for each workload and k."""
    print(f"{'ns a replicate':20} {'riskmc':>9} {'numba':>9} {'NumPy':>9} {'ratio':>6}")
    for workload, extra_k_values in EXTRA_K_VALUES.items():
        config = tomllib.loads((BENCHMARK_DIRECTORY / f"{workload}.toml").read_text())
        for k in (config["k"], *extra_k_values):
            # Each process runs for a second or two, so that noise in the start-up time is negligible.
            scale = 1 if workload == "stein" else config["k"] / (k + 5)
            replicates = int(config["replicates"] * scale) // 2
            numpy_replicates = replicates // (2 if workload == "poisson" else 20)
            run_riskmc = partial(_run_riskmc, directory, workload, k)
            run_numba = partial(_run_peer, "numba", workload, k)
            run_numpy = partial(_run_peer, "numpy", workload, k)
            riskmc_time, risk = _measure_nanoseconds(run_riskmc, 4 * replicates, repeats=REPEATS)
            numba_time, expected_risk = _measure_nanoseconds(run_numba, replicates // 2, repeats=2)
            numpy_time, _ = _measure_nanoseconds(run_numpy, numpy_replicates, repeats=1)
            assert abs(risk / expected_risk - 1) < 0.005, (workload, k, risk, expected_risk)
            title = f"{workload}, k = {k}"
            times = f"{riskmc_time:9.1f} {numba_time:9.1f} {numpy_time:9.1f}"
            print(f"{title:20} {times} {min(numba_time, numpy_time) / riskmc_time:5.1f}x", flush=True)


def _draw_tiles(bits, tile_count):
    """Generate the random bits of `tile_count` tiles, and discard them."""
    for tile in range(tile_count):
        draw_bits(bits, 1, tile * bits.shape[1], bits.shape[1], tile, 0)


def measure_random_bit_cost(directory):
    """Print the time per normal variate of generating its bits alone, and of the `dense` workload."""
    kernel = compile_function(_draw_tiles, NO_ALLOCATION_OPTIONS)
    counters_per_tile = 256
    normals_per_counter = 4
    tile_count = 400_000
    bits = allocate_aligned((2, counters_per_tile), np.uint64)
    normal_count = normals_per_counter * counters_per_tile * tile_count
    bits_time = measure_min_call_time(kernel, bits, tile_count, repeats=4) / normal_count

    config_path = BENCHMARK_DIRECTORY / "dense.toml"
    dense_seconds = measure_min_call_time(riskmc.run, config_path, replicates=1e7, threads=1, repeats=3)
    dense_time = dense_seconds / 1e9  # `dense` draws 100 normals per replicate.
    print(f"ns a normal on one core: bits alone {bits_time * 1e9:.2f}, dense {dense_time * 1e9:.2f}")
