"""How a library lies in memory: the work of a dynamic linker, for the driver to carry out."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...backends.driver import DESCRIPTOR, ENTRIES
from ...errors import Error, require
from ...runtime.elf import Elf, Relocation, Symbol
from ...runtime.image import Image


@dataclass(frozen=True)
class _Kinds:
    """An architecture's numbers for relocations, from its ELF supplement."""

    relative: int  # The library's address plus an addend.
    absolute: int  # A symbol's address plus an addend.
    slots: tuple[int, int]  # A symbol's address, over a word that is no addend.
    module: int  # Whose thread-local variables are meant. The driver knows that.
    offset: int  # A thread-local variable's offset among them.
    descriptor: int | None = None  # A function that finds such a variable, and then that offset.


_KINDS = {
    "x86_64": _Kinds(8, 1, (6, 7), 16, 17),
    "aarch64": _Kinds(1027, 257, (1025, 1026), 1028, 1029, 1031),
    "arm": _Kinds(23, 2, (21, 22), 17, 18),
}
_NO_RELOCATION = 0
# The origins that are not imports.
_ZERO, _LIBRARY = "<zero>", "<library>"
_UNUSUAL = "Export it again with `stepwell compile`, or run it from a program of your own."


class _Fixup(NamedTuple):
    """The word at this place becomes the origin's address plus the addend."""

    place: int
    origin: str
    addend: int


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *(value % 2**64 for value in values))


class Layout:
    """`imports` are the names that it needs from the C library."""

    def __init__(self, image: Image) -> None:
        elf, kinds = Elf(image.data), _KINDS[image.architecture]
        self._data, self._segments = memoryview(image.data), elf.loaded_segments()
        self._constructors, self._thread_locals = elf.constructors(), elf.thread_locals()
        symbols = elf.dynamic_symbols()
        self._fixups = [
            fixup
            for each in elf.relocations()
            for fixup in _fixups(each, symbols[each.symbol], kinds)
        ]
        self.imports = frozenset(fixup.origin for fixup in self._fixups) - {_ZERO, _LIBRARY}
        defined = {symbol.name: symbol.address for symbol in symbols if symbol.is_defined}
        self.entries = {name: defined.get(f"{image.prefix}_{name}", 0) for name in ENTRIES}
        own = ("table_words", "measure", "call") if image.is_measured else ("workspace_size", "run")
        for name in (*own, "release", "error", *["seed"] * image.has_flow):
            require(self.entries[name], f"it does not export the function {image.prefix}_{name}")

    def fields(self, imports: Sequence[str]) -> list[bytes | memoryview]:
        """For a driver that has these imports."""
        span = max(segment.address + segment.memory_size for segment in self._segments)
        fields: list[bytes | memoryview] = [words(span, len(self._segments))]
        for each in self._segments:
            fields.append(words(each.address, each.memory_size, each.rights, each.size))
            fields.append(self._data[each.offset : each.offset + each.size])
        numbers = {name: number for number, name in enumerate([_ZERO, _LIBRARY, *imports])}
        fixups = (words(place, numbers[origin], addend) for place, origin, addend in self._fixups)
        fields += words(len(self._fixups)), b"".join(fixups)
        return [*fields, words(*self.entries.values(), *self._constructors, *self._thread_locals)]


def _fixups(relocation: Relocation, symbol: Symbol, kinds: _Kinds) -> Iterator[_Fixup]:
    place, kind = relocation.place, relocation.kind
    addend = 0 if kind in kinds.slots and relocation.is_in_place else relocation.addend
    is_own = symbol.is_defined or not relocation.symbol
    if kind in (kinds.relative, kinds.absolute, *kinds.slots):
        if is_own:
            yield _Fixup(place, _LIBRARY, symbol.address + addend)
        elif not symbol.is_weak:  # A weak one stays null, as in the file.
            is_identifier = re.fullmatch(r"\w+", symbol.name, re.ASCII)
            require(is_identifier, f"it needs the symbol {symbol.name!r}. {_UNUSUAL}")
            yield _Fixup(place, symbol.name, addend)
    elif is_own and kind == kinds.offset:
        yield _Fixup(place, _ZERO, symbol.address + addend)
    elif is_own and kind == kinds.descriptor:
        yield _Fixup(place, DESCRIPTOR, 0)
        yield _Fixup(place + 8, _ZERO, symbol.address + addend)
    elif not is_own or kind not in (kinds.module, _NO_RELOCATION):
        raise Error(
            f"it has a relocation of kind {kind}, as an `ifunc` or a `tls_model` attribute makes, "
            f"which is not supported under an emulator or on a device. {_UNUSUAL}"
        )
