"""Tests of the GPU kernels. The thread functions run on the CPU, and also on a GPU if there is one."""

import functools

import numba
import numpy as np
import pytest
from kernel_configs import ALL_CONFIGS, CORE_CONFIGS

import riskmc
from riskmc.api.loading import load_study
from riskmc.exact.results import compute_exact_results
from riskmc.jit.linker import Linker
from riskmc.jit.options import DEFAULT_OPTIONS
from riskmc.kernels.gpu import cuda
from riskmc.kernels.gpu.kernel import create_gpu_kernel
from riskmc.results.regression_check import compare_tables
from riskmc.results.storage import read_table
from riskmc.simulation.planner import Planner
from support.helpers import ROOT
from support.r_functions import HAS_R

ELF_MAGIC_NUMBER = b"\x7fELF"


class SerialDevice:
    """A device that runs the threads one after another on the CPU."""

    def create_linker(self, bindings):
        return Linker(DEFAULT_OPTIONS, bindings)

    def copy_to_device(self, array):
        return np.array(array)

    def allocate_array(self, size):
        return np.full(size, np.nan)

    def copy_to_host(self, array):
        return np.array(array)

    def launch_threads(self, thread_function, thread_count, *arguments):
        compile_thread_loop(thread_function.value)(thread_count, arguments)


@functools.cache
def compile_thread_loop(thread_function):
    @numba.njit
    def run_threads(thread_count, arguments):
        for thread_index in range(thread_count):
            thread_function(thread_index, *arguments)

    return run_threads


def has_gpu():
    try:
        cuda.get_cuda_device()
    except riskmc.RiskmcError:
        return False
    return True


requires_gpu = pytest.mark.skipif(not has_gpu(), reason="requires a GPU")


def assert_tables_match(table, expected):
    comparison = compare_tables(table, expected)
    assert comparison.passed, comparison.changes
    assert comparison.same_draw_count == expected.num_rows


@pytest.mark.parametrize("config_name", CORE_CONFIGS)
def test_gpu_thread_functions_match_simd_kernel(config_name, monkeypatch):
    device = SerialDevice()
    monkeypatch.setattr(cuda, "_open_device", lambda: device)
    # The low limit gives each thread several replicates.
    monkeypatch.setattr("riskmc.kernels.gpu.kernel.MAX_THREAD_COUNT", 2**13)
    config = CORE_CONFIGS[config_name] | {"replicates": 20_011}
    assert_tables_match(riskmc.run(config, device="cuda"), riskmc.run(config))


@pytest.mark.skipif(has_gpu(), reason="the tests that require a GPU compile the same kernels")
@pytest.mark.slow
@pytest.mark.parametrize("config_name", ALL_CONFIGS)
def test_gpu_kernels_compile_for_h100(config_name, monkeypatch):
    """Compiling requires the extra [gpu], but no GPU."""
    cuda_module = pytest.importorskip("numba_cuda_mlir.cuda")
    from numba_cuda_mlir import compiler, tools, types
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

    binaries = []

    class CompileOnlyDevice(cuda.CudaDevice):
        copy_to_device = staticmethod(np.array)
        copy_to_host = staticmethod(np.array)
        allocate_array = staticmethod(np.zeros)

        def launch_threads(self, thread_function, thread_count, *arguments):
            kernel = self.get_kernel(thread_function, len(arguments))
            signature = types.none(*map(typeof, (thread_count, *arguments)))
            binaries.append(compiler.compile_cubin(kernel, signature))

    monkeypatch.setattr(
        tools, "get_gpu_compute_capability", lambda form=str: "sm_90" if form is str else (9, 0)
    )
    study = load_study(ALL_CONFIGS[config_name])
    device = CompileOnlyDevice(cuda_module)
    for problem_index, problem in enumerate(study.problems):
        planner = Planner(study, problem_index, compute_exact_results(problem), True)
        for job in planner.plan_jobs(np.full(problem.shape, 64)):
            create_gpu_kernel(job.row_set, device).run(0, 64, 0)
    assert {binary[:4] for binary in binaries} == {ELF_MAGIC_NUMBER}


@pytest.mark.skipif(has_gpu(), reason="requires a machine without a GPU")
def test_gpu_unavailable_error_gives_install_command(cli):
    result = cli("run", "-k", 3, "--norm", 0, "-e", "james_stein", "--device", "cuda")
    assert result.exit_code == 2
    assert 'pip install ".[gpu]"' in result.stderr


@requires_gpu
@pytest.mark.parametrize("config_name", ALL_CONFIGS)
def test_gpu_matches_cpu_and_is_reproducible(config_name):
    config = ALL_CONFIGS[config_name] | {"replicates": 3_000_017}
    table = riskmc.run(config, device="cuda")
    assert_tables_match(table, riskmc.run(config))
    assert table.equals(riskmc.run(config, device="cuda", threads=1))


@requires_gpu
@pytest.mark.parametrize("config_path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_gpu_matches_each_baseline(config_path):
    if config_path.with_suffix(".R").exists() and not HAS_R:
        pytest.skip("requires R")
    baseline = read_table(ROOT / "results" / "baselines" / f"{config_path.stem}.parquet")
    assert baseline.num_rows == load_study(config_path).row_count
    assert_tables_match(riskmc.run(config_path, device="cuda"), baseline)


@requires_gpu
def test_gpu_matches_cpu_for_a_million_coordinates():
    theta = {"shape": "linear", "low": 0, "high": [1, 2]}
    config = {"k": 10**6, "theta": theta, "estimator": "soft_threshold", "replicates": 300}
    assert_tables_match(riskmc.run(config, device="cuda"), riskmc.run(config))


@requires_gpu
def test_gpu_reports_the_replicate_in_which_a_formula_returns_nan():
    config = {"k": 3, "theta": {"shape": "spike", "norm": 0}, "estimator": {"rule": "sqrt(x + 4)"}}
    with pytest.raises(riskmc.RiskmcError, match=r"replicate \d+.*NaN"):
        riskmc.run(config, device="cuda")


@requires_gpu
def test_gpu_gives_identical_results_on_a_dask_worker():
    pytest.importorskip("distributed")
    config = CORE_CONFIGS["shared tails"] | {"replicates": 1e8}
    assert riskmc.run(config, device="cuda", scheduler="local").equals(riskmc.run(config, device="cuda"))
