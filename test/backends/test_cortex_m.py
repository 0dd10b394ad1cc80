"""Objects for Cortex-M: what they compute under qemu, what they need, and how little they take."""

import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from exported import EXPECTED_BY_C, X, calling_c

import stepwell as sw
from checking import check, random, skip_unless_runnable
from stepwell.dialects.graph.contractions import conv
from stepwell.dialects.graph.quantisation import dequantise, quantise
from stepwell.passes.te.fuse_rows import runs
from stepwell.passes.te.fuse_rows.memory import Memory
from stepwell.runtime.elf import Elf

sys.path.append(str(Path(__file__).parents[2] / "examples" / "cortex_m"))
import firmware

pytestmark = pytest.mark.host_only
SCALE = np.float32(2**-4)


@pytest.fixture(params=["cortex-m4", "cortex-m55"])
def target(request):
    skip_unless_runnable(request.param)
    return request.param


def layer(codes, weight, **window):
    """On a grid of powers of two, so that floats give the exact result."""
    scale, zero = sw.const(SCALE), sw.const(np.int8(-3))
    sums = conv(dequantise(codes, scale, zero), weight / np.float32(256), **window)
    return quantise(sw.nn.relu(sums), scale, zero)


def layer_in_numpy(codes, weight, pads=(0,), groups=1):
    steps = np.pad(codes[0].astype(int) + 3, [(0, 0), *[(pads[0],) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(steps, weight.shape[2:], (1, 2))
    formula = "chwrs,kcrs->khw" if groups == 1 else "khwrs,kcrs->khw"
    sums = np.einsum(formula, windows, weight.astype(int))
    return (np.rint(np.maximum(sums, 0) / 256) - 3).clip(-128, 127).astype(np.int8)[None]


def spotter(channels=16, size=(21, 9)):
    """A first layer, then two depthwise ones with a pointwise one after each; and its result."""
    data = random((1, 1, *size), "int8")
    shapes = [(channels, 1, 3, 3), *[(channels, 1, 3, 3), (channels, channels, 1, 1)] * 2]
    value, expected = sw.var("x", data.shape, "int8"), data
    for number, shape in enumerate(shapes):
        weight = random(shape, "int8", number).astype(np.float32)
        window = {"pads": [shape[2] // 2] * 4, "groups": channels if number % 2 else 1}
        value, expected = layer(value, weight, **window), layer_in_numpy(expected, weight, **window)
    return value, data, expected


def assert_needs_no_library(model, folder):
    model.export(folder / "net.o")
    called = Elf((folder / "net.o").read_bytes()).undefined_symbols()
    assert {name for name in called if not name.startswith("__aeabi_")} <= {"memcpy", "memset"}
    assert not any(name.startswith("__aeabi_mem") for name in called)


def macro(header, name):
    return int(re.search(rf"#define net_{name} (\d+)", header.read_text())[1])


@pytest.mark.parametrize("channels", [16, 11])
def test_int8_layers_are_exact(target, channels):
    value, data, expected = spotter(channels)
    assert len(np.unique(expected)) > 20
    check(value, {"x": data}, expected, targets=[target], opt_levels=[3])


def test_int8_layers_use_the_instructions_for_them(target):
    wanted = {"cortex-m4": ["smlad", "sxtb16"], "cortex-m55": ["vmlav.s8", "vmla.i32"]}[target]
    assembly = sw.compile(spotter()[0], target=target).ir("asm")
    assert all(f"\t{name}\t" in assembly for name in wanted) and "vcmp" not in assembly


def test_one_bit_weights_stay_bits(target, tmp_path):
    signs, data = np.sign(random((64, 1024))), random((1, 1024), seed=1)
    x = sw.var("x", data.shape)
    y = sw.nn.dense(sw.where(x >= 0, sw.const(1.0), sw.const(-1.0)), signs)
    check(y, {"x": data}, np.sign(data) @ signs.T, targets=[target], opt_levels=[3])
    sw.compile(y, target=target).export(tmp_path / "net.o")
    weights = Elf((tmp_path / "net.o").read_bytes()).section(".weights")
    assert weights.size < 1.1 * signs.size / 8


def test_the_workspace_is_less_than_one_layer(target, tmp_path):
    value, _, expected = spotter(size=(64, 16))
    sw.compile(value, target=target).export(tmp_path / "net.o")
    assert macro(tmp_path / "net.h", "WORKSPACE_BYTES") < expected.nbytes / 4


def test_floats_with_channels_first_go_by_rows_too(target, tmp_path):
    y = sw.var("x", (1, 8, 64, 16))
    for seed in 0, 1:
        y = sw.nn.relu(sw.nn.conv2d(y, random((8, 8, 3, 3), seed=seed), padding=1))
    sw.compile(y, target=target).export(tmp_path / "net.o")
    assert macro(tmp_path / "net.h", "WORKSPACE_BYTES") < 4 * y.size / 4


@pytest.mark.parametrize("size", [(1, 6), (6, 1)])
def test_rows_move_up_with_their_padding(size):
    skip_unless_runnable("cortex-m4")
    value, data, expected = spotter(size=size)
    with mock.patch.object(Memory, "of", lambda memory, run: -len(run.members)):
        check(value, {"x": data}, expected, targets=["cortex-m4"], opt_levels=[3])


@pytest.mark.parametrize("is_cut", [False, True])
def test_bands_of_channels_over_a_grouped_layer(is_cut, monkeypatch):
    """A result with channels first goes in such bands. Only by force do they cut a group of 5."""
    skip_unless_runnable("cortex-m4")
    monkeypatch.setattr(Memory, "of", lambda memory, run: -len(run.members) - (run.steps == 4))
    if is_cut:
        monkeypatch.setattr(runs, "_cuts_groups", lambda stage, box: False)
    data, weight = random((1, 32, 6, 11), "int8"), random((40, 4, 1, 1), "int8").astype("float32")
    y = dequantise(layer(sw.var("x", data.shape, "int8"), weight, groups=8), SCALE, np.int8(-3))
    pairs = zip(np.split(data, 8, 1), np.split(weight, 8), strict=True)
    expected = (
        np.concatenate([layer_in_numpy(*pair) for pair in pairs], 1) + np.float32(3)
    ) * SCALE
    model = sw.compile(y, target="cortex-m4")
    np.testing.assert_array_equal(model(data), expected)
    assert "smlad" in model.ir("te") and ("[d1 by 4," in model.ir("te")) == is_cut


def test_codes_with_two_readers_are_not_stored_wide(target, tmp_path):
    codes = random((1, 16, 12, 12), "int8")
    scale, zero = sw.const(SCALE), sw.const(np.int8(0))
    made = layer(sw.var("x", codes.shape, "int8"), random((16, 16, 1, 1), "int8").astype("float32"))
    real = dequantise(made, scale, zero)
    y = quantise(real * sw.mean(real, axis=(2, 3), keepdims=True), scale, zero)
    sw.compile(y, target=target).export(tmp_path / "net.o")
    assert macro(tmp_path / "net.h", "WORKSPACE_BYTES") < 2.5 * codes.nbytes


def test_comparisons_and_relu_keep_nan(target):
    data = np.array([np.nan, -1, 0, 1, 2, -np.nan, np.inf, -np.inf, 3, np.nan, 1], np.float32)
    x = sw.var("x", data.shape)
    results = [x < 1, x <= 0, x > 0, x >= 1, sw.not_equal(x, x), sw.nn.relu(x), sw.minimum(x, 2.0)]
    expected = [data < 1, data <= 0, data > 0, data >= 1, np.isnan(data)]
    expected += [np.maximum(data, 0), np.minimum(data, 2)]
    check(results, {"x": data}, expected, targets=[target], opt_levels=[3])


def test_a_power_of_two_after_a_conversion(target):
    """LLVM aborted where the exponent was also the size of a step."""
    data = random((5, 24), "uint32") >> 8
    x = sw.var("x", data.shape, "uint32")
    y = (x + sw.const(np.uint32(24))).astype("float32") * 2.0**-24
    check(y, {"x": data}, np.float32(data + 24) / 2**24, targets=[target], opt_levels=[3])


def test_no_constant_lies_among_heliums_code():
    """At this size LLVM put some inside a predicated block, and aborted."""
    assembly = sw.compile(sw.acosh(sw.var("x", (21485,))), target="cortex-m55").ir("asm")
    assert "\tvpst" in assembly and ".LCPI" not in assembly


def test_open_shapes_and_shapes_from_data(target, tmp_path):
    x = sw.var("x", ("n", 3))
    model = sw.compile(
        [sw.argwhere(x > 0), sw.concatenate([x, x])], target=target, specialize=False
    )
    for rows in 1, 40:
        data = random((rows, 3), seed=rows)
        positions, twice = model(data)
        np.testing.assert_array_equal(positions, np.argwhere(data > 0))
        np.testing.assert_array_equal(twice, np.tile(data, (2, 1)))
    assert_needs_no_library(model, tmp_path)


def test_functions_of_float32_need_no_libm(target, tmp_path):
    edges = [0, 1, -1, 10, -3, 1e-9, 3e5, 89.2, np.inf, -np.inf, np.nan]
    data = np.append(random((12,)), np.float32(edges))
    x, y = sw.var("x", data.shape), sw.var("y", (data.size, 1))
    names = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    results = [*(getattr(sw, name)(x) for name in names.split()), x**y, sw.mod(x, y)]
    wide, column = data.astype(float), data[:, None]
    with np.errstate(all="ignore"):
        expected = [getattr(np, re.sub("^a", "arc", name))(wide) for name in names.split()]
        expected = [np.float32(each) for each in (*expected, wide**column, np.fmod(data, column))]
    model = sw.compile(results, target=target, specialize=False)
    for result, wanted in zip(model(data, column), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=2**-21, atol=2**-126)
    assert_needs_no_library(model, tmp_path)


def test_a_long_chain_of_powers(target):
    data = np.linspace(0.5, 2, 5, dtype=np.float32)
    y = sw.var("x", data.shape)
    for _ in range(12):
        y = y**0.9
    check(y, {"x": data}, data ** (0.9**12), targets=[target], opt_levels=[3])


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_stream_appends_in_place(target, dtype):
    """On the M4, a vector of float32 has one lane."""
    past, new = sw.var("past", ("length", 6), dtype), sw.var("new", ("count", 6), dtype)
    present = sw.concatenate([past, new], 0)
    outputs = {"present": present, "peaks": sw.max(present, axis=0)}
    model = sw.compile(outputs, carry={"present": "past"}, target=target)
    rows = random((5, 6), dtype)
    stream = model.stream({"past": rows[:1]})
    stream.run({"new": rows[1:4]})
    np.testing.assert_array_equal(stream.run({"new": rows[4:]})["peaks"], rows.max(axis=0))
    np.testing.assert_array_equal(stream.state()["past"], rows)
    assert 'schedule <"append' in model.ir("te")


def test_a_failed_check_names_its_node(target):
    y = sw.const(np.int32(12)) // sw.var("i", (3,), "int32")
    with pytest.raises(sw.Error, match="by zero"):
        sw.compile(y, target=target)(np.array([0, 9, 1], np.int32))


def test_a_users_c_function_goes_with_the_model(target):
    np.testing.assert_allclose(calling_c(target)(X.ravel()), EXPECTED_BY_C, rtol=1e-6)


def test_firmware_holds_the_weights_in_flash(target):
    data, weight = random((3, 1, 512), "int8"), random((200, 512), "int8", 1)
    y = sw.nn.dense(sw.var("x", (1, 512), "int8"), weight, out_dtype="int32")
    run = firmware.run(y, data, target)
    np.testing.assert_array_equal(run.results, data.astype(np.int32) @ weight.T.astype(np.int32))
    assert weight.nbytes < run.flash < 1.1 * weight.nbytes and run.ram < 3000
    assert weight.size / 16 < run.instructions < 3 * weight.size


@pytest.mark.parametrize("float_abi", ["hard", "softfp"])
def test_it_links_with_no_warning_and_no_library(target, float_abi, tmp_path):
    sw.compile(spotter()[0], target=target).export(tmp_path / "net.o")
    (tmp_path / "main.c").write_text(
        '#include "net.h"\n'
        "void *memset(void *to, int byte, size_t count) { return to; }\n"
        "void *memcpy(void *to, const void *from, size_t count) { return to; }\n"
        "int _start(void) { return net_run(0, 0, 0, 1); }\n"
    )
    flags = [f"-mcpu={target}", f"-mfloat-abi={float_abi}", "-nostdlib", "-Wl,--fatal-warnings"]
    subprocess.run(["arm-none-eabi-gcc", *flags, "main.c", "net.o"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("name", "system", "message"),
    [("net.so", None, "Export a .o file"), ("net.o", "linux", "another target or system")],
)
def test_there_is_no_library_and_no_other_system(name, system, message, tmp_path):
    model = sw.compile(sw.nn.relu(sw.var("x", (4,))), target="cortex-m4")
    with pytest.raises(sw.Error, match=message):
        model.export(tmp_path / name, system=system)
    assert not [*tmp_path.iterdir()]


def test_timing_is_refused_with_advice(tmp_path):
    y = sw.nn.relu(sw.var("x", (4,)))
    with pytest.raises(sw.Error, match="time it in your firmware"):
        sw.bench(y, target="cortex-m4")
    with pytest.raises(sw.Error, match="time it in your firmware"):
        sw.tune(y, log=tmp_path / "log.json", target="cortex-m4")
