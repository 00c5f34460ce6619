"""The pipeline of the kernels gives the interpreter's results for the operations that it lowers itself."""

import itertools
import math

import numpy as np
import pytest

from riskmc.jit.linker import compile_function


def encode_range(start, stop, step):
    code = 0
    for i in range(start, stop, step):
        if i == 1:
            continue
        code = 13 * code + i + 6
    return code


def slice_arrays(matrix, start, stop):
    return matrix[1, start:stop], matrix[start:stop], matrix[0][start:], matrix[-1, :stop]


def apply_scalar_operations(x, y, count):
    return min(x, y), max(x, y), min(count, 2), max(count, 0.5, 1), int(count / 2), y**2, count**2


def get_bits(x):
    return np.float64(x).view(np.int64)


def test_range_loop_matches_the_interpreter():
    compiled = compile_function(encode_range)
    for arguments in itertools.product(range(-5, 6), range(-5, 6), (-3, -1, 1, 2)):
        assert compiled(*arguments) == encode_range(*arguments)
    with pytest.raises(ValueError, match="must not be zero"):
        compiled(0, 3, 0)


def test_slices_match_numpy_for_negative_and_excessive_bounds():
    compiled = compile_function(slice_arrays)
    matrix = np.arange(12.0).reshape(3, 4)
    for start, stop in itertools.product(range(-6, 7), repeat=2):
        for actual, expected in zip(
            compiled(matrix, start, stop), slice_arrays(matrix, start, stop), strict=True
        ):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_scalar_operations_match_the_interpreter_with_nan_in_either_position():
    compiled = compile_function(apply_scalar_operations)
    values = (-1.5, 2.0, math.inf, math.nan)
    for arguments in itertools.product(values, values, (-3, 0, 5)):
        np.testing.assert_array_equal(compiled(*arguments), apply_scalar_operations(*arguments))


def test_view_reinterprets_the_bits():
    assert compile_function(get_bits)(-1.5) == get_bits(-1.5)
