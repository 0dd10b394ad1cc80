"""Sorts and recurrences, compiled: right on every path, and scheduled as their cost needs."""

import numpy as np
import pytest
from onnx_graphs import ints, single

import stepwell as sw
from checking import assert_same, onnxruntime_results, random


@pytest.mark.parametrize(
    "dtype, count, k, largest",
    [
        ("float32", 1001, 37, 1),
        ("float32", 1300, 600, 0),
        ("float16", 70, 70, 1),
        ("float64", 64, 1, 0),
        ("int64", 90, 11, 1),
        ("uint8", 300, 20, 0),
    ],
)
def test_top_k_is_stable(dtype, count, k, largest):
    rows = (random((3, count)) * 4).round()
    if "float" in dtype:
        rows[0, ::7], rows[1, ::4], rows[1, 1::9], rows[2, ::2] = np.nan, np.inf, -np.inf, -0.0
        rows = rows.astype(dtype)
        keys = np.nan_to_num(rows.astype(float), nan=1e9, posinf=1e8)
    else:
        rows = rows.astype("int64").astype(dtype)
        rows[0, ::40], rows[1, 2:] = np.iinfo(dtype).max, np.iinfo(dtype).min
        keys = rows.astype(float)
    model, feeds = single("TopK", 18, rows, ints(k), outputs=2, largest=largest)
    values, places = sw.compile(model).run(feeds).values()
    order = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
    np.testing.assert_array_equal(places, order)
    np.testing.assert_array_equal(values, np.take_along_axis(rows, order, 1))


def test_running_totals_down_wide_rows():
    model, feeds = single("CumSum", 18, random((9, 603)), np.array(0))
    np.testing.assert_array_equal(sw.compile(model)(feeds["x0"]), feeds["x0"].cumsum(0))


def test_a_resize_keeps_the_order_of_its_axes():
    scales = np.array([1, 1, 0.3, 0.3], np.float32)
    model, _ = single("Resize", 18, random((1, 3, 40, 64)), None, scales, mode="linear")
    assert "#te.layout<[d0, d2" not in sw.compile(model).ir("te")


def test_top_k_sorts_only_what_it_keeps():
    model, _ = single("TopK", 18, random((1, 5000)), ints(600), outputs=2)
    (merge,) = [line for line in sw.compile(model).ir("te").splitlines() if "top_k.merge" in line]
    assert "x24xi32" in merge  # Strips of 32, in whole vectors.


@pytest.mark.parametrize(
    "op, gates, batch, units, attributes",
    [
        ("LSTM", 4, 1, 72, {}),
        ("LSTM", 4, 23, 37, {}),
        ("GRU", 3, 5, 32, {"linear_before_reset": 1}),
        ("GRU", 3, 7, 20, {}),
        ("RNN", 1, 2, 16, {}),
    ],
)
def test_recurrences_are_tiled(op, gates, batch, units, attributes):
    weights = [random((1, gates * units, depth)) / 8 for depth in (6, units)]
    model, feeds = single(op, 18, random((4, batch, 6)), *weights, hidden_size=units, **attributes)
    compiled = sw.compile(model, threads=2)
    assert_same(compiled.run(feeds), onnxruntime_results(model, feeds), 2e-5, 2e-5, op)
    assert '"recurrence ' in compiled.ir("te")
