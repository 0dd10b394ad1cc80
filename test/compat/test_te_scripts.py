"""What scripts do around their schedules, and formulas that are deep or use a value twice."""

import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from checking import skip_unless_runnable
from stepwell.compat import tvm
from stepwell.compat.tvm import te, tir
from stepwell.compat.tvm.contrib import cc

X = te.placeholder((4,), name="X")
VALUES = np.array([0.5, 2, 3, 9], "float32")


def lowered(result):
    schedule = te.create_schedule(result.op)
    te.schedule.AutoInlineInjective(schedule)
    return tvm.lower(schedule, [X, result])


def values_of(function):
    result = tvm.nd.empty((4,))
    function(VALUES, result)
    return result.numpy()


def test_a_value_that_is_used_twice_is_read_and_printed_once():
    def roots(i):
        root = X[i]
        for _ in range(40):
            root = te.if_then_else(X[i] > 1, (root + X[i] / root) / 2, root)
        return root

    module = lowered(te.compute((4,), roots))
    assert len(module["main"].script()) < 5000
    expected = np.where(VALUES > 1, np.sqrt(VALUES), VALUES)
    assert_allclose(values_of(tvm.build(module)), expected, 1e-6)


def test_an_inlined_element_is_worked_out_once():
    def step(last):
        return te.compute(
            (4,), lambda i: te.if_then_else(last[i] > 4, last[i] / 2, last[3 - i] + 1)
        )

    result, expected = X, VALUES
    for _ in range(8):
        result, expected = step(result), np.where(expected > 4, expected / 2, expected[::-1] + 1)
    assert_array_equal(values_of(tvm.build(lowered(result))), expected)
    for _ in range(40):
        result = te.compute((4,), lambda i: result[i] * result[3 - i])  # noqa: B023
    assert "allocate" not in str(lowered(result))


def test_a_long_formula_builds_and_one_too_long_is_an_error():
    limit = sys.getrecursionlimit()
    long = te.compute((4,), lambda i: sum([X[i]] * 600))
    assert_array_equal(values_of(tvm.build(lowered(long))), VALUES * 600)
    with pytest.raises(tvm.TVMError, match="nested too deeply"):
        lowered(te.compute((4,), lambda i: sum([X[i]] * 4000)))
    assert sys.getrecursionlimit() == limit


def test_an_object_file_links_and_loads(tmp_path):
    skip_unless_runnable("c")

    def formula(i):
        return tir.call_pure_extern("float32", "erff", tir.call_intrin("float32", "tir.log", X[i]))

    function = tvm.build(lowered(te.compute((4,), formula)))
    function.save(tmp_path / "f.ll")
    assert (tmp_path / "f.ll").read_text() == function.get_source()
    function.save(tmp_path / "f.o")
    cc.create_shared(tmp_path / "f.so", [tmp_path / "f.o"])
    expected = [math.erf(math.log(each)) for each in VALUES]
    assert_allclose(values_of(tvm.runtime.load_module(tmp_path / "f.so")), expected, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logarithm_of_a_power_is_whole(dtype):
    exponents, x = np.arange(-126, 128), te.placeholder((254,), dtype)
    y, result = te.compute(x.shape, lambda i: te.log2(x[i])), tvm.nd.empty(x.shape, dtype)
    tvm.build(te.create_schedule(y.op), [x, y])(np.ldexp(1.0, exponents).astype(dtype), result)
    assert_array_equal(result.numpy(), exponents)


def test_what_scripts_read():
    (extent,) = te.placeholder((tvm.runtime.convert(8),)).op.shape
    assert isinstance(extent, tir.IntImm) and isinstance(tir.IntImm("int8", 1), tir.expr.IntImm)
    assert not isinstance(te.var("n"), tir.IntImm)
    assert extent.astype("float32").value == 8.0
    array = tvm.nd.empty((4,))
    array[:] = VALUES
    assert_array_equal(array.numpy(), VALUES)


K = te.reduce_axis((0, 4), "k")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: te.compute((), lambda: te.sum(X[K], K) / 4), "must be the whole formula"),
        (lambda: X + X, "te.compute"),
        (lambda: tir.call_pure_extern("float32", "mine", X[0]), "tensorize"),
        (lambda: tvm.nd.empty((te.var("n"),)), "whole numbers"),
        (lambda: tvm.build([]), "several functions"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(tvm.TVMError, match=words):
        mistake()
