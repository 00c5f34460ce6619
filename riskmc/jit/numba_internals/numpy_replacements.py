"""Replacements for numba's sorts and sums of vectors in users' functions, to match NumPy's results.

The sorts call NumPy's C routines. They are several times faster than numba's, and `argsort` orders ties as it
does in interpreted code. The sums follow NumPy's summation order for up to 128 elements.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]
from numpy.typing import NDArray

from riskmc.arrays import FloatArray, IntArray
from riskmc.jit.numba_internals.dispatchers import Dispatcher, create_intrinsic_callee

type Replacements = dict[object, Dispatcher]
"""Compiled functions, by the *typing key* of what they replace: a function, or a name like "array.sort"."""

# The C API of NumPy 2 fixes these three indices.
GET_ARR_FUNCS_INDEX = 365
"""The index of `PyDataType_GetArrFuncs` in the API's function table."""
SORT_INDEX = 33
"""The index of the default sort in the struct `PyArray_ArrFuncs`."""
ARGSORT_INDEX = 36
"""The index of the default argsort in the struct `PyArray_ArrFuncs`."""

SORTABLE_DTYPES = ("bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
"""The dtypes are named by size, because the C type long has 32 bits on Windows."""

_FunctionTable = ctypes.POINTER(ctypes.c_void_p)


class _SortRoutines(NamedTuple):
    """NumPy's C routines for one dtype."""

    sort: types.ExternalFunction
    argsort: types.ExternalFunction


def _get_arr_funcs(dtype: np.dtype[Any]) -> Any:
    """Return the `PyArray_ArrFuncs` struct of `dtype`, as a ctypes array of addresses."""
    get_capsule_pointer = ctypes.PYFUNCTYPE(_FunctionTable, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    api_table = get_capsule_pointer(_ARRAY_API, None)
    get_arr_funcs = ctypes.PYFUNCTYPE(_FunctionTable, ctypes.py_object)(api_table[GET_ARR_FUNCS_INDEX])
    return get_arr_funcs(dtype)


def _register_symbol(name: str, address: int, parameter_count: int) -> types.ExternalFunction:
    """Register a C function under a symbol, because cached code can hold a name but not an address."""
    binding.add_symbol(name, address)
    return types.ExternalFunction(name, types.intc(*[types.intp] * parameter_count))


def _register_sort_routines() -> dict[types.Type, _SortRoutines]:
    """Register NumPy's routines by element type, omitting any dtype whose entries are null."""
    routines = {}
    for dtype in map(np.dtype, SORTABLE_DTYPES):
        arr_funcs = _get_arr_funcs(dtype)
        if arr_funcs[SORT_INDEX] and arr_funcs[ARGSORT_INDEX]:
            routines[numba.from_dtype(dtype)] = _SortRoutines(
                _register_symbol(f"riskmc_sort_{dtype}", arr_funcs[SORT_INDEX], parameter_count=3),
                _register_symbol(f"riskmc_argsort_{dtype}", arr_funcs[ARGSORT_INDEX], parameter_count=4),
            )
    return routines


_SORT_ROUTINES = _register_sort_routines()
"""The routines are registered on import, because code that is loaded from the cache may call them."""


@cache
def _build_sort_replacements(element_type: types.Type) -> Replacements:
    """Return the replacements of the sorts for vectors of `element_type`."""
    if element_type not in _SORT_ROUTINES:
        return {}
    # The last parameter of each routine is an array object that numeric dtypes ignore, so it receives 0.
    numpy_sort, numpy_argsort = _SORT_ROUTINES[element_type]

    @create_intrinsic_callee
    def sort_copy(x: NDArray[Any]) -> NDArray[Any]:
        copy = x.copy()
        numpy_sort(copy.ctypes.data, copy.size, 0)
        return copy

    @create_intrinsic_callee
    def sort_in_place(x: NDArray[Any]) -> None:
        for i, value in enumerate(sort_copy(x)):
            x[i] = value

    @create_intrinsic_callee
    def argsort(x: NDArray[Any]) -> IntArray:
        copy = x.copy()
        order = np.arange(x.size)
        numpy_argsort(copy.ctypes.data, order.ctypes.data, copy.size, 0)
        return order[: copy.size]  # This use keeps `copy` alive: numba frees an array after its last use.

    return {np.sort: sort_copy, "array.sort": sort_in_place, np.argsort: argsort, "array.argsort": argsort}


def _sum(x: FloatArray) -> float:
    """Sum with eight accumulators, as NumPy does for up to 128 elements. numba's single one is slower."""
    unrolled_size = x.size // 8 * 8
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
    for i in range(0, unrolled_size, 8):
        s0 += x[i]
        s1 += x[i + 1]
        s2 += x[i + 2]
        s3 += x[i + 3]
        s4 += x[i + 4]
        s5 += x[i + 5]
        s6 += x[i + 6]
        s7 += x[i + 7]
    total = ((s0 + s1) + (s2 + s3)) + ((s4 + s5) + (s6 + s7))
    for i in range(unrolled_size, x.size):
        total += x[i]
    return total


_INLINED_SUM = create_intrinsic_callee(_sum, fastmath=False)


def _mean(x: FloatArray) -> float:
    """Return the mean, with the summation order of `_sum`."""
    total: float = _INLINED_SUM(x)
    return total / x.size


_INLINED_MEAN = create_intrinsic_callee(_mean, fastmath=False, error_model="numpy")

_FLOAT64_SUM_REPLACEMENTS: Replacements = {
    np.sum: _INLINED_SUM,
    "sum": _INLINED_SUM,
    "array.sum": _INLINED_SUM,
    np.mean: _INLINED_MEAN,
    "mean": _INLINED_MEAN,
}


def find_replacement(typing_key: object, element_type: types.Type) -> Dispatcher | None:
    """Return the replacement of the call that numba identifies by `typing_key`, on a vector of this type."""
    replacements = _build_sort_replacements(element_type)
    if element_type == types.float64:
        replacements = replacements | _FLOAT64_SUM_REPLACEMENTS
    return replacements.get(typing_key)
