"""What has no right result stops the run, and what has one never does."""

import numpy as np
import pytest

import stepwell as sw
from checking import check, random, skip_unless_runnable
from stepwell.dialects import graph
from stepwell.dialects.graph import elementwise as ew

DIVISIONS = {
    "divide": (ew.divide, lambda a, b: (a - np.fmod(a, b)) // b),
    "floor_divide": (ew.floor_divide, np.floor_divide),
    "fmod": (ew.fmod, np.fmod),
    "floor_mod": (ew.floor_mod, np.mod),
}


def assert_stops(y, feeds, message, opt_levels=(0, 3), target="host"):
    skip_unless_runnable(target)
    with pytest.raises(sw.Error, match=message):
        sw.evaluate(y, feeds)
    for level in opt_levels:
        with pytest.raises(sw.Error, match=message):
            sw.compile(y, opt_level=level, target=target).run(feeds)


def quotient(op, shape, dtype):
    with graph.source("share"):
        return op(sw.var("a", shape, dtype), sw.var("b", shape, dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
@pytest.mark.parametrize("name", DIVISIONS)
def test_a_zero_divisor_stops_the_run_wherever_it_stands(name, dtype):
    (op, formula), shape = DIVISIONS[name], (3, 37)
    a, b = random(shape, dtype) // 2, random(shape, dtype, seed=1) | 1
    model = sw.compile(quotient(op, shape, dtype))
    for place in 0, 50, b.size - 1:
        spoilt = b.copy()
        spoilt.flat[place] = 0
        with pytest.raises(sw.Error, match="share.*divided by zero"):
            model(a, spoilt)
        np.testing.assert_array_equal(model(a, b), formula(a, b))


@pytest.mark.parametrize("target", ["host", "rasp5", "armv7", "c"])
def test_idle_lanes_are_no_divisors(target):
    a, b = random((2, 11), "int32"), np.full((2, 11), 7, "int32")
    y = quotient(ew.floor_mod, a.shape, "int32")
    check(y, {"a": a, "b": b}, a % b, opt_levels=[3], targets=[target])
    b[1, 10] = 0
    assert_stops(y, {"a": a, "b": b}, "divided by zero", [3], target)


def test_padding_is_no_divisor():
    a, b = random((1, 8, 5, 5), "int32"), random((1, 8, 5, 5), "int32", seed=1) | 1
    y = quotient(ew.floor_divide, a.shape, "int32")
    widths = [(0, 0), (0, 0), (1, 2), (2, 1)]
    joined = sw.concatenate([y, y + 1], axis=3)
    expected = [np.pad(a // b, widths), np.concatenate([a // b, a // b + 1], 3)]
    check([sw.nn.pad(y, widths), joined], {"a": a, "b": b}, expected)


def test_a_constant_divisor_of_zero_is_an_error_too():
    a = np.arange(4, dtype="int32")
    assert_stops(sw.var("a", a.shape, "int32") // 0, {"a": a}, "divided by zero")
    assert_stops(sw.var("a", a.shape, "int32") + sw.const(a) // 0, {"a": a}, "divided by zero")


def test_floats_divide_by_zero():
    a, b = np.float32([1, -1, 0]), np.zeros(3, "float32")
    y = quotient(ew.divide, a.shape, "float32")
    check(y, {"a": a, "b": b}, np.float32([np.inf, -np.inf, np.nan]))


def low_bit_layer(quantiser):
    weight = np.sign(random((32, 512)))
    return sw.nn.dense(quantiser(sw.var("x", (3, 512))), weight)


@pytest.mark.parametrize("target", ["host", "rasp5", "c"])
def test_a_nan_never_becomes_a_code(target):
    skip_unless_runnable(target)
    y, data = low_bit_layer(lambda x: sw.rint(sw.clip(x, 0, 1))), random((3, 512))
    model = sw.compile(y, target=target)
    assert "bit_plane_conv" in model.ir("graph")
    data[2, 511] = np.nan
    with pytest.raises(sw.Error, match="a NaN reaches a low-bit layer"):
        model(data)


def test_a_nan_that_the_model_itself_compares_is_no_fault():
    y = low_bit_layer(lambda x: sw.where(x >= 0, sw.const(1.0), sw.const(-1.0)))
    data = random((3, 512))
    data[1, 7] = np.nan
    expected = np.float32(np.where(data >= 0, 1, -1) @ np.sign(random((32, 512))).T)
    check(y, {"x": data}, expected, opt_levels=[3])
    assert "bit_plane_conv" in sw.compile(y).ir("graph")


def test_a_nan_that_the_model_slices_away_is_no_fault():
    y, data = low_bit_layer(lambda x: sw.rint(sw.clip(x, 0, 1))[:2]), random((3, 512))
    data[2, 5] = np.nan
    expected = np.rint(np.clip(data[:2], 0, 1)) @ np.sign(random((32, 512))).T
    check(y, {"x": data}, expected, opt_levels=[3])
    assert "bit_plane_conv" in sw.compile(y).ir("graph")
