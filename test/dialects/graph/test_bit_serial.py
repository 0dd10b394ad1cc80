"""Relay's bit-serial ops, against their formulas in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import stepwell as sw
from checking import check, random
from stepwell.targets import intrinsics

BITS = st.sampled_from([1, 1, 2, 2, 3, 4, 5, 8])
OTHER_TARGETS = ["x86-64-v2", "rasp4b", "aarch64", "c"]


def numbers(data, weight, bits, unipolar):
    a, u = (x.astype(np.int64) % 2**n for x, n in zip((data, weight), bits, strict=True))
    return a, 2 * u - (2 ** bits[1] - 1) if unipolar else u


def convolved(a, w, strides=(1, 1), pads=(0, 0, 0, 0)):
    padded = np.pad(a, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, :: strides[0], :: strides[1]]
    return np.einsum("nchwrs,kcrs->nkhw", windows, w)


def dense_case(x, data, weight, bits, unipolar, out_dtype="int32"):
    a, w = numbers(data, weight, bits, unipolar)
    named = {"unipolar": unipolar, "out_dtype": out_dtype}
    y = sw.nn.bitserial_dense(x, weight, data_bits=bits[0], weight_bits=bits[1], **named)
    return y, (a @ w.T).astype(out_dtype)


@settings(max_examples=8, phases=[Phase.generate])
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 140), st.integers(3, 6), st.integers(3, 7)),
    outputs=st.integers(1, 70),
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    strides=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    pads=st.tuples(*[st.integers(0, 2)] * 4),
    bits=st.tuples(BITS, BITS),
    flags=st.tuples(*[st.booleans()] * 3),
    out_dtype=st.sampled_from(["int8", "int16", "uint16", "int32", "int64"]),
)
def test_any_convolution(shape, outputs, kernel, strides, pads, bits, flags, out_dtype):
    unipolar, is_nhwc, is_constant = flags
    data, weight = random(shape, "int16"), random((outputs, shape[1], *kernel), "uint32", 1)
    expected = convolved(*numbers(data, weight, bits, unipolar), strides, pads).astype(out_dtype)
    if is_nhwc:
        data, expected = data.transpose(0, 2, 3, 1), expected.transpose(0, 2, 3, 1)
        weight = weight.transpose(2, 3, 1, 0)
    y = sw.nn.bitserial_conv2d(
        sw.var("x", data.shape, "int16"),
        weight if is_constant else sw.var("w", weight.shape, "uint32"),
        strides,
        pads,
        activation_bits=bits[0],
        weight_bits=bits[1],
        data_layout="NHWC" if is_nhwc else "NCHW",
        out_dtype=out_dtype,
        unipolar=unipolar,
    )
    check(y, {"x": data} | ({} if is_constant else {"w": weight}), expected, opt_levels=[2])


def check_extremes(depth, target):
    """Every pairing of all ones, all zeros and noise, so that each counter meets its maximum."""
    data, weight = random((3, depth), "uint8"), random((5, depth), "uint8", 1)
    data[0], data[1], weight[0], weight[1] = 255, 0, 255, 0
    x = sw.var("x", data.shape, "uint8")
    cases = [((1, 1), True), ((2, 2), True), ((3, 1), False), ((8, 8), False)]
    results, expected = zip(*(dense_case(x, data, weight, *case) for case in cases), strict=True)
    check(list(results), {"x": data}, expected, opt_levels=[2], targets=[target])


@pytest.mark.parametrize("depth", [252, 70_001])
def test_counters_never_overflow(depth):
    check_extremes(depth, "host")


@pytest.mark.parametrize("target", OTHER_TARGETS)
def test_counters_never_overflow_on_other_targets(target):
    check_extremes(70_016, target)


def test_the_avx512_intrinsic_in_plain_vectors(monkeypatch):
    """No emulator has `vpopcnt`, but LLVM can give its formula to any CPU."""
    wide = intrinsics.lookup("vpopcnt_32")
    wide = replace(wide, available=lambda target: True, cost=0.1)
    monkeypatch.setitem(intrinsics.INTRINSICS, wide.name, wide)
    monkeypatch.setitem(intrinsics.popcount.METHODS, "popcount", [wide])
    data = random((7, 333), "uint8")
    y, expected = dense_case(
        sw.var("x", data.shape, "uint8"), data, random((37, 333), "uint8", 1), (2, 3), False
    )
    assert "vpopcnt_32" in sw.compile(y).ir("te")
    check(y, {"x": data}, expected, opt_levels=[2])


def test_dense_at_every_level_with_leading_axes():
    data = random((2, 3, 19), "int8")
    y, expected = dense_case(
        sw.var("x", data.shape, "int8"), data, random((6, 19), "int8", 1), (3, 2), True, "int8"
    )
    check(y, {"x": data}, expected)


@pytest.mark.parametrize("target", ["host", "rasp4b"])
def test_a_float_layer_then_a_bit_serial_one_with_a_relu(target):
    image = random((1, 3, 8, 8), "int8") // 32
    first, second = random((32, 3, 3, 3), "int8", 1) // 64, random((32, 32, 3, 3), "uint32", 2)
    x = sw.nn.conv2d(sw.var("x", image.shape), first.astype(np.float32), padding=1)
    x = sw.layout_transform(sw.nn.relu(x), "NCHW", "NHWC").astype("int16")
    x = sw.nn.bitserial_conv2d(x, second.transpose(2, 3, 1, 0), padding=1, data_layout="NHWC")
    hidden = np.maximum(convolved(image.astype(int), first, pads=[1] * 4), 0)
    sums = convolved(*numbers(hidden, second, (1, 1), True), pads=[1] * 4)
    expected = np.maximum(sums, 0).transpose(0, 2, 3, 1).astype(np.int16)
    check(sw.nn.relu(x), {"x": np.float32(image)}, expected, opt_levels=[3], targets=[target])


@pytest.mark.parametrize(("pack_type", "bit_axis"), [("uint8", 0), ("uint32", 2), ("uint64", 3)])
def test_bitpack(pack_type, bit_axis):
    data, size = random((2, 70, 3), "int16"), np.dtype(pack_type).itemsize
    padded = np.pad(data, [(0, 0), (0, -70 % (8 * size)), (0, 0)]).transpose(0, 2, 1)
    planes = [
        np.packbits((padded >> bit) & 1, axis=-1).copy().view(f">u{size}") for bit in range(3)
    ]
    expected = np.stack([plane.transpose(0, 2, 1) for plane in planes], bit_axis).astype(pack_type)
    y = sw.nn.bitpack(sw.var("x", data.shape, "int16"), 3, 1, bit_axis, pack_type)
    check(y, {"x": data}, expected, opt_levels=[0, 2])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"activation_bits": 0}, "activation_bits must be a whole number from 1 to 8"),
        ({"weight_bits": 9}, "weight_bits must be a whole number from 1 to 8"),
        ({"pack_dtype": "float32"}, "pack_dtype must be one of uint8"),
        ({"out_dtype": "float32"}, "out_dtype must be an integer"),
        ({"data_layout": "NHW"}, "data_layout"),
        ({"kernel_layout": "OIHH"}, "kernel_layout"),
        ({"channels": 3}, "channels is 3"),
        ({"data": np.zeros((1, 8, 4, 4), np.float32)}, "the input is float32"),
        ({"weight": np.zeros((2, 1, 1, 3, 3), np.uint8)}, "Give it unpacked"),
    ],
)
def test_nonsense_is_an_error_at_its_line(arguments, words):
    operands = {"data": sw.var("x", (1, 8, 4, 4), "int8"), "weight": np.ones((2, 8, 3, 3), "int8")}
    with pytest.raises(sw.Error, match=rf"test_bit_serial.py:\d+: .*{words}"):
        sw.nn.bitserial_conv2d(**(operands | arguments))
