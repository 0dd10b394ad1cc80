"""As much of 64-bit Mach-O as it takes to check an object file or a library before using it.

The layouts are those of Apple's `<mach-o/loader.h>`, and of `<kern/cs_blobs.h>` for signatures.
"""

import hashlib
import struct
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

from ..errors import Error, require
from .binary import CUT_SHORT, Binary, Frame, Span
from .rounding import round_up

_ARCHITECTURES = {0x01000007: "x86_64", 0x0100000C: "aarch64"}
_HEADER = struct.Struct("<4xI4xII12x")
_SEGMENT = struct.Struct("<II16sQQQQIIII")
_SECTION = struct.Struct("<16s16sQQIIIII")
_SECTION_BYTES = 80
_SYMBOL = struct.Struct("<IB11x")
_LIBRARY_KINDS = (6, 8)  # A dylib, and a bundle.
_SYMBOL_TABLE, _DYNAMIC_SYMBOLS, _SEGMENT_COMMAND, _SIGNATURE = 0x2, 0xB, 0x19, 0x1D
_DATA_IN_CODE, _HINTS, _BINDINGS, _CHAINED_FIXUPS = 0x29, 0x2E, 0x80000022, 0x80000034
_UNDEFINED_EXTERNAL, _KIND_BITS, _ZERO_FILLED = 1, 0xFF, (0x1, 0xC, 0x12)
# Where a command holds the offset of a table: those that follow an object's sections, and those
# by which a library is linked as it loads. A size follows each of the latter.
_OBJECT_TABLES = {
    _SYMBOL_TABLE: (8, 16),
    _DYNAMIC_SYMBOLS: (56,),
    _DATA_IN_CODE: (8,),
    _HINTS: (8,),
}
_LINKING_TABLES = {_BINDINGS: (8, 16, 24, 32), _CHAINED_FIXUPS: (8,)}
# A signature is big-endian. Its directory: the magic number, where its pages' hashes are, how many
# bytes it covers, a hash's size and kind, and the logarithm of a page's size.
_DIRECTORY, _DIRECTORY_MAGIC = struct.Struct(">I12xI12xIBBxB"), 0xFADE0C02
_HASHES = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


@dataclass(frozen=True)
class Segment:
    command: int
    command_size: int
    name: bytes
    address: int
    memory_size: int
    offset: int
    size: int
    most_rights: int
    rights: int
    section_count: int
    flags: int


@dataclass(frozen=True)
class Section:
    name: bytes
    segment_name: bytes
    address: int
    size: int
    offset: int
    alignment: int
    relocations_at: int
    relocation_count: int
    flags: int

    @property
    def title(self) -> str:
        names = (name.rstrip(b"\0") for name in (self.segment_name, self.name))
        return b",".join(names).decode(errors="replace")

    @property
    def is_stored(self) -> bool:
        return self.flags & _KIND_BITS not in _ZERO_FILLED


class MachO(Binary):
    MAGIC, SYSTEM = (b"\xcf\xfa\xed\xfe",), "macos"
    WEIGHTS_SECTION = "__TEXT,__weights"
    # They lie between the code and its variables, which it reaches by 32-bit offsets.
    MOST_WEIGHT_BYTES = 1900 << 20

    def __init__(self, data: bytes | memoryview) -> None:
        super().__init__(data)
        # Each of these is keyed by where in the file it stands.
        self._commands: dict[int, int] = {}
        self._segments: dict[int, Segment] = {}
        self._sections: dict[int, tuple[Section, Segment]] = {}
        try:
            machine, kind, count = _HEADER.unpack_from(data)
            at = _HEADER.size
            for _ in range(count):
                at += self._read_command(at)
            spans = self.spans()
        except struct.error:
            raise Error(CUT_SHORT) from None
        parts: list[Span | Segment] = [*spans, *self._segments.values()]
        require(all(part.offset + part.size <= len(data) for part in parts), CUT_SHORT)
        self.architecture = _ARCHITECTURES.get(machine, f"Mach-O machine {machine:#x}")
        self.is_library = kind in _LIBRARY_KINDS

    def _read_command(self, at: int) -> int:
        """Gives its size."""
        self._commands[at], size = self._words(at, 2)
        require(size >= 8, CUT_SHORT)
        if self._commands[at] == _SEGMENT_COMMAND:
            segment = self._segments[at] = Segment(*_SEGMENT.unpack_from(self._data, at))
            require(size == _SEGMENT.size + segment.section_count * _SECTION_BYTES, CUT_SHORT)
            for row in range(at + _SEGMENT.size, at + size, _SECTION_BYTES):
                self._sections[row] = Section(*_SECTION.unpack_from(self._data, row)), segment
        return size

    def _words(self, at: int, count: int, order: str = "<") -> tuple[int, ...]:
        return struct.unpack_from(f"{order}{count}I", self._data, at)

    def _fields(self, places: dict[int, tuple[int, ...]]) -> list[int]:
        """Where in the file these fields of commands are."""
        return [at + place for at, kind in self._commands.items() for place in places.get(kind, ())]

    @classmethod
    def reservation(cls, size: int) -> tuple[str, int]:
        """An object's sections have addresses, so this one has its whole size, but no bytes."""
        return f"{cls.WEIGHTS_SECTION},zerofill", size

    def spans(self) -> list[Span]:
        stored = (section for section, _ in self._sections.values() if section.is_stored)
        tables = (Span("", *self._words(at, 2)) for at in self._fields(_LINKING_TABLES))
        return [*(Span(s.title, s.offset, s.size) for s in stored), *tables]

    def placements(self) -> Iterator[tuple[int, ...]]:
        for section, segment in self._sections.values():
            start = section.address - segment.address
            room = segment.size if section.is_stored else segment.memory_size
            shift = segment.offset + start - section.offset if section.is_stored else 0
            is_held = 0 <= start <= room - section.size
            yield section.address, section.size, segment.rights, shift, is_held

    def undefined_symbols(self) -> set[str]:
        (field,) = self._fields({_SYMBOL_TABLE: (8,)})
        start, count, strings = self._words(field, 3)
        rows = _SYMBOL.iter_unpack(self._data[start : start + count * _SYMBOL.size])
        names = (self._text(strings + name) for name, kind in rows if kind == _UNDEFINED_EXTERNAL)
        return {name.removeprefix("_") for name in names}

    def frame(self, size: int, alignment: int) -> Frame:
        """The weights go where their address says, and the tables that were there follow them."""
        ((segment_at, segment),) = self._segments.items()
        sections = {at: section for at, (section, _) in self._sections.items()}
        (weights,) = (s for s in sections.values() if s.title == self.WEIGHTS_SECTION)
        tables_at, start = segment.offset + segment.size, segment.offset + weights.address
        shift = round_up(start + size - tables_at, alignment)
        head = bytearray(self._data[:tables_at])
        _SEGMENT.pack_into(
            head, segment_at, *astuple(replace(segment, size=weights.address + size))
        )
        for at, section in sections.items():
            if section is weights:
                section = replace(section, offset=start, flags=0)
            elif section.relocation_count:
                section = replace(section, relocations_at=section.relocations_at + shift)
            _SECTION.pack_into(head, at, *astuple(section))
        for at in self._fields(_OBJECT_TABLES):
            (offset,) = self._words(at, 1)
            struct.pack_into("<I", head, at, offset and offset + shift)
        return Frame(bytes(head), start, tables_at + shift, bytes(self._data[tables_at:]))

    def patches(self, offset: int, new: bytes) -> dict[int, bytes]:
        """Apple silicon runs only signed code, and a linker's signature is a hash of each page."""
        found = {offset: new}
        for directory in self._directories():
            _, hashes_at, limit, size, kind, power = _DIRECTORY.unpack_from(self._data, directory)
            first, last = offset >> power, (offset + len(new) - 1) >> power
            pages = bytearray(self._data[first << power : min((last + 1) << power, limit)])
            within = offset - (first << power)
            pages[within : within + len(new)] = new
            for number, start in enumerate(range(0, len(pages), 1 << power), first):
                digest = hashlib.new(_HASHES[kind], pages[start : start + (1 << power)]).digest()
                found[directory + hashes_at + number * size] = digest[:size]
        return found

    def _directories(self) -> Iterator[int]:
        """Where the signature's directories are: one for each kind of hash."""
        for field in self._fields({_SIGNATURE: (8,)}):
            (start,) = self._words(field, 1)
            _, _, count = self._words(start, 3, ">")
            for offset in self._words(start + 12, 2 * count, ">")[1::2]:
                if self._words(start + offset, 1, ">") == (_DIRECTORY_MAGIC,):
                    yield start + offset
