"""How a library lies in memory: the work of a dynamic linker, for the driver to carry out."""

import re
import struct
from collections.abc import Sequence

from ...backends.driver import ENTRIES
from ...errors import require
from ...runtime.elf import Elf
from ...runtime.image import Image

# The relocations that add a symbol's address, or with no symbol the library's, to an addend.
_RELATIVE = {"x86_64": 8, "aarch64": 1027, "arm": 23}
_ABSOLUTE = {"x86_64": 1, "aarch64": 257, "arm": 2}
# Those that fill a table of addresses, where what the file holds is no addend.
_TABLE_SLOTS = {"x86_64": (6, 7), "aarch64": (1025, 1026), "arm": (21, 22)}
_NO_RELOCATION = 0
_UNUSUAL = "Export it again with `stepwell compile`, or run it from a program of your own."


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *(value % 2**64 for value in values))


class Layout:
    """`imports` are the names that it needs from the C library."""

    def __init__(self, image: Image) -> None:
        elf, architecture = Elf(image.data), image.architecture
        self._data, self._segments = memoryview(image.data), elf.loaded_segments()
        symbols, self._constructors = elf.dynamic_symbols(), elf.constructors()
        # Each is a place, the name of an import or None for the library itself, and an addend.
        self._fixups: list[tuple[int, str | None, int]] = []
        for each in elf.relocations():
            is_slot = each.kind in _TABLE_SLOTS[architecture]
            is_known = each.kind in (_RELATIVE[architecture], _ABSOLUTE[architecture])
            require(
                is_slot or is_known or each.kind == _NO_RELOCATION,
                f"it has a relocation of kind {each.kind}, as a thread-local variable needs, "
                f"which is not supported under an emulator or on a device. {_UNUSUAL}",
            )
            symbol = symbols[each.symbol]
            addend = 0 if is_slot and each.is_in_place else each.addend
            if each.kind == _RELATIVE[architecture]:
                self._fixups.append((each.place, None, addend))
            elif symbol.is_defined:
                self._fixups.append((each.place, None, symbol.address + addend))
            elif each.symbol and not symbol.is_weak:  # A weak one stays null, as in the file.
                self._fixups.append((each.place, symbol.name, addend))
        self.imports = frozenset(name for _, name, _ in self._fixups if name is not None)
        for name in self.imports:
            require(
                re.fullmatch(r"\w+", name, re.ASCII), f"it needs the symbol {name!r}. {_UNUSUAL}"
            )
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
        numbers = {name: number for number, name in enumerate([None, *imports])}
        fixups = (words(place, numbers[name], addend) for place, name, addend in self._fixups)
        fields += words(len(self._fixups)), b"".join(fixups)
        return [*fields, words(*self.entries.values(), *self._constructors)]
