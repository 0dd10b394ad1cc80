"""The reader for each format of object files and libraries."""

from .binary import Binary
from .coff import Coff
from .elf import Elf
from .macho import MachO

FORMATS: dict[str, type[Binary]] = {"elf": Elf, "coff": Coff, "macho": MachO}
MAGIC_BYTES = 4


def format_of(start: bytes | memoryview) -> type[Binary] | None:
    """That of a file which begins so, if it is an object or a library."""
    magic = bytes(start[:MAGIC_BYTES])
    return next((each for each in FORMATS.values() if magic.startswith(each.MAGIC)), None)


def read_object(code: bytes) -> Binary:
    """An object that LLVM wrote."""
    reader = format_of(code)
    assert reader is not None
    return reader(code)
