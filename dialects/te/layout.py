"""Where a tensor's elements are in memory. Stages index logically, whatever the layout."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...errors import require
from ...locks import cached_property
from ...runtime import paging
from ...runtime.extents import Size, is_open, may, remembered, same
from ...runtime.rounding import ceil_div, round_up
from .. import literal
from ..array import Constant, derived_key
from ..index import Index, strided

# In elements. For float32, a quarter of the 4 KiB after which L1's sets repeat, and one cache line.
_ALIASING_STRIDE = 256
_GAP = 16


@dataclass(frozen=True)
class Layout:
    """Axis order, blocking, halo and fill value.

    `order` lists the dimensions in memory, outermost first, as (axis, step). An axis that stands
    twice is blocked: `((0, 16), (1, 1), (0, 1))` stores panels of 16 rows, column by column.
    `halo` gives each axis room before and after its elements, which holds `fill`. If `skewed`,
    strides that would map neighbours to the same cache sets are widened by a gap.
    """

    order: tuple[tuple[int, int], ...]
    halo: tuple[tuple[int, int], ...] = ()
    fill: literal.Number | None = None
    skewed: bool = False
    # In the layout of a region: the axes that are open in its tensor. It is never printed.
    open_axes: tuple[int, ...] = field(default=(), repr=False)

    @staticmethod
    def of(axes: Iterable[int], *, skewed: bool = False) -> "Layout":
        """With the axes in this order, and no blocks."""
        return Layout(tuple((axis, 1) for axis in axes), skewed=skewed)

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes, outermost first, each where its unit step stands."""
        return tuple(axis for axis, step in self.order if step == 1)

    @property
    def is_blocked(self) -> bool:
        return any(step > 1 for _, step in self.order)

    def margins(self, axis: int) -> tuple[int, int]:
        return self.halo[axis] if self.halo else (0, 0)

    def check(self, rank: int) -> None:
        require(sorted(self.axes) == list(range(rank)), "a layout must list each axis once by 1")
        steps: dict[int, float] = {}
        for axis, step in self.order:
            fits = 0 <= axis < rank and 0 < step < steps.get(axis, math.inf)
            require(fits, "in a layout, the steps of an axis must shrink inward")
            steps[axis] = step
        require(len(self.halo) in (0, rank), "a halo needs two margins for each axis")
        require(all(min(pair) >= 0 for pair in self.halo), "a halo cannot be negative")

    def extents(self, shape: Sequence[Size]) -> tuple[Size, ...]:
        """The extent of each dimension in memory."""
        spans = [extent + sum(self.margins(axis)) for axis, extent in enumerate(shape)]
        extents = []
        for axis, step in self.order:
            extents.append(ceil_div(spans[axis], step))
            spans[axis] = step
        return tuple(extents)

    def size(self, shape: Sequence[Size]) -> Size:
        return _strides(self, tuple(shape))[0]

    def offset(self, shape: Sequence[Size], indices: Sequence[Index]) -> Index:
        """The position in memory of the element at these logical indices."""
        rests = [index + self.margins(axis)[0] for axis, index in enumerate(indices)]
        parts = []
        for axis, step in self.order:
            parts.append(rests[axis] if step == 1 else rests[axis] // step)
            if step > 1:
                rests[axis] %= step
        return strided(parts, _strides(self, tuple(shape))[1:])

    def pack(self, constant: Constant, packed: NDArray[Any]) -> None:
        """Write a constant as it lies in memory. Unused parts of blocks hold the fill, or 0."""
        size, *strides = map(int, _strides(self, constant.shape))
        fill = np.array(self.fill or 0, constant.dtype)
        if size > math.prod(constant.shape):
            packed[...] = fill
        if self.halo:
            constant = Constant(np.pad(constant.array, self.halo, constant_values=fill))
        axis = next(iter(constant.order), 0)
        steps = zip(self.order, strides, strict=True)
        unit, stride = next(((step, s) for (own, step), s in steps if own == axis), (1, 0))
        for start, part in paging.slabs(constant.stored, axis, unit):
            array = self._in_blocks(constant.values(part), fill)
            _copy(array, packed[start // unit * stride :], strides)

    def _in_blocks(self, array: NDArray[Any], fill: NDArray[Any]) -> NDArray[Any]:
        """With an axis for each dimension in memory."""
        dimensions = [(axis, 1) for axis in range(array.ndim)]
        for axis, step in self.order:
            if step > 1:
                at = dimensions.index((axis, 1))
                if short := round_up(array.shape[at], step) - array.shape[at]:
                    widths = [(0, short if d == at else 0) for d in range(array.ndim)]
                    array = np.pad(array, widths, constant_values=fill)
                blocks = array.shape[at] // step
                array = array.reshape(*array.shape[:at], blocks, step, *array.shape[at + 1 :])
                dimensions.insert(at, (axis, step))
        return array.transpose([dimensions.index(d) for d in self.order])


def _copy(array: NDArray[Any], packed: NDArray[Any], strides: Sequence[int]) -> None:
    steps = [stride * array.itemsize for stride in strides]
    room = np.lib.stride_tricks.as_strided(packed, array.shape, steps)
    if array.ndim and array.size and array.strides[-1] == steps[-1] == array.itemsize:
        # NumPy copies short runs slowly, so one that is contiguous moves as one element.
        run = np.dtype((np.void, array.shape[-1] * array.itemsize))
        room, array = room.view(run), array.view(run)
    room[...] = array


class Packed(Constant):
    """A constant, flat and in a layout. It is written straight to where kernels read it."""

    def __init__(self, source: Constant, layout: Layout) -> None:
        source.require_loaded()
        self.shape, self.dtype = (int(layout.size(source.shape)),), source.dtype
        self._source, self._layout = source, layout

    @property
    def stored(self) -> NDArray[Any]:
        self._layout.pack(self._source, packed := np.empty(self.shape, self.dtype))
        return packed

    @property
    def is_loaded(self) -> bool:
        return True

    @cached_property
    def key(self) -> str:
        return derived_key(self._source.key, self._layout)

    def write(self, room: NDArray[np.uint8]) -> None:
        self._layout.pack(self._source, room.view(self.dtype))


def _skewed(stride: Size, is_walked_as_one: bool) -> Size:
    """A gap that only a call decides would keep loops from walking two dimensions as one."""
    if same(stride % _ALIASING_STRIDE, 0):
        return stride + _GAP
    if is_open(stride) and not is_walked_as_one:
        return round_up(stride, 2 * _GAP) + _GAP
    return stride


@remembered
def _strides(layout: Layout, shape: tuple[Size, ...]) -> tuple[Size, ...]:
    """The size, and then the stride of each dimension in memory."""
    strides: list[Size] = [1]
    for (axis, _), extent in reversed([*zip(layout.order, layout.extents(shape), strict=True)]):
        if layout.skewed and may(extent > 1) and not same(strides[0], 0):
            strides[0] = _skewed(strides[0], is_open(extent) or axis in layout.open_axes)
        strides.insert(0, strides[0] * extent)
    return tuple(strides)


def parse_axis_number(parser: AttrParser) -> int:
    word = parser.parse_identifier()
    if not (word[0] == "d" and word[1:].isdecimal()):
        parser.raise_error(f"an axis is spelled like d0, not {word}")
    return int(word[1:])


def parse_step(parser: AttrParser) -> int:
    return parser.parse_integer(allow_boolean=False) if parser.parse_optional_keyword("by") else 1


def spell_step(step: int) -> str:
    return f" by {step}" if step != 1 else ""


@irdl_attr_definition
class LayoutAttr(Data[Layout]):
    """`#te.layout<[d0, d2, d3, d1] halo [0, 0, 0, 0, 1, 1, 1, 1] fill 0.0>`."""

    name = "te.layout"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Layout:
        square = parser.Delimiter.SQUARE
        with parser.in_angle_brackets():
            order = parser.parse_comma_separated_list(
                square, lambda: (parse_axis_number(parser), parse_step(parser))
            )
            margins = []
            if parser.parse_optional_keyword("halo"):
                margins = parser.parse_comma_separated_list(square, parser.parse_integer)
            fill = literal.parse_number(parser) if parser.parse_optional_keyword("fill") else None
            skewed = parser.parse_optional_keyword("skewed") is not None
        halo = tuple(zip(margins[::2], margins[1::2], strict=False))
        return Layout(tuple(order), halo, fill, skewed)

    def print_parameter(self, printer: Printer) -> None:
        layout = self.data
        text = "[" + ", ".join(f"d{axis}{spell_step(step)}" for axis, step in layout.order) + "]"
        if layout.halo:
            text += f" halo {[margin for pair in layout.halo for margin in pair]}"
        if layout.fill is not None:
            text += f" fill {literal.spell(layout.fill)}"
        printer.print_string(f"<{text} skewed>" if layout.skewed else f"<{text}>")
