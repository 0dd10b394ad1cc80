"""Elementwise ops that take more than one primitive."""

from collections.abc import Sequence

from ...errors import require
from .. import te
from ..element import INTEGERS, SIGNED, dtype_name, itemsize
from ..te import Expr, Index, Tensor
from .definition import define
from .elementwise import broadcast_indices, broadcast_shape, elementwise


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


@define
def integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, so it wraps as products do. With a negative exponent, the result truncates."""
    require(base.dtype in INTEGERS and exponent.dtype in INTEGERS, "the operands must be integers")

    def element(*i: Index) -> Expr:
        x, n = (t[broadcast_indices(t.shape, i)] for t in (base, exponent))

        def step(state: Sequence[Expr], bit: Index) -> list[Expr]:
            product, square = state
            is_set = ((n >> bit) & 1).astype("bool")
            return [te.select(is_set, product * square, product), square * square]

        power = te.fold(8 * itemsize(n.dtype), [te.const(1, x.dtype), x], step)[0]
        if n.dtype not in SIGNED:
            return power
        return te.select((n < 0) & ~te.equal(abs(x), 1), 0, power)

    return te.compute(broadcast_shape(base.shape, exponent.shape), element)


@define
def arange(*, count: int, dtype: str = "int64") -> Tensor:
    """0, 1, ... up to `count`."""
    return te.compute([count], lambda i: te.index_value(i, dtype_name(dtype)))
