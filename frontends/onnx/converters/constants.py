"""Ops that make a tensor from shapes and attributes, or pass one on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ....dialects.graph import Value, const, numeric
from ....dialects.graph import elementwise as ops
from ....dialects.graph.value import from_sizes
from ....errors import require
from ...common import arranging
from ...common.arranging import broadcast_to, positions, reshape
from ...common.formulas import widen
from .. import weights
from ..conversion import Node, Operand
from ..registry import converter
from ..structure import Graph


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
    first, last, step = node.size(start), node.size(limit), node.item(delta)
    require(step, "the step is 0")
    count = arranging.step_count(first, last, step)
    dtype = widen(start).dtype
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


@converter("Dropout", since=7)
def dropout(
    node: Node,
    data: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if training is not None and node.item(training):
        drops = rate is None or node.item(rate)
        require(not drops, "it drops at random in training mode. Export the model for inference.")
    kept = const(1, data.dtype) if node.version < 10 else const(True)
    return [data, broadcast_to(kept, data.shape)]


@converter("If")
def if_(node: Node, condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Operand]:
    return node.inline(then_branch if node.size(condition) else else_branch)
