"""The geometry of every N-d convolution and pooling window."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import require
from ...runtime.rounding import ceil_div
from ..te import Index


@dataclass(frozen=True)
class Window:
    """A window's walk along one axis of `size` elements, padded `before` and `after`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def count(self) -> int:
        """The number of positions. In ceil mode the last may overhang, but starts in the data."""
        room = self.padded - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        count = ceil_div(room, self.stride) + 1
        starts_past_data = (count - 1) * self.stride >= self.before + self.size
        return count - 1 if starts_past_data else count

    def source(self, position: Index, tap: Index | int) -> Index:
        """The element that a tap of the window reads; out of range in the padding."""
        return position * self.stride + tap * self.dilation - self.before


def windows(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    ceil_mode: bool = False,
) -> tuple[Window, ...]:
    """One window for each spatial axis.

    `pads` is all the starts and then all the ends, or "same_upper" or "same_lower". Empty
    sequences mean no stride, dilation or padding.
    """
    rank = len(sizes)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    for name, values in ("kernel", kernel), ("strides", strides), ("dilations", dilations):
        fits = len(values) == rank and all(type(v) is int and v > 0 for v in values)
        require(fits, f"{name} must be {rank} positive whole numbers, not {tuple(values)}")
    if isinstance(pads, str):
        require(pads in ("same_upper", "same_lower"), f"{pads!r} is not a kind of padding")
        totals = []
        for size, taps, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True):
            last_start, span = (ceil_div(size, stride) - 1) * stride, (taps - 1) * dilation + 1
            totals.append(max(last_start + span - size, 0))
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if pads == "same_upper" else more + less
    pads = pads or [0] * (2 * rank)
    fits = len(pads) == 2 * rank and all(type(pad) is int and pad >= 0 for pad in pads)
    require(fits, f"padding must be {2 * rank} whole numbers from 0 up, not {tuple(pads)}")
    result = tuple(
        Window(sizes[a], kernel[a], strides[a], dilations[a], pads[a], pads[rank + a], ceil_mode)
        for a in range(rank)
    )
    for axis, window in enumerate(result):
        misfit = f"a window {window.span} wide does not fit in {window.padded}"
        require(window.count > 0, f"{misfit} on spatial axis {axis}")
    return result


def sources(
    geometry: Sequence[Window], pixel: Sequence[Index], taps: Sequence[Index]
) -> list[Index]:
    return [w.source(p, tap) for w, p, tap in zip(geometry, pixel, taps, strict=True)]


def counts(geometry: Sequence[Window]) -> list[int]:
    return [window.count for window in geometry]
