"""Relay's `dyn.` ops, which take as a tensor what their namesakes take as numbers."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ....dialects.element import INTEGERS
from ....dialects.graph import Value
from ....errors import require
from ....frontends.builder.calls import Operand, op
from ....frontends.common.deciding import has_data
from ....frontends.common.known import Known
from .node import Expr

# For each op, the attributes that may be computed.
COMPUTED = {
    "arange": ("start", "stop"),
    "broadcast_to": ("shape",),
    "full": ("shape",),
    "image.resize2d": ("size",),
    "ones": ("shape",),
    "reshape": ("newshape",),
    "strided_slice": ("begin", "end", "strides"),
    "tile": ("reps",),
    "zeros": ("shape",),
}


def is_needed(name: str, arguments: Mapping[str, Any]) -> bool:
    given = (arguments.get(each) for each in COMPUTED.get(name, ()))
    return any(isinstance(x, Expr | Value) and getattr(x, "constant", None) is None for x in given)


def of(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with those attributes as operands."""

    def dynamic(**named: Any) -> Any:
        known = Known()
        return function(**named | {n: _sizes(known, n, named.get(n)) for n in COMPUTED[name]})

    parameters = [
        each.replace(annotation=Operand) if each.name in COMPUTED[name] else each
        for each in inspect.signature(function).parameters.values()
    ]
    vars(dynamic)["__signature__"] = inspect.Signature(parameters)
    return op(dynamic, name)


def _sizes(known: Known, name: str, given: Any) -> Any:
    """Arithmetic on shapes gives formulas. What the data decides is measured as the model runs."""
    if not isinstance(given, Value):
        return given
    require(given.rank <= 1, f"{name} must be a number or a vector, not {given!r}")
    entries = known.entries(given)
    is_whole = given.dtype in INTEGERS or not has_data(*entries)
    require(is_whole, f"{name} is computed from the data, so it must be integers, not {given!r}")
    sizes = known.measured(entries)
    return sizes if given.rank else sizes[0]
