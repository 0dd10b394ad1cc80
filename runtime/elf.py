"""As much of the ELF format as it takes to check an object file or a library before using it."""

import struct
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

from ..errors import Error, require
from .binary import CUT_SHORT, Binary, Frame, Span
from .rounding import round_up

HEADER_BYTES = 20  # As far as the machine.
_ARCHITECTURES = {62: "x86_64", 183: "aarch64", 40: "arm"}
_SYMBOL_TABLE, _STRING_TABLE, _NOTE, _NO_BITS = 2, 3, 7, 8
_WITH_ADDENDS, _IN_PLACE, _DYNAMIC_SYMBOLS, _CONSTRUCTORS, _PACKED = 4, 9, 11, 14, 19
_WEAK = 2
_SHARED_OBJECT, _IN_MEMORY, _WRITABLE_SEGMENT = 3, 2, 2
_LOAD, _DYNAMIC, _THREAD_LOCAL, _RELRO = 1, 2, 7, 0x6474E552
_LARGEST_PAGE = 64 << 10
# By class, 32-bit or 64-bit: the file's header, a section's header, a symbol's name and section.
_LAYOUTS = {
    1: ("<16xHH8xII6xHHHHH", "<IIIIIII", "<I10xH"),
    2: ("<16xHH12xQQ6xHHHHH", "<IIQQQQI", "<I2xH16x"),
}
_SEGMENT_LAYOUTS = {
    1: ("<III4xIII", ("kind", "offset", "address", "size", "memory_size", "flags")),
    2: ("<IIQQ8xQQ", ("kind", "flags", "offset", "address", "size", "memory_size")),
}


@dataclass(frozen=True)
class Section:
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


@dataclass(frozen=True)
class Segment:
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    memory_size: int

    @property
    def rights(self) -> int:
        """As Linux's `mprotect` takes them: 4 to run, 2 to write and 1 to read."""
        by_flag = {1: 4, _WRITABLE_SEGMENT: 2, 4: 1}
        return sum(right for flag, right in by_flag.items() if self.flags & flag)


@dataclass(frozen=True)
class Symbol:
    name: str
    address: int
    is_defined: bool
    is_weak: bool


@dataclass(frozen=True)
class Relocation:
    """`symbol` is a number among the dynamic ones. An addend in place is the word there."""

    place: int
    kind: int
    symbol: int
    addend: int
    is_in_place: bool


def machine_of(header: bytes) -> tuple[str, int] | None:
    """A program's architecture, and the bits of its addresses. None if it is not ELF."""
    if len(header) < HEADER_BYTES or not header.startswith(Elf.MAGIC):
        return None
    return _ARCHITECTURES.get(int.from_bytes(header[18:20], "little"), ""), 32 * header[4]


class Elf(Binary):
    MAGIC, SYSTEM = (b"\x7fELF",), "linux"
    WEIGHTS_SECTION = ".stepwell.weights"
    MOST_WEIGHT_BYTES = 2**63

    def __init__(self, data: bytes | memoryview) -> None:
        super().__init__(data)
        try:
            header, section, self._symbol = _LAYOUTS[data[4]]
            kind, machine, segments, start, segment_size, segment_count, size, count, names = (
                struct.unpack_from(header, data)
            )
            require(start + size * count <= len(data), CUT_SHORT)
            self._sections = [
                Section(*struct.unpack_from(section, data, start + i * size)) for i in range(count)
            ]
            self._table = start, size, section
            self._names = self._sections[names]
            layout, fields = _SEGMENT_LAYOUTS[data[4]]
            rows = (
                struct.unpack_from(layout, data, segments + i * segment_size)
                for i in range(segment_count)
            )
            self._segments = [Segment(**dict(zip(fields, row, strict=True))) for row in rows]
        except (struct.error, LookupError, OverflowError):
            raise Error(CUT_SHORT) from None
        # The table of sections comes last, so this finds a file whose end was never written.
        require(self._names.kind == _STRING_TABLE, CUT_SHORT)
        stored = [section for section in self._sections if section.kind != _NO_BITS]
        parts: list[Section | Segment] = [*stored, *self._segments]
        require(all(p.offset + p.size <= len(data) for p in parts if p.size), CUT_SHORT)
        relros = [s for s in self._segments if s.kind == _RELRO and s.memory_size]
        require(all(map(self._may_be_protected, relros)), CUT_SHORT)
        self.architecture = _ARCHITECTURES.get(machine, f"ELF machine {machine}")
        self._word_bytes = 4 * data[4]
        self.is_library = kind == _SHARED_OBJECT

    def _may_be_protected(self, relro: Segment) -> bool:
        """The loader makes this range read-only, so it must spare code, variables and other files.

        A linker may round its end up to a page, past the end of the segment that holds it.
        """
        start, end = relro.address, relro.address + relro.memory_size
        last_page = (end - 1) // _LARGEST_PAGE * _LARGEST_PAGE
        is_held = any(
            load.address <= start and max(start, last_page) < load.address + load.memory_size
            for load in self._segments
            if load.kind == _LOAD and load.flags & _WRITABLE_SEGMENT
        )
        variables = [s for s in self._sections if s.size and self.name(s) in (".data", ".bss")]
        return is_held and not any(
            start < s.address + s.size and s.address < end for s in variables
        )

    def _string(self, table: Section, offset: int) -> str:
        return self._text(table.offset + offset)

    def name(self, section: Section) -> str:
        return self._string(self._names, section.name)

    def section(self, ending: str) -> Section:
        """The first whose name ends so."""
        return next(section for section in self._sections if self.name(section).endswith(ending))

    def frame(self, size: int, alignment: int) -> Frame:
        table, step, layout = self._table
        head, start = bytearray(self._data), round_up(len(self._data), alignment)
        number = self._sections.index(self.section(self.WEIGHTS_SECTION))
        moved = replace(self._sections[number], offset=start, size=size)
        struct.pack_into(layout, head, table + number * step, *astuple(moved))
        return Frame(bytes(head), start, start + size)

    def spans(self) -> list[Span]:
        return [Span(self.name(s), s.offset, s.size) for s in self.loaded_sections()]

    def loaded_sections(self) -> list[Section]:
        """Those whose bytes a program uses. `strip` may remove or change any other."""
        stored = (s for s in self._sections if s.size and s.kind not in (_NOTE, _NO_BITS))
        return [section for section in stored if section.flags & _IN_MEMORY]

    def placements(self) -> Iterator[tuple[int, ...]]:
        """How the system's loader treats each section, in terms that moving it in the file keeps.

        That is its address and size, and for each segment that holds it: the segment's kind and
        rights, and how far from the section the bytes are that it maps there.
        """
        for section in self._sections:
            if section.size and section.flags & _IN_MEMORY and section.kind != _NOTE:
                yield section.address, section.size
                is_stored = section.kind != _NO_BITS
                for segment in self._segments:
                    start = section.address - segment.address
                    room = segment.size if is_stored else segment.memory_size
                    if segment.kind in (_LOAD, _DYNAMIC) and 0 <= start <= room - section.size:
                        shift = segment.offset + start - section.offset if is_stored else 0
                        yield segment.kind, segment.flags, shift

    def contents(self, section: Section) -> bytes:
        return bytes(self._data[section.offset : section.offset + section.size])

    def loaded_segments(self) -> list[Segment]:
        return [segment for segment in self._segments if segment.kind == _LOAD]

    def thread_locals(self) -> tuple[int, int, int]:
        """The address and size of their first values, and their size with the zeros that follow."""
        found = (s for s in self._segments if s.kind == _THREAD_LOCAL)
        return next(((s.address, s.size, s.memory_size) for s in found), (0, 0, 0))

    def _rows(self, kind: int, layout: str) -> Iterator[tuple[Section, tuple[int, ...]]]:
        for section in self.loaded_sections():
            if section.kind == kind:
                require(section.size % struct.calcsize(layout) == 0, CUT_SHORT)
                for row in struct.iter_unpack(layout, self.contents(section)):
                    yield section, row

    def dynamic_symbols(self) -> list[Symbol]:
        symbols, is_wide = [], self._word_bytes == 8
        for table, row in self._rows(_DYNAMIC_SYMBOLS, "<IBxHQ8x" if is_wide else "<II4xBxH"):
            name, kind, section, address = row if is_wide else (row[0], row[2], row[3], row[1])
            text = self._string(self._sections[table.link], name)
            symbols.append(Symbol(text, address, section != 0, kind >> 4 == _WEAK))
        return symbols

    def relocations(self) -> Iterator[Relocation]:
        """Those of a library."""
        require(
            all(section.kind != _PACKED for section in self._sections),
            "its relocations are packed. Link it with -Wl,-z,nopack-relative-relocs.",
        )
        word, kinds = ("Q", 1 << 32) if self._word_bytes == 8 else ("I", 1 << 8)
        for _, (place, both, addend) in self._rows(_WITH_ADDENDS, f"<3{word}"):
            yield Relocation(place, both % kinds, both // kinds, addend, False)
        for _, (place, both) in self._rows(_IN_PLACE, f"<2{word}"):
            homes = [s for s in self.loaded_segments() if 0 <= place - s.address < s.size]
            offsets = (place - home.address + home.offset for home in homes)
            addend = sum(struct.unpack_from(f"<{word}", self._data, at)[0] for at in offsets)
            yield Relocation(place, both % kinds, both // kinds, addend, True)

    def constructors(self) -> tuple[int, int]:
        """The address of the array of functions to call once it is loaded, and their count."""
        arrays = (s for s in self._sections if s.kind == _CONSTRUCTORS)
        return next(((s.address, s.size // self._word_bytes) for s in arrays), (0, 0))

    def undefined_symbols(self) -> set[str]:
        return {
            self._string(self._sections[table.link], name)
            for table in self._sections
            if table.kind == _SYMBOL_TABLE
            for name, section in struct.iter_unpack(self._symbol, self.contents(table))
            if name and not section
        }
