"""Extents that a model writes as it runs: their names, and the ops that write them."""

import itertools
import weakref
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...runtime.extents import Size, data_symbols, is_from_data, substitute
from ...runtime.sizes import DataSymbol, hint


class Written:
    """The symbols of one graph under construction.

    An op whose attributes hold one has no operand to show that it follows the op that writes it.
    So each has a *writer*, a value that stands for that op. `deciding` are the short inputs that
    any is computed from: with their values compiled in, it might be a number.
    """

    def __init__(self, *, is_weak: bool = False) -> None:
        self.is_weak, self._numbers = is_weak, itertools.count()
        self._writers: MutableMapping[str, Any] = weakref.WeakValueDictionary() if is_weak else {}
        self.symbols: dict[str, DataSymbol] = {}
        self.deciding: set[str] = set()
        self._causes: dict[str, frozenset[str]] = {}

    def new_symbol(self, typical: int, source: str) -> str:
        name = f"?{next(self._numbers)}"
        self.symbols[name] = DataSymbol(name, max(typical, 1), source)
        return name

    @staticmethod
    def is_before(name: str, other: str) -> bool:
        return int(name[1:]) < int(other[1:])

    def hint(self, size: Size) -> int:
        names = data_symbols([size]) & self.symbols.keys()
        return hint(substitute(size, {name: self.symbols[name].typical for name in names}))

    def note_causes(self, extent: Size, inputs: Iterable[str], symbols: Collection[str]) -> None:
        """The extent is computed from just the values of these inputs, and from these symbols."""
        if all(map(self.can_be_pinned, symbols)):
            self._causes.update(dict.fromkeys(data_symbols([extent]), self.causes(symbols)))
        self.deciding.update(inputs)

    def can_be_pinned(self, name: str) -> bool:
        return not is_from_data(name) or name in self._causes

    def causes(self, names: Collection[str]) -> frozenset[str]:
        """These symbols, and the inputs' symbols that they are computed from."""
        return frozenset(names).union(*(self._causes.get(name, ()) for name in names))

    def note_writer(self, names: Iterable[str], writer: Any, inputs: Iterable[Any]) -> None:
        """An extent may outlive every value that has it, but not the inputs that it comes from."""
        self._writers.update(dict.fromkeys(names, writer))
        if self.is_weak:
            for holder in [each.writers for each in inputs] or [_held.get()]:
                holder.append(writer)

    def writers_of(self, names: Iterable[str]) -> list[Any]:
        """A loop's own symbols have none while its region is being built."""
        found = (self._writers.get(name) for name in sorted(filter(is_from_data, names)))
        return [*dict.fromkeys(writer for writer in found if writer is not None)]


# The builder's expressions belong to no graph until they are compiled.
_written = ContextVar("written", default=Written(is_weak=True))  # noqa: B039
# The builder's writers that read no input, such as one of a loop's counter.
_OUTERMOST: list[Any] = []
_held = ContextVar("held", default=_OUTERMOST)


def written() -> Written:
    return _written.get()


def is_in_region() -> bool:
    return _held.get() is not _OUTERMOST


@contextmanager
def one_region() -> Iterator[None]:
    """Writers that are made inside last as long as the region that uses them, and no longer."""
    token = _held.set([])
    try:
        yield
    finally:
        _held.reset(token)


@contextmanager
def one_graph() -> Iterator[Written]:
    """Inside, symbols are numbered from 0, so that the same model gives the same text."""
    token = _written.set(own := Written())
    try:
        yield own
    finally:
        _written.reset(token)
