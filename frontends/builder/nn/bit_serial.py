"""Layers on the low bits of integers, with Relay's arguments."""

from typing import Any

import numpy as np

from ....dialects.element import dtype_name, itemsize
from ....dialects.graph import Value, bit_serial
from ....dialects.graph.reductions import sum_
from ....errors import require
from ....runtime.extents import Size
from ....runtime.rounding import ceil_div
from ...common.arranging import move_axis, positions, reshape
from ..calls import Numbers, Operand, expression, op, whole_number
from ..shaping import reordered
from .contractions import filters
from .windows import Padding, pads, steps

# Where Relay's kernels have the planes of a packed weight. For HWIO, ARM's and x86's differ.
_BIT_AXES = {"OIHW": (0,), "HWIO": (2, 4), "OI": (1,)}


@op
def bitpack(
    data: Operand,
    bits: int = 1,
    pack_axis: int = 1,
    bit_axis: int = 2,
    pack_type: Any = "uint32",
    name: str = "BitPack",
) -> Value:
    """The low `bits` of each element, as planes of words. `name` has no effect."""
    return bit_serial.bitpack(
        expression(data),
        bits=whole_number(bits, "bits"),
        pack_axis=whole_number(pack_axis, "pack_axis"),
        bit_axis=whole_number(bit_axis, "bit_axis"),
        pack_type=dtype_name(pack_type),
    )


def _unpacked(weight: Operand, layout: str, depth: Size, bits: int) -> Operand:
    """A weight with an axis more than its layout comes from `bitpack`. This gives its low bits.

    For a constant that is done while compiling, and it is then packed as suits the target.
    """
    if len(getattr(weight, "shape", ())) != len(layout) + 1:
        return weight
    packed, bits = expression(weight), whole_number(bits, "weight_bits")
    require(layout in _BIT_AXES, f"a packed weight must be OIHW or HWIO, not {layout}")
    width = 8 * itemsize(bit_serial.word_type(packed.dtype, "the type of a packed weight"))
    axis, words = layout.index("I"), ceil_div(int(depth), width)
    readings = [move_axis(packed, bit_axis, 0) for bit_axis in _BIT_AXES[layout]]
    fitting = [each for each in readings if (each.shape[0], each.shape[1 + axis]) == (bits, words)]
    places = " or ".join(map(str, _BIT_AXES[layout]))
    advice = f"Give it unpacked, or use `bitpack` with {bits=}, pack_axis={axis}, bit_axis={places}"
    require(fitting, f"the packed weight {packed!r} does not fit {depth} channels. {advice}.")
    is_clear = len(fitting) == 1 or bits == 1
    require(is_clear, f"either of two axes of {packed!r} may hold the bits. Give it unpacked.")
    planes = move_axis(fitting[0], 1 + axis, -1)
    digits = (planes[..., None] >> np.arange(width, dtype=packed.dtype)[::-1]) & 1
    whole = sum_(digits.astype("uint8") << positions(bits, planes.rank).astype("uint8"), axes=[0])
    channels = reshape(whole, [*whole.shape[:-2], words * width])[..., :depth]
    return move_axis(channels, -1, axis)


@op
def bitserial_conv2d(
    data: Operand,
    weight: Operand,
    strides: Numbers = (1, 1),
    padding: Padding = (0, 0),
    channels: int | None = None,
    kernel_size: Numbers | None = None,
    activation_bits: int = 1,
    weight_bits: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    pack_dtype: Any = "uint32",
    out_dtype: Any = "int16",
    unipolar: bool = True,
) -> Value:
    """A convolution of the operands' low bits. With `unipolar`, a weight's bits mean -1 or +1.

    `kernel_layout` defaults to HWIO for NHWC data, and otherwise to OIHW. `pack_dtype` never
    changes the result, so the compiler packs as suits the target.
    """
    bit_serial.word_type(dtype_name(pack_dtype), "pack_dtype")
    x = reordered(expression(data), data_layout, "NCHW", "data_layout")
    layout = kernel_layout or ("HWIO" if data_layout == "NHWC" else "OIHW")
    extents = None if channels is None else (channels, x.shape[1])
    if kernel_size is None and not hasattr(weight, "shape"):
        kernel_size = (3, 3)
    weight = _unpacked(weight, layout, x.shape[1], weight_bits)
    w = filters(weight, x.dtype, layout, "OIHW", extents, kernel_size)
    message = f"channels is {channels}, but the weight, read as {layout}, has {w.shape[0]}"
    require(channels in (None, w.shape[0]), message)
    y = bit_serial.bitserial_conv2d(
        x,
        w,
        strides=steps(strides, "strides", 2),
        pads=pads(padding, 2),
        activation_bits=whole_number(activation_bits, "activation_bits"),
        weight_bits=whole_number(weight_bits, "weight_bits"),
        unipolar=bool(unipolar),
        out_dtype=dtype_name(out_dtype),
    )
    return reordered(y, "NCHW", data_layout, "data_layout")


@op
def bitserial_dense(
    data: Operand,
    weight: Operand,
    units: int | None = None,
    data_bits: int = 1,
    weight_bits: int = 1,
    pack_dtype: Any = "uint32",
    out_dtype: Any = "int16",
    unipolar: bool = True,
) -> Value:
    """`data @ weight.T` on the operands' low bits, which are read as in `bitserial_conv2d`."""
    bit_serial.word_type(dtype_name(pack_dtype), "pack_dtype")
    x = expression(data)
    shape = None if units is None else [units, *x.shape[-1:]]
    y = bit_serial.bitserial_dense(
        x,
        expression(_unpacked(weight, "OI", x.shape[-1], weight_bits), x.dtype, shape),
        data_bits=whole_number(data_bits, "data_bits"),
        weight_bits=whole_number(weight_bits, "weight_bits"),
        unipolar=bool(unipolar),
        out_dtype=dtype_name(out_dtype),
    )
    require(units in (None, y.shape[-1]), f"units is {units}, but the weight has {y.shape[-1]}")
    return y
