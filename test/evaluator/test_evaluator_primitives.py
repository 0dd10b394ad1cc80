"""The NumPy table against the scalar dialect's rules, worked in Python's own numbers."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stepwell import evaluator
from stepwell.dialects import te
from stepwell.dialects.element import FLOATS, INTEGERS, limits
from stepwell.dialects.scalar import PRIMITIVES
from stepwell.evaluator.primitives import TABLE

pytestmark = pytest.mark.filterwarnings("error")


def apply(name, *arrays, dtype=None):
    tensors = [te.constant(array) for array in arrays]
    output = te.compute(
        arrays[0].shape, lambda i: te.apply(name, *[t[i] for t in tensors], dtype=dtype)
    )
    return evaluator.evaluate([output], {})[0]


def test_every_primitive_has_a_row():
    assert set(TABLE) == set(PRIMITIVES)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_edges(dtype):
    low, high = limits(dtype)
    bits = np.iinfo(dtype).bits
    edges = [v for v in (low, low + 1, -7, -1, 0, 1, 2, 7, bits - 1, bits, high) if v >= low]
    pairs = list(itertools.product(edges, edges))

    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    rules = {
        "add": lambda a, b: a + b,
        "mul": lambda a, b: a * b,
        "div": quotient,
        "rem": lambda a, b: a - quotient(a, b) * b,
        "shl": lambda a, b: a << min(b % 2**bits, bits),
        "shr": lambda a, b: a >> min(b % 2**bits, bits),
        "abs": lambda a, _: abs(a),
        "popcount": lambda a, _: (a % 2**bits).bit_count(),
    }
    for name, rule in rules.items():
        allowed = [(a, b) for a, b in pairs if b or name not in ("div", "rem")]
        operands = np.array(allowed, dtype).T
        expected = [(rule(a, b) - low) % 2**bits + low for a, b in allowed]
        assert apply(name, *operands[: PRIMITIVES[name].arity]).tolist() == expected, name


@pytest.mark.parametrize(("source", "dtype"), list(itertools.product(FLOATS, INTEGERS)))
def test_casts_saturate(source, dtype):
    low, high = limits(dtype)
    with np.errstate(over="ignore"):
        x = np.array([np.nan, np.inf, -np.inf, -0.9, -1.5, 2.9, 300, low, high, 1e30], source)
    expected = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()]
    assert apply("cast", x, dtype=dtype).tolist() == expected


def test_erf():
    x = np.concatenate([np.linspace(-7, 7, 20001), [1e-300, -1e-9, np.inf, -np.inf, np.nan]])
    assert_allclose(apply("erf", x), [math.erf(v) for v in x], rtol=1e-15)


def test_float_edges():
    x = np.array([np.nan, 0.5, 1.5, -2.5], "float32")
    assert_array_equal(apply("round", x), [np.nan, 0, 2, -2])
    assert_array_equal(apply("max", np.ones_like(x), x), [np.nan, 1, 1.5, 1])
    assert_array_equal(apply("rem", x, np.ones_like(x)), [np.nan, 0.5, 0.5, -0.5])
    assert_array_equal(apply("div", x, np.zeros_like(x)), [np.nan, np.inf, np.inf, -np.inf])
    assert apply("cast", x, dtype="bool").all()
