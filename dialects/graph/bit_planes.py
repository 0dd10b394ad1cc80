"""Ops on *codes*, small whole numbers from 0 up, and on their bits packed into bytes.

A packed tensor is (batch, digits, bytes, ...). A digit is 1 or 2 bits of each code, and the least
significant comes first. Byte `b` of `n` holds channels `b`, `b + n`, `b + 2n` and so on, so that
packing shifts whole vectors. A sum over channels does not mind their order.
"""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...errors import require
from ...runtime.rounding import ceil_div
from .. import te
from ..element import FLOATS
from ..te import Expr, Index, Layout, Tensor
from .definition import define
from .elementwise import elementwise
from .window import Window, counts, sources, windows

# How many channels share a byte, by the method that will count their bits.
CHANNELS = {"popcount": 8, "ternary": 8, "lookup": 4}


@elementwise
def not_nan(x: Expr) -> Expr:
    """`x`, on its way to becoming codes. No code stands for NaN, so one stops the run."""
    return te.apply("not_nan", x)


@elementwise
def threshold(x: Expr, flip: Expr, *limits: Expr) -> Expr:
    """How many of the limits `x` reaches, as a code.

    Where codes fall as `x` rises, `flip` reverses its order: a float is multiplied by `flip`, and
    an integer's bits are inverted by it.
    """
    require(limits, "it needs at least one limit")
    key = x * flip if x.dtype in FLOATS else x ^ flip
    reached = [(key >= limit).astype("int32") for limit in limits]
    return functools.reduce(operator.add, reached).astype("uint8")


def _bytes_last(rank: int) -> Layout:
    return Layout.of([0, 1, *range(3, rank), 2])


@define
def pack_codes(codes: Tensor, *, bits: int, length: int, channels: int, digit: int = 1) -> Tensor:
    """(batch, channels, ...) codes of `bits`, as `length` bytes of `channels` digits each."""
    require(codes.dtype == "uint8" and codes.rank >= 2, "it needs uint8 codes, with two axes")
    fits = 0 < channels * digit <= 8 and codes.shape[1] <= length * channels
    require(fits, "the codes do not fit in those bytes")
    digits = ceil_div(bits, digit)

    def byte(n: Index, d: Index, b: Index, *pixel: Index) -> Expr:
        given = [codes.padded([n, b + r * length, *pixel]) for r in range(channels)]

        def of_digit(number: int) -> Expr:
            parts = given
            if digits > 1:
                parts = [(code >> number * digit) & (2**digit - 1) for code in given]
            return functools.reduce(lambda high, low: (high << digit) | low, reversed(parts))

        return te.pick(d, [of_digit(number) for number in range(digits)])

    shape = [codes.shape[0], digits, length, *codes.shape[2:]]
    return te.compute(shape, byte, layout=_bytes_last(len(shape)))


@define
def or_pool(
    packed: Tensor,
    *,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool` of packed codes of one bit."""
    geometry = windows(packed.shape[3:], kernel, strides, dilations, pads, ceil_mode)
    return te.compute(
        [*packed.shape[:3], *counts(geometry)],
        lambda n, d, b, *pixel: te.reduce(
            "or", kernel, lambda *taps: packed.padded([n, d, b, *sources(geometry, pixel, taps)])
        ),
        layout=_bytes_last(packed.rank),
    )


def _most_cut(window: Window) -> tuple[int, int]:
    """How many of a window's taps can lie before the data, and how many after it."""
    pads = (window.span - 1,) * 2 if window.is_same else (window.before, window.after)
    before, after = (min(ceil_div(int(pad), window.dilation), window.kernel) for pad in pads)
    return before, after


def possible_borders(window: Window) -> NDArray[np.bool_]:
    """The sets of taps that fall inside the data, for each count of taps cut off at each end."""
    taps, (before, after) = np.arange(window.kernel), _most_cut(window)
    cuts = np.ndindex(before + 1, after + 1)
    return np.array([(taps >= first) & (taps < window.kernel - last) for first, last in cuts])


def borders(window: Window) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """The different sets of taps that fall inside the data, and which set each position has."""
    starts = np.arange(int(window.count))[:, None] * window.stride - int(window.before)
    read = starts + np.arange(window.kernel) * window.dilation
    is_inside = (read >= 0) & (read < int(window.size))
    inside, kinds = np.unique(is_inside, axis=0, return_inverse=True)
    return inside, kinds.reshape(-1)


def _border_table(window: Window, count: int, any_size: bool) -> Tensor | None:
    """Which border each position has, where `count` of them are told apart."""
    if count <= 1:
        return None
    if not any_size:
        return te.constant(borders(window)[1].astype(np.int32))
    before, after = _most_cut(window)
    require(count == (before + 1) * (after + 1), "the offsets are not those of its borders")

    def kind(position: Index) -> Expr:
        under = -window.source(position, 0)
        over = window.source(position, window.kernel - 1) + 1 - window.size
        first, last = (
            te.clip(te.index_value((reach + window.dilation - 1) // window.dilation), 0, limit)
            for reach, limit in ((under, before), (over, after))
        )
        return (first * (after + 1) + last).astype("int32")

    return te.compute([window.count], kind, name="borders", layout=Layout.of([0]))


def lookups_in_a_byte(digit: int) -> int:
    """How many entries of the table can be added before a byte could overflow."""
    return 255 // (CHANNELS["lookup"] * ((1 << digit) - 1))


@functools.cache
def _differences(digit: int) -> NDArray[np.uint8]:
    """For a byte of four digits and a nibble: the sum of the digits, each inverted by its bit."""
    top, places = 2**digit - 1, np.arange(4)
    digits = (np.arange(16**digit)[:, None, None] >> digit * places) & top
    bits = (np.arange(16)[:, None] >> places) & 1
    return np.asarray(np.sum(digits ^ bits * top, axis=-1), np.uint8)


def _weighted(value: Expr, factors: Sequence[int], position: Index) -> Expr:
    if len(set(factors)) > 1:
        return value * te.constant(np.array(factors, value.dtype))[position]
    return value if factors[0] == 1 else value * factors[0]


class _Counter:
    """The sum, for one result, of each code `a` where a weight's bit is 0 and `~a` where it is 1.

    Digits and planes of weights count by their significance.
    """

    def __init__(
        self,
        data: Tensor,
        weight: Tensor,
        geometry: Sequence[Window],
        digit: int,
        planes: Sequence[int],
    ) -> None:
        self.data, self.weight, self.geometry = data, weight, geometry
        self.digit, self.planes = digit, planes
        digits, self.length = map(int, data.shape[1:3])
        self.kernel = [*map(int, weight.shape[3:])]
        self.places = [2 ** (digit * number) for number in range(digits)]

    def activation(self, at: Sequence[Index], d: Index, b: Index, taps: Sequence[Index]) -> Expr:
        n, _, *pixel = at
        return self.data.padded([n, d, b, *sources(self.geometry, pixel, taps)])

    def by_popcount(self, at: Sequence[Index], is_ternary: bool, dtype: str) -> Expr:
        """Ternary weights are a plane of signs and a plane that masks their zeros."""

        def plane(d: Index, p: Index) -> Expr:
            def term(*steps: Index) -> Expr:
                *taps, b = steps
                bits = self.activation(at, d, b, taps) ^ self.weight[at[1], p, b, *taps]
                if is_ternary:
                    bits &= self.weight[at[1], 1, b, *taps]
                return te.apply("popcount", bits).astype("int32")

            count = te.sum([*self.kernel, self.length], term).astype(dtype)
            return _weighted(_weighted(count, self.places, d), self.planes, p)

        return te.sum([len(self.places), len(self.planes)], plane)

    def by_lookup(self, at: Sequence[Index], dtype: str) -> Expr:
        """The activations choose a row of a table, and each weight's nibble an entry of that row.

        The inner sum is of bytes, and as long as cannot overflow.
        """
        table = te.constant(_differences(self.digit))
        keys, room = te.constant(np.arange(16, dtype=np.uint8)), lookups_in_a_byte(self.digit)
        run = max(n for n in range(1, room + 1) if self.length % n == 0)
        walk, inner = [*self.kernel, self.length // run], [run]
        while walk and walk[-1] * math.prod(inner) <= room:
            inner.insert(0, walk.pop())
        top = (2 ** (self.digit * len(self.places)) - 1) * sum(self.planes)
        is_short = top * CHANNELS["lookup"] * self.length * math.prod(self.kernel) < 2**16

        def part(d: Index, p: Index, *outer: Index) -> Expr:
            def term(*steps: Index) -> Expr:
                *taps, runs, step, entry = *outer, *steps
                b = runs * run + step
                row = te.as_index(self.activation(at, d, b, taps), table.shape[0], checked=False)
                nibble = self.weight[at[1], p, b, *taps]
                return table[row, entry] * te.equal(nibble, keys[entry]).astype("uint8")

            count = te.sum([*inner, 16], term).astype("uint16" if is_short else dtype)
            return _weighted(_weighted(count, self.places, d), self.planes, p)

        return te.sum([len(self.places), len(self.planes), *walk], part).astype(dtype)


@define
def bit_plane_conv(
    data: Tensor,
    weight: Tensor,
    offsets: Tensor,
    *addends: Tensor,
    method: str,
    planes: Sequence[int],
    digit: int = 1,
    factor: int = 1,
    shift: int = 0,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    any_size: bool = False,
) -> Tensor:
    """`(factor * count + offsets + addends) >> shift`, over windows of packed codes.

    The count is of the bits that differ between `data` and `weight`, by their significance, which
    `planes` gives for the weight. With no spatial axes, this is a dense layer. `offsets` is (...,
    outputs), and has either one entry or one for each of `borders` along each spatial axis: with
    `any_size`, for each of `possible_borders`. An addend is (batch, 1, ...).
    """
    require(method in CHANNELS, f"the method must be one of {', '.join(CHANNELS)}")
    widths = (1, 2) if method == "lookup" else (1,)
    require(digit in widths, f"{method} cannot take digits of {digit} bits")
    fits = data.rank == weight.rank == offsets.rank + 2 >= 3 and data.shape[2] == weight.shape[2]
    require(fits and data.dtype == weight.dtype == "uint8", "both operands must be packed alike")
    masks = 1 if method == "ternary" else 0
    require(weight.shape[1] == len(planes) + masks, "each plane needs a factor")
    geometry = windows(data.shape[3:], weight.shape[3:], strides, dilations, pads)
    counter = _Counter(data, weight, geometry, digit, planes)
    tables = [
        _border_table(w, int(n), any_size) for w, n in zip(geometry, offsets.shape, strict=False)
    ]

    def element(*at: Index) -> Expr:
        n, k, *pixel = at
        if method == "lookup":
            count = counter.by_lookup(at, offsets.dtype)
        else:
            count = counter.by_popcount(at, method == "ternary", offsets.dtype)
        kinds = [
            0 if table is None else te.as_index(table[position], extent, checked=False)
            for table, position, extent in zip(tables, pixel, offsets.shape, strict=False)
        ]
        total = count * factor + offsets[*kinds, k]
        for addend in addends:
            total += addend[n, 0, *pixel]
        return total >> shift if shift else total

    return te.compute([data.shape[0], weight.shape[0], *counts(geometry)], element)
