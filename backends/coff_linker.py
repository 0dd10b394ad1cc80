"""Links an x86-64 COFF object into this process, as one block of memory.

llvmlite has no JITLink on Windows. Its other linker allocates each section by itself, and large
weights can then part code from its constants by more than a 32-bit offset reaches.
"""

import ctypes
import struct
from collections.abc import Mapping
from mmap import PAGESIZE

from ..runtime.coff import Coff, Section, Symbol
from ..runtime.hosts import HOST
from ..runtime.rounding import round_up

MACHINE = b"\x64\x86"
_WRITABLE = 0x80000000
_ADDRESS_64, _FROM_BASE_32, _RELATIVE_32, _LAST_RELATIVE = 1, 3, 4, 9
# An import may lie anywhere. Calls go to `jmp [rip + 2]`, after which its address is stored.
_JUMP, _STUB_BYTES = b"\xff\x25\x02\x00\x00\x00\xcc\xcc", 16
_IMPORT_SLOT = "__imp_"


def link(code: bytes, name: str, imports: Mapping[str, int]) -> tuple[int, object]:
    """The address of the function with this name, and what keeps it in memory."""
    coff = Coff(code)
    sections, symbols = coff.sections, coff.symbols()
    starts, code_size, size = _layout(sections, len(imports) * _STUB_BYTES)
    pages = HOST.code_pages(size)
    base, memory = ctypes.addressof(pages), memoryview(pages).cast("B")
    stubs = {}
    for number, (imported, address) in enumerate(imports.items()):
        struct.pack_into("<8sQ", memory, number * _STUB_BYTES, _JUMP, address)
        stubs[imported] = number * _STUB_BYTES
        stubs[_IMPORT_SLOT + imported] = stubs[imported] + len(_JUMP)

    def place_of(symbol: Symbol) -> int:
        return starts[symbol.section - 1] + symbol.value if symbol.section else stubs[symbol.name]

    for number, section in enumerate(sections):
        start = starts[number]
        if section.offset:  # Else it is all zeros.
            memory[start : start + section.size] = code[section.offset :][: section.size]
        for offset, symbol, kind in coff.relocations(section):
            _relocate(memory, base, start + offset, place_of(symbols[symbol]), kind)
    HOST.make_executable(base, code_size)
    (function,) = (symbol for symbol in symbols.values() if symbol.name == name)
    return base + place_of(function), pages


def _layout(sections: list[Section], end: int) -> tuple[dict[int, int], int, int]:
    """Where each starts; where code and constants end; and where variables, on later pages, do."""
    starts, ends = {}, []
    for is_writable in False, True:
        for number, section in enumerate(sections):
            if bool(section.flags & _WRITABLE) == is_writable:
                starts[number] = round_up(end, _alignment(section))
                end = starts[number] + section.size
        end = round_up(end, PAGESIZE)
        ends.append(end)
    return starts, ends[0], ends[1]


def _alignment(section: Section) -> int:
    """Four bits of its flags hold one more than the logarithm, or 0 for the default."""
    stated = section.flags >> 20 & 0xF
    return 1 << (stated - 1) if stated else 16


def _relocate(memory: memoryview, base: int, place: int, target: int, kind: int) -> None:
    """Both `place` and `target` count from `base`. What is at the place is added to."""
    if kind == _ADDRESS_64:
        layout, amount = "<q", base + target
    elif kind == _FROM_BASE_32:
        layout, amount = "<i", target
    else:
        assert _RELATIVE_32 <= kind <= _LAST_RELATIVE, f"a COFF relocation of kind {kind}"
        # From the instruction's end. Each later kind has one more byte after the offset.
        layout, amount = "<i", target - (place + 4 + kind - _RELATIVE_32)
    struct.pack_into(layout, memory, place, struct.unpack_from(layout, memory, place)[0] + amount)
