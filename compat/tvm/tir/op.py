"""The functions that `tvm.te` and `tvm.tir` both offer for formulas."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....dialects.element import FLOATS, limits
from ....errors import require
from ..ir import container
from ..names import lacking, unsupported
from .expr import (
    Apply,
    Imm,
    IterVar,
    PrimExpr,
    Reduce,
    Reducer,
    Var,
    binary,
    const,
    convert,
    element_and_lanes,
    listed,
    matched,
)

FUNCTIONS: dict[str, Callable[..., Any]] = {"const": const}
__getattr__ = lacking(__name__, members=FUNCTIONS.get)


def _offered(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__] = function
    return function


def _is_float(x: PrimExpr) -> bool:
    return element_and_lanes(x.dtype)[0] in FLOATS


def _unary(name: str, x: Any) -> PrimExpr:
    value = convert(x)
    if name in ("floor", "ceil", "round") and not _is_float(value):
        return value
    is_defined = _is_float(value) or name in ("abs", "not", "popcount")
    require(is_defined, f"{name} needs a float, and {value} is {value.dtype}. Use `astype`.")
    return Apply(name, (value,), value.dtype)


def _in_kind(x: Any, formula: Callable[[PrimExpr, Callable[[float], PrimExpr]], Any]) -> Any:
    """`formula` gets the operand, and a function that makes constants of its type."""
    value = convert(x)
    return formula(value, lambda number: const(number, value.dtype))


@_offered
def if_then_else(cond: Any, t: Any, f: Any) -> PrimExpr:
    """The side that is not chosen may read out of range, or divide by zero."""
    condition, (then, otherwise) = convert(cond), matched(t, f)
    require(condition.dtype.startswith("bool"), f"the condition {condition} is {condition.dtype}")
    return Apply("select", (condition, then, otherwise), then.dtype)


def _round_half_away(x: PrimExpr, number: Callable[[float], PrimExpr]) -> Any:
    whole = trunc(x)
    away = if_then_else(x < number(0), whole - number(1), whole + number(1))
    return if_then_else(_unary("abs", x - whole) >= number(0.5), away, whole)


def _logarithm(base: int, x: PrimExpr, number: Callable[[float], PrimExpr]) -> Any:
    """Exact at a power of the base, where the quotient may fall short, and a `floor` then by 1."""
    quotient = _unary("log", x) / number(math.log(base))
    whole, step = _unary("round", quotient), np.finfo(element_and_lanes(x.dtype)[0]).eps
    is_whole = _unary("abs", quotient - whole) <= _unary("abs", whole) * number(2 * float(step))
    return if_then_else(is_whole, whole, quotient)


@_offered
def trunc(x: Any) -> Any:
    return if_then_else(convert(x) < 0, _unary("ceil", x), _unary("floor", x))


@_offered
def min_value(dtype: str) -> PrimExpr:
    return const(float(np.finfo(dtype).min) if dtype in FLOATS else limits(dtype)[0], dtype)


@_offered
def max_value(dtype: str) -> PrimExpr:
    return const(float(np.finfo(dtype).max) if dtype in FLOATS else limits(dtype)[1], dtype)


class _Integers(type):
    def __instancecheck__(cls, given: Any) -> bool:
        is_constant = isinstance(given, Imm) and not _is_float(given)
        return is_constant or isinstance(given, container.IntImm)


class IntImm(metaclass=_Integers):
    """It makes a constant, and `isinstance` takes a fixed extent for one too."""

    def __new__(cls, dtype: str, value: int) -> Any:
        return const(int(value), dtype)


@_offered
def call_intrin(dtype: str, func_name: str, *args: Any) -> Any:
    """One of this module's functions, named as in "tir.exp"."""
    return __getattr__(func_name.removeprefix("tir."))(*args).astype(dtype)


@_offered
def call_pure_extern(dtype: str, func_name: str, *args: Any) -> Any:
    """A function of C's <math.h>, as "exp" or "expf"."""
    name = func_name if func_name in _IN_C else func_name.removesuffix("f")
    if name not in _IN_C:
        advice = "A formula may call <math.h>. To call your own C, use `tensorize`."
        raise unsupported(f"a call of {func_name}", advice)
    operands = [convert(each).astype(dtype) for each in args]
    return FUNCTIONS["abs" if name == "fabs" else name](*operands)


def _is_axis(given: Any) -> bool:
    """Of a reduction, or a list of such."""
    return isinstance(given, list | tuple) or (isinstance(given, IterVar) and given.is_reduction)


@_offered
def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A function like `sum`: of terms over axes, or else of several values."""

    def reducer(expr: Any, *others: Any, **named: Any) -> Any:
        is_reduction = "axis" in named or any(map(_is_axis, others[:1]))
        if is_reduction:
            return reduction(expr, *others, **named)
        require(others and not named, f"{name} needs `axis=`, or else several values")
        return functools.reduce(fcombine, map(convert, others), convert(expr))

    def reduction(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        axes, advice = listed(axis), "Make one with `te.reduce_axis`."
        require(all(map(_is_axis, axes)), f"{name} cannot reduce over {axis}. {advice}")
        is_several, terms = isinstance(expr, list | tuple), [*map(convert, listed(expr))]
        lhs, rhs = ([Var(side, each.dtype) for each in terms] for side in "xy")
        result = fcombine(lhs, rhs) if is_several else fcombine(lhs[0], rhs[0])
        identity = fidentity(*(each.dtype for each in terms))
        combiner = Reducer(lhs, rhs, _typed_as(terms, result), _typed_as(terms, identity))
        operands = (*terms, convert(True if where is None else where))
        inits = () if init is None else _typed_as(terms, init)
        first = Reduce(combiner, operands, terms[0].dtype, tuple(axes), inits)
        results = [replace(first, dtype=t.dtype, value_index=n) for n, t in enumerate(terms)]
        return tuple(results) if is_several else first

    return reducer


def _typed_as(terms: Sequence[PrimExpr], given: Any) -> tuple[PrimExpr, ...]:
    values = listed(given)
    require(len(values) == len(terms), f"the reducer gives {len(values)} values for {len(terms)}")
    return tuple(convert(v).astype(term.dtype) for v, term in zip(values, terms, strict=True))


def _joined(name: str) -> Callable[..., PrimExpr]:
    def join(first: Any, *others: Any) -> PrimExpr:
        return functools.reduce(functools.partial(binary, name), others, convert(first))

    return join


_UNARY = "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log log1p popcount"
_UNARY += " sin sinh sqrt tan tanh"
_IN_C = set(_UNARY.split()) - {"abs", "popcount"}
_IN_C |= {"exp2", "fabs", "fmod", "log10", "log2", "nearbyint", "pow", "round", "trunc"}
_BINARY = {
    "add": "add",
    "subtract Sub": "sub",
    "multiply Mul": "mul",
    "div truncdiv Div": "div",
    "truncmod fmod Mod": "rem",
    "floordiv indexdiv FloorDiv": "floordiv",
    "floormod indexmod FloorMod": "floormod",
    "power pow": "pow",
    "shift_left": "shl",
    "shift_right": "shr",
    "bitwise_and And": "and",
    "bitwise_or Or": "or",
    "bitwise_xor": "xor",
    "Min": "min",
    "Max": "max",
}
_FORMULAS: dict[str, Callable[..., Any]] = {
    "sigmoid": lambda x, number: number(1) / (number(1) + _unary("exp", -x)),
    "rsqrt": lambda x, number: number(1) / _unary("sqrt", x),
    "exp2": lambda x, number: binary("pow", number(2), x),
    "exp10": lambda x, number: binary("pow", number(10), x),
    "log2": functools.partial(_logarithm, 2),
    "log10": functools.partial(_logarithm, 10),
    "isnan": lambda x, number: binary("ne", x, x),
    "isinf": lambda x, number: binary("eq", _unary("abs", x), math.inf),
    "isfinite": lambda x, number: _unary("abs", x) < math.inf,
    "round": lambda x, number: _round_half_away(x, number) if _is_float(x) else x,
}
FUNCTIONS |= {name: functools.partial(_unary, name) for name in _UNARY.split()}
FUNCTIONS |= {n: functools.partial(binary, op) for ns, op in _BINARY.items() for n in ns.split()}
FUNCTIONS |= {name: functools.partial(_in_kind, formula=f) for name, f in _FORMULAS.items()}
FUNCTIONS |= {
    "all": _joined("and"),
    "any": _joined("or"),
    "sum": comm_reducer(_joined("add"), lambda dtype: 0, "sum"),
    "min": comm_reducer(_joined("min"), max_value, "min"),
    "max": comm_reducer(_joined("max"), min_value, "max"),
    "nearbyint": functools.partial(_unary, "round"),
    "Not": functools.partial(_unary, "not"),
    "bitwise_not": functools.partial(_unary, "not"),
    "Select": if_then_else,
    "Cast": lambda dtype, value: convert(value).astype(dtype),
    "Broadcast": lambda value, lanes: convert(value).astype(f"{convert(value).dtype}x{lanes}"),
    "reinterpret": lambda dtype, value: Apply("bitcast", (convert(value),), dtype),
    "ceildiv": lambda a, b: (convert(a) + b - 1) // b,
    "IntImm": IntImm,
    "infinity": lambda dtype: const(math.inf, dtype),
    "FloatImm": lambda dtype, value: const(float(value), dtype),
    "likely": convert,
}
