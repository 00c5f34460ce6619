"""Lowers (translates) `for i in range(...)` to a counter and a comparison, with hints for LLVM's optimiser.

numba emits a hundred LLVM instructions for each such loop, most of which compute its length in advance.
"""

from functools import cached_property

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import cgutils, ir

from riskmc.jit.numba_internals.scalar_operations import ScalarLowering

type LoopHint = tuple[str | llvm_ir.Constant, ...]
"""The name of an `llvm.loop` property, followed by its arguments."""

_RANGE_FIELDS = ("start", "stop", "step")


class LoopLowering(ScalarLowering):
    """A lowering of loops over ranges of int64. Other iterators are left to numba."""

    loop_hints: tuple[LoopHint, ...] = (("llvm.loop.unroll.runtime.disable",),)
    """The hints for every loop. Unrolling a loop of unknown length only adds code beside its SIMD version."""

    @cached_property
    def _loop_ids(self) -> dict[int, llvm_ir.MDValue]:
        """The metadata of each loop, by the label of its first block."""
        return {}

    def pre_lower(self) -> None:
        """Forbid inlining unless it is forced, as LLVM would vectorise the loops of each copy again."""
        super().pre_lower()
        # Reference counting can be pruned only within one function, so LLVM may inline code that has it.
        if not (self.flags.forceinline or self.context.enable_nrt):
            self.function.attributes.add("noinline")

    def _get_field(self, struct: ir.Var, field_name: str) -> llvm_ir.Value:
        """Return one field of the struct that represents a variable."""
        data_model = self.context.data_model_manager[self.typeof(struct.name)]
        return data_model.get(self.builder, self.loadvar(struct.name), field_name)

    def _build_struct(self, struct_type: types.Type, **fields: llvm_ir.Value) -> llvm_ir.Value:
        """Return a value of `struct_type` with these fields, and zero in any other."""
        data_model = self.context.data_model_manager[struct_type]
        struct = self.context.get_constant_null(struct_type)
        for field_name, value in fields.items():
            struct = data_model.set(self.builder, struct, value, field_name)
        return struct

    def _lower_range_iterator(self, range_variable: ir.Var) -> llvm_ir.Value:
        """Return an iterator for `_lower_range_step`, which does not read numba's field `count`."""
        start, stop, step = (self._get_field(range_variable, name) for name in _RANGE_FIELDS)
        with cgutils.if_unlikely(self.builder, cgutils.is_null(self.builder, step)):
            self.return_exception(ValueError, ("range() arg 3 must not be zero",))
        counter = cgutils.alloca_once_value(self.builder, start)
        return self._build_struct(types.range_iter64_type, iter=counter, stop=stop, step=step)

    def _lower_range_step(self, pair_type: types.Pair, iterator: ir.Var) -> llvm_ir.Value:
        """Advance `iterator`, and return its previous value and whether that is in the range."""
        builder = self.builder
        counter, stop, step = (self._get_field(iterator, name) for name in ("iter", "stop", "step"))
        value = builder.load(counter)
        is_ascending = builder.icmp_signed(">", step, step.type(0))
        is_valid = builder.select(
            is_ascending, builder.icmp_signed("<", value, stop), builder.icmp_signed(">", value, stop)
        )
        builder.store(builder.add(value, step, flags=["nsw"]), counter)
        return self._build_struct(pair_type, first=value, second=is_valid)

    def lower_expr(self, result_type: types.Type, expression: ir.Expr) -> llvm_ir.Value:
        """Lower the expressions that make up a `for` statement, and leave others to numba."""
        match expression.op:
            case "getiter" if self.typeof(expression.value.name) == types.range_state64_type:
                return self._lower_range_iterator(expression.value)
            case "iternext" if self.typeof(expression.value.name) == types.range_iter64_type:
                return self._lower_range_step(result_type, expression.value)
            case "pair_first" if result_type == self.typeof(expression.value.name).first_type == types.int64:
                return self._get_field(expression.value, "first")
            case "pair_second":
                return self._get_field(expression.value, "second")
        return super().lower_expr(result_type, expression)

    def lower_inst(self, statement: ir.Inst) -> None:
        """Lower `statement`, and attach `loop_hints` if it is a backward jump, which ends a loop."""
        super().lower_inst(statement)
        if not (isinstance(statement, ir.Jump) and self.blkmap[statement.target].is_terminated):
            return
        if statement.target not in self._loop_ids:
            hints = [self.module.add_metadata(hint) for hint in self.loop_hints]
            loop_id = llvm_ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
            loop_id.operands = (loop_id, *hints)  # LLVM requires loop metadata to refer to itself first.
            self._loop_ids[statement.target] = loop_id
        self.builder.block.terminator.set_metadata("llvm.loop", self._loop_ids[statement.target])
