"""As much of the ELF format as it takes to check an object file or a library before using it."""

import struct
from dataclasses import dataclass

from ..errors import Error, require

MAGIC = b"\x7fELF"
_ARCHITECTURES = {62: "x86_64", 183: "aarch64", 40: "arm"}
_SYMBOL_TABLE, _NO_BITS, _SHARED_OBJECT = 2, 8, 3
# By class, 32-bit or 64-bit: the file's header, a section's header, a symbol's name and section.
_LAYOUTS = {
    1: ("<16xHH12xI10xHHH", "<II8xIII", "<I10xH"),
    2: ("<16xHH20xQ10xHHH", "<II16xQQI", "<I2xH16x"),
}


@dataclass(frozen=True)
class Section:
    name: int
    kind: int
    offset: int
    size: int
    link: int


class Elf:
    """A little-endian ELF file. Raises `Error` if any part of it is missing."""

    def __init__(self, data: bytes | bytearray) -> None:
        self._data = data
        try:
            header, section, self._symbol = _LAYOUTS[data[4]]
            kind, machine, start, size, count, names = struct.unpack_from(header, data)
            require(start + size * count <= len(data), _CUT_SHORT)
            self._sections = [
                Section(*struct.unpack_from(section, data, start + i * size)) for i in range(count)
            ]
            self._names = self._sections[names]
        except (struct.error, LookupError):
            raise Error(_CUT_SHORT) from None
        stored = [section for section in self._sections if section.kind != _NO_BITS]
        require(all(section.offset + section.size <= len(data) for section in stored), _CUT_SHORT)
        self.architecture = _ARCHITECTURES.get(machine, f"ELF machine {machine}")
        self.is_library = kind == _SHARED_OBJECT

    def _string(self, table: Section, offset: int) -> str:
        start = table.offset + offset
        return self._data[start : self._data.find(0, start)].decode(errors="replace")

    def section(self, name: str) -> Section | None:
        return next((s for s in self._sections if self._string(self._names, s.name) == name), None)

    def contents(self, section: Section) -> bytes:
        return bytes(self._data[section.offset : section.offset + section.size])

    def undefined_symbols(self) -> set[str]:
        return {
            self._string(self._sections[table.link], name)
            for table in self._sections
            if table.kind == _SYMBOL_TABLE
            for name, section in struct.iter_unpack(self._symbol, self.contents(table))
            if name and not section
        }


_CUT_SHORT = "the file is cut short or damaged. Copy or export it again."
