"""The geometry of every N-d convolution and pooling window."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Extent, Size, is_open, maximum, minimum
from ...runtime.rounding import ceil_div
from ..te import Index


@dataclass(frozen=True)
class Window:
    """A window's walk along one axis of `size` elements, padded `before` and `after`."""

    size: Size
    kernel: int
    stride: int
    dilation: int
    before: Size
    after: Size
    ceil_mode: bool = False
    is_same: bool = False  # Whether it is padded so that each stride of the data has a position.

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padded(self) -> Size:
        return self.before + self.size + self.after

    @property
    def count(self) -> Size:
        """The number of positions. In ceil mode the last may overhang, but starts in the data."""
        if self.is_same:
            return ceil_div(self.size, self.stride)
        room = self.padded - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        count = ceil_div(room, self.stride) + 1
        starts_in_data = ceil_div(self.before + self.size, self.stride)
        return maximum(count - 1, minimum(count, starts_in_data))

    def source(self, position: Index, tap: Index | int) -> Index:
        """The element that a tap of the window reads; out of range in the padding."""
        return position * self.stride + tap * self.dilation - self.before


def windows(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[Size] | str = (),
    ceil_mode: bool = False,
) -> tuple[Window, ...]:
    """One window for each spatial axis.

    `pads` is all the starts and then all the ends, or "same_upper" or "same_lower". Empty
    sequences mean no stride, dilation or padding.
    """
    rank, is_same = len(sizes), isinstance(pads, str)
    widths = [int(width) if is_open(width) else width for width in kernel]
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    for name, values in ("kernel", widths), ("strides", strides), ("dilations", dilations):
        fits = len(values) == rank and all(type(v) is int and v > 0 for v in values)
        require(fits, f"{name} must be {rank} positive whole numbers, not {tuple(values)}")
    if isinstance(pads, str):
        require(pads in ("same_upper", "same_lower"), f"{pads!r} is not a kind of padding")
        totals = []
        for size, taps, stride, dilation in zip(sizes, widths, strides, dilations, strict=True):
            last_start, span = (ceil_div(size, stride) - 1) * stride, (taps - 1) * dilation + 1
            totals.append(maximum(last_start + span - size, 0))
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if pads == "same_upper" else more + less
    pads = pads or [0] * (2 * rank)
    misfit = f"padding must be {2 * rank} whole numbers from 0 up, not {tuple(pads)}"
    require(len(pads) == 2 * rank and all(type(pad) in (int, Extent) for pad in pads), misfit)
    for pad in pads:
        demand(pad >= 0, misfit)
    result = tuple(
        Window(
            sizes[a],
            int(widths[a]),
            strides[a],
            dilations[a],
            pads[a],
            pads[rank + a],
            ceil_mode,
            is_same,
        )
        for a in range(rank)
    )
    for axis, window in enumerate(result):
        misfit = f"a window {window.span} wide does not fit in {window.padded}"
        demand(window.count > 0, f"{misfit} on spatial axis {axis}")
    return result


def sources(
    geometry: Sequence[Window], pixel: Sequence[Index], taps: Sequence[Index]
) -> list[Index]:
    return [w.source(p, tap) for w, p, tap in zip(geometry, pixel, taps, strict=True)]


def counts(geometry: Sequence[Window]) -> list[Size]:
    return [window.count for window in geometry]
