"""The builder's ops as Relay's, with their attributes in the form that Relay shows."""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ....dialects.graph import Value
from ....dialects.graph.origin import at_caller
from ....errors import Error
from ....frontends import builder
from ....frontends.builder.calls import Operand, known, sizes_of
from ....frontends.builder.nn.windows import both_ends
from . import dynamic, extras, sparse
from .expr import Call, Tuple, TupleWrapper, as_expr
from .layers import LAYERS
from .node import Expr
from .op import OPS, Op

# What `relay` offers, by names such as "nn.conv2d".
FUNCTIONS: dict[str, Callable[..., Any]] = {}
# These take Python functions or give no tensor, so they make no `Call`.
_AS_THEY_ARE = "astext", "cond", "extent_of", "scan", "while_loop"
_RESULTS = {"nn.batch_norm": 3, "nn.dropout": 2}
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
    if name == "strided_slice" and attrs["strides"] is None and "begin" in attrs:
        attrs["strides"] = (1,) * min(len(sizes_of(attrs["begin"], "begin")), 1)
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
            arguments, args = _bound(op, given, named), []
            if dynamic.is_needed(op.name, arguments):
                return FUNCTIONS[f"dyn.{op.name}"](**arguments)
            for parameter in op.operands:
                operand = arguments.pop(parameter.name, parameter.default)
                args.append(operand if parameter.annotation is Operand else _several(operand))
            while args and args[-1] is None:
                args.pop()
            result = Call(op, args, arguments)
            size = len(result.lowered) if isinstance(result.lowered, tuple) else count
            return result if size is None else TupleWrapper(result, size)

    return functools.update_wrapper(call, op.function)


def _bound(op: Op, given: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """`function(*call.args, **call.attrs)` fits too, even if an attribute precedes an operand."""
    try:
        return op.signature.bind(*given, **named).arguments
    except TypeError as error:
        if len(given) <= len(op.operands):
            operands = {p.name: each for p, each in zip(op.operands, given, strict=False)}
            with suppress(TypeError):
                return op.signature.bind(**operands, **named).arguments
        raise Error(f"the arguments do not fit: {error}") from None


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


def _register_own() -> None:
    """What Relay alone has, and the functions whose arguments are not their calls'."""
    for name, function in extras.FUNCTIONS.items():
        register(name, function)
    for name in dynamic.COMPUTED:
        register(f"dyn.{name}", dynamic.of(name, OPS[name].function))
    for name in sparse.NAMES:
        call = register(f"nn.{name}", sparse.of_parts(name))
        FUNCTIONS[f"nn.{name}"] = sparse.of_matrix(name, call)
    with_mask = FUNCTIONS["nn.dropout"]

    def dropout(data: Operand, rate: float = 0.5) -> Any:
        with at_caller("dropout", 1):
            return with_mask(data, rate)[0]

    FUNCTIONS["nn.dropout"] = dropout
    FUNCTIONS["nn.dropout_raw"] = lambda data, rate=0.5: with_mask(data, rate).astuple()


_register_builder()
_register_own()
