"""As much of Windows' formats as it takes to check a COFF object or a PE library before using it.

The layouts are those of Microsoft's "PE Format". A library is an object's header and sections,
behind a DOS header and with the loader's own header between the two.
"""

import struct
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

from ..errors import Error, require
from .binary import CUT_SHORT, Binary, Frame, Span
from .rounding import round_up

_ARCHITECTURES = {0x8664: "x86_64", 0xAA64: "aarch64"}
_LINKED, _SIGNATURE_AT, _SIGNATURE = b"MZ", 0x3C, b"PE\0\0"
_HEADER = struct.Struct("<HH4xIIHH")
_SECTION = struct.Struct("<8sIIIIIIHHI")
_SYMBOL = struct.Struct("<8sIh2xBB")
_RELOCATION, _MANY_RELOCATIONS = struct.Struct("<IIH"), 0x01000000
# The loader's header in 64 bits: the entry point, the base address, and the tables' places.
_LOADING = struct.Struct("<16xI4xQ80x32I")
_CHECKSUM_AT = 64
# The tables that signing and `strip` change: certificates, and debugging.
_VARYING_TABLES = (4, 6)
_IS_LIBRARY, _EXTERNAL, _RIGHTS = 0x2000, 2, 0xE0000000


@dataclass(frozen=True)
class Section:
    name: bytes
    memory_size: int
    address: int
    size: int
    offset: int
    relocations_at: int
    lines_at: int
    relocation_count: int
    line_count: int
    flags: int

    @property
    def title(self) -> str:
        return self.name.rstrip(b"\0").decode(errors="replace")


@dataclass(frozen=True)
class Symbol:
    """`value` is its place in its section. Those count from 1, and an import has none."""

    name: str
    value: int
    section: int
    kind: int


class Coff(Binary):
    MAGIC = (_LINKED, *(machine.to_bytes(2, "little") for machine in _ARCHITECTURES))
    SYSTEM = "windows"
    WEIGHTS_SECTION = ".weights"  # In a library, a name has 8 bytes.
    # Windows loads no image of 2 GiB, and this leaves room for the code.
    MOST_WEIGHT_BYTES = 1900 << 20

    def __init__(self, data: bytes | memoryview) -> None:
        super().__init__(data)
        self._is_linked, start = data[:2] == _LINKED, 0
        try:
            if self._is_linked:
                start = struct.unpack_from("<I", data, _SIGNATURE_AT)[0] + len(_SIGNATURE)
                require(data[start - len(_SIGNATURE) : start] == _SIGNATURE, CUT_SHORT)
            machine, count, self._symbols_at, self._symbol_count, loading_size, flags = (
                _HEADER.unpack_from(data, start)
            )
            self._loading_at = start + _HEADER.size
            self._loading = _LOADING.unpack_from(data, self._loading_at) if self._is_linked else ()
            self._sections_at = self._loading_at + loading_size
            self.sections = [
                Section(*_SECTION.unpack_from(data, self._sections_at + i * _SECTION.size))
                for i in range(count)
            ]
        except struct.error:
            raise Error(CUT_SHORT) from None
        require(all(s.offset + s.size <= len(data) for s in self.sections if s.offset), CUT_SHORT)
        self.architecture = _ARCHITECTURES.get(machine, f"PE machine {machine:#x}")
        self.is_library = self._is_linked and bool(flags & _IS_LIBRARY)

    def _loaded_sections(self) -> list[Section]:
        """Only debugging data has a long name, which stands in the table of strings."""
        return [s for s in self.sections if not s.title.startswith(("/", ".debug", ".buildid"))]

    def spans(self) -> list[Span]:
        """In a library's file, each is padded."""
        return [
            Span(s.title, s.offset, min(s.size, s.memory_size) if self._is_linked else s.size)
            for s in self._loaded_sections()
            if s.offset
        ]

    def placements(self) -> Iterator[tuple[int, ...]]:
        entry, base, *tables = self._loading
        yield entry, base
        yield tuple(at for number, at in enumerate(tables[::2]) if number not in _VARYING_TABLES)
        for section in self._loaded_sections():
            yield section.address, section.memory_size, section.flags & _RIGHTS

    def patches(self, offset: int, new: bytes) -> dict[int, bytes]:
        """The file's own checksum matters only in a driver, and 0 says that there is none."""
        return {offset: new, self._loading_at + _CHECKSUM_AT: bytes(4)}

    def symbols(self) -> dict[int, Symbol]:
        """By row. Each may be followed by rows of details."""
        strings, symbols, row = self._symbols_at + self._symbol_count * _SYMBOL.size, {}, 0
        while row < self._symbol_count:
            at = self._symbols_at + row * _SYMBOL.size
            short, value, section, kind, extras = _SYMBOL.unpack_from(self._data, at)
            zeros, long = struct.unpack("<II", short)
            name = short.rstrip(b"\0").decode() if zeros else self._text(strings + long)
            symbols[row] = Symbol(name, value, section, kind)
            row += 1 + extras
        return symbols

    def undefined_symbols(self) -> set[str]:
        return {s.name for s in self.symbols().values() if not s.section and s.kind == _EXTERNAL}

    def relocations(self, section: Section) -> Iterator[tuple[int, ...]]:
        """Of an object: each one's place in the section, its symbol's row, and its kind."""
        first, count = section.relocations_at, section.relocation_count
        if section.flags & _MANY_RELOCATIONS:  # The first row holds their count, with itself.
            count = _RELOCATION.unpack_from(self._data, first)[0] - 1
            first += _RELOCATION.size
        return _RELOCATION.iter_unpack(self._data[first : first + count * _RELOCATION.size])

    def frame(self, size: int, alignment: int) -> Frame:
        head, start = bytearray(self._data), round_up(len(self._data), alignment)
        number = [section.title for section in self.sections].index(self.WEIGHTS_SECTION)
        moved = replace(self.sections[number], offset=start, size=size)
        _SECTION.pack_into(head, self._sections_at + number * _SECTION.size, *astuple(moved))
        # The section's own symbol is followed by its size again, and by a checksum that may be 0.
        own = next(row for row, s in self.symbols().items() if s.name == self.WEIGHTS_SECTION)
        struct.pack_into("<I4xI", head, self._symbols_at + (own + 1) * _SYMBOL.size, size, 0)
        return Frame(bytes(head), start, start + size)
