"""A walk over any graph that does not recurse, so that the graph may have any depth."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def depth_first(
    roots: Iterable[T], parts: Callable[[T], Sequence[T]], seen: Container[T] = ()
) -> list[T]:
    """Each node once, after its parts in their order, short of the nodes in `seen`."""
    ordered: list[T] = []
    entered: set[T] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_finished = pending.pop()
        if is_finished:
            ordered.append(node)
        elif node not in entered and node not in seen:
            entered.add(node)
            pending.append((node, True))
            pending += [(part, False) for part in reversed(parts(node))]
    return ordered
