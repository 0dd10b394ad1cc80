"""An object file or a library, in the terms that ELF, COFF and Mach-O share.

The readers are our own, since a device that loads a library need have nothing but NumPy.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

CUT_SHORT = "the file is cut short or damaged. Copy or export it again."
_STRING = re.compile(rb"[^\0]*")


@dataclass(frozen=True)
class Span:
    """Where in the file a section's bytes are."""

    name: str
    offset: int
    size: int


@dataclass(frozen=True)
class Frame:
    """An object file around its weights, which lie from `start` to `end`. Gaps are zeros."""

    head: bytes
    start: int
    end: int
    tail: bytes = b""


class Binary(ABC):
    """A little-endian file. Making one raises `Error` if any part of it is missing."""

    # How a file of this format may begin, and the system that it is for unless it says otherwise.
    MAGIC: ClassVar[tuple[bytes, ...]]
    SYSTEM: ClassVar[str]
    WEIGHTS_SECTION: ClassVar[str]
    MOST_WEIGHT_BYTES: ClassVar[int]

    architecture: str
    is_library: bool

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = data

    @classmethod
    def reservation(cls, size: int) -> tuple[str, int]:
        """The section, as LLVM spells it, and the zeros in it that stand for so many weights.

        Weights as LLVM's constants would cost seconds and several copies, so `frame` adds them.
        """
        return cls.WEIGHTS_SECTION, min(size, 64)

    @abstractmethod
    def frame(self, size: int, alignment: int) -> Frame:
        """This object, changed to hold so many bytes of weights in place of its reservation."""

    @abstractmethod
    def undefined_symbols(self) -> set[str]:
        """Those of an object, as C names them."""

    @abstractmethod
    def spans(self) -> list[Span]:
        """The bytes that a program uses. `strip` may remove or change any others."""

    @abstractmethod
    def placements(self) -> Iterator[tuple[int, ...]]:
        """How the system's loader treats them, in terms that moving them in the file keeps."""

    def patches(self, offset: int, new: bytes) -> dict[int, bytes]:
        """What to write where, so that a library has these bytes at this offset and stays valid."""
        return {offset: new}

    def holds_weights(self, span: Span) -> bool:
        return span.name.startswith(self.WEIGHTS_SECTION)

    def _text(self, offset: int) -> str:
        """The C string there."""
        text = _STRING.match(self._data, min(offset, len(self._data)))
        assert text is not None
        return text[0].decode(errors="replace")
