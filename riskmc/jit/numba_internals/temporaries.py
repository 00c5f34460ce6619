"""Cheaper temporary arrays for estimators that operate on the whole vector.

numba's runtime (NRT) counts references with atomic instructions, and reaches malloc and free through several
calls. That is most of the cost of a small NumPy-style function. An estimator's arrays are private (no other
thread sees them), so the loop that calls it overrides three NRT functions with inlined, non-atomic ones.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic


class MemInfoField(IntEnum):
    """The word offsets in `MemInfo`, the header of an NRT allocation. The layout must match numba's."""

    REFERENCE_COUNT = 0
    DESTRUCTOR = 1
    DESTRUCTOR_INFO = 2
    DATA = 3
    SIZE = 4
    ALLOCATOR = 5


MEMINFO_BYTES = 48  # Six words of 8 bytes.
ALIGNMENT_BYTES = 32

WORD = cgutils.intp_t
POINTER = cgutils.voidptr_t


def _declare_function(
    module: ir.Module, name: str, result_type: ir.Type, *parameter_types: ir.Type
) -> ir.Function:
    """Return the function `name` of `module`, declaring it if necessary."""
    return cgutils.get_or_insert_function(module, ir.FunctionType(result_type, parameter_types), name)


def _declare_free(module: ir.Module) -> ir.Function:
    """Return the C library's `free`."""
    return _declare_function(module, "free", ir.VoidType(), POINTER)


def _begin_inlined_body(function: ir.Function, linkage: str) -> ir.IRBuilder:
    """Return a builder for a body of `function` that is always inlined, so that no other code calls it."""
    function.linkage = linkage
    function.attributes.add("alwaysinline")
    return ir.IRBuilder(function.append_basic_block())


def _get_allocator_address(module: ir.Module) -> ir.Value:
    """Return the address of an NRT allocator struct, which marks private arrays and lets numba free one."""
    name = "riskmc_allocator"
    if name not in module.globals:
        null = cgutils.get_null_value(POINTER)
        # The fields are malloc, realloc, free and user data.
        allocator = ir.Constant.literal_array([null, null, _declare_free(module).bitcast(POINTER), null])
        cgutils.global_constant(module, name, allocator)
    return module.globals[name].ptrtoint(WORD)


def _define_allocation(module: ir.Module) -> ir.Function:
    """Override NRT's allocation function with one malloc for both the MemInfo and the aligned data."""
    function = _declare_function(module, "NRT_MemInfo_alloc_aligned", POINTER, WORD, cgutils.int32_t)
    builder = _begin_inlined_body(function, "available_externally")  # The body is only for inlining.
    data_size, _ = function.args
    overhead = WORD(MEMINFO_BYTES + ALIGNMENT_BYTES)
    total_size = builder.add(data_size, overhead)
    meminfo = builder.call(_declare_function(module, "malloc", POINTER, WORD), [total_size])
    with cgutils.if_likely(builder, cgutils.is_not_null(builder, meminfo)):
        unaligned_address = builder.add(builder.ptrtoint(meminfo, WORD), overhead)
        fields = {
            MemInfoField.REFERENCE_COUNT: WORD(1),
            MemInfoField.DESTRUCTOR: WORD(0),
            MemInfoField.DESTRUCTOR_INFO: WORD(0),
            MemInfoField.DATA: builder.and_(unaligned_address, WORD(-ALIGNMENT_BYTES)),
            MemInfoField.SIZE: data_size,
            MemInfoField.ALLOCATOR: _get_allocator_address(module),
        }
        words = builder.bitcast(meminfo, WORD.as_pointer())
        for field, value in fields.items():
            builder.store(value, builder.gep(words, [WORD(field.value)]))
    builder.ret(meminfo)
    return function


def _emit_release(module: ir.Module, builder: ir.IRBuilder, meminfo: ir.Value) -> None:
    """Emit code that frees a private array directly, and any other through numba's destructor."""
    words = builder.bitcast(meminfo, WORD.as_pointer())
    allocator = builder.load(builder.gep(words, [WORD(MemInfoField.ALLOCATOR.value)]))
    is_private = builder.icmp_unsigned("==", allocator, _get_allocator_address(module))
    with builder.if_else(is_private) as (private_branch, numba_branch):
        with private_branch:
            builder.call(_declare_free(module), [meminfo])
        with numba_branch:
            builder.call(
                _declare_function(module, "NRT_MemInfo_call_dtor", ir.VoidType(), POINTER), [meminfo]
            )


def _define_reference_count_update(module: ir.Module, name: str, increment: int) -> ir.Function:
    """Override NRT's function `name` with a non-atomic addition of `increment` to the reference count."""
    function = _declare_function(module, name, ir.VoidType(), POINTER)
    builder = _begin_inlined_body(function, "linkonce_odr")  # numba links in its definition later.
    (meminfo,) = function.args
    with builder.if_then(cgutils.is_not_null(builder, meminfo)):
        count_pointer = builder.bitcast(meminfo, WORD.as_pointer())
        reference_count = builder.add(builder.load(count_pointer), WORD(increment))
        builder.store(reference_count, count_pointer)
        if increment < 0:
            with builder.if_then(cgutils.is_null(builder, reference_count)):
                _emit_release(module, builder, meminfo)
    builder.ret_void()
    return function


def _emit_overrides(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Sequence[ir.Value]
) -> ir.Value:
    """Define the three overrides, and call each once so that LLVM's linker does not discard it."""
    module = builder.module
    meminfo = builder.call(_define_allocation(module), [WORD(0), cgutils.int32_t(ALIGNMENT_BYTES)])
    builder.call(_define_reference_count_update(module, "NRT_incref", 1), [cgutils.get_null_value(POINTER)])
    builder.call(_define_reference_count_update(module, "NRT_decref", -1), [meminfo])
    return context.get_dummy_value()


@intrinsic  # type: ignore[untyped-decorator]
def use_private_arrays(typing_context: object) -> tuple[Signature, Callable[..., ir.Value]]:
    """Enable the overrides. Call this once in a function whose arrays no other thread can access."""
    return types.none(), _emit_overrides
