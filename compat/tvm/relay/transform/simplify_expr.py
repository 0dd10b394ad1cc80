"""Rules that make a few neighbouring ops fewer or cheaper."""

from typing import Any

import numpy as np

from .....dialects.element import FLOATS, INTEGERS, limits
from .....runtime.extents import same
from ...ir.expr import Function, const
from ...ir.op_kinds import BROADCASTING
from ...ir.transform import Pass
from .rules import array_of, call, changed, is_static, op_name, over_functions, with_rule

_BINARY = set(BROADCASTING.split()) - {"where"}
# For each op: the number that changes nothing, and the places where it may stand.
_NEUTRAL = {"add": (0, (1, 0)), "subtract": (0, (1,)), "multiply": (1, (1, 0)), "divide": (1, (1,))}


def SimplifyExpr() -> Pass:
    def simplify(function: Function) -> Any:
        while (simpler := with_rule(function, _simplified)) is not function:
            function = simpler
        return function

    return over_functions("SimplifyExpr", 0, simplify)


def _simplified(expr: Any) -> Any:
    if name := op_name(expr):
        for names, rule in _RULES:
            if name in names and (result := rule(expr)) is not None:
                return result
    return None


def _concrete(expr: Any) -> Any:
    """reshape_like(x, y) -> reshape(x, y's shape), and so for the others of its kind."""
    name = expr.op.name.removesuffix("_like")
    if name == "cast":
        return call(name, expr.args[0], dtype=expr.dtype)
    if not is_static(expr):
        return None
    if name == "reshape":
        return _reshaped(expr.args[0], expr.shape)
    if name == "broadcast_to":
        return call(name, expr.args[0], shape=expr.shape)
    return call(name, *expr.args[1:], shape=expr.shape, dtype=expr.dtype)


def _reshaped(data: Any, shape: tuple[int, ...]) -> Any:
    return call("reshape", data, newshape=shape, allowzero=0 in shape)


def _reshapes(expr: Any) -> Any:
    """reshape(reshape(x)) -> reshape(x)"""
    inner = expr.args[0]
    is_chain = op_name(inner) == "reshape" and is_static(expr)
    return _reshaped(inner.args[0], expr.shape) if is_chain else None


def _order(expr: Any) -> list[int] | None:
    """Which of its operand's axes each of its own is, if it only permutes them."""
    if op_name(expr) == "transpose":
        axes = expr.attrs.axes
        return [axis % expr.rank for axis in axes] if axes else [*range(expr.rank)][::-1]
    if op_name(expr) == "layout_transform":
        source, target = expr.attrs.src_layout, expr.attrs.dst_layout
        return [*map(source.index, target)] if (source + target).isalpha() else None
    return None


def _transposes(expr: Any) -> Any:
    """transpose(transpose(x)) -> transpose(x), or x"""
    data = expr.args[0]
    outer, inner = _order(expr), _order(data)
    if outer is None:
        return None
    if outer == sorted(outer):
        return data
    return call("transpose", data.args[0], axes=[inner[axis] for axis in outer]) if inner else None


def _casts(expr: Any) -> Any:
    """A cast to the same type goes. So does one that only widens what the next one reads."""
    data = expr.args[0]
    if data.dtype == expr.dtype:
        return data
    if op_name(data) != "cast":
        return None
    types = data.args[0].dtype, data.dtype
    is_one_kind = any(all(each in kind for each in types) for kind in (FLOATS, INTEGERS))
    return changed(expr, data.args) if is_one_kind and np.can_cast(*types) else None


def _bounds(expr: Any) -> tuple[float, float] | None:
    if op_name(expr) != "clip":
        return None
    low, high = expr.attrs.a_min, expr.attrs.a_max
    are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
    return (low, high) if are_numbers and low <= high else None


def _clips(expr: Any) -> Any:
    """clip(clip(x)) -> clip(x). One that allows every integer of its type goes."""
    data = expr.args[0]
    if (outer := _bounds(expr)) is None:
        return None
    low, high = outer
    if data.dtype in INTEGERS and low <= limits(data.dtype)[0] and limits(data.dtype)[1] <= high:
        return data
    if (inner := _bounds(data)) is None:
        return None
    a_min, a_max = (min(max(bound, low), high) for bound in inner)
    return changed(expr, data.args, a_min=a_min, a_max=a_max)


def _filling(expr: Any) -> Any:
    """The scalar that fills it, if it is a call that says so."""
    name = op_name(expr)
    if name in ("zeros", "ones"):
        return const(int(name == "ones"), expr.dtype)
    if name == "full" and array_of(expr.args[0]) is not None:
        return expr.args[0] if expr.args[0].dtype == expr.dtype else None
    return None


def _has_type_of(operand: Any, expr: Any) -> bool:
    """Two open extents may differ though their types print alike, so their formulas decide."""
    return bool(operand.dtype == expr.dtype and same(operand.shape, expr.shape))


def _fills(expr: Any) -> Any:
    """x + full(c) -> x + c"""
    for place, operand in enumerate(expr.args):
        other, scalar = expr.args[1 - place], _filling(operand)
        if (
            scalar is not None
            and is_static(expr)
            and is_static(other)
            and other.shape == expr.shape
        ):
            return changed(expr, [other, scalar] if place else [scalar, other])
    return None


def _identities(expr: Any) -> Any:
    """x + 0, x - 0, x * 1, x / 1 -> x"""
    neutral, places = _NEUTRAL[expr.op.name]
    for place in places:
        array, other = array_of(expr.args[place]), expr.args[1 - place]
        is_neutral = array is not None and not array.shape and array == neutral
        if is_neutral and _has_type_of(other, expr):
            return other
    return None


def _doubles(expr: Any) -> Any:
    """x + x -> x * 2"""
    left, right = expr.args
    is_double = left is right and expr.dtype != "bool"
    return call("multiply", left, const(2, expr.dtype)) if is_double else None


def _roots(expr: Any) -> Any:
    """c / sqrt(x) -> c * rsqrt(x)"""
    top, bottom = expr.args
    if array_of(top) is None or op_name(bottom) != "sqrt":
        return None
    return call("multiply", top, call("rsqrt", *bottom.args))


def _with_constant(expr: Any) -> tuple[Any, Any] | None:
    """A sum's or product's operand that is no constant, and the array of the one that is."""
    if op_name(expr) in ("add", "multiply") and expr.dtype != "bool":
        for data, other in expr.args, expr.args[::-1]:
            array = array_of(other)
            if array is not None and array_of(data) is None and other.dtype == expr.dtype:
                return data, array
    return None


def _constants(expr: Any) -> Any:
    """(x + a) + b -> x + (a + b), the same for products, and (x + a) * b -> x * b + a * b"""
    if not (outer := _with_constant(expr)) or not (inner := _with_constant(outer[0])):
        return None
    (middle, second), (data, first) = outer, inner
    if (middle.op.name, expr.op.name) == ("multiply", "add"):
        return None
    try:
        with np.errstate(all="raise"):
            joined = getattr(np, expr.op.name)(first, second)
    except FloatingPointError:  # The two steps may stay in range where their constant does not.
        return None
    if not np.isfinite(joined).all():
        return None
    if middle.op is not expr.op:
        data = call("multiply", data, const(second, expr.dtype))
    return call(middle.op.name, data, const(joined, expr.dtype))


_RULES = [
    (
        {f"{n}_like" for n in ("zeros", "ones", "full", "reshape", "broadcast_to", "cast")},
        _concrete,
    ),
    ({"reshape"}, _reshapes),
    ({"transpose", "layout_transform"}, _transposes),
    ({"cast"}, _casts),
    ({"clip"}, _clips),
    (_BINARY, _fills),
    (set(_NEUTRAL), _identities),
    ({"add"}, _doubles),
    ({"divide"}, _roots),
    ({"add", "multiply"}, _constants),
]
