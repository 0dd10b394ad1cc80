"""One object for each key, so that equal nodes can be compared by identity."""

import weakref
from collections.abc import Hashable
from functools import partial
from typing import Generic, TypeVar

_Node = TypeVar("_Node")


class Interned(Generic[_Node]):
    """It holds a node for as long as something else does.

    `WeakValueDictionary` runs Python code as a value dies, and a Ctrl-C that lands there is lost.
    For the same reason, a key holds an open extent as its text.
    """

    def __init__(self) -> None:
        self._references: dict[Hashable, weakref.ref[_Node]] = {}

    def get(self, key: Hashable) -> _Node | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def __setitem__(self, key: Hashable, node: _Node) -> None:
        self._references[key] = weakref.ref(node, partial(self._references.pop, key))
