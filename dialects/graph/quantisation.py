"""Between real numbers and the integers that stand for them: `real = (code - zero_point) * scale`.

Scales and zero points broadcast against the data, so one for each channel is a matter of shape.
"""

from collections.abc import Sequence

from ...errors import require
from ...runtime.rounding import ceil_div
from .. import te
from ..element import FLOATS, INTEGERS, dtype_name, itemsize, limits
from ..te import Expr, Index, Tensor
from ..te.layout import Layout
from .definition import define
from .elementwise import elementwise, require_float
from .reductions import normal_axis

# Two products of a byte with weights up to this size add up within 16 bits.
HALF_RANGE = 64
# A float32 of this size has no bits below the point, so adding it rounds half to even, and leaves
# the whole number in the low bits of the sum.
ROUNDER = 1.5 * 2**23
LARGEST_WHOLE = 2**22


def code_range(dtype: str, low: int | None, high: int | None) -> tuple[int, int]:
    """The least and the greatest code: the type's own, unless they are given."""
    least, greatest = limits(dtype)
    require(dtype in INTEGERS or None not in (low, high), f"codes in {dtype} need low and high")
    first = int(least if low is None else low)
    last = int(greatest if high is None else high)
    require(least <= first <= last <= greatest, f"{dtype} cannot hold codes {first} to {last}")
    return first, last


def encode(steps: Expr, zero_point: Expr, low: int | None, high: int | None) -> Expr:
    """`round(steps) + zero_point`, half to even, kept within the codes. NaN gives the least.

    The codes have the zero point's type. float32 serves an op fused after this one.
    """
    dtype = zero_point.dtype
    fits = dtype == "float32" or (dtype in INTEGERS and itemsize(dtype) <= 4)
    require(fits, f"codes cannot be {dtype}")
    is_short = (itemsize(dtype) <= 2 or dtype == "float32") and steps.dtype != "float64"
    steps = steps.astype("float32" if is_short else "float64")
    offset = zero_point.astype(steps.dtype)
    first, last = (end - offset for end in code_range(dtype, low, high))
    steps = te.select(first < steps, steps, first)
    steps = te.select(steps < last, steps, last)
    if not is_short:
        return (te.apply("round", steps) + offset).astype(dtype)
    if dtype == "float32":
        return steps + ROUNDER - (ROUNDER - offset)
    bits = te.apply("bitcast", steps + ROUNDER, dtype="int32")
    return (bits + zero_point.astype("int32")).astype(dtype)


@elementwise
def quantise(
    x: Expr, scale: Expr, zero_point: Expr, *, low: int | None = None, high: int | None = None
) -> Expr:
    """`round(x / scale) + zero_point`, in the zero point's type, from `low` to `high`."""
    require_float(x)
    return encode(x / scale, zero_point, low, high)


def _real(codes: Expr, scale: Expr, zero_point: Expr) -> Expr:
    """`(codes - zero_point) * scale`, in the scale's type."""
    fits = codes.dtype in INTEGERS and scale.dtype in FLOATS
    require(fits, "it needs integers and a float scale")
    require(codes.dtype == zero_point.dtype, "the codes and the zero point need one type")
    exact = "int32" if itemsize(codes.dtype) <= 2 else "int64"
    steps = codes.astype(exact) - zero_point.astype(exact)
    return (steps.astype(te.widen(scale).dtype) * te.widen(scale)).astype(scale.dtype)


dequantise = elementwise(_real, "dequantise")


@define
def dequantise_blocks(
    codes: Tensor, scales: Tensor, zero_points: Tensor, *, axis: int, block: int
) -> Tensor:
    """`dequantise`, with a scale for each `block` along an axis. One zero point may serve all."""
    axis = normal_axis(axis, codes.rank)
    require(block > 0, f"a block cannot have {block} elements")
    wanted = (*codes.shape[:axis], ceil_div(codes.shape[axis], block), *codes.shape[axis + 1 :])
    fits = scales.shape == wanted and zero_points.shape in (wanted, ())
    require(fits, f"blocks of {block} need scales and zero points of shape {wanted}")

    def element(*i: Index) -> Expr:
        own = (*i[:axis], i[axis] // block, *i[axis + 1 :])
        return _real(codes[i], scales[own], zero_points[own[: zero_points.rank]])

    return te.compute(codes.shape, element)


@elementwise
def requantise(
    steps: Expr, zero_point: Expr, *, low: int | None = None, high: int | None = None
) -> Expr:
    """`quantise` with a scale of 1: the division is already folded into what comes before."""
    require_float(steps)
    return encode(steps, zero_point, low, high)


@elementwise
def rescale(x: Expr, multiplier: Expr, shift: Expr, *, twice: bool = True) -> Expr:
    """`x * multiplier / 2**(31 + shift)` in int32, with ties away from zero.

    If it rounds `twice`, as gemmlowp does, the first 31 bits go first, with ties rounding up.
    """
    require(x.dtype == multiplier.dtype == shift.dtype == "int32", "the operands must be int32")
    wide = x.astype("int64") * multiplier.astype("int64")
    if not twice:
        return _halved(wide, shift.astype("int64") + 31).astype("int32")
    return _halved(((wide + 2**30) >> 31).astype("int32"), shift)


def _halved(x: Expr, times: Expr) -> Expr:
    mask = (te.const(1, x.dtype) << times) - 1
    return (x >> times) + ((x & mask) > (mask >> 1) + (x < 0).astype(x.dtype)).astype(x.dtype)


@elementwise
def centre(codes: Expr, zero_point: Expr, *, dtype: str = "") -> Expr:
    """`codes - zero_point`, by default in a signed type of twice the width."""
    require(codes.dtype in INTEGERS, "the codes must be integers")
    require(codes.dtype == zero_point.dtype, "the codes and the zero point need one type")
    require(dtype or itemsize(codes.dtype) <= 2, "the codes must have 8 or 16 bits")
    exact = dtype_name(dtype or f"int{16 * itemsize(codes.dtype)}")
    return codes.astype(exact) - zero_point.astype(exact)


@elementwise
def whole(x: Expr) -> Expr:
    """A whole float32 below 2**22 in size, as an int32. It is quicker than a saturating cast."""
    require(x.dtype == "float32", "the input must be float32")
    origin = te.apply("bitcast", te.const(ROUNDER, "float32"), dtype="int32")
    return te.apply("bitcast", x + ROUNDER, dtype="int32") - origin


@define
def arrange(data: Tensor, *, order: Sequence[int]) -> Tensor:
    """The same tensor, with its axes in this order in memory."""
    return te.compute(data.shape, lambda *i: data[i], layout=Layout.of(order))


@elementwise
def half_range(x: Expr) -> Expr:
    """Integers that are known to lie within `HALF_RANGE` of 0. Nothing checks that."""
    return te.apply("half_range", x)
