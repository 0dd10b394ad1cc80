"""Users' C functions, built by the target's C compiler to go with the code that LLVM makes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..dialects.foreign import Callee
from ..errors import Error
from ..runtime.files import scratch
from ..targets import Target
from . import toolchain
from .c import functions

_HEADERS = "#include <stddef.h>\n#include <stdint.h>\n"


@contextmanager
def library(callees: Mapping[str, Callee], target: Target) -> Iterator[Path]:
    """A shared library that exports these symbols. The file lasts until the block ends."""
    with _compiled(callees, target, "default") as object_file:
        yield object_file.with_suffix(".so")


def joined(code: bytes, callees: Mapping[str, Callee], target: Target) -> bytes:
    """An object file that calls these symbols, with their definitions added."""
    with _compiled(callees, target, "hidden") as object_file:
        model, whole = object_file.with_name("model.o"), object_file.with_name("whole.o")
        model.write_bytes(code)
        toolchain.join_objects([model, object_file], whole, target)
        return whole.read_bytes()


@contextmanager
def _compiled(callees: Mapping[str, Callee], target: Target, visibility: str) -> Iterator[Path]:
    """The wrappers are weak, so that two models which share a function link into one program."""
    linkage = f'__attribute__((weak, visibility("{visibility}")))'
    text = _HEADERS + functions.definitions(callees, linkage, own_lines=True)
    with scratch() as folder:
        source, object_file = Path(folder, "functions.c"), Path(folder, "functions.o")
        source.write_text(text, encoding="utf-8")
        try:
            toolchain.compile_object(source, object_file, target)
            # Only linking shows whether all that the source calls is defined.
            toolchain.link_library(object_file, object_file.with_suffix(".so"), target)
        except Error as error:
            wanted = " and ".join(f"`{functions.prototype(c)}`" for c in callees.values())
            raise Error(f"cannot build the C source that must define {wanted}: {error}") from None
        yield object_file
