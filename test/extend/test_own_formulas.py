"""Python's operators in a formula mean what they do in NumPy, or are refused at their line."""

import math
import re

import numpy as np
import pytest

import stepwell as sw
from checking import check
from stepwell import extend, te

VALUES = np.array([[-7, -3, 0, 1], [2, 0, 5, -1], [3, 3, -2, 6]])
CONDITIONS = [
    lambda v, i, j: i == j,
    lambda v, i, j: i != j,
    lambda v, i, j: ~(i == i),
    lambda v, i, j: (j % 2 == 1) & (np.int64(0) != i),
    lambda v, i, j: (v == 0) | (v == j),
    lambda v, i, j: True ^ (i != v),
    lambda v, i, j: v != v * v,
]
ARITHMETIC = [
    lambda v: v**0 + v**1 + v**2 - v**3 + v**7,
    lambda v: v // 2 + 10 * (v // -3),
    lambda v: v % 3 + 10 * (v % -2),
    lambda v: 9 // (2 * v + 1) + 9 % (2 * v + 1),
    lambda v: +v,
]
ON_ONE_TYPE = {
    "float32": [lambda v: 2**v, lambda v: abs(v) ** 0.5, lambda v: (v + 0.5) ** -2],
    "int32": [lambda v: (5 & v) + (8 | v), lambda v: (1 << abs(v)) + (99 >> abs(v))],
}


def applied(formulas, data):
    def many(x):
        return te.compute_many(x.shape, lambda i, j: [f(x[i, j], i, j) for f in formulas])

    return list(extend.op(many).results(sw.var("x", data.shape, data.dtype)))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_operators_agree_with_numpy(dtype):
    data = VALUES.astype(dtype)
    formulas = [*CONDITIONS, *(lambda v, i, j, f=f: f(v) for f in ARITHMETIC + ON_ONE_TYPE[dtype])]
    expected = [formula(data, *np.indices(data.shape)) for formula in formulas]
    check(applied(formulas, data), {"x": data}, expected, opt_levels=[0, 3])


def test_nan_differs_from_itself():
    data = np.float32([[1, np.nan]])
    outputs = applied([lambda v, i, j: v != v, lambda v, i, j: v == v], data)
    check(outputs, {"x": data}, [np.isnan(data), ~np.isnan(data)], opt_levels=[3])


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        (lambda v, i, j: v if i == j else 0, "Use te.select"),
        (lambda v, i, j: v if j % 2 else 0, "Use te.select"),
        (lambda v, i, j: v if i in (0, 2) else 0, "Use te.select"),
        (lambda v, i, j: v if i in {0, 2} else 0, "Use te.select"),
        (lambda v, i, j: te.select((i, j) == (0, 0), v, 0), "Use te.select"),
        (lambda v, i, j: v == 100 * j, "values that int8 has not"),
        (lambda v, i, j: v**-1, "exponent must be"),
        (lambda v, i, j: te.max(v, 0), "te.maximum"),
        (lambda v, i, j: sw.exp(v), "te.exp"),
        (lambda v, i, j: np.exp(v), "TypeError"),
        (lambda v, i, j: math.exp(v), "TypeError"),
        (lambda v, i, j: v.absent, "AttributeError"),
    ],
)
def test_a_slip_is_refused_at_its_line(formula, said):
    place = re.escape(f"{__file__}:{formula.__code__.co_firstlineno}: ")
    with pytest.raises(sw.Error, match=f"{place}.*{said}"):
        applied([formula], VALUES.astype("int8"))
    assert te.Index.of(1) in {te.Index.of(1)}, "the compiler compares indices as written"
