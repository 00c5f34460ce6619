"""Filling the disk cache in parallel, its size limit, and the vector width of the compiled code."""

import os
import platform
import subprocess
import sys

import pytest

from riskmc.jit.numba_internals import disk_cache


def run_script(source, directory, **variables):
    """Run `source` with an empty numba cache, and return the words that it prints."""
    (directory / "script.py").write_text(source)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")} | variables
    output = subprocess.check_output([sys.executable, "script.py"], cwd=directory, env=environment, text=True)
    return output.split()


KILLED_HELPER_SCRIPT = """
import os
import signal
from functools import partial
import numpy as np
from numba.core import event
from riskmc.jit.linker import compile_function
from riskmc.jit.parallel_compilation import compile_in_parallel
from riskmc.numerics.vectors import compute_mean, find_magnitude_range

parent_pid = os.getpid()

def run_build(function):
    dispatcher = compile_function(function)
    if os.getpid() != parent_pid and function is find_magnitude_range:
        os.kill(os.getpid(), signal.SIGKILL)
    return dispatcher(np.array([1.0, 5.0]))

builds = {function: partial(run_build, function) for function in (compute_mean, find_magnitude_range)}
with event.install_recorder("numba:compile") as recorder:
    with compile_in_parallel(builds, 3, lambda fraction: None):
        # Wait for both helpers, so that they take every build.
        os.wait()
        os.wait()
    print(run_build(compute_mean), run_build(find_magnitude_range)[1])
compiled_names = {entry.data["dispatcher"].py_func.__name__ for _, entry in recorder.buffer}
print(*compiled_names & {"compute_mean", "find_magnitude_range"})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="helpers are forked only on Linux")
def test_parallel_compilation_recompiles_only_the_build_of_a_killed_helper(tmp_path):
    assert run_script(KILLED_HELPER_SCRIPT, tmp_path) == ["3.0", "5.0", "find_magnitude_range"]


def test_disk_cache_evicts_the_least_recently_used_functions(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_DIRECTORY_BYTES", 250)
    for age, name in enumerate("cabd"):
        (tmp_path / f"{name}.py311.nbi").touch()
        (tmp_path / f"{name}.py311.1.nbc").write_bytes(bytes(100))
        os.utime(tmp_path / f"{name}.py311.1.nbc", (1e9 - age, 1e9 - age))
    disk_cache.evict_least_recently_used(tmp_path)
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == [*"aacc"]


VECTOR_WIDTH_SCRIPT = """
import numba
from riskmc.jit.cache import load_or_compile
from riskmc.jit.options import NO_ALLOCATION_OPTIONS

def triple(x):
    for i in range(x.size):
        x[i] *= 3.0

kernel = load_or_compile(triple, NO_ALLOCATION_OPTIONS, signature=None, use_disk_cache=False, bytecode_size=0)
for dispatcher in kernel, numba.njit(triple):
    dispatcher.compile((numba.float64[::1],))
    print("zmm" in dispatcher.inspect_asm(dispatcher.signatures[0]))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the test compiles for an Intel processor")
def test_512_bit_vectors_are_requested_only_for_riskmc_kernels(tmp_path):
    output = run_script(VECTOR_WIDTH_SCRIPT, tmp_path, NUMBA_CPU_NAME="sapphirerapids", NUMBA_CPU_FEATURES="")
    assert output == ["True", "False"]


COMPILER_IMPORT_SCRIPT = """
import sys
import numpy as np
from riskmc.jit.linker import compile_function
from riskmc.numerics.vectors import compute_mean

print(compile_function(compute_mean)(np.array([1.0, 5.0])), "numba.np.arraymath" in sys.modules)
"""


def test_loading_cached_code_does_not_import_the_whole_compiler(tmp_path):
    assert run_script(COMPILER_IMPORT_SCRIPT, tmp_path) == ["3.0", "True"]
    assert run_script(COMPILER_IMPORT_SCRIPT, tmp_path) == ["3.0", "False"]


SHARED_FUNCTION_SCRIPT = """
import os
import numpy as np
from riskmc.jit.linker import compile_function
from riskmc.jit.numba_internals.dispatchers import add_compilation_listener
from riskmc.numerics.vectors import compute_mean

add_compilation_listener(lambda function: function.__name__ == "compute_mean" and os.write(1, b"compiled "))
pid = os.fork()
os.write(1, b"%.1f " % compile_function(compute_mean)(np.array([1.0, 5.0])))
if pid:
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the test forks")
def test_two_processes_that_need_one_function_compile_it_once(tmp_path):
    assert run_script(SHARED_FUNCTION_SCRIPT, tmp_path) == ["compiled", "3.0", "3.0"]
    assert not list(tmp_path.rglob("*.lock"))
