"""Python's arithmetic on symbolic sizes, as a graph's nodes and a program's guards have it.

A bool is an extent that is 0 or 1.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ...dialects.graph import Value, const
from ...dialects.graph import elementwise as ops
from ...dialects.graph.subscript import greater, lesser
from ...dialects.graph.value import from_sizes
from ...errors import Error, require
from ...runtime.demands import demand
from ...runtime.extents import Size, is_open, product
from .. import builder as b
from ..common.symbolic import COMPARISONS
from ..common.walk import Walk
from .converter import CONVERTERS, Call, convert_each

_HIGHEST_POWER = 8


def _power(base: Size, exponent: Size) -> Size:
    require(0 <= int(exponent) <= _HIGHEST_POWER, f"a size is raised to the power {exponent}")
    return product([base] * int(exponent))


def _swapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(y, x)


# What each operator does to sizes, and to scalars if any operand is a float.
OPERATORS: dict[str, tuple[Callable[..., Any] | None, Callable[..., Value] | None]] = {
    "add": (operator.add, ops.add),
    "sub": (operator.sub, ops.subtract),
    "mul": (operator.mul, ops.multiply),
    "floordiv": (operator.floordiv, ops.floor_divide),
    "mod": (operator.mod, ops.floor_mod),
    "pow": (_power, ops.power),
    "neg": (operator.neg, ops.negative),
    "pos": (lambda x: x, lambda x: x),
    "abs": (abs, ops.abs_),
    "max": (greater, ops.maximum),
    "min": (lesser, ops.minimum),
    "truediv": (None, ops.divide),
    "sqrt": (None, ops.sqrt),
    "float": (None, lambda x: x),
    "eq": (COMPARISONS["eq"], ops.equal),
    "ne": (COMPARISONS["ne"], ops.not_equal),
    "lt": (COMPARISONS["lt"], ops.less),
    "le": (COMPARISONS["le"], ops.less_equal),
    "gt": (_swapped(COMPARISONS["lt"]), ops.greater),
    "ge": (_swapped(COMPARISONS["le"]), ops.greater_equal),
    "and_": (lesser, None),
    "or_": (greater, None),
    "not": (lambda x: 1 - x, None),
    "ite": (lambda test, x, y: y + test * (x - y), None),
    "sum": (sum, None),
    "floor": (lambda x: x, lambda x: ops.floor(x).astype("int64")),
    "ceil": (lambda x: x, lambda x: ops.ceil(x).astype("int64")),
    "round": (lambda x: x, lambda x: ops.round_(x).astype("int64")),
    "trunc": (lambda x: x, lambda x: x.astype("int64")),
    "int": (lambda x: x, lambda x: x.astype("int64")),
}


def applied(walk: Walk, name: str, *operands: Any) -> Any:
    on_sizes, on_floats = OPERATORS[name]
    if on_sizes and not any(isinstance(x, float | Value) for x in operands):
        return on_sizes(*(int(x) if isinstance(x, bool) else x for x in operands))
    if on_floats is None:
        raise Error(f'"{name}" does not take floats')
    result = on_floats(*map(_float, operands))
    if result.dtype == "float64":
        return walk.known.array(result).item() if result.is_constant else result
    return walk.truth(result) if result.dtype == "bool" else signed_size(walk, result)


def _float(x: Any) -> Value:
    if isinstance(x, Value):
        return x
    return from_sizes(x).astype("float64") if is_open(x) else const(float(x), "float64")


def signed_size(walk: Walk, x: Value) -> Size:
    """An integer scalar as an extent. One from the data is the difference of two."""
    (entry,) = walk.entries(x := x.astype("int64"))
    if isinstance(entry, Size):
        return entry
    return walk.sizes(ops.relu(x))[0] - walk.sizes(ops.relu(-x))[0]


def _item(call: Call, x: Value) -> Any:
    x = b.reshape(x, ())
    if x.dtype == "bool":
        return call.walk.truth(x)
    return x.astype("float64") if "float" in x.dtype else signed_size(call.walk, x)


def _assert(call: Call, holds: Size | Value, message: str = "an assertion fails") -> tuple[()]:
    demand((call.walk.truth(holds) if isinstance(holds, Value) else holds) >= 1, message)
    return ()


def _round(call: Call, x: Any, digits: int | None = None) -> Any:
    require(digits is None, "a size cannot be rounded to some digits. Use `torch.round`.")
    return applied(call.walk, "round", x)


CONVERTERS.update(
    {
        f"python.{name}": partial(lambda own, call, *x: applied(call.walk, own, *x), name)
        for name in OPERATORS
    }
)
convert_each(
    {
        "_assert_async _assert_async.msg _assert_scalar": _assert,
        "_local_scalar_dense item": _item,
        "python.round": _round,
        "sym_numel": lambda call, x: x.size,
        "sym_size.int": lambda call, x, dim: x.shape[dim],
    }
)
