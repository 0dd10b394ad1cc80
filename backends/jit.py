"""Object files, linked into this process."""

import itertools
import weakref
from collections.abc import Mapping
from functools import lru_cache

from llvmlite import binding

from ..locks import hold_across_forks
from . import coff_linker

# llvmlite takes this for every call. Any thread may make one, by dropping the last use of a kernel.
hold_across_forks(binding.ffi.lib._lock._lock)

# An engine keeps a few kilobytes for all that it ever linked, so engines are retired in turn.
_LINKS_PER_ENGINE = 64
_numbers = itertools.count()


@lru_cache(maxsize=1)
def _engine(generation: int) -> binding.LLJIT:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # JITLink keeps an object's code and data together, within reach of the small code model.
    return binding.create_lljit_compiler(use_jit_link=True)


class Function:
    """A function in memory, where it stays for as long as this object lives."""

    def __init__(self, object_code: bytes, name: str, imports: Mapping[str, int]) -> None:
        self.object_code, self.name, self.imported = object_code, name, list(imports)
        link = coff_linker.link if object_code.startswith(coff_linker.MACHINE) else _link
        self.address, self._memory = link(object_code, name, imports)


def _link(code: bytes, name: str, imports: Mapping[str, int]) -> tuple[int, object]:
    """As `coff_linker.link`, for ELF and Mach-O. LLVM adds the underscore of a Mach-O name.

    Its pages are written and then made executable, never both, as Apple silicon demands.
    """
    library = binding.JITLibraryBuilder().add_object_img(code).export_symbol(name)
    for symbol, address in imports.items():
        library.import_symbol(symbol, address)
    number = next(_numbers)
    engine = _engine(number // _LINKS_PER_ENGINE)
    tracker, memory = library.link(engine, f"stepwell{number}"), _Memory()
    # Not at exit, when workers may still be running the code.
    weakref.finalize(memory, _unload, tracker, engine).atexit = False
    return tracker[name], memory


class _Memory:
    """Stands for the pages of one link."""


def _unload(tracker: binding.ResourceTracker, engine: binding.LLJIT) -> None:
    """Takes the engine so that it outlives the tracker."""
    tracker.close()
