"""Layers that pad, flatten and rearrange."""

import math
from collections.abc import Sequence
from typing import Any

from ....dialects.graph import Value, elementwise, movement
from ....errors import require
from ....runtime.extents import Size, minimum, product
from ...common import arranging
from ...common.arranging import reshape, transpose
from ..calls import Operand, expression, known, op, sizes_of, whole_numbers
from ..shaping import reordered

Pairs = Sequence[Sequence[Size]]


def _pairs(given: Any, name: str, count: int) -> list[tuple[Size, ...]]:
    pairs = [sizes_of(pair, name) for pair in known(given, name)]
    fits = [len(pair) for pair in pairs] == [2] * count
    require(fits, f"{name} must be {count} pairs of (before, after), not {pairs}")
    return pairs


@op
def batch_flatten(data: Operand) -> Value:
    x = expression(data)
    return reshape(x, [x.shape[0], product(x.shape[1:])])


@op
def pad(
    data: Operand, pad_width: Pairs, pad_value: Operand = 0, pad_mode: str = "constant"
) -> Value:
    """The modes are NumPy's: constant, edge, reflect, symmetric and wrap."""
    x = expression(data)
    pairs = _pairs(pad_width, "pad_width", x.rank)
    if pad_mode == "constant":
        pads = [before for before, _ in pairs] + [after for _, after in pairs]
        if isinstance(pad_value, Value) and pad_value.constant is None:
            inside = movement.pad(movement.broadcast_to(True, shape=x.shape), pads=pads)
            return elementwise.where(inside, movement.pad(x, pads=pads), pad_value)
        return arranging.pad(
            x, {a: (b, c) for a, (b, c) in enumerate(pairs)}, known(pad_value, "pad_value")
        )
    modes = "edge", "reflect", "symmetric", "wrap"
    require(pad_mode in modes, f"pad_mode is constant, {', '.join(modes)}; not {pad_mode!r}")
    for axis, (before, after) in enumerate(pairs):
        require(before >= 0 and after >= 0, f"{pad_mode} padding cannot be negative")
        x = arranging.pad_from_data(x, axis, before, after, pad_mode, "int32")
    return x


@op
def mirror_pad(data: Operand, pad_width: Pairs, mode: str = "SYMMETRIC") -> Value:
    require(mode in ("SYMMETRIC", "REFLECT"), f"mode is SYMMETRIC or REFLECT, not {mode!r}")
    return pad(data, pad_width, pad_mode=mode.lower())


@op
def depth_to_space(
    data: Operand, block_size: int, layout: str = "NCHW", mode: str = "DCR"
) -> Value:
    require(mode in ("DCR", "CRD", "CDR"), f"mode is DCR or CRD, not {mode!r}")
    x, b = reordered(expression(data), layout, "NCHW"), block_size
    channels = x.shape[1]
    require(b > 0 and channels % b**2 == 0, f"{channels} channels do not fill blocks of {b}x{b}")
    return reordered(arranging.depth_to_space(x, b, block_first=mode == "DCR"), "NCHW", layout)


@op
def space_to_depth(data: Operand, block_size: int, layout: str = "NCHW") -> Value:
    x, b = reordered(expression(data), layout, "NCHW"), block_size
    h, w = x.shape[2:]
    require(b > 0 and h % b == 0 and w % b == 0, f"{h}x{w} does not split into blocks of {b}x{b}")
    return reordered(arranging.space_to_depth(x, b, block_first=True), "NCHW", layout)


def _blocks(x: Value, block_shape: Sequence[int]) -> tuple[int, ...]:
    blocks = whole_numbers(block_shape, "block_shape")
    fits = 0 < len(blocks) < x.rank and min(blocks) > 0
    require(fits, f"block_shape {blocks} does not fit {x!r}")
    return blocks


@op
def space_to_batch_nd(
    data: Operand, block_shape: Sequence[int], paddings: Pairs, pad_value: Operand = 0
) -> Value:
    x = expression(data)
    blocks = _blocks(x, block_shape)
    m, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = pad(x, [(0, 0), *_pairs(paddings, "paddings", m), *[(0, 0)] * len(rest)], pad_value)
    sizes = list(zip(x.shape[1 : m + 1], blocks, strict=True))
    fits = all(size % b == 0 for size, b in sizes)
    require(fits, f"{x!r} does not split into blocks of {blocks}")
    batch, inner = x.shape[0], [size // b for size, b in sizes]
    x = reshape(x, [batch, *[n for size, b in sizes for n in (size // b, b)], *rest])
    x = transpose(x, [*range(2, 2 * m + 1, 2), 0, *range(1, 2 * m, 2), *range(2 * m + 1, x.rank)])
    return reshape(x, [batch * math.prod(blocks), *inner, *rest])


@op
def batch_to_space_nd(data: Operand, block_shape: Sequence[int], crops: Pairs) -> Value:
    x = expression(data)
    blocks = _blocks(x, block_shape)
    m, rest = len(blocks), x.shape[len(blocks) + 1 :]
    batch, spare = x.shape[0] // math.prod(blocks), x.shape[0] % math.prod(blocks)
    require(not spare, f"a batch of {x.shape[0]} does not fill blocks of {blocks}")
    sizes = [size * b for size, b in zip(x.shape[1 : m + 1], blocks, strict=True)]
    x = reshape(x, [*blocks, batch, *x.shape[1:]])
    order = [m, *[axis for i in range(m) for axis in (m + 1 + i, i)], *range(2 * m + 1, x.rank)]
    x = reshape(transpose(x, order), [batch, *sizes, *rest])
    cuts = list(zip(sizes, _pairs(crops, "crops", m), strict=True))
    fits = all(minimum(*pair) >= 0 and sum(pair) <= size for size, pair in cuts)
    require(fits, f"the crops do not fit in {x!r}")
    return x[:, *[slice(before, size - after) for size, (before, after) in cuts]]
