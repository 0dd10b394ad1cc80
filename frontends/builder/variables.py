"""Where expressions start: inputs and constants."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects import graph
from ...dialects.element import dtype_name
from ...dialects.graph import Value, numeric
from ...dialects.graph.value import from_sizes, listing, post_order
from ...errors import require
from ...runtime.extents import Size, is_from_data, is_open, symbol
from ..common.arranging import step_count
from ..opening import axis_name
from .calls import Numbers, OpenVar, Operand, expression, known, op, sizes_of


def open_shape(name: str, shape: Any) -> tuple[Size, ...]:
    """An input's shape, with a symbol for each name and for each None."""

    def extent(axis: int, given: Any) -> Any:
        if given is None:
            return symbol(axis_name(name, axis))
        if isinstance(given, str) and is_from_data(given):
            return symbol(axis_name(name, axis))
        return symbol(given) if isinstance(given, str) and given and not given.isdigit() else given

    if isinstance(shape, list | tuple):
        shape = tuple(itertools.starmap(extent, enumerate(shape)))
    return sizes_of(shape, f'the shape of "{name}"')


@op
def var(name: str, shape: Sequence[Size | str | None] | None = None, dtype: Any = None) -> Any:
    """An input, float32 by default. A layer's parameter may leave its shape to the layer.

    An extent that is a name or None is open. Those of one name must be equal.
    """
    require(isinstance(name, str) and name, f"an input needs a name, not {name!r}")
    if shape is None:
        return OpenVar(name, None if dtype is None else dtype_name(dtype))
    return graph.var(name, open_shape(name, shape), "float32" if dtype is None else dtype)


@op
def const(value: Any, dtype: Any = None) -> Value:
    """A copy of an array or a number. Arrays keep their type; Python floats become float32."""
    require(not isinstance(value, Value), "this is an expression already")
    return graph.const(value, dtype)


@op
def full(fill_value: Operand, shape: Numbers = (), dtype: Any = "") -> Value:
    value = expression(fill_value, dtype_name(dtype) if dtype else None)
    value = value.astype(dtype or value.dtype)
    return graph.movement.broadcast_to(value, shape=sizes_of(shape, "shape"))


@op
def full_like(data: Operand, fill_value: Operand) -> Value:
    like = expression(data)
    return full(fill_value, like.shape, like.dtype)


@op
def zeros(shape: Numbers, dtype: Any = "float32") -> Value:
    return full(0, shape, dtype)


@op
def ones(shape: Numbers, dtype: Any = "float32") -> Value:
    return full(1, shape, dtype)


@op
def zeros_like(data: Operand) -> Value:
    return full_like(data, 0)


@op
def ones_like(data: Operand) -> Value:
    return full_like(data, 1)


@op
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = "float32") -> Value:
    bounds = [known(bound, "each bound") for bound in (start, stop, 1 if step is None else step)]
    if is_open(*bounds):
        first, last, stride = (0, bounds[0], bounds[2]) if stop is None else bounds
        steps = numeric.arange(count=step_count(first, last, stride))
        exact = "float64" if float in map(type, bounds) else "int64"
        return expression(steps.astype(exact) * stride + first).astype(dtype)
    return graph.wrap(np.arange(*bounds).astype(dtype_name(dtype)))


@op
def shape_of(data: Operand, dtype: Any = "int32") -> Value:
    return from_sizes(expression(data).shape, dtype)


def _listed(outputs: Operand) -> list[Value]:
    several = isinstance(outputs, list | tuple)
    return [expression(output) for output in (outputs if several else [outputs])]


@op
def free_vars(outputs: Operand) -> list[Value]:
    """The inputs that one expression or several read, in the order of their first use."""
    return [value for value in post_order(_listed(outputs)) if value.name is not None]


@op
def astext(outputs: Operand, inputs: Sequence[Value] = ()) -> str:
    """What `print` shows of one expression, for several. `inputs` are listed first."""
    return listing(_listed(outputs), inputs)
