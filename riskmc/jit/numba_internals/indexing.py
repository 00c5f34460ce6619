"""Lowers (translates) `x[i]`, `x[i, j]` and `x[i, j:k]` to a few LLVM instructions, where numba emits dozens.

The optimised machine code is the same, but riskmc's loops consist mostly of indexing, so they compile faster.
"""

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import cgutils, ir
from numba.core.typing import Signature
from numba.np import arrayobj

from riskmc.jit.numba_internals.loops import LoopLowering

type TypedIndices = list[tuple[types.Type, llvm_ir.Value]]
"""The numba type and the LLVM value of the index on each leading axis."""

_ZERO = cgutils.intp_t(0)


class DirectIndexingLowering(LoopLowering):
    """A lowering of indexing and slicing for C-contiguous numeric arrays. Other cases are left to numba."""

    def _load_tuple_field(self, array: ir.Var, field_name: str) -> list[llvm_ir.Value]:
        """Load the elements of the field `shape` or `strides`."""
        return list(cgutils.unpack_tuple(self.builder, self._get_field(array, field_name)))

    def _load_indices(self, array: ir.Var, index: ir.Var) -> TypedIndices:
        """Load the indices of `array[index]`, or return an empty list if the case is left to numba."""
        array_type = self.typeof(array.name)
        is_supported_array = (
            isinstance(array_type, types.Array)
            and array_type.layout == "C"
            and array_type.aligned
            and isinstance(array_type.dtype, types.Number)
        )
        if not is_supported_array or self.context.enable_boundscheck:
            return []
        index_type = self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        axis_types = list(index_type) if is_tuple else [index_type]
        integer_types = axis_types[:-1] if axis_types[-1:] == [types.slice2_type] else axis_types
        if not all(isinstance(axis_type, types.Integer) for axis_type in integer_types):
            return []
        index_value = self.loadvar(index.name)
        axis_values = cgutils.unpack_tuple(self.builder, index_value) if is_tuple else [index_value]
        return list(zip(axis_types, axis_values, strict=True))

    def _compute_address(self, array: ir.Var, indices: TypedIndices) -> llvm_ir.Value:
        """Return the address of the indexed element, or of the first element of the indexed subarray."""
        builder = self.builder
        offset = _ZERO
        for axis, length in enumerate(self._load_tuple_field(array, "shape")):
            if axis > 0:
                offset = builder.mul(offset, length)
            if axis < len(indices):
                index_type, index_value = indices[axis]
                wrapped = arrayobj.fix_integer_index(self.context, builder, index_type, index_value, length)
                offset = builder.add(offset, wrapped)  # A negative index has had `length` added.
        return builder.gep(self._get_field(array, "data"), [offset])

    def _clip_slice_bound(self, bound: llvm_ir.Value, length: llvm_ir.Value) -> llvm_ir.Value:
        """Return the start or stop of a slice as an index in [0, length]."""
        builder = self.builder
        is_negative = builder.icmp_signed("<", bound, _ZERO)
        wrapped = self._clip_to_zero(builder.add(bound, length))
        clipped = builder.select(builder.icmp_signed("<", bound, length), bound, length)
        return builder.select(is_negative, wrapped, clipped)

    def _clip_to_zero(self, value: llvm_ir.Value) -> llvm_ir.Value:
        """Return max(value, 0)."""
        return self.builder.select(self.builder.icmp_signed("<", value, _ZERO), _ZERO, value)

    def _build_subarray(
        self, subarray_type: types.Array, array: ir.Var, indices: TypedIndices
    ) -> llvm_ir.Value:
        """Return a view of `array`, indexed on its leading axes. The last index may be a slice."""
        builder = self.builder
        shape = self._load_tuple_field(array, "shape")[-subarray_type.ndim :]
        strides = self._load_tuple_field(array, "strides")[-subarray_type.ndim :]
        last_type, last_index = indices[-1]
        if isinstance(last_type, types.SliceType):
            data_model = self.context.data_model_manager[last_type]
            start, stop = (
                self._clip_slice_bound(data_model.get(builder, last_index, field_name), shape[0])
                for field_name in ("start", "stop")
            )
            shape[0] = self._clip_to_zero(builder.sub(stop, start))
            indices = [*indices[:-1], (types.uintp, start)]
        element_count = shape[0]
        for length in shape[1:]:
            element_count = builder.mul(element_count, length, flags=["nsw"])
        subarray = self._build_struct(
            subarray_type,
            meminfo=self._get_field(array, "meminfo"),
            parent=self._get_field(array, "parent"),
            itemsize=self._get_field(array, "itemsize"),
            nitems=element_count,
            data=self._compute_address(array, indices),
            shape=cgutils.pack_array(builder, shape),
            strides=cgutils.pack_array(builder, strides),
        )
        self.incref(subarray_type, subarray)
        return subarray

    def lower_getitem(
        self, result_type: types.Type, expression: ir.Expr, array: ir.Var, index: ir.Var, signature: Signature
    ) -> llvm_ir.Value:
        """Lower `array[index]`."""
        indices = self._load_indices(array, index)
        if not indices:
            return super().lower_getitem(result_type, expression, array, index, signature)
        item_type = signature.return_type
        if isinstance(item_type, types.Array):
            item = self._build_subarray(item_type, array, indices)
        else:
            item = self.builder.load(self._compute_address(array, indices))
        return self.context.cast(self.builder, item, item_type, result_type)

    def lower_setitem(
        self, array: ir.Var, index: ir.Var, value: ir.Var, signature: Signature
    ) -> llvm_ir.Value:
        """Lower `array[index] = value`. An assignment to a whole subarray is left to numba."""
        indices = self._load_indices(array, index)
        array_type = self.typeof(array.name)
        if not indices or len(indices) < array_type.ndim or indices[-1][0] == types.slice2_type:
            return super().lower_setitem(array, index, value, signature)
        element = self._cast_var(value, array_type.dtype)
        return self.builder.store(element, self._compute_address(array, indices))

    def lower_expr(self, result_type: types.Type, expression: ir.Expr) -> llvm_ir.Value:
        """Lower `array.size` to a single field access, and leave other expressions to numba."""
        is_array_size = (
            expression.op == "getattr"
            and expression.attr == "size"
            and isinstance(self.typeof(expression.value.name), types.Array)
        )
        if is_array_size and result_type == types.intp:
            return self._get_field(expression.value, "nitems")
        return super().lower_expr(result_type, expression)

    def delvar(self, name: str) -> None:
        """Release a variable at the end of its life, only if it holds a counted reference."""
        if not self.context.enable_nrt:
            return
        if self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo():
            super().delvar(name)
