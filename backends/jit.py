"""Object files, linked into this process."""

import itertools
from collections.abc import Mapping
from functools import cache

from llvmlite import binding

from .machine import initialise

_numbers = itertools.count()


@cache
def _engine() -> binding.LLJIT:
    initialise()
    # JITLink keeps an object's code and data together, within reach of the small code model.
    return binding.create_lljit_compiler(use_jit_link=True)


class Function:
    """A function in memory, where it stays for as long as this object lives."""

    def __init__(self, object_code: bytes, name: str, imports: Mapping[str, int]) -> None:
        library = binding.JITLibraryBuilder().add_object_img(object_code).export_symbol(name)
        for symbol, address in imports.items():
            library.import_symbol(symbol, address)
        self._engine = _engine()
        self._tracker = library.link(self._engine, f"stepwell{next(_numbers)}")
        self.address: int = self._tracker[name]
