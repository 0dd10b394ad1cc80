"""Procedures: loops that are written out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from this_system import LIBRARY

import stepwell as sw
from checking import random, skip_unless_runnable
from stepwell import te
from stepwell.extend import Allocate, For, Let, Procedure, Store, Var, open_extent

N = open_extent("n")


@pytest.mark.parametrize("mark", ["serial", "unroll"])
def test_steps_that_depend_on_each_other_run_in_order(mark):
    x, y, i = te.Tensor((20,), "int32"), te.Tensor((20,), "int32"), Var("i", 20)
    step = Store.of(y, [i.index], y.padded(i.index - 1) + x[i.index])
    model = sw.compile(Procedure("sums", {"x": x}, {"y": y}, [For(i, [step], mark)]))
    assert_array_equal(model(np.arange(20)), np.arange(20).cumsum())


def test_a_store_of_several_takes_the_old_values():
    x, y = te.Tensor((), "int32"), te.Tensor((), "int32")
    body = [Store.of([x, y], [], [1, 2]), Store.of([x, y], [], [y[()], x[()]])]
    assert sw.compile(Procedure("swap", {}, {"x": x, "y": y}, body))() == (2, 1)


def test_open_extents_a_formulas_sum_and_metadata(tmp_path):
    skip_unless_runnable("c")
    x, y, row = te.Tensor((N, 5), "float32"), te.Tensor((N,), "float32"), Var("row", N)
    block, lane = Var("block", (N + 7) // 8), Var("lane", 8)
    total = Store.of(y, [row.index], te.sum(5, lambda k: x[row.index, k]))
    rows = For(lane, [Let(row, block.index * 8 + lane.index, [total])], "vector")
    procedure = Procedure("sums", {"x": x}, {"y": y}, [For(block, [rows], "parallel")], {"é": '"'})
    pickle.loads(pickle.dumps(sw.compile(procedure))).export(tmp_path / LIBRARY)
    model = sw.load(tmp_path / LIBRARY)
    assert model.metadata == {"é": '"'}
    for count in 0, 3, 8, 21:
        data = random((count, 5)).round()
        assert_array_equal(model(data), data.sum(1))


X, Y, EMPTY = (te.Tensor((size,), "float32") for size in (4, 4, 0))
I, J = Var("i", 4), Var("j", 5)  # noqa: E741


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([For(J, [Store.of(Y, [J.index], 0)])], '"y": index 0 .* runs from 0 to 4'),
        ([Store.of(Y, [I.index], 0)], "i is used outside its loop"),
        ([For(I, [For(I, [])])], "i is bound again"),
        ([Store.of(X, [0], 0)], '"x" is an input'),
        ([Store.of(Y, [0], EMPTY[0])], "no input or output, nor allocated"),
        ([Allocate("e", EMPTY), Store.of(Y, [0], EMPTY[0])], '"e": it has no elements'),
        ([Let(I, te.as_index(Y[0].astype("int32"), 4), [])], 'only a store may load from "y"'),
    ],
)
def test_what_could_touch_other_memory_is_refused(body, words):
    with pytest.raises(sw.Error, match=f"mine: .*{words}"):
        Procedure("mine", {"x": X}, {"y": Y}, body)
