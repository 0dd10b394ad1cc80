"""Products with weights of 2, 4 or 8 bits, which stay packed.

`codes` is (units, blocks, bytes) of uint8, and a byte holds its first code in its low bits. A
weight is `(code - zero point) * scale`, with those of its block: (units, blocks).
"""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from ...errors import require
from ...runtime.extents import Size, same
from ...runtime.rounding import ceil_div
from .. import te
from ..element import FLOATS, INTEGERS
from ..te import Expr, Index, Layout, Tensor
from .definition import define
from .quantisation import ROUNDER

BITS = (2, 4, 8)
# The greatest magnitude of a rounded activation.
MOST_STEPS = 127
# Four magnitudes that add up to 252 steps add up to less than 256 once each is rounded.
_GROUP_SHARE = MOST_STEPS / 252
# A block of zeros gets a step all the same, and its reciprocal is finite.
_LEAST_PEAK = 2.0**-100


def field(byte: Expr, part: Index | int, bits: int) -> Expr:
    """One of the codes in a byte, as an int32."""
    code = byte.astype("int32")
    return code if bits == 8 else (code >> Index.of(part) * bits) & (2**bits - 1)


def byte_product(data: Sequence[Expr], byte: Expr) -> Expr:
    """The sum of a byte's codes, each times its own element of the data."""
    bits = 8 // len(data)
    products = (x.astype("int32") * field(byte, part, bits) for part, x in enumerate(data))
    return functools.reduce(operator.add, products)


def in_rows(shape: Sequence[Size]) -> Layout:
    return Layout.of(range(len(shape)))


def _check(codes: Tensor, scales: Tensor, zero_points: Sequence[Tensor], bits: int) -> None:
    require(bits in BITS, f"a code has 2, 4 or 8 bits, not {bits}")
    fits = codes.dtype == "uint8" and codes.rank == 3
    require(fits, f"the codes must be uint8 (units, blocks, bytes), not {codes}")
    wanted = codes.shape[:2]
    require(scales.shape == wanted, f"the scales must have the shape {wanted}")
    require(scales.dtype in FLOATS, "the scales must be floats")
    fits = len(zero_points) <= 1 and all(z.shape in ((), wanted) for z in zero_points)
    require(fits, f"the zero points must be one number, or have the shape {wanted}")


def _of_block(parameter: Tensor, unit: Index, block: Index) -> Expr:
    return parameter[unit, block] if parameter.rank else parameter[()]


def _over_blocks(count: Size, term: Callable[[Index], Expr], dtype: str) -> Expr:
    """`te.sum`, but it stays a sum if there is one block, so that schedules find one form."""
    return te.fold(count, [te.const(0, dtype)], lambda total, b: [total[0] + term(b)])[0]


def _by_blocks(data: Tensor, block: int, room: int) -> Tensor:
    """The last axis in whole blocks, each followed by zeros up to `room` elements."""
    *outer, depth = data.shape
    if block == room and same(depth % block, 0):
        return data

    def element(*i: Index) -> Expr:
        number, position = i[-1] // room, i[-1] % room
        return te.select(position < block, data.padded([*i[:-1], number * block + position]), 0)

    shape = [*outer, ceil_div(depth, block) * room]
    return te.compute(shape, element, name="pad", layout=in_rows(shape))


@define
def packed_dense(
    data: Tensor,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    *,
    bits: int,
    block: int,
    levels: Sequence[float] = (),
) -> Tensor:
    """`data @ weight.T`. With `levels`, a code stands for the level of that number."""
    _check(codes, scales, [zero_points], bits)
    require(data.rank and data.dtype in FLOATS, "the input must be floats, with an axis")
    require(len(levels) in (0, 2**bits), f"codes of {bits} bits need {2**bits} levels")
    (units, blocks, size), parts = map(int, codes.shape), 8 // bits
    fits = block > 0 and size == ceil_div(block, parts)
    require(fits, f"{size} bytes are not a block of {block} codes of {bits} bits")
    require(
        ceil_div(data.shape[-1], block) == blocks,
        f"the input has {data.shape[-1]} features, but the weight has {blocks} blocks of {block}",
    )
    exact, rows = te.widen(te.const(0, data.dtype)).dtype, _by_blocks(data, block, size * parts)
    table = te.constant(np.array(levels, exact))

    def centred(unit: Index, b: Index, j: Index, part: Index) -> Expr:
        code, zero = field(codes[unit, b, j], part, bits), _of_block(zero_points, unit, b)
        if levels:
            return table[te.as_index(code, len(levels), checked=False)] - zero.astype(exact)
        if zero.dtype in INTEGERS:
            return (code - zero.astype("int32")).astype(exact)
        return code.astype(exact) - zero.astype(exact)

    def element(*i: Index) -> Expr:
        *row, unit = i

        def of_block(b: Index) -> Expr:
            def term(j: Index, part: Index) -> Expr:
                x = rows[*row, (b * size + j) * parts + part]
                return x.astype(exact) * centred(unit, b, j, part)

            return te.sum([size, parts], term) * scales[unit, b].astype(exact)

        return _over_blocks(blocks, of_block, exact).astype(data.dtype)

    shape = [*data.shape[:-1], units]
    return te.compute(shape, element, layout=in_rows(shape))


@define
def round_blocks(data: Tensor, *, bits: int, block: int, zero_point: float = 1) -> list[Tensor]:
    """The last axis as blocks of int8, for weights of `bits`: codes, steps and offsets.

    The codes are (..., blocks, parts, bytes), where a byte of weights meets one code of each part.
    A block's offset is its sum, times minus the `zero_point`. For 2 bits, the steps are large
    enough for `sum_tables`: the magnitudes that meet one byte add up to less than 256.
    """
    require(data.rank and data.dtype == "float32", "the input must be float32, with an axis")
    require(bits in BITS and block > 0, "it needs 2, 4 or 8 bits, and a block size")
    parts = 8 // bits
    size, shape = ceil_div(block, parts), [*data.shape[:-1], ceil_div(data.shape[-1], block)]
    rows, room = _by_blocks(data, block, size * parts), size * parts

    def step(*i: Index) -> Expr:
        def least_peak(j: Index) -> Expr:
            sizes = [abs(rows[*i[:-1], i[-1] * room + j * parts + part]) for part in range(parts)]
            share = functools.reduce(operator.add, [x * _GROUP_SHARE for x in sizes])
            return functools.reduce(te.maximum, sizes, share)

        if bits == 2:
            peak = te.max(size, least_peak)
        else:
            peak = te.max(room, lambda k: abs(rows[*i[:-1], i[-1] * room + k]))
        return te.maximum(peak, _LEAST_PEAK) / MOST_STEPS

    steps = te.compute(shape, step, name="steps", layout=in_rows(shape))

    def code(*i: Index) -> Expr:
        *row, b, part, j = i
        rounded = rows[*row, b * room + j * parts + part] * (1 / steps[*row, b]) + ROUNDER
        return te.apply("bitcast", rounded, dtype="int32").astype("int8")

    whole = [*shape, parts, size]
    codes = te.compute(whole, code, name="codes", layout=in_rows(whole))

    def offset(*i: Index) -> Expr:
        total = te.sum([parts, size], lambda part, j: codes[*i, part, j].astype("int32"))
        return total.astype("float32") * steps[i] * -zero_point

    return [codes, steps, te.compute(shape, offset, name="offsets", layout=in_rows(shape))]


@define
def rounded_dense(
    data: Tensor,
    steps: Tensor,
    offsets: Tensor,
    codes: Tensor,
    scales: Tensor,
    *zero_points: Tensor,
) -> Tensor:
    """`packed_dense` of what `round_blocks` gives. Each block is summed exactly, in integers.

    One zero point for all the weights is in the offsets, and is left out here.
    """
    require(data.rank >= 3 and data.dtype == "int8", "the input must come from `round_blocks`")
    blocks, parts, size = data.shape[-3:]
    require(parts in (1, 2, 4), "the input must come from `round_blocks`")
    _check(codes, scales, zero_points, 8 // int(parts))
    require(
        codes.shape[1:] == (blocks, size),
        f"the input has {blocks} blocks of {size} bytes, but the codes are {codes}",
    )

    def whole(row: list[Index], unit: Index, b: Index) -> Expr:
        def term(j: Index) -> Expr:
            return byte_product([data[*row, b, p, j] for p in range(parts)], codes[unit, b, j])

        return te.sum(size, term)

    return scaled_blocks(whole, codes.shape[0], steps, offsets, scales, *zero_points)


def scaled_blocks(
    whole: Callable[[list[Index], Index, Index], Expr],
    units: Size,
    steps: Tensor,
    offsets: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    addends: Tensor | None = None,
) -> Tensor:
    """The sum over blocks of `(whole * step + offset * zero point + addend) * scale`."""
    *outer, blocks = steps.shape

    def element(*i: Index) -> Expr:
        *row, unit = i

        def of_block(b: Index) -> Expr:
            offset = offsets[*row, b]
            if zero_points is not None:
                offset *= _of_block(zero_points, unit, b).astype("float32")
            if addends is not None:
                offset += addends[*row, b]
            total = te.apply("fma", whole(row, unit, b).astype("float32"), steps[*row, b], offset)
            return total * scales[unit, b].astype("float32")

        return _over_blocks(blocks, of_block, "float32")

    shape = [*outer, units]
    return te.compute(shape, element, layout=in_rows(shape))
