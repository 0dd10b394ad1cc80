"""Walking and rebuilding TVM's expressions, however deep they are."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .expr import Load, PrimExpr, Reduce, convert


def _parts(node: PrimExpr) -> Sequence[PrimExpr]:
    return (*node.operands, *node.init) if isinstance(node, Reduce) else node.operands


def walk(
    roots: Iterable[PrimExpr], below: Callable[[PrimExpr], Sequence[PrimExpr]] = _parts
) -> list[PrimExpr]:
    """Each node once, after those `below` it. An intrinsic gets its buffers in this order."""
    done: dict[PrimExpr, None] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            done[node] = None
        elif node not in done:
            pending += [(node, True), *((part, False) for part in reversed(below(node)))]
    return list(done)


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
