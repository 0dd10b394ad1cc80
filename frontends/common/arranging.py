"""Moving axes about, in NumPy's terms. None of these makes an op where nothing would move."""

import math
from collections.abc import Sequence

from ...dialects.graph import Value, movement, numeric
from ...dialects.graph.reductions import normal_axes, normal_axis
from ...errors import require


def reshape(data: Value, shape: Sequence[int]) -> Value:
    return data if tuple(shape) == data.shape else movement.reshape(data, shape=shape)


def inferred(shape: Sequence[int], size: int, misfit: str) -> list[int]:
    """A shape of `size` elements, one of whose extents may be given as -1."""
    extents = list(shape)
    if extents.count(-1) == 1 and (others := -math.prod(extents)) > 0:
        extents[extents.index(-1)] = size // others
    require(min(extents, default=0) >= 0 and math.prod(extents) == size, misfit)
    return extents


def transpose(data: Value, axes: Sequence[int]) -> Value:
    same = list(axes) == list(range(data.rank))
    return data if same else movement.transpose(data, axes=axes)


def broadcast_to(data: Value, shape: Sequence[int]) -> Value:
    return data if tuple(shape) == data.shape else movement.broadcast_to(data, shape=shape)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else movement.concat(*parts, axis=axis)


def move_axis(data: Value, source: int, destination: int) -> Value:
    axes = list(range(data.rank))
    axes.insert(normal_axis(destination, data.rank), axes.pop(normal_axis(source, data.rank)))
    return transpose(data, axes)


def unsqueeze(data: Value, axes: Sequence[int]) -> Value:
    shape = list(data.shape)
    for axis in sorted(normal_axes(axes, data.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(data, shape)


def squeeze(data: Value, axes: Sequence[int]) -> Value:
    dropped = normal_axes(axes, data.rank)
    for axis in dropped:
        require(data.shape[axis] == 1, f"axis {axis} of the shape {data.shape} is not 1")
    return reshape(data, [n for axis, n in enumerate(data.shape) if axis not in dropped])


def flatten(data: Value, axis: int) -> Value:
    """A matrix whose rows are the axes before `axis`."""
    require(-data.rank <= axis <= data.rank, f"axis {axis} is out of range for rank {data.rank}")
    return reshape(data, [math.prod(data.shape[:axis]), math.prod(data.shape[axis:])])


def along(vector: Value, axis: int, like: Value) -> Value:
    """A vector shaped to broadcast along one axis of `like`."""
    axis = normal_axis(axis, like.rank)
    message = f"axis {axis} has {like.shape[axis]} elements, but {vector.size} values are given"
    require(vector.size == like.shape[axis], message)
    return reshape(vector, [vector.size] + [1] * (like.rank - axis - 1))


def positions(count: int, trailing: int = 0) -> Value:
    """0, 1, ... along an axis that has `trailing` axes after it."""
    return reshape(numeric.arange(count=count), [count] + [1] * trailing)


def select(data: Value, ranges: dict[int, range]) -> Value:
    """The positions in a range of each of these axes, and all of the others."""
    whole = [range(extent) for extent in data.shape]
    chosen = whole.copy()
    for axis, positions in ranges.items():
        chosen[normal_axis(axis, data.rank)] = positions
    if chosen == whole:
        return data
    return movement.slice_(
        data,
        starts=[r.start if r else 0 for r in chosen],
        steps=[r.step if len(r) > 1 else 1 for r in chosen],
        shape=[len(r) for r in chosen],
    )


def split(data: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    extent = data.shape[normal_axis(axis, data.rank)]
    fits = sum(sizes) == extent and min(sizes, default=0) >= 0
    require(fits, f"{extent} elements do not split into parts of {tuple(sizes)}")
    parts, start = [], 0
    for size in sizes:
        parts.append(select(data, {axis: range(start, start + size)}))
        start += size
    return parts


def pad(data: Value, amounts: dict[int, tuple[int, int]], value: float = 0) -> Value:
    """Pad these axes before and after. A negative amount crops."""
    pairs = [amounts.get(axis, (0, 0)) for axis in range(data.rank)]
    pads = [before for before, _ in pairs] + [after for _, after in pairs]
    return movement.pad(data, pads=pads, value=value) if any(pads) else data


def depth_to_space(data: Value, block: int, block_first: bool) -> Value:
    """NCHW channels as blocks of pixels. Channels run over (y, x, depth), or else (depth, y, x)."""
    batch, channels, height, width = data.shape
    depth = channels // block**2
    if block_first:
        split, order = [block, block, depth], [0, 3, 4, 1, 5, 2]
    else:
        split, order = [depth, block, block], [0, 1, 4, 2, 5, 3]
    blocks = transpose(reshape(data, [batch, *split, height, width]), order)
    return reshape(blocks, [batch, depth, height * block, width * block])


def space_to_depth(data: Value, block: int, block_first: bool) -> Value:
    """The reverse of `depth_to_space`."""
    batch, channels, height, width = data.shape
    rows, columns = height // block, width // block
    blocks = reshape(data, [batch, channels, rows, block, columns, block])
    blocks = transpose(blocks, [0, 3, 5, 1, 2, 4] if block_first else [0, 1, 3, 5, 2, 4])
    return reshape(blocks, [batch, channels * block**2, rows, columns])
