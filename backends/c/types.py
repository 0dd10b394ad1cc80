"""Value types and numbers, as C spells them."""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Attribute

from ...dialects.element import FLOATS, dtype_of, itemsize, lanes_of, limits
from ...dialects.literal import Number

_ELEMENTS = {"bool": "uint8_t", "index": "ptrdiff_t", "float32": "float", "float64": "double"}


@dataclass(frozen=True)
class Type:
    """A scalar or a vector. A vector of bools is a mask: each lane an int32 that is 0 or -1."""

    dtype: str
    lanes: int | None = None

    @staticmethod
    def of(type_: Attribute) -> "Type":
        """float16 is only ever moved, and so is carried as its bits."""
        return Type(dtype_of(type_).replace("float16", "uint16"), lanes_of(type_))

    @property
    def name(self) -> str:
        """The start of its helpers' names: `f32`, `u8x16`, `boolx8`."""
        is_word = self.dtype in ("bool", "index")
        short = self.dtype if is_word else f"{self.dtype[0]}{self.bits}"
        return f"{short}x{self.lanes}" if self.lanes else short

    @property
    def spelling(self) -> str:
        return self.name if self.lanes else _ELEMENTS.get(self.dtype, f"{self.dtype}_t")

    @property
    def element(self) -> "Type":
        return Type(self.dtype)

    @property
    def half(self) -> "Type":
        return Type(self.dtype, (self.lanes or 1) // 2)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("in")

    @property
    def is_mask(self) -> bool:
        return self.dtype == "bool" and self.lanes is not None

    @property
    def bits(self) -> int:
        """The width of a lane; for `index`, the greatest that it can be."""
        return 32 if self.is_mask else 64 if self.dtype == "index" else 8 * itemsize(self.dtype)

    def like(self, dtype: str) -> "Type":
        return Type(dtype, self.lanes)


def number(value: Number, dtype: str) -> str:
    """A constant expression with exactly this value."""
    if dtype == "float16":
        return hex(np.float16(value).view(np.uint16))
    if dtype in FLOATS:
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return str(np.dtype(dtype).type(value)) + "f" * (dtype == "float32")
    if dtype in ("int32", "int64") and value == limits(dtype)[0]:
        return f"{dtype.upper()}_MIN"
    return str(int(value)) + "u" * (dtype in ("uint32", "uint64"))
