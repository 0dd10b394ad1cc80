"""Legalised expressions, run by the evaluator, against NumPy and the math module."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stepwell import evaluator
from stepwell.dialects import te
from stepwell.dialects.te.expression import Apply
from stepwell.dialects.te.traversal import Rewriter, walk
from stepwell.lowering import approximations
from stepwell.lowering.approximations import legalise
from stepwell.passes.te import fuse_stages
from stepwell.targets.table import TARGETS

EDGES = np.array([0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e4, -1e4, 89, -104], "float32")
HALVES = np.arange(1 << 16, dtype="uint16").view("float16")
# Each function's reference, and its greatest error in units of the last place.
FUNCTIONS = {
    "exp": (np.exp, 3),
    "expm1": (np.expm1, 3),
    "tanh": (np.tanh, 4),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
    "log": (np.log, 2),
    "log1p": (np.log1p, 2),
    "erf": (np.vectorize(math.erf), 7),
}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def unfuse(node):
    if isinstance(node, Apply) and node.name == "fma":
        return node.operands[0] * node.operands[1] + node.operands[2]
    return None


def run(formula, x, target="x86-64-v2", fused=True):
    data, rewriter = te.constant(x), Rewriter(rule=lambda node: legalise(node, TARGETS[target]))
    output = te.compute(x.shape, lambda i: rewriter(formula(data[i])))
    for node in walk(output.stage.bodies):
        if isinstance(node, Apply) and node.name not in ("select", "bitcast"):
            assert node.name not in FUNCTIONS
            types = {node.dtype, node.operands[0].dtype}
            is_native_cast = types == {"float16", "float32"} and target != "x86-64-v2"
            assert "float16" not in types or is_native_cast
    if not fused:
        output.stage.rewrite(unfuse)
    return evaluator.evaluate([output], {})[0]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name, fused):
    reference, ulps = FUNCTIONS[name]
    everywhere = np.arange(0, 1 << 32, 50021).astype("uint32").view("float32")
    dense = [np.linspace(-limit, limit, 50001, dtype="float32") for limit in (4, 110)]
    x = np.concatenate([everywhere, *dense])
    exact, result = reference(x.astype("float64")), run(lambda v: te.apply(name, v), x, fused=fused)
    rounded = exact.astype("float32")
    finite = np.isfinite(rounded)
    assert_array_equal(result[~finite], rounded[~finite])
    assert (abs(result - exact) / np.spacing(abs(rounded)))[finite].max() <= ulps
    assert not result[exact == 0].any()


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_limits_are_exact(name, fused):
    expected = FUNCTIONS[name][0](EDGES.astype("float64")).astype("float32")
    limit = ~np.isfinite(expected) | np.isin(expected, [-1, 0, 1])
    result = run(lambda v: te.apply(name, v), EDGES, fused=fused)
    assert list(map(repr, result[limit])) == list(map(repr, expected[limit]))


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_half_casts_round_once(dtype, target):
    assert_array_equal(run(lambda v: v.astype(dtype), HALVES, target), HALVES.astype(dtype))
    ordered = np.append(HALVES[:0x7C00].astype(dtype), np.array(65536, dtype))
    ties = (ordered[:-1] + ordered[1:]) / 2
    x = np.concatenate([ordered, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x, EDGES[~np.isnan(EDGES)], np.array([1e300, 1e-300]).astype(dtype)])
    result = run(lambda v: v.astype("float16"), x, target)
    assert_array_equal(result.view("uint16"), x.astype("float16").view("uint16"))
    assert np.isnan(run(lambda v: v.astype("float16"), np.array([np.nan, -np.nan], dtype))).all()


@pytest.mark.parametrize("target", ["x86-64-v2", "aarch64"])
def test_half_arithmetic_rounds_at_each_step(target):
    result = run(lambda v: te.select(v < 1, v * 3 + 0.1, -v), HALVES, target)
    assert_array_equal(result, np.where(HALVES < 1, HALVES * 3 + 0.1, -HALVES), strict=True)
    tanh = run(lambda v: te.apply("tanh", v), HALVES, target)
    np.testing.assert_allclose(tanh, np.tanh(HALVES.astype("float64")), rtol=5e-4)
    counts = np.arange(-70000, 70000, 7, dtype="int32")
    assert_array_equal(run(lambda v: v.astype("float16"), counts, target), counts.astype("float16"))


def test_fusion_knows_each_function_that_is_spelled_out():
    """It bounds the depth of a body by them, and cannot import their table."""
    assert set(approximations._FUNCTIONS) == fuse_stages._FUNCTIONS


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_whole_turns_are_dropped_from_any_float(name):
    """The first is the float32 nearest to a multiple of pi / 2."""
    bits = np.arange(0, 0x7F800000, 0x3F01, dtype="uint32")
    x = np.concatenate([np.float32([16367173 * 2.0**72, np.pi, np.pi / 2]), bits.view("float32")])
    got = run(lambda value: te.apply(name, value), x)
    np.testing.assert_allclose(got, getattr(np, name)(np.float64(x)), rtol=2**-22)
