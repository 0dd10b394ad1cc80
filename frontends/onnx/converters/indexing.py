"""Ops whose positions come from data."""

from ....dialects.graph import Value, movement
from ..conversion import Node
from ..registry import converter


@converter("Gather")
def gather(node: Node, data: Value, indices: Value, *, axis: int = 0) -> Value:
    return movement.gather(data, indices, axis=axis)
