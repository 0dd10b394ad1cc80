"""Sums of products: convolution, dense layers and batched matrix products."""

from collections.abc import Callable, Sequence

from ...errors import Error, require
from ...runtime.extents import Size, same
from .. import te
from ..element import FLOATS, INTEGERS, dtype_name, itemsize
from ..te import Expr, Index, Tensor
from .definition import define
from .elementwise import broadcast_indices, broadcast_shape
from .window import counts, sources, windows


def dot(
    extents: Sequence[Size],
    factors: Callable[..., tuple[Expr, Expr]],
    left: Tensor,
    right: Tensor,
    out_dtype: str,
    bounds: tuple[Index, Index] | None = None,
) -> Expr:
    """A sum of products, exact in int32 for narrow integers and in float32 for float16."""
    require("bool" not in (left.dtype, right.dtype), "the operands must be numbers")
    is_float = left.dtype in FLOATS
    # With `out_dtype`, floats may meet float16 weights, and integers those of the result's type.
    partners = ("float16",) if is_float else (*INTEGERS, out_dtype)
    if left.dtype != right.dtype and not (out_dtype and right.dtype in partners):
        raise Error(
            f"the operands are {left.dtype} and {right.dtype}. Cast one to the other's type."
        )
    result = dtype_name(out_dtype or left.dtype)
    if is_float:
        exact = "float64" if "float64" in (left.dtype, result) else "float32"
    else:
        exact = result if itemsize(result) >= 4 or result in FLOATS else "int32"

    def term(*taps: Index) -> Expr:
        a, b = factors(*taps)
        return a.astype(exact) * b.astype(exact)

    return te.sum(extents, term, bounds=bounds).astype(result)


def check_conv(data: Sequence[Size], weight: Sequence[Size], groups: int) -> None:
    fits = len(data) == len(weight) >= 3
    require(fits, "the input and the weight need the same rank, of at least 3")
    outputs, depth, channels = int(weight[0]), int(weight[1]), data[1]
    splits = type(groups) is int and groups > 0 and outputs % groups == 0
    require(splits, f"{outputs} output channels do not split into {groups} groups")
    if channels != depth * groups:
        meant = channels // depth if depth and same(channels % depth, 0) else 0
        is_likely = isinstance(meant, int) and meant and outputs % meant == 0
        hint = f" Was groups={meant} meant?" if is_likely else ""
        raise Error(
            f"the input has {channels} channels, but the weight ({'x'.join(map(str, weight))}, "
            f"groups={groups}) expects {depth * groups}.{hint}"
        )


def check_dense(data: Tensor, weight: Tensor) -> None:
    require(data.rank >= 1 and weight.rank == 2, "the input needs an axis, and the weight two")
    given, depth = data.shape[-1], weight.shape[1]
    require(given == depth, f"the input has {given} features, but the weight expects {depth}")


@define
def conv(
    data: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    groups: int = 1,
    pad_value: float = 0,
    out_dtype: str = "",
) -> Tensor:
    """N-d convolution of (batch, channels, ...) by (outputs, channels / groups, ...)."""
    check_conv(data.shape, weight.shape, groups)
    outputs, depth, *kernel = map(int, weight.shape)
    geometry = windows(data.shape[2:], kernel, strides, dilations, pads)

    def element(n: Index, k: Index, *pixel: Index) -> Expr:
        def factors(c: Index, *taps: Index) -> tuple[Expr, Expr]:
            group = k // max(outputs // groups, 1)
            channel = group * depth + c
            value = data.padded([n, channel, *sources(geometry, pixel, taps)], pad_value)
            return value, weight[k, c, *taps]

        return dot([depth, *kernel], factors, data, weight, out_dtype)

    return te.compute([data.shape[0], outputs, *counts(geometry)], element)


@define
def dense(data: Tensor, weight: Tensor, *, out_dtype: str = "") -> Tensor:
    """(..., depth) by (units, depth): `data @ weight.T`."""
    check_dense(data, weight)
    units, depth = weight.shape
    return te.compute(
        [*data.shape[:-1], units],
        lambda *i: dot(
            [depth], lambda k: (data[*i[:-1], k], weight[i[-1], k]), data, weight, out_dtype
        ),
    )


@define
def matmul(a: Tensor, b: Tensor, *, out_dtype: str = "") -> Tensor:
    """(..., rows, depth) by (..., depth, columns). The leading axes broadcast."""
    require(a.rank >= 2 and b.rank >= 2, "both operands need at least two axes")
    (rows, depth), (other, columns) = a.shape[-2:], b.shape[-2:]
    require(depth == other, f"the first has {depth} columns, but the second has {other} rows")
    outer = broadcast_shape(a.shape[:-2], b.shape[:-2])

    def element(*indices: Index) -> Expr:
        *batch, i, j = indices
        left, right = (broadcast_indices(x.shape[:-2], batch, outer) for x in (a, b))
        return dot([depth], lambda k: (a[*left, i, k], b[*right, k, j]), a, b, out_dtype)

    return te.compute([*outer, rows, columns], element)
