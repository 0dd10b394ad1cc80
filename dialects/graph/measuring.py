"""Extents that a model writes as it runs: their names, and the ops that write them."""

import itertools
import weakref
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...runtime.extents import Size, data_symbols, is_from_data, substitute
from ...runtime.sizes import DataSymbol, hint


class _Holder(str):
    """A name in the builder's expressions. While an extent has it, the op that writes it lives."""

    writer: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Written:
    """The symbols of one graph under construction.

    An op whose attributes hold one has no operand to show that it follows the op that writes it.
    So each has a *writer*, a value that stands for that op. `deciding` are the short inputs that
    any is computed from: with their values compiled in, it might be a number.
    """

    def __init__(self, *, is_weak: bool = False) -> None:
        self._is_weak, self._numbers = is_weak, itertools.count()
        self._writers: MutableMapping[str, Any] = weakref.WeakValueDictionary() if is_weak else {}
        self.symbols: dict[str, DataSymbol] = {}
        self.deciding: set[str] = set()
        self._causes: dict[str, frozenset[str]] = {}

    def new_symbol(self, typical: int, source: str) -> str:
        # Arithmetic is cached by text, so the 0 keeps a holder from being taken for another name.
        name = f"?{'0' * self._is_weak}{next(self._numbers)}"
        self.symbols[name] = DataSymbol(name, max(typical, 1), source)
        return _Holder(name) if self._is_weak else name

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

    def note_writer(self, names: Iterable[str], writer: Any) -> None:
        for name in names:
            self._writers[str(name)] = writer
            if isinstance(name, _Holder):
                name.writer = writer

    def writers_of(self, names: Iterable[str]) -> list[Any]:
        """A loop's own symbols have none while its region is being built."""
        found = (self._writers.get(name) for name in sorted(filter(is_from_data, names)))
        return [*dict.fromkeys(writer for writer in found if writer is not None)]


# The builder's expressions belong to no graph until they are compiled.
_written = ContextVar("written", default=Written(is_weak=True))  # noqa: B039
_in_region = ContextVar("in_region", default=False)


def written() -> Written:
    return _written.get()


def is_in_region() -> bool:
    return _in_region.get()


@contextmanager
def one_region() -> Iterator[None]:
    token = _in_region.set(True)
    try:
        yield
    finally:
        _in_region.reset(token)


@contextmanager
def one_graph() -> Iterator[Written]:
    """Inside, symbols are numbered from 0, so that the same model gives the same text."""
    token = _written.set(own := Written())
    try:
        yield own
    finally:
        _written.reset(token)
