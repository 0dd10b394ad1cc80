"""The builder's ops as Relay's, with their attributes in the form that Relay shows."""

import functools
import re
from collections.abc import Callable
from typing import Any

from ....dialects.graph import Value
from ....dialects.graph.origin import at_caller
from ....errors import Error
from ....frontends import builder
from ....frontends.builder.calls import Operand, known, sizes_of
from ....frontends.builder.nn.windows import both_ends
from .expr import Call, Tuple, TupleWrapper, as_expr
from .layers import LAYERS
from .node import Expr
from .op import OPS, Op

# What `relay` offers, by names such as "nn.conv2d".
FUNCTIONS: dict[str, Callable[..., Any]] = {}
# These take Python functions or give no tensor, so they make no `Call`.
_AS_THEY_ARE = "astext", "cond", "extent_of", "scan", "while_loop"
_RESULTS = {"nn.batch_norm": 3}
_PER_AXIS = (
    "strides",
    "dilation",
    "kernel_size",
    "pool_size",
    "output_padding",
    "output_size",
    "size",
)
_LISTS = "newshape", "shape", "axes", "reps"


def _spelled(name: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """One number is a list where Relay has a list, so that equal calls have equal attributes."""
    spatial = re.search(r"(\d)d", name)
    for key, value in attrs.items():
        value = attrs[key] = known(value, key) if isinstance(value, Value) else value
        if value is None or isinstance(value, str):
            continue
        if spatial and key in _PER_AXIS:
            attrs[key] = sizes_of(value, key, int(spatial[1]))
        elif spatial and key == "padding":
            attrs[key] = both_ends(value, int(spatial[1]))
        elif key in _LISTS or (key == "axis" and ("keepdims" in attrs or name == "squeeze")):
            attrs[key] = sizes_of(value, key)
    return attrs


def _caller(op: Op, count: int | None) -> Callable[..., Any]:
    """`count` is of its results, for a call whose type is not known yet."""

    def call(*given: Any, **named: Any) -> Any:
        with at_caller(op.name.rpartition(".")[2], 1):
            try:
                arguments = op.signature.bind(*given, **named).arguments
            except TypeError as error:
                raise Error(f"the arguments do not fit: {error}") from None
            args = []
            for parameter in op.operands:
                operand = arguments.pop(parameter.name, parameter.default)
                args.append(operand if parameter.annotation is Operand else _several(operand))
            while args and args[-1] is None:
                args.pop()
            result = Call(op, args, arguments)
            size = len(result.lowered) if isinstance(result.lowered, tuple) else count
            return result if size is None else TupleWrapper(result, size)

    return functools.update_wrapper(call, op.function)


def _several(given: Any) -> Any:
    is_one = isinstance(given, Expr | TupleWrapper) or not isinstance(given, list | tuple)
    return as_expr(given) if is_one else Tuple(given)


def register(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of the builder's kind a Relay op. Gives the function that calls it."""
    OPS[name] = Op(name, function, functools.partial(_spelled, name))
    FUNCTIONS[name] = _caller(OPS[name], _RESULTS.get(name))
    return FUNCTIONS[name]


def members(prefix: str) -> Callable[[str], Any]:
    """For `lacking`: the functions of one of Relay's modules."""
    return lambda name: FUNCTIONS.get(prefix + name)


def _register_builder() -> None:
    for prefix, module in ("", builder), ("nn.", builder.nn), ("image.", builder.image):
        for name in module.__all__:
            function = LAYERS.get(prefix + name, getattr(module, name))
            if name in _AS_THEY_ARE:
                FUNCTIONS[name] = function
            elif callable(function) and name not in ("var", "const", "free_vars"):
                register(prefix + name, function)


_register_builder()
