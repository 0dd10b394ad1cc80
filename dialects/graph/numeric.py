"""Elementwise ops that take more than one primitive."""

import math
from collections.abc import Sequence

from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size
from .. import te
from ..element import INTEGERS, SIGNED, dtype_name, itemsize, limits
from ..short_floats import BFLOAT16_BITS, widened
from ..te import Expr, Index, Tensor
from .definition import define
from .elementwise import broadcast_load, broadcast_shape, elementwise

_QUIET = 0x40  # The bit that makes a bfloat16 a quiet NaN.


@elementwise
def sign(x: Expr) -> Expr:
    """-1, 0 or 1. NaN stays NaN."""
    if x.dtype.startswith("uint"):
        return te.minimum(x, 1)
    return te.select(x > 0, 1, te.select(x < 0, te.const(-1, x.dtype), x))


@elementwise
def bitcast(x: Expr, *, dtype: str) -> Expr:
    """The same bits as another type of the same width. A bool is a byte."""
    x = x.astype("uint8") if x.dtype == "bool" else x
    if dtype_name(dtype) == "bool":
        return te.apply("bitcast", x, dtype="uint8").astype("bool")
    return te.apply("bitcast", x, dtype=dtype_name(dtype))


@elementwise
def from_bfloat16(bits: Expr) -> Expr:
    """The float32 whose upper half is these bits."""
    require(bits.dtype == BFLOAT16_BITS, f"the bits of a bfloat16 must be {BFLOAT16_BITS}")
    return widened(bits)


@elementwise
def to_bfloat16(x: Expr) -> Expr:
    """The bits of the nearest bfloat16. A tie goes to the even one, and NaN stays NaN."""
    require(x.dtype == "float32", "the input must be float32. Cast it first.")
    bits = te.apply("bitcast", x, dtype="uint32")
    nearest = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return te.select(te.equal(x, x), nearest, (bits >> 16) | _QUIET).astype(BFLOAT16_BITS)


@define
def integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, so it wraps as products do. With a negative exponent, the result truncates."""
    require(base.dtype in INTEGERS and exponent.dtype in INTEGERS, "the operands must be integers")
    shape = broadcast_shape(base.shape, exponent.shape)

    def element(*i: Index) -> Expr:
        x, n = (broadcast_load(t, i, shape) for t in (base, exponent))

        def step(state: Sequence[Expr], bit: Index) -> list[Expr]:
            total, square = state
            is_set = ((n >> bit) & 1).astype("bool")
            return [te.select(is_set, total * square, total), square * square]

        power = te.fold(8 * itemsize(n.dtype), [te.const(1, x.dtype), x], step)[0]
        if n.dtype not in SIGNED:
            return power
        return te.select((n < 0) & ~te.equal(abs(x), 1), 0, power)

    return te.compute(shape, element)


@define
def arange(*, count: Size, dtype: str = "int64") -> Tensor:
    """0, 1, ... up to `count`."""
    return te.compute([count], lambda i: te.index_value(i, dtype_name(dtype)))


@define
def extents(*, sizes: Sequence[Size], shape: Sequence[int], dtype: str = "int64") -> Tensor:
    """A small tensor of these sizes, in row-major order. Only a call decides some of them."""
    require(sizes and len(sizes) == math.prod(shape), "it needs a size for each element")
    if dtype in INTEGERS and itemsize(dtype) < 8:
        low, high = map(int, limits(dtype))
        for size in sizes:
            message = f"{size} is not a value of type {dtype}"
            demand(size >= low, message)
            demand(size <= high, message)
    values = [te.index_value(size).astype(dtype) for size in sizes]
    return te.compute(shape, lambda *i: te.pick(te.ravel(i, shape), values))
