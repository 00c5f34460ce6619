"""Calls through function pointers, from compiled code and from Python."""

import numpy as np
import pytest
from numba import TypingError

from riskmc.jit.function_pointers import Pointer, make_indirect_call
from riskmc.jit.linker import compile_function, compile_function_pointer, define_function


def add_ends(values: Pointer, size: int) -> float:
    return values[0] + values[size - 1]


def get_last(size: int, values: Pointer) -> float:
    return values[size - 1]


def call_indirectly(arguments_source, function=add_ends):
    source = f"def run(address, values): return call(address, {arguments_source})"
    run = compile_function(define_function(source, call=make_indirect_call(function)))
    return run(compile_function_pointer(function).address, np.arange(1.0, 7))


def test_indirect_call_follows_the_annotations():
    assert call_indirectly("(values, 3)") == 4
    assert compile_function_pointer(add_ends)(np.arange(1.0, 7), 3) == 4
    assert call_indirectly("(3, values)", get_last) == 3


@pytest.mark.parametrize(
    "arguments_source",
    ["(values,)", "(values, 3, 3)", "(3, values)", "(values, 3.0)", "(values[::2], 3)", "(values > 0, 3)"],
)
def test_indirect_call_with_wrong_arguments_does_not_compile(arguments_source):
    with pytest.raises(TypingError, match=r"add_ends takes \(values: contiguous floats, size: int\)"):
        call_indirectly(arguments_source)


@pytest.mark.parametrize(
    "arguments", [(np.ones(4),), (np.ones(4)[::2], 2), (np.arange(4), 2), (2, np.ones(4))]
)
def test_function_pointer_rejects_wrong_arguments_from_python(arguments):
    with pytest.raises(TypeError, match="add_ends takes"):
        compile_function_pointer(add_ends)(*arguments)


def test_function_pointer_rejects_an_unannotated_parameter():
    with pytest.raises(TypeError, match="annotate x as Pointer or int"):
        compile_function_pointer(lambda x: x)
