"""Walking and rebuilding TVM's expressions, however deep they are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....walks import depth_first
from .expr import Load, PrimExpr, Reduce, convert


def _parts(node: PrimExpr) -> Sequence[PrimExpr]:
    return (*node.operands, *node.init) if isinstance(node, Reduce) else node.operands


def walk(roots: Iterable[PrimExpr]) -> list[PrimExpr]:
    """Each node once, after its parts. An intrinsic gets its buffers in this order."""
    return depth_first(roots, _parts)


def rewritten(
    root: Any, values: Mapping[Any, Any], tensors: Mapping[Any, Any] | None = None
) -> Any:
    """With other expressions for some variables, and loads from other tensors."""
    done = {old: convert(new) for old, new in values.items()}
    node: Any
    for node in walk([root]):
        changes = {"operands": tuple(done[x] for x in node.operands)} if node.operands else {}
        if isinstance(node, Load):
            changes["producer"] = (tensors or {}).get(node.producer, node.producer)
        if isinstance(node, Reduce):
            changes["init"] = tuple(done[x] for x in node.init)
        done.setdefault(node, replace(node, **changes) if changes else node)
    return done[root]
