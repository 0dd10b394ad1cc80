"""Integer layers are exact on every target, whatever form their operands are given."""

import numpy as np
import pytest
from portable import pretended

import stepwell as sw
from checking import assert_same, random, skip_unless_runnable
from stepwell.dialects.graph.contractions import conv, dense, matmul
from stepwell.dialects.graph.quantisation import centre


def convolved(x, w, stride=1, pad=0, dilation=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    spans = [(k - 1) * dilation + 1 for k in w.shape[2:]]
    patches = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    patches = patches[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxrs,kcrs->nkyx", *pair) for pair in parts], 1)


class Layers:
    """Many layers as one model, since a compile and a start of qemu cost more than a layer."""

    def __init__(self, seed):
        self.rng, self.feeds, self.outputs, self.expected = np.random.default_rng(seed), {}, [], []

    def codes(self, shape, dtype):
        """The first two slices hold the type's extremes, so that their sums are the largest."""
        array, ends = random(shape, dtype, self.rng.integers(1 << 30)), np.iinfo(dtype)
        array[:1], array[1:2] = ends.max, ends.min
        return array

    def value(self, array, is_input):
        if not is_input:
            return sw.const(array)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return sw.var(name, array.shape, array.dtype)

    def operand(self, shape, dtype, zero, is_input, zero_is_input=False):
        array, zero = self.codes(shape, dtype), np.array(zero, dtype)
        value = centre(self.value(array, is_input), self.value(zero, zero_is_input))
        return value, array.astype(np.int64) - zero

    def add(self, value, expected):
        self.outputs.append(value)
        self.expected.append(expected.astype(value.dtype))

    def conv(self, data, weight, stride=1, pad=0, dilation=1, groups=1):
        (x, a), (w, b) = data, weight
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
        value = conv(x, w, groups=groups, out_dtype="int32", **window)
        self.add(value, convolved(a, b, stride, pad, dilation, groups))

    def dense(self, data, weight):
        self.add(dense(data[0], weight[0], out_dtype="int32"), data[1] @ weight[1].T)

    def matmul(self, data, weight):
        self.add(matmul(data[0], weight[0], out_dtype="int32"), data[1] @ weight[1])

    def check(self, target):
        model = sw.compile(self.outputs, target=target)
        assert_same(model.run(self.feeds), self.expected)
        return model


def usual_layers():
    layers = Layers(0)
    of = layers.operand
    layers.dense(of((3, 4099), "uint8", 0, True), of((17, 4099), "int8", 0, False))
    layers.dense(of((2, 2048), "int8", 127, True), of((4, 2048), "uint8", 255, False))
    layers.conv(of((2, 32, 3, 3), "uint8", 255, True), of((8, 32, 3, 3), "int8", 0, False), pad=1)
    layers.conv(of((2, 3, 7, 7), "int8", -3, True), of((8, 3, 3, 3), "int8", 0, False), 2, 1)
    layers.matmul(of((3, 20), "uint8", 200, True, True), of((20, 8), "int8", 0, False))
    return layers


def unusual_layers():
    layers = Layers(1)
    of, each = layers.operand, np.arange(8) * 36
    data = of((2, 16, 4, 4), "uint8", 77, True)
    layers.conv(data, of((16, 1, 3, 3), "uint8", 3, False), pad=1, groups=16)
    layers.conv(data, of((12, 8, 1, 1), "int8", 0, False), groups=2)
    layers.conv(data, of((8, 16, 2, 2), "uint8", each.reshape(8, 1, 1, 1), False), pad=1)
    layers.conv(data, of((8, 16, 1, 1), "int8", 0, True))
    layers.conv(of((2, 5, 4, 4), "uint8", 9, True), of((4, 5, 2, 2), "int8", 0, False), 1, 1, 2)
    layers.conv(
        of((1, 16, 2, 2), "uint8", 9, True, True), of((4, 16, 3, 3), "int8", 0, False), 1, 1
    )
    layers.conv(of((1, 2, 1, 1), "uint8", 9, True), of((8, 2, 1, 1), "int8", 0, False), 3, 2)
    layers.dense(of((2, 40), "uint16", 65535, True), of((8, 40), "int8", 0, False))
    layers.dense(of((2, 16), "uint8", 5, True), of((8, 16), "uint8", each[:, None], True, True))
    rows = of((2, 8, 16), "uint8", each[:, None], True, True)
    layers.matmul(rows, of((2, 16, 8), "uint8", each, True, True))
    return layers


def narrow_groups():
    """Fewer outputs in a group than an instruction has lanes, or one more than it has."""
    layers = Layers(2)
    of = layers.operand
    for depth, width, kernel in (4, 4, 3), (8, 2, 1), (16, 1, 1), (4, 6, 1), (4, 17, 1):
        weight = of((3 * width, depth, kernel, kernel), "int8", 0, False)
        layers.conv(of((1, 3 * depth, 4, 5), "uint8", 7, True), weight, pad=kernel // 2, groups=3)
    return layers


@pytest.mark.parametrize("layers", [usual_layers, narrow_groups])
@pytest.mark.parametrize(
    "target", ["host", "x86-64-v2", "aarch64", "rasp5", "neoverse-v1", "armv7", "c"]
)
def test_extreme_operands_zero_points_and_groups(target, layers):
    skip_unless_runnable(target)
    layers().check(target)


@pytest.mark.parametrize("target", ["host", "neoverse-v1"])
def test_groups_and_operands_known_only_at_run_time(target):
    skip_unless_runnable(target)
    unusual_layers().check(target)


@pytest.mark.parametrize(
    ("width", "features", "name"),
    [
        (64, ["avx512bw", "avx512vnni"], "vpdpbusd512"),
        (32, ["avx2", "avxvnni"], "vpdpbusd256"),
        (64, ["avx512bw"], "pmaddwd512"),
    ],
)
@pytest.mark.host_only
def test_instructions_that_no_emulator_has(monkeypatch, width, features, name):
    target = pretended(monkeypatch, width, *features)
    for layers in usual_layers(), narrow_groups():
        assert name in layers.check(target).ir("te")


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v2", "pmaddwd"),
        ("x86-64-v4", "vpmaddwd"),
        ("cascadelake", "vpdpbusd"),
        ("aarch64", "smlal"),
        ("rasp5", "\tsdot"),
        ("neoverse-v1", "\tsdot"),
        ("armv7", "vmlal.s16"),
    ],
)
def test_the_builders_layers_take_the_targets_instruction(target, instruction):
    layer = sw.nn.dense(sw.var("x", (2, 64), "int8"), sw.const(random((16, 64), "int8")))
    assert instruction in sw.compile(layer, target=target).ir("asm")


@pytest.mark.parametrize(("target", "encoding"), [("alderlake", "{vex}"), ("cascadelake", "")])
def test_llvm_selects_vnni_at_both_widths(target, encoding):
    """A CPU with AVX-VNNI and no AVX-512 has these instructions only in their VEX form."""
    weight = sw.const(random((16, 64), "int8"))
    inputs = [sw.var(dtype, (2, 64), dtype) for dtype in ("uint8", "int16")]
    layers = [sw.nn.dense(x, weight, out_dtype="int32") for x in inputs]
    lines = sw.compile(layers, target=target).ir("asm").splitlines()
    used = {line.partition("\tvpdp")[0].strip() for line in lines if "vpdp" in line}
    assert used == {encoding}
    assert all(any(name in line for line in lines) for name in ("vpdpbusd", "vpdpwssd"))


@pytest.mark.parametrize("out_dtype", ["int8", "int16", "int32", "int64"])
def test_sums_wrap_to_the_result_type(out_dtype):
    x, w = random((1, 16, 3, 3), "int8"), random((8, 16, 3, 3), "int8", 1)
    layer = sw.nn.conv2d(sw.var("x", x.shape, "int8"), sw.const(w), padding=1, out_dtype=out_dtype)
    expected = convolved(x.astype(np.int64), w.astype(np.int64), pad=1).astype(out_dtype)
    np.testing.assert_array_equal(sw.compile(layer)(x), expected, strict=True)


@pytest.mark.parametrize(("channels", "tile"), [(112, 4), (128, 2)])
def test_winograd_is_exact_up_to_its_limits(channels, tile):
    """With 128 channels of extremes, F(4,3) would lose the sums' high bits."""
    layers = Layers(2)
    data = layers.operand((2, channels, 7, 8), "uint8", 0, True)
    layers.conv(data, layers.operand((32, channels, 3, 3), "int8", 0, False), pad=1)
    skip_unless_runnable("x86-64-v2")
    assert f"tile = {tile}" in layers.check("x86-64-v2").ir("graph")


@pytest.mark.host_only
@pytest.mark.parametrize(("largest", "instruction"), [(64, "pmaddubsw256"), (65, "pmaddwd256")])
def test_only_weights_of_half_the_range_are_added_in_16_bits(largest, instruction):
    skip_unless_runnable("x86-64-v3")
    data, weight = np.full((7, 70), 255, "uint8"), np.full((19, 70), largest, "int8")
    weight[::2] *= -1
    layer = sw.nn.dense(sw.var("x", data.shape, "uint8"), weight, out_dtype="int32")
    model = sw.compile(layer, target="x86-64-v3")
    assert instruction in model.ir("te")
    np.testing.assert_array_equal(model(data), np.int32(data) @ weight.T)
