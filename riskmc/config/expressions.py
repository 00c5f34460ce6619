"""Compile the arithmetic expressions in a config: "2*(k-2)" in a grid, or an estimator's formula.

An expression is translated from an allowlist of syntax, names and functions, so it cannot run other code.
A *grid* is the list of values of a numeric config key, and k is the dimension of θ.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import cast

lazy from scipy.special import chdtri, fdtri

from riskmc.errors import RiskmcError, format_count, make_unknown_name_error, truncate_text

type NumericFunction = Callable[..., float]

MAX_EXPRESSION_LENGTH = 2000
MAX_NESTING_DEPTH = 50
MAX_MAGNITUDE = 1e308
"""The bound on the absolute value of a number in a config, which is just below the largest float."""
NESTING_MESSAGE = f"the expression is nested beyond the limit of {MAX_NESTING_DEPTH} levels. Simplify it."


def minimum(a: float, b: float) -> float:
    """Return the smaller argument. Unlike Python's `min`, this propagates NaN."""
    return a if (a < b) | (a != a) else b


def maximum(a: float, b: float) -> float:
    """Return the larger argument. Unlike Python's `max`, this propagates NaN."""
    return a if (a > b) | (a != a) else b


def _fast_minimum(not_nan: float, other: float) -> float:
    """Return `minimum` in one instruction, given that the first argument is not NaN."""
    return not_nan if not_nan < other else other


def _fast_maximum(not_nan: float, other: float) -> float:
    """Return `maximum` in one instruction, given that the first argument is not NaN."""
    return not_nan if not_nan > other else other


def sign(a: float) -> float:
    """Return 1 or -1 by the sign of `a`, or `a` itself if it is 0 or NaN."""
    if a > 0.0:
        return 1.0
    return -1.0 if a < 0.0 else a


def floor(a: float) -> float:
    """Round `a` down, to a float."""
    return a // 1.0


def ceil(a: float) -> float:
    """Round `a` up, to a float."""
    return -(-a // 1.0)


def round_half_up(a: float) -> float:
    """Round `a` to the nearest integer, as a float. A tie is rounded up."""
    return (a + 0.5) // 1.0


def clip(a: float, low: float, high: float) -> float:
    """Limit a number to an interval, and propagate NaN.

    Args:
        a: The number.
        low: The lower bound.
        high: The upper bound.
    """
    return minimum(maximum(a, low), high)


def chi2_quantile(probability: float, df: float) -> float:
    """Return a quantile of the χ² distribution with `df` degrees of freedom."""
    return float(chdtri(df, 1 - probability))


def f_quantile(probability: float, numerator_df: float, denominator_df: float) -> float:
    """Return a quantile of the F distribution.

    Args:
        probability: The probability of the lower tail.
        numerator_df: The degrees of freedom of the numerator.
        denominator_df: The degrees of freedom of the denominator.
    """
    return float(fdtri(numerator_df, denominator_df, probability))


FORMULA_FUNCTIONS: dict[str, NumericFunction] = {
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "log1p": math.log1p,
    "expm1": math.expm1,
    "sin": math.sin,
    "cos": math.cos,
    "tanh": math.tanh,
    "atan": math.atan,
    "erf": math.erf,
    "erfc": math.erfc,
    "abs": abs,
    "sign": sign,
    "floor": floor,
    "ceil": ceil,
    "round": round_half_up,
    "min": minimum,
    "max": maximum,
    "clip": clip,
}
"""The functions that an estimator's formula may call. numba can compile all of them."""
GRID_FUNCTIONS: dict[str, NumericFunction] = {
    **FORMULA_FUNCTIONS,
    "chi2_quantile": chi2_quantile,
    "f_quantile": f_quantile,
}
"""The functions that any other expression may call. These expressions run as Python."""
ARGUMENT_COUNTS = {"min": 2, "max": 2, "clip": 3, "chi2_quantile": 2, "f_quantile": 3}
"""The arity of each function that is not unary."""
CONSTANTS = {"pi": math.pi, "e": math.e}
BINARY_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
COMPARISON_OPERATORS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


def _is_compound(source: str) -> bool:
    """Return whether translated source is more than a name or a literal. Only those are assumed not NaN."""
    return "(" in source


class _Translator:
    """A translator from the syntax tree of an expression to Python source in which every value is a float.

    Every operation is parenthesised, so its source can be wrapped in an `ast.Name` and unparsed verbatim.
    """

    def __init__(self, variable_names: Iterable[str], functions: Mapping[str, NumericFunction]) -> None:
        self.variable_names = list(variable_names)
        self.functions = functions
        self.used_names: set[str] = set()

    def translate_number(self, node: ast.AST, depth: int) -> str:
        """Return source that evaluates `node`, at nesting level `depth`, to a float."""
        if depth > MAX_NESTING_DEPTH:
            raise RiskmcError(NESTING_MESSAGE)
        depth += 1
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if not abs(value) < MAX_MAGNITUDE:
                    raise RiskmcError(
                        f"a number in the expression is too large; it must be below {MAX_MAGNITUDE:g}."
                    )
                return repr(float(value))
            case ast.Name(id=name) if name in self.variable_names:
                self.used_names.add(name)
                return name
            case ast.Name(id="inf" | "Inf" | "infinity"):
                raise RiskmcError("a number must be finite. Use a large one instead, such as 1e6.")
            case ast.Name(id=name):
                if name not in CONSTANTS:
                    raise make_unknown_name_error("name", name, [*self.variable_names, *CONSTANTS])
                return repr(CONSTANTS[name])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return f"(-{self.translate_number(operand, depth)})"
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return f"({self.translate_number(operand, depth)})"
            case ast.BinOp(op=ast.BitXor()):
                raise RiskmcError("the operator ^ is not supported; write ** for a power.")
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int(2 | 3 | 4 as power))):
                return f"({self.translate_number(left, depth)} ** {power})"  # Compiles to multiplications.
            case ast.BinOp(left=left, op=operator, right=right) if isinstance(operator, BINARY_OPERATORS):
                left_source = ast.Name(self.translate_number(left, depth))
                right_source = ast.Name(self.translate_number(right, depth))
                return f"({ast.unparse(ast.BinOp(left_source, operator, right_source))})"
            case ast.IfExp(test=test, body=body, orelse=orelse):
                true_source = self.translate_number(body, depth)
                condition = self.translate_condition(test, depth)
                false_source = self.translate_number(orelse, depth)
                return f"({true_source} if {condition} else {false_source})"
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return f"(1.0 if {self.translate_condition(node, depth)} else 0.0)"
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                sources = [self.translate_number(argument, depth) for argument in arguments]
                return self.translate_call(name, sources)
            case ast.Call(func=ast.Constant() | ast.BinOp()):
                raise RiskmcError("a product requires *. Write 2*(k-2) for 2(k-2).")
            case ast.Tuple():
                raise RiskmcError("a number cannot contain a comma. Write 1000 for 1,000, and 0.5 for 0,5.")
        raise RiskmcError(
            f"{truncate_text(ast.unparse(node), 30)} is not allowed in an expression. Use only arithmetic, "
            'comparisons, functions such as sqrt(k), and "a if condition else b".'
        )

    def translate_condition(self, node: ast.AST, depth: int) -> str:
        """Return source that evaluates `node`, at nesting level `depth`, to a boolean."""
        if depth > MAX_NESTING_DEPTH:
            raise RiskmcError(NESTING_MESSAGE)
        match node:
            case ast.Compare(left=left, ops=operators, comparators=comparators):
                if not all(isinstance(operator, COMPARISON_OPERATORS) for operator in operators):
                    raise RiskmcError(
                        f"the comparison {truncate_text(ast.unparse(node), 30)} is not allowed. "
                        "Use <, <=, >, >=, == or !=."
                    )
                operands: list[ast.expr] = [
                    ast.Name(self.translate_number(operand, depth + 1)) for operand in (left, *comparators)
                ]
                return f"({ast.unparse(ast.Compare(operands[0], operators, operands[1:]))})"
            case ast.BoolOp(op=operator, values=values):
                separator = " and " if isinstance(operator, ast.And) else " or "
                return f"({separator.join(self.translate_condition(value, depth + 1) for value in values)})"
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return f"(not {self.translate_condition(operand, depth + 1)})"
        return f"({self.translate_number(node, depth)} != 0.0)"

    def translate_call(self, name: str, arguments: list[str]) -> str:
        """Return the source of a call, given that of its arguments. `min` and `max` become binary calls."""
        if name in GRID_FUNCTIONS.keys() - self.functions.keys():
            raise RiskmcError(
                f'a formula cannot call {name}. Give its value as a parameter, such as q = "{name}(...)", '
                "and use q in the formula."
            )
        if name not in self.functions:
            raise make_unknown_name_error("function", name, self.functions)
        is_extremum = name in ("min", "max")
        if is_extremum and len(arguments) > 2:
            middle = len(arguments) // 2
            halves = (arguments[:middle], arguments[middle:])
            arguments = [self.translate_call(name, half) if len(half) > 1 else half[0] for half in halves]
        expected_count = ARGUMENT_COUNTS.get(name, 1)
        if len(arguments) != expected_count:
            raise RiskmcError(
                f"{name} takes {format_count(expected_count, 'argument')}; got {len(arguments)}."
            )
        if is_extremum and not all(map(_is_compound, arguments)):
            name = f"_{name}"  # `_fast_minimum` or `_fast_maximum`, with the argument that is not NaN first.
            arguments = sorted(arguments, key=_is_compound)
        return f"{name}({', '.join(arguments)})"


def compile_expression(
    expression: str,
    first_parameter: str,
    optional_parameters: Iterable[str],
    functions: Mapping[str, NumericFunction] = FORMULA_FUNCTIONS,
) -> NumericFunction:
    """Convert an expression to a Python function.

    Args:
        expression: The text of the expression.
        first_parameter: The function's first parameter, whether or not the expression uses it.
        optional_parameters: The other variables. Those that the expression uses become parameters, in order.
        functions: The functions that the expression may call.
    """
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise RiskmcError(
            f"the expression has {len(expression):,} characters; the limit is {MAX_EXPRESSION_LENGTH:,}. "
            "Shorten it."
        )
    translator = _Translator([first_parameter, *optional_parameters], functions)
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(" ".join(expression.replace("−", "-").split()), mode="eval")
            body = translator.translate_number(tree.body, 1)
        except RiskmcError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            if isinstance(error, RecursionError | MemoryError) or "nested" in str(error):
                raise RiskmcError(NESTING_MESSAGE) from None
            advice = " Write abs(x) for |x|." if "|" in expression else ""
            raise RiskmcError(
                f'invalid syntax: expected a number, or a complete expression such as "2*(k-2)".{advice}'
            ) from None
    used_parameters = [name for name in translator.variable_names[1:] if name in translator.used_names]
    namespace = {"__name__": __name__, "_min": _fast_minimum, "_max": _fast_maximum, **functions}
    exec(f"def formula({', '.join([first_parameter, *used_parameters])}): return {body}", namespace)
    return cast(NumericFunction, namespace["formula"])


@lru_cache(maxsize=1024)
def _compile_grid_expression(
    expression: str, has_k: bool, variable_names: tuple[str, ...]
) -> NumericFunction:
    """Convert an expression to a function of k (ignored unless `has_k`) and of the variables it uses."""
    return compile_expression(expression, "k" if has_k else "_", variable_names, GRID_FUNCTIONS)


def find_identifiers(expression: str) -> set[str]:
    """Return the identifiers in an expression, which need not be valid."""
    return set(re.findall(r"(?<![\w.])[^\W\d]\w*", expression))


def evaluate_expression(
    expression: str, k: int | None, variables: Mapping[str, float] | None = None
) -> float:
    """Evaluate an expression in a grid to a finite float.

    Args:
        expression: The text of the expression.
        k: The dimension of θ, or None if the expression may not refer to `k`.
        variables: The other values that the expression may refer to.
    """
    variables = variables or {}
    arguments = {name: float(variables[name]) for name in find_identifiers(expression) if name in variables}
    try:
        function = _compile_grid_expression(expression, k is not None, tuple(variables))
        value = function(float(k or 0), **arguments)
        if isinstance(value, float) and math.isfinite(value):
            return value
        failure = f"evaluates to {value}"
    except RiskmcError:
        raise
    except ZeroDivisionError:
        failure = "divides by zero"
    except OverflowError:
        failure = "is too large"
    except ValueError, TypeError:
        failure = "is undefined"
    if k and "k" in expression:
        failure += f" at k = {k}"
    raise RiskmcError(f"the expression {failure}. Its value must be a finite real number.")
