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
    with _compiled(callees, target, is_exported=True) as object_file:
        yield object_file.with_suffix(target.system.library_suffix)


@contextmanager
def objects(callees: Mapping[str, Callee], target: Target) -> Iterator[list[Path]]:
    """The object files that define these symbols, if there are any, until the block ends."""
    if not callees:
        yield []
        return
    with _compiled(callees, target, is_exported=False) as object_file:
        yield [object_file]


@contextmanager
def _compiled(callees: Mapping[str, Callee], target: Target, is_exported: bool) -> Iterator[Path]:
    visibility = "default" if is_exported else "hidden"
    linkage = f'__attribute__((visibility("{visibility}")))'
    text = _HEADERS + functions.definitions(callees, linkage, own_lines=True)
    with scratch() as folder:
        source, object_file = Path(folder, "functions.c"), Path(folder, "functions.o")
        source.write_text(text, encoding="utf-8")
        try:
            toolchain.compile_object(source, object_file, target)
            # Only linking shows whether all that the source calls is defined.
            if suffix := target.system.library_suffix:
                linked = object_file.with_suffix(suffix)
                interface = toolchain.Interface(linked.name, [*callees] if is_exported else [])
                toolchain.link_library([object_file], linked, target, interface)
        except Error as error:
            wanted = " and ".join(f"`{functions.prototype(c)}`" for c in callees.values())
            raise Error(f"cannot build the C source that must define {wanted}: {error}") from None
        yield object_file
