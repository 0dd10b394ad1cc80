"""Ops that make a tensor from shapes and attributes, or pass one on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ....dialects.graph import Value, const, numeric
from ....dialects.graph import elementwise as ops
from ....dialects.graph.value import from_sizes
from ....errors import require
from ....runtime.extents import is_open
from ...common import arranging
from ...common.arranging import broadcast_to, positions, reshape
from ...common.formulas import widen
from .. import weights
from ..conversion import Node
from ..registry import converter


def _holds_strings(attributes: Mapping[str, Any]) -> str | None:
    return "strings are not supported" if any("string" in name for name in attributes) else None


@converter("Constant", refuse=_holds_strings)
def constant(node: Node, **attributes: Any) -> Value:
    require(len(attributes) == 1, f"it needs one attribute, not {len(attributes)}")
    ((name, value),) = attributes.items()
    if isinstance(value, Value):
        return value
    return const(value, "float32" if "float" in name else "int64")


@converter("ConstantOfShape")
def constant_of_shape(node: Node, shape: Value, *, value: Value | None = None) -> Value:
    fill = const(0.0) if value is None else value
    return node.declare(broadcast_to(reshape(fill, ()), node.sizes(shape)), node.type_name(fill))


@converter("Shape")
def shape(node: Node, data: Value, *, start: int = 0, end: int | None = None) -> Value:
    return from_sizes(data.shape[start:end])


@converter("Size")
def size(node: Node, data: Value) -> Value:
    return from_sizes(data.size)


@converter("Range")
def range_(node: Node, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, last, step = map(node.known_size, (start, limit, delta))
    dtype, given = widen(start).dtype, [x for x in (first, last, step) if x is not None]
    is_whole = all(not isinstance(x, float) or x.is_integer() for x in given)
    if len(given) == 3 and not is_open(step) and (is_whole or not is_open(first, last)):
        require(step, "the step is 0")
        count = arranging.step_count(first, last, step)
    else:
        first, last, step = (widen(reshape(x, ())) for x in (start, limit, delta))
        (count,) = node.measured([node.ready(arranging.counted_steps(first, last, step))])
    steps: Value = numeric.arange(count=count, dtype=dtype) * step + first
    return steps.astype(start.dtype)


@converter("EyeLike")
def eye_like(node: Node, like: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(like.rank == 2, f"the input must be a matrix, not of shape {like.shape}")
    diagonal = ops.equal(positions(like.shape[1]) - positions(like.shape[0], 1), k)
    return diagonal.astype(like.dtype if dtype is None else weights.dtype_of(dtype))


@converter("Trilu")
def trilu(node: Node, data: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require(data.rank >= 2, f"the input needs two axes, but its shape is {data.shape}")
    offset = positions(data.shape[-1]) - positions(data.shape[-2], 1)
    diagonal = 0 if k is None else reshape(k, ())
    kept = offset >= diagonal if upper else offset <= diagonal
    return ops.where(kept, data, const(np.zeros((), data.dtype)))


@converter("Identity")
def identity(node: Node, data: Value) -> Value:
    return data
