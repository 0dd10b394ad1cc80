"""Legalised expressions, run by the evaluator, against NumPy and the math module."""

import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stepwell import evaluator
from stepwell.dialects import te
from stepwell.dialects.scalar import PRIMITIVES
from stepwell.dialects.te.expression import Apply
from stepwell.dialects.te.traversal import Rewriter, children, walk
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
    "tan": (np.tan, 1),
    "asin": (np.arcsin, 3),
    "acos": (np.arccos, 3),
    "atan": (np.arctan, 3),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 3),
    "asinh": (np.arcsinh, 3),
    "acosh": (np.arccosh, 3),
    "atanh": (np.arctanh, 3),
}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def unfuse(node):
    if isinstance(node, Apply) and node.name == "fma":
        return node.operands[0] * node.operands[1] + node.operands[2]
    return None


def legalised(formula, target, *arrays):
    tensors = [te.constant(array) for array in arrays]
    rewriter = Rewriter(rule=lambda node: legalise(node, TARGETS[target]))
    return te.compute(arrays[0].shape, lambda i: rewriter(formula(*(t[i] for t in tensors))))


def on_bare_metal(name, x, y):
    output = legalised(functools.partial(te.apply, name), "cortex-m4", x, y)
    return evaluator.evaluate([output], {})[0]


def run(formula, x, target="x86-64-v2", fused=True):
    output = legalised(formula, target, x)
    for node in walk(output.stage.bodies):
        if isinstance(node, Apply) and node.name not in ("select", "bitcast"):
            assert node.name not in FUNCTIONS
            types = {node.dtype, node.operands[0].dtype}
            is_native_cast = types == {"float16", "float32"} and target != "x86-64-v2"
            assert "float16" not in types or is_native_cast
    if not fused:
        output.stage.rewrite(unfuse)
    return evaluator.evaluate([output], {})[0]


def assert_within(ulps, result, exact):
    rounded = exact.astype("float32")
    finite = np.isfinite(rounded)
    assert_array_equal(result[~finite], rounded[~finite])
    assert (abs(result - exact) / np.spacing(abs(rounded)))[finite].max() <= ulps
    assert not result[exact == 0].any()


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name, fused):
    reference, ulps = FUNCTIONS[name]
    everywhere = np.arange(0, 1 << 32, 50021).astype("uint32").view("float32")
    dense = [np.linspace(-limit, limit, 50001, dtype="float32") for limit in (4, 110)]
    x = np.concatenate([everywhere, *dense])
    exact, result = reference(x.astype("float64")), run(lambda v: te.apply(name, v), x, fused=fused)
    assert_within(ulps, result, exact)


def assert_limits(result, exact):
    expected = exact.astype("float32")
    limit = ~np.isfinite(expected) | np.isin(expected, [-1, 0, 1])
    assert list(map(repr, result[limit])) == list(map(repr, expected[limit]))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_limits_are_exact(name, fused):
    x = np.append(EDGES, np.float32([1, -1]))
    result = run(lambda v: te.apply(name, v), x, fused=fused)
    assert_limits(result, FUNCTIONS[name][0](x.astype("float64")))


def any_floats(seed):
    """Of every sign and size. A NaN is a quiet one."""
    return np.random.default_rng(seed).integers(0, 1 << 32, 100_000, "uint32").view("float32") * 1


def pairs(x, y):
    return [each.ravel() for each in np.float32(np.meshgrid(x, y))]


def test_powers_on_bare_metal():
    """The exponents take each base through the whole range of results."""
    near_one = np.float32([np.linspace(0.5, 2, 50_000), np.linspace(0.9999, 1.0001, 50_000)])
    x = np.concatenate([abs(any_floats(0)), *near_one])
    y = np.float32(np.random.default_rng(1).uniform(-105, 90, len(x)) / np.log(x))
    x, y = np.append(x, any_floats(2)), np.append(y, any_floats(3))
    assert_within(3, on_bare_metal("pow", x, y), np.float_power(x, y))


def test_a_power_that_float32_holds_is_exact_on_bare_metal():
    x, y = pairs(np.arange(-1024, 1025) / 4, np.arange(-60, 61) / 2)
    exact = np.float_power(x, y)
    is_held = exact == np.float32(exact)
    assert_array_equal(on_bare_metal("pow", x, y)[is_held], exact[is_held])


def test_remainders_are_exact_on_bare_metal():
    x, y = any_floats(0), any_floats(1)
    assert_array_equal(on_bare_metal("rem", x, y), np.fmod(x, y))


@pytest.mark.parametrize(("name", "reference"), [("pow", np.float_power), ("rem", np.fmod)])
def test_limits_are_exact_on_bare_metal(name, reference):
    sizes = np.array([0, 1e-45, 0.5, 1, 1.5, 2, 3, 2**24 - 1, 2**24, 3e38, np.inf, np.nan])
    x, y = pairs(*[[*sizes, *-sizes]] * 2)
    assert_limits(on_bare_metal(name, x, y), reference(x, y))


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

    def depth(node):
        return isinstance(node, Apply) and 1 + max(map(depth, children(node)))

    depth = functools.cache(depth)
    assert set(approximations._ON_BARE_METAL) == set(fuse_stages._FUNCTIONS)
    for name, multiple in fuse_stages._FUNCTIONS.items():
        operands = [EDGES] * PRIMITIVES[name].arity
        body = legalised(functools.partial(te.apply, name), "cortex-m4", *operands).stage.bodies[0]
        assert 1 < depth(body) <= multiple * fuse_stages._SPELLED_OUT


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_whole_turns_are_dropped_from_any_float(name):
    """The first is the float32 nearest to a multiple of pi / 2."""
    bits = np.arange(0, 0x7F800000, 0x3F01, dtype="uint32")
    x = np.concatenate([np.float32([16367173 * 2.0**72, np.pi, np.pi / 2]), bits.view("float32")])
    got = run(lambda value: te.apply(name, value), x)
    np.testing.assert_allclose(got, getattr(np, name)(np.float64(x)), rtol=2**-22)
