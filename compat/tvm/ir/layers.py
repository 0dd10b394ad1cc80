"""The layers that Relay reads otherwise than the builder, each as a change to the builder's."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.element import FLOATS, limits
from ....dialects.graph import Value
from ....dialects.graph.window import Window, windows
from ....frontends.builder import control, nn
from ....frontends.builder.arithmetic import where
from ....frontends.builder.calls import Operand, expression, op, whole_numbers
from ....frontends.builder.nn.windows import pads, spatial_letters, steps
from ....frontends.builder.shaping import reordered
from ....runtime.extents import Size
from ....runtime.rounding import ceil_div

Layer = Callable[..., Value]
Arguments = dict[str, Any]


def _changed(name: str, change: Callable[[Layer, Arguments, int], Value], rank: int) -> Layer:
    """`change` gets the builder's layer, all its arguments by name, and the spatial rank."""
    layer = getattr(nn, name)

    @functools.wraps(layer)
    def call(*given: Any, **named: Any) -> Value:
        bound = inspect.signature(layer).bind(*given, **named)
        bound.apply_defaults()
        return change(layer, bound.arguments, rank)

    return op(call)


def _transposed(layer: Layer, given: Arguments, rank: int) -> Value:
    """In one and three dimensions, "OIW" and "OIDHW" also have the input's channels first."""
    letters = spatial_letters(rank)
    if given["kernel_layout"] == f"OI{letters}":
        given["kernel_layout"] = f"IO{letters}"
    return layer(**given)


def _extents(given: Arguments, rank: int) -> tuple[Size, ...]:
    logical = "NC" + spatial_letters(rank)
    return reordered(expression(given["data"]), given["layout"], logical).shape[2:]


def _upsampling(layer: Layer, given: Arguments, rank: int) -> Value:
    """An extent that ends in a half rounds to the even number."""
    for letter, extent in zip(spatial_letters(rank), _extents(given, rank), strict=True):
        name = f"scale_{letter.lower()}"
        if given[name] % 1:
            given[name] = round(int(extent) * given[name]) / max(int(extent), 1)
    return layer(**given)


def _always_holds_data(window: Window) -> bool:
    """Whatever the extent, so that it may be open."""
    overhang = window.stride - 1 if window.ceil_mode else 0
    if window.dilation > 1 or window.is_same:
        return window.dilation == 1
    return bool(max(window.before, window.after + overhang) < window.span)


def _holds_data(window: Window) -> np.ndarray[Any, Any]:
    """For each position, whether it reads any data. Ceil mode keeps one that starts past it."""
    room = int(window.padded) - window.span
    last = room + window.stride - 1 if window.ceil_mode else room
    starts: Any = np.arange(0, max(int(last), 0) + 1, window.stride) - window.before
    skipped = np.maximum(ceil_div(-starts, window.dilation), 0)  # The taps before the data.
    first = starts + skipped * window.dilation
    return np.asarray((skipped < window.kernel) & (first < window.size))


def _pool(layer: Layer, given: Arguments, rank: int) -> Value:
    """A window with no data has the mean 0, and the least finite number as its maximum."""
    y = layer(**given)
    geometry = windows(
        _extents(given, rank),
        whole_numbers(given["pool_size"], "pool_size", rank),
        steps(given["strides"], "strides", rank),
        steps(given["dilation"], "dilation", rank),
        pads(given["padding"], rank),
        bool(given["ceil_mode"]),
    )
    least = np.finfo(y.dtype).min.item() if y.dtype in FLOATS else limits(y.dtype)[0]
    fill = least if layer.__name__.startswith("max") else 0
    for letter, window in zip(spatial_letters(rank), geometry, strict=True):
        if not _always_holds_data(window) and not (has_data := _holds_data(window)).all():
            axis = (given["out_layout"] or given["layout"]).index(letter)
            ends = [len(has_data) - int(window.count) if a == axis else 0 for a in range(y.rank)]
            y = nn.pad(y, [(0, end) for end in ends])
            y = where(has_data.reshape(-1, *[1] * (y.rank - 1 - axis)), y, fill)
    return y


@op
def argwhere(condition: Operand) -> Value:
    """A row of int32 coordinates for each element that is not zero."""
    return control.argwhere(condition).astype("int32")


LAYERS: dict[str, Layer] = {"argwhere": argwhere} | {
    f"nn.{name}": _changed(name, change, rank)
    for name, change, rank in [
        ("conv1d_transpose", _transposed, 1),
        ("conv3d_transpose", _transposed, 3),
        ("upsampling", _upsampling, 2),
        ("upsampling3d", _upsampling, 3),
        *((f"{kind}_pool{rank}d", _pool, rank) for kind in ("avg", "max") for rank in (1, 2, 3)),
    ]
}
