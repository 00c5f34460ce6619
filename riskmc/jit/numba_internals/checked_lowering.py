"""Compiles a user's function with run-time checks that raise where numba's arithmetic differs from Python's.

In numba, integers wrap, 2**-n is 0, math.sqrt(-1) is NaN, and an unassigned variable is 0. With
CHECKED_OPTIONS each of those raises an exception, as does a division by zero. `estimators.forms.user` then
runs that replicate in the interpreter, whose result is authoritative. The checks are added during lowering,
numba's translation of a function to LLVM IR.
"""

import dis
import math
import operator
import random
from collections import defaultdict
from functools import cached_property
from types import CodeType, FunctionType

import numpy as np
from llvmlite import ir as llvm_ir
from numba import types
from numba.core import cgutils, compiler, errors, ir, lowering
from numba.core.compiler_machinery import PassManager

from riskmc.jit.numba_internals.dispatchers import emit_call
from riskmc.jit.numba_internals.numpy_replacements import find_replacement
from riskmc.jit.numba_internals.pipeline import build_pipeline
from riskmc.jit.numba_internals.vectorised_exp import use_vectorised_exp

ADDITIONS = (operator.add, operator.iadd)
SUBTRACTIONS = (operator.sub, operator.isub)
MULTIPLICATIONS = (operator.mul, operator.imul)
POWERS = (operator.pow, operator.ipow, pow)
LEFT_SHIFTS = (operator.lshift, operator.ilshift)
RIGHT_SHIFTS = (operator.rshift, operator.irshift)
OVERFLOW_INTRINSICS: dict[object, str] = {
    **dict.fromkeys(ADDITIONS, "sadd_with_overflow"),
    **dict.fromkeys(SUBTRACTIONS, "ssub_with_overflow"),
    **dict.fromkeys(MULTIPLICATIONS, "smul_with_overflow"),
}
"""The IRBuilder method that performs each integer operation and also returns an overflow bit."""
MAX_INTEGER_MAGNITUDE = 2.0**62
"""The exclusive bound on an integer whose overflow check is in floating point, safely below 2**63."""


def _is_random_function(function: object) -> bool:
    """Return whether `function` belongs to NumPy's or Python's global random generator."""
    is_method = isinstance(getattr(function, "__self__", None), np.random.RandomState | random.Random)
    return is_method or (getattr(function, "__module__", None) or "").startswith("numpy.random")


def _is_unassigned_marker(value: object) -> bool:
    """Return whether `value` is the `null` that numba gives a variable on a path that does not assign it."""
    return getattr(value, "op", "") == "null"


def _has_try_statement(code: CodeType) -> bool:
    """Return whether `code`, or that of an inner function, has an exception handler."""
    # The exception table does not identify a handler, because an inlined comprehension has an entry too.
    if any(instruction.opname == "PUSH_EXC_INFO" for instruction in dis.get_instructions(code)):
        return True
    return any(_has_try_statement(constant) for constant in code.co_consts if isinstance(constant, CodeType))


class _CheckedLowering(lowering.Lower):  # type: ignore[misc]
    """A lowering to LLVM IR with a run-time check after operations that could differ from Python's."""

    def _raise_unless(self, condition: llvm_ir.Value) -> None:
        """Emit code that raises ArithmeticError if `condition` is false."""
        with cgutils.if_unlikely(self.builder, self.builder.not_(condition)):
            message = "the compiled result could differ from the interpreted result"
            self.call_conv.return_user_exc(self.builder, ArithmeticError, (message,))

    def _load_as(self, variable: ir.Var, target_type: types.Type) -> llvm_ir.Value:
        """Load `variable`, cast to `target_type`."""
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), target_type)

    def _check_magnitude(self, value: llvm_ir.Value, bound: float) -> None:
        """Emit a check that −bound < value < bound, which NaN fails."""
        self._raise_unless(self.builder.fcmp_ordered("<", value, value.type(bound)))
        self._raise_unless(self.builder.fcmp_ordered(">", value, value.type(-bound)))

    def _check_boolean_arithmetic(self, function: object, left: ir.Var, right: ir.Var) -> None:
        """Emit a check that NumPy's and Python's booleans agree: numba treats both kinds as Python's."""
        if function in ADDITIONS:  # In NumPy, True + True is True.
            left_value = self._load_as(left, types.boolean)
            right_value = self._load_as(right, types.boolean)
            self._raise_unless(self.builder.not_(self.builder.and_(left_value, right_value)))
        elif function in SUBTRACTIONS:  # In NumPy, a difference of booleans is an error.
            self._raise_unless(cgutils.false_bit)

    def _check_integer_power(self, function: object, left: ir.Var, right: ir.Var) -> None:
        """Emit a check that `left ** right` or `left << right` has right ≥ 0 and does not overflow."""
        builder = self.builder
        base = self._load_as(left, types.float64)
        exponent = self._load_as(right, types.float64)
        power = builder.module.declare_intrinsic("llvm.pow", [base.type])
        if function in POWERS:
            float_result = builder.call(power, [base, exponent])
        else:
            float_result = builder.fmul(base, builder.call(power, [base.type(2), exponent]))
        self._raise_unless(builder.fcmp_ordered(">=", exponent, base.type(0)))
        self._check_magnitude(float_result, MAX_INTEGER_MAGNITUDE)

    def _check_integer_operation(self, function: object, left: ir.Var, right: ir.Var) -> None:
        """Emit the checks of a binary operation whose result is an integer."""
        if all(isinstance(self.typeof(operand.name), types.Boolean) for operand in (left, right)):
            self._check_boolean_arithmetic(function, left, right)
        elif function in OVERFLOW_INTRINSICS:
            emit_operation = getattr(self.builder, OVERFLOW_INTRINSICS[function])
            result = emit_operation(self._load_as(left, types.int64), self._load_as(right, types.int64))
            has_overflowed = self.builder.extract_value(result, 1)
            self._raise_unless(self.builder.not_(has_overflowed))
        elif function in POWERS or function in LEFT_SHIFTS:
            self._check_integer_power(function, left, right)
        elif function in RIGHT_SHIFTS:  # The processor takes the count modulo 64.
            count = self._load_as(right, types.int64)
            self._raise_unless(self.builder.icmp_unsigned("<", count, count.type(count.type.width)))

    def _check_negation(self, operand: ir.Var) -> None:
        """Emit a check that an integer is not the minimum int64, whose negative overflows."""
        value = self._load_as(operand, types.int64)
        self._raise_unless(self.builder.icmp_signed("!=", value, value.type(np.iinfo(np.int64).min)))

    def _check_result(
        self, function: object, arguments: list[ir.Var], result_type: types.Type, result: llvm_ir.Value
    ) -> None:
        """Emit the checks of `result = function(*arguments)`."""
        float_arguments = [
            argument for argument in arguments if isinstance(self.typeof(argument.name), types.Float)
        ]
        is_math_function = getattr(function, "__module__", "") == "math"
        if isinstance(result_type, types.Integer):
            if is_math_function or function in (int, round):
                for argument in float_arguments:
                    self._check_magnitude(self._load_as(argument, types.float64), MAX_INTEGER_MAGNITUDE)
            elif function in (abs, operator.neg):
                self._check_negation(*arguments)
            elif len(arguments) == 2:
                self._check_integer_operation(function, *arguments)
        elif isinstance(result_type, types.Float):
            if is_math_function or function in POWERS:
                self._check_magnitude(result, math.inf)
            elif function in (min, max):  # With a NaN, Python's result depends on the argument order.
                for argument in float_arguments:
                    value = self._load_as(argument, types.float64)
                    self._raise_unless(self.builder.fcmp_ordered("==", value, value))

    def lower_binop(self, result_type: types.Type, expression: ir.Expr, function: object) -> llvm_ir.Value:
        """Lower a binary operator, followed by its checks."""
        result = super().lower_binop(result_type, expression, function)
        self._check_result(function, [expression.lhs, expression.rhs], result_type, result)
        return result

    def lower_expr(self, result_type: types.Type, expression: ir.Expr) -> llvm_ir.Value:
        """Lower an expression, followed by its checks if it is a negation."""
        result = super().lower_expr(result_type, expression)
        if expression.op == "unary" and expression.fn is operator.neg:
            self._check_result(expression.fn, [expression.value], result_type, result)
        return result

    def _lower_replaced_call(self, result_type: types.Type, expression: ir.Expr) -> llvm_ir.Value | None:
        """Lower a sum, mean or sort of a 1-D array, with no options, to riskmc's version; else None."""
        callee_type = self.typeof(expression.func.name)
        typing_key = getattr(callee_type, "typing_key", None)  # numba's identifier of the function.
        operands = [*expression.args, *expression.kws]
        if isinstance(callee_type, types.BoundFunction):
            operands.insert(0, expression.func)  # The value of a bound method is its receiver.
            if isinstance(typing_key, tuple):
                typing_key = typing_key[1]
        vector_type = getattr(callee_type, "this", None)  # The type of a bound method's receiver.
        if not vector_type and expression.args:
            vector_type = self.typeof(expression.args[0].name)
        if not isinstance(vector_type, types.Array):
            return None
        if vector_type.ndim != 1 or len(operands) != 1 or expression.vararg:
            return None
        replacement = find_replacement(typing_key, vector_type.dtype)
        if replacement is None:
            return None
        return_type = self.fndesc.calltypes[expression].return_type
        vector = self.loadvar(operands[0].name)
        result = emit_call(replacement, self.context, self.builder, return_type(vector_type), [vector])
        return self.context.cast(self.builder, result, return_type, result_type)

    def lower_call(self, result_type: types.Type, expression: ir.Expr) -> llvm_ir.Value:
        """Lower a call, followed by its checks. A call of a global random generator is unsupported."""
        result = self._lower_replaced_call(result_type, expression)
        if result is not None:
            return result
        result = super().lower_call(result_type, expression)
        callee_type = self.typeof(expression.func.name)
        if isinstance(callee_type, types.Function):
            if _is_random_function(callee_type.typing_key):
                raise errors.UnsupportedError("compiled code would draw from numba's unseeded generator")
            self._check_result(callee_type.typing_key, list(expression.args), result_type, result)
        return result

    @cached_property
    def _assignment_flags(self) -> dict[str, llvm_ir.Value]:
        """A run-time "is assigned" flag for each variable that some path leaves unassigned, by name."""
        copy_targets = defaultdict(list)  # `b = a` passes the flag of a on to b.
        pending_names = []
        for block in self.blocks.values():
            for statement in block.find_insts(ir.Assign):
                if isinstance(statement.value, ir.Var):
                    copy_targets[statement.value.name].append(statement.target.name)
                elif _is_unassigned_marker(statement.value):
                    pending_names.append(statement.target.name)
        flags = {}
        while pending_names:
            name = pending_names.pop()
            if name not in flags:
                flags[name] = cgutils.alloca_once(self.builder, cgutils.bool_t)
                pending_names += copy_targets[name]
        return flags

    def lower_inst(self, statement: ir.Inst) -> None:
        """Lower a statement, after checking that the variables that it reads are assigned."""
        flags = self._assignment_flags
        is_assignment = isinstance(statement, ir.Assign)
        source = statement.value if is_assignment else statement
        if isinstance(source, ir.Inst) and not isinstance(source, ir.Del):
            for variable in source.list_vars():
                if variable.name in flags:
                    self._raise_unless(self.builder.load(flags[variable.name]))
        if is_assignment and statement.target.name in flags:
            if isinstance(source, ir.Var) and source.name in flags:
                is_assigned = self.builder.load(flags[source.name])
            else:
                is_assigned = cgutils.bool_t(not _is_unassigned_marker(source))
            self.builder.store(is_assigned, flags[statement.target.name])
        super().lower_inst(statement)


class CheckedCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """The `pipeline_class` of users' functions: numba's default pipeline, with the checked lowering."""

    def define_pipelines(self) -> list[PassManager]:
        """Return the pipeline, or raise UnsupportedError if the function has a `try` statement."""
        if _has_try_statement(self.state.func_id.code):
            raise errors.UnsupportedError(
                "its try statement would catch different exceptions in compiled code than in Python"
            )
        return [build_pipeline(self.state, _CheckedLowering)]

    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        """Compile `function`, with the vectorised `np.exp`."""
        with use_vectorised_exp():
            return super().compile_extra(function)


CHECKED_OPTIONS: dict[str, object] = {
    "error_model": "python",
    "boundscheck": True,
    "fastmath": False,
    "pipeline_class": CheckedCompiler,
}
"""The compiler options of a user's function. The pipeline adds the checks that numba has no option for."""
