"""Relay's bit-serial ops, by their formulas. `use-bit-serial` moves them onto bit planes."""

from collections.abc import Sequence

from ...errors import require
from ...runtime.rounding import ceil_div
from .. import te
from ..element import INTEGERS, dtype_name, itemsize
from ..te import Expr, Index, Tensor
from .contractions import check_conv, check_dense
from .definition import define
from .reductions import normal_axis
from .window import counts, sources, windows

MOST_BITS = 8
WORDS = ("uint8", "uint16", "uint32", "uint64")


def _check(tensor: Tensor, role: str, name: str, bits: int) -> None:
    require(tensor.dtype in INTEGERS, f"the {role} is {tensor.dtype}. Cast it to an integer type.")
    fits = type(bits) is int and 1 <= bits <= MOST_BITS
    require(fits, f"{name} must be a whole number from 1 to {MOST_BITS}, not {bits!r}")


def word_type(given: str, name: str) -> str:
    require(given in WORDS, f"{name} must be one of {', '.join(WORDS)}, not {given!r}")
    return given


def sum_type(out_dtype: str) -> str:
    """The type that holds the sum, which then wraps to `out_dtype`."""
    result = dtype_name(out_dtype)
    require(result in INTEGERS, f"out_dtype must be an integer type, not {result}")
    return "int64" if itemsize(result) == 8 else "int32"


def _product(a: Expr, w: Expr, bits: tuple[int, int], unipolar: bool, dtype: str) -> Expr:
    a_mask, w_mask = ((1 << count) - 1 for count in bits)
    a, w = a.astype(dtype) & a_mask, w.astype(dtype) & w_mask
    return a * (2 * w - w_mask if unipolar else w)


@define
def bitpack(
    data: Tensor, *, bits: int = 1, pack_axis: int = 1, bit_axis: int = 2, pack_type: str = "uint32"
) -> Tensor:
    """`pack_axis` shrinks to words, and a new axis of `bits` planes stands at `bit_axis`.

    Plane 0 holds the least significant bits. A word's first element is its most significant bit,
    and a last word that is not full ends in zeros.
    """
    _check(data, "input", "bits", bits)
    width = 8 * itemsize(word_type(pack_type, "pack_type"))
    packed, planes = normal_axis(pack_axis, data.rank), normal_axis(bit_axis, data.rank + 1)
    shape = list(data.shape)
    shape[packed] = ceil_div(shape[packed], width)

    def word(*indices: Index) -> Expr:
        i, plane = [*indices[:planes], *indices[planes + 1 :]], indices[planes]

        def bit(r: Index) -> Expr:
            value = data.padded([*i[:packed], i[packed] * width + r, *i[packed + 1 :]])
            return ((value.astype(pack_type) >> plane) & 1) << (width - 1 - r)

        return te.reduce("or", width, bit)

    return te.compute([*shape[:planes], bits, *shape[planes:]], word)


@define
def bitserial_conv2d(
    data: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    activation_bits: int = 1,
    weight_bits: int = 1,
    unipolar: bool = True,
    out_dtype: str = "int16",
) -> Tensor:
    """`conv` of the operands' low bits. With `unipolar`, each bit of a weight means -1 or +1."""
    _check(data, "input", "activation_bits", activation_bits)
    _check(weight, "weight", "weight_bits", weight_bits)
    require(data.rank == 4, "the input needs 4 axes")
    check_conv(data.shape, weight.shape, 1)
    geometry = windows(data.shape[2:], weight.shape[2:], strides, (), pads)
    bits, exact = (activation_bits, weight_bits), sum_type(out_dtype)

    def element(n: Index, k: Index, *pixel: Index) -> Expr:
        def term(c: Index, *taps: Index) -> Expr:
            value = data.padded([n, c, *sources(geometry, pixel, taps)])
            return _product(value, weight[k, c, *taps], bits, unipolar, exact)

        return te.sum(weight.shape[1:], term).astype(out_dtype)

    return te.compute([data.shape[0], weight.shape[0], *counts(geometry)], element)


@define
def bitserial_dense(
    data: Tensor,
    weight: Tensor,
    *,
    data_bits: int = 1,
    weight_bits: int = 1,
    unipolar: bool = True,
    out_dtype: str = "int16",
) -> Tensor:
    """`dense` of the operands' low bits. With `unipolar`, each bit of a weight means -1 or +1."""
    _check(data, "input", "data_bits", data_bits)
    _check(weight, "weight", "weight_bits", weight_bits)
    check_dense(data, weight)
    units, depth = weight.shape
    bits, exact = (data_bits, weight_bits), sum_type(out_dtype)
    return te.compute(
        [*data.shape[:-1], units],
        lambda *i: te.sum(
            depth, lambda k: _product(data[*i[:-1], k], weight[i[-1], k], bits, unipolar, exact)
        ).astype(out_dtype),
    )
