"""Thread-private temporary arrays."""

import gc
import resource

import numba
import numpy as np

from riskmc.jit.function_pointers import Pointer
from riskmc.jit.linker import compile_function_pointer
from riskmc.jit.numba_internals.temporaries import use_private_arrays


def allocate_repeatedly(out: Pointer, iteration_count: int, size: int) -> float:
    """Create arrays that outlive their names, views that outlive their arrays, and arrays in lists."""
    use_private_arrays()
    view = np.zeros(size)[1:]
    misalignment = 0
    for i in range(iteration_count):
        array = np.full(size, float(i))
        pair = [array, array + 1]
        view = (view[0] + pair[1])[1:]
        misalignment += array.ctypes.data % 32
    out[0] = view[-1]
    out[1] = misalignment
    return 0.0


def test_private_arrays_are_aligned_and_freed_after_their_last_use():
    function = compile_function_pointer(allocate_repeatedly)
    out = np.empty(2)
    iteration_count = 20_000
    function(out, 10, 5000)
    gc.collect()
    initial_peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    function(out, iteration_count, 5000)  # This allocates 2.4 GB in total.
    assert out.tolist() == [iteration_count * (iteration_count + 1) / 2, 0]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.2 * initial_peak_memory


def sum_with_private_arrays(out, size):
    use_private_arrays()
    return (np.full(size, out[0]) * 2).sum()


def sum_with_default_arrays(out, size):
    return (np.full(size, out[0]) * 2).sum()


def get_llvm_body(function):
    """Compile `function` without the cache, whose code cannot be inspected."""
    module = numba.cfunc("float64(CPointer(float64), int64)")(function).inspect_llvm()
    return module[: module.index("\n}", module.index("define "))]


def test_private_arrays_use_no_atomic_instructions():
    assert "@NRT_MemInfo_alloc_aligned" in get_llvm_body(sum_with_default_arrays)
    body = get_llvm_body(sum_with_private_arrays)
    assert "@NRT_MemInfo_alloc_aligned" not in body
    assert "atomicrmw" not in body
