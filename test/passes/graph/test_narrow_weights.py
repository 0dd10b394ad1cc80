"""Weights that are stored in 16 bits give the results of float32."""

import numpy as np
import pytest

import stepwell as sw
from checking import check, random
from stepwell.dialects.array import Constant
from stepwell.dialects.short_floats import narrowed_constant


def truncated(array):
    return (array.view(np.uint32) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize("target", ["host", "x86-64", "rasp5", "armv7", "c"])
@pytest.mark.host_only
def test_bfloat16_values_are_widened_inside_the_product(target):
    x, weight = random((7, 520)), truncated(random((520, 531), seed=1) / 16)
    product = sw.var("x", x.shape) @ sw.const(weight)
    check(product, {"x": x}, x @ weight, opt_levels=[3], targets=[target], atol=1e-4)
    text = sw.compile(product, target="x86-64" if target == "host" else target).ir("te")
    assert text.count("te.compute") == 1 and "520x531xui16" in text


@pytest.mark.host_only
def test_bfloat16_values_as_scaled_float16_lose_nothing():
    table = truncated(random((600, 520)))
    table[0, :3] = 2.0**-29 * 255 / 128, -15.9375, 0
    rows = sw.take(sw.const(table), sw.var("i", (2,), "int64"), axis=0)
    outputs = {"rows": rows, "product": sw.nn.dense(sw.var("x", (3, 520)), table)}
    feeds = {"i": np.array([0, 599]), "x": np.eye(3, 520, dtype=np.float32) * 2.0**100}
    model = sw.compile(outputs, target="x86-64-v3")
    assert "xui16" not in model.ir("te") and "xf16" in model.ir("te")
    results = model.run(feeds)
    np.testing.assert_array_equal(results["rows"], table[[0, 599]])
    np.testing.assert_array_equal(results["product"], table.T[:3] * 2.0**100)


@pytest.mark.parametrize("shape", [(), (3,), (70, 3)])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(-0.0, "uint16"), (np.inf, "uint16"), (2.0**-130, "uint16"), (1025, "float16"), (0.1, None)],
)
def test_the_last_value_decides_the_form(shape, value, dtype):
    array = np.ones(shape, np.float32)
    array.flat[-1] = value
    narrow = narrowed_constant(Constant(array.T))
    assert (narrow if narrow is None else narrow.dtype) == dtype
    if dtype == "uint16":
        np.testing.assert_array_equal(narrow.array, array.T.view(np.uint32) >> 16)
