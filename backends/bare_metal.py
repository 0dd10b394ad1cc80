"""Edits to an object for Cortex-M, so that it links into any firmware with no warning."""

from ..runtime.elf import Elf

# Tag_ABI_VFP_args, from the addenda to Arm's ABI: floats go in FPU registers, or none are passed.
_HARD_FLOAT, _EITHER = b"\x1c\x01", b"\x1c\x03"
# GNU's linker warns of objects that lack this note, such as newlib's, once any other has it.
_STACK_NOTE, _NO_NOTE = b".note.GNU-stack\0", b".note.stepwell\0\0"


def for_any_firmware(code: bytes) -> bytes:
    """The ABI's functions take no float, so only a call of libm or a user's C ties the ABI down."""
    elf, edited = Elf(code), bytearray(code)
    passes_floats = any(
        not name.startswith(("mem", "__aeabi_")) for name in elf.undefined_symbols()
    )
    edits = {".strtab": (_STACK_NOTE, _NO_NOTE)}
    edits |= {} if passes_floats else {".ARM.attributes": (_HARD_FLOAT, _EITHER)}
    for name, (old, new) in edits.items():
        section = elf.section(name)
        span = slice(section.offset, section.offset + section.size)
        edited[span] = edited[span].replace(old, new)
    return bytes(edited)
