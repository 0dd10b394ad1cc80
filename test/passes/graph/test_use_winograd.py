"""Winograd's algorithm gives each result what its own window holds, as the direct formula does."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.dialects.builtin import UnrealizedConversionCastOp

import stepwell as sw
from checking import random, skip_unless_runnable
from stepwell.dialects.graph.winograd import winograd_conv, winograd_weight
from stepwell.dialects.plan import main_function
from stepwell.passes.graph.error_tolerance import intolerant

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
WIDE = (1, 64, 28, 28)


def direct(data, weight, pads=(1, 1, 1, 1)):
    padded = np.pad(data.astype("float64"), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxrs,kcrs->nkyx", windows, weight.astype("float64"))


def assert_as_direct(result, data, weight, pads=(1, 1, 1, 1)):
    """Each error is measured against the terms of its own window, not against the tensor's.

    The transformed weights hold each tap only to the last bits of its kernel's largest.
    """
    allowed = 1e-4 * abs(weight) + 1e-6 * abs(weight).max((2, 3), keepdims=True) * (weight != 0)
    exact, bound = direct(data, weight, pads), direct(abs(data), allowed, pads)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~finite], exact[~finite])
    assert np.all(abs(result - exact)[finite] <= bound[finite])


def by_tiles(data, weight, tile, pads=(1, 1, 1, 1)):
    return winograd_conv(sw.var("x", data.shape), winograd_weight(weight, tile=tile), pads=pads)


def with_outliers(shape):
    """Each image has a kind of its own, in a corner, at an edge and inside."""
    kinds = [np.nan, np.inf, -np.inf, -3.4e34, 1e19, -9999, 300, 30]
    data = random((len(kinds) + 2, *shape))
    for image, value in zip(data, kinds, strict=False):
        image[0, 0, 0] = image[-1, -1, 3] = image[1, shape[1] // 2, shape[2] // 2] = value
    data[-2, :, :, : shape[2] // 2] = 0
    data[-1, :, : shape[1] // 2] *= 1e-6
    return data


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize(
    ("shape", "pads"),
    [((16, 12, 12), (1, 1, 1, 1)), ((3, 11, 14), (0, 0, 0, 0)), ((9, 7, 9), (2, 0, 1, 3))],
)
@pytest.mark.host_only
def test_an_outlier_stays_in_its_windows(tile, shape, pads):
    data, weight = with_outliers(shape), random((19, shape[0], 3, 3), seed=1)
    y = by_tiles(data, weight, tile, pads)
    (reference,) = sw.evaluate(y, {"x": data}).values()
    assert_as_direct(reference, data, weight, pads)
    for level, threads in (1, 1), (3, 1), (3, 3):
        assert_as_direct(sw.compile(y, opt_level=level, threads=threads)(data), data, weight, pads)


@pytest.mark.parametrize("target", ["rasp5", "armv7", "c"])
def test_the_guard_on_other_targets(target):
    skip_unless_runnable(target)
    data, weight = with_outliers((8, 9, 10)), random((8, 8, 3, 3), seed=1)
    assert_as_direct(sw.compile(by_tiles(data, weight, 4), target=target)(data), data, weight)


@pytest.mark.parametrize("tile", [2, 4])
def test_a_tap_of_zero_takes_nothing_from_an_outlier(tile):
    sobel = np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]]) * random((8, 4, 1, 1))
    data = random((1, 4, 8, 8))
    data[0, 0, 4, 4] = 1e20
    assert_as_direct(sw.compile(by_tiles(data, sobel, tile))(data), data, sobel)


def test_the_default_pipeline_guards_layers_that_are_fused():
    data, weights = random(WIDE), [random((64, 64, 3, 3), seed=n) / 24 for n in (1, 2)]
    data[0, 5, 13, 13] = np.nan
    x = sw.var("x", WIDE)
    y = sw.nn.conv2d(sw.nn.relu(sw.nn.conv2d(x, weights[0], padding=1)), weights[1], padding=1) + x
    model = sw.compile(y, threads=2)
    assert model.ir("graph").count("winograd_conv") == 2
    expected = direct(np.maximum(direct(data, weights[0]), 0), weights[1]) + data
    assert np.isnan(expected).sum() == 64 * 5 * 5
    np.testing.assert_allclose(model(data), expected, atol=1e-4)


@pytest.mark.parametrize("across_columns", [False, True])
def test_a_schedule_whose_tile_spans_even_and_uneven_tiles(across_columns, request):
    request.addfinalizer(lambda: sw.extend.unschedule(winograd_conv))

    @sw.extend.schedule(winograd_conv, stage="output")
    def three_rows(loops):
        n, k, y, x = loops.spatial
        plain, wide = (k, x) if across_columns else (x, k)
        (y, rows), (wide, lanes) = loops.split(y, 3), loops.split(wide, 8)
        loops.reorder(n, plain, y, wide, *loops.reduction, rows, lanes)
        loops.unroll(rows)
        loops.vectorise(lanes)

    data, weight = with_outliers((3, 9, 19)), random((8, 3, 3, 3))
    model = sw.compile(by_tiles(data, weight, 4))
    assert "three_rows" in model.ir("te")
    assert_as_direct(model(data), data, weight)


@pytest.mark.parametrize(("unit", "outlier"), [(1e-3, -9999), (1, -9999), (np.inf, -3.4e38)])
def test_a_channel_of_large_numbers_hides_no_outlier_in_another(unit, outlier):
    """The weights undo the bands' units, as a folded normalisation does. One may be unused."""
    data, weight = random(WIDE), random((64, 64, 3, 3), seed=1) / 24
    data[:, 0] = 101325 + 500 * data[:, 0]
    data[:, 1] *= min(unit, 1)
    weight[:, 0] /= 1e5
    weight[:, 1] /= unit
    data[0, 1, 13, 13] = outlier
    model = sw.compile(sw.nn.conv2d(sw.var("x", WIDE), weight, padding=1))
    assert "graph.winograd_conv" in model.ir("graph")
    assert_as_direct(model(data), data, weight)


@pytest.mark.parametrize("towers", [np.arange(64) // 32, np.arange(64) % 2, np.arange(64) > 0])
def test_a_tower_of_large_numbers_hides_no_outlier_in_another(towers):
    """As in a grouped convolution that is written as a dense one."""
    data, weight = random(WIDE), random((64, 64, 3, 3), seed=1)
    weight[towers[:, None] != towers] = 0
    data[:, towers == 0] *= 1e7
    data[0, 41, 13, 13] = -1e6
    model = sw.compile(sw.nn.conv2d(sw.var("x", WIDE), weight, padding=1))
    assert_as_direct(model(data), data, weight)


def test_a_pruned_layer_with_unused_channels_is_still_one_tower():
    weight = random((64, 64, 3, 3))
    weight[random((64, 64), seed=1) > 0] = weight[0] = weight[:, 5] = 0
    y = sw.nn.conv2d(sw.var("x", WIDE), weight, padding=1)
    assert "graph.winograd_conv" in sw.compile(y, target="x86-64-v3").ir("graph")


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (sw.sqrt, np.sqrt),
        (sw.sign, np.sign),
        (sw.floor, np.floor),
        (lambda y: 1 / y, np.reciprocal),
    ],
)
def test_an_exact_sum_stays_exact_for_an_op_that_needs_it(function, formula):
    counts = np.float32(random(WIDE) > 3)
    ones = np.ones((64, 64, 3, 3), np.float32)
    y = function(sw.nn.conv2d(sw.var("x", WIDE), ones, padding=1))
    np.testing.assert_allclose(sw.compile(y)(counts), formula(direct(counts, ones)), rtol=1e-6)


def test_a_trained_layer_ends_the_restriction():
    """Its own rounding is of the same kind, so a classifier keeps Winograd before an argmax."""
    trained, whole = random((10, 64, 1, 1)), np.rint(random((10, 64, 1, 1)) * 4)
    features = sw.nn.conv2d(sw.var("x", WIDE), random((64, 64, 3, 3)), padding=1)
    for weight, is_used in (trained, True), (whole, False), (abs(trained), False):
        y = sw.argmax(sw.nn.conv2d(features, weight), axis=1)
        assert ("graph.winograd_conv" in sw.compile(y, target="x86-64-v3").ir("graph")) == is_used


def test_a_weight_that_is_not_finite_stays_in_its_taps():
    weight = random((64, 64, 3, 3))
    weight[3, 0, 0, 0] = np.inf
    y = sw.nn.conv2d(sw.var("x", WIDE), weight)
    assert "graph.winograd_conv" not in sw.compile(y, target="x86-64-v3").ir("graph")


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_the_direct_formula_takes_no_registers_from_the_products(target):
    y = sw.transpose(sw.var("x", (1, 56, 56, 64)), (0, 3, 1, 2))
    for seed in range(3):
        y = sw.nn.conv2d(y, random((64, 64, 3, 3), seed=seed), padding=1)
        y = sw.nn.relu(y + random((64, 1, 1)))
    model = sw.compile(sw.transpose(y, (0, 2, 3, 1)), target=target, threads=1)
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t.*\1\n)", model.ir("asm"), re.MULTILINE)
    products = [body for _, body in loops if "prefetch" in body]
    assert "loop.if rare" in model.ir("loop")
    assert products
    assert not any("(%rsp)" in body for body in products)


def test_an_op_of_an_unknown_dialect_does_not_tolerate_its_error():
    x = sw.var("x", WIDE)
    module = sw.graph.to_module([x], [("y", sw.nn.relu(x))])
    block = main_function(module).body.block
    assert not intolerant(module)
    (result,) = block.last_op.operands
    block.insert_op_before(UnrealizedConversionCastOp.get([result], [result.type]), block.last_op)
    assert intolerant(module) == {result, *block.args}
