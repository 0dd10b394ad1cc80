"""Calls of the C library that LLVM replaces by others."""

import numpy as np

import stepwell as sw
from checking import check
from stepwell.dialects.graph import elementwise


def test_powers_of_constants_and_a_sine_with_its_cosine():
    x, n = sw.var("x", [5]), sw.var("n", [5], "int32")
    xs, ns = np.float32([-2.5, 0, 0.3, 1, 4]), np.int32([-3, 0, 1, 2, 9])
    outputs = [
        *(elementwise.power(base, x) for base in (2.0, 8.0, 10.0)),
        elementwise.power(2.0, n.astype("float32")),
        elementwise.sin(x) + elementwise.cos(x),
    ]
    expected = [2**xs, 8**xs, 10**xs, 2 ** ns.astype(np.float32), np.sin(xs) + np.cos(xs)]
    check(outputs, {"x": xs, "n": ns}, expected, opt_levels=[0, 3])
