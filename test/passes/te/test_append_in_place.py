"""Values that are stored once give what NumPy gives."""

import numpy as np
import pytest
from carrying import PAST, decoder, overwrite_from, overwritten, rewinding, stores
from numpy.testing import assert_allclose, assert_array_equal

import stepwell as sw
from checking import random


def test_attention_reads_its_past_where_it_lies():
    plan = sw.compile(decoder(), carry=PAST, target="x86-64-v4").ir("loop")
    assert plan.count("store = ") == 2
    assert "pack" not in plan


@pytest.mark.host_only
@pytest.mark.parametrize(("axis", "dtype"), [(0, "float16"), (1, "int8"), (2, "float32")])
def test_any_axis_may_grow_by_many_parts_while_the_past_is_read(axis, dtype):
    def shape(length):
        return (*(2, 3, 5)[:axis], length, *(2, 3, 5)[axis + 1 :])

    past, new = sw.var("past", shape("p"), dtype), sw.var("new", shape("n"), dtype)
    outputs = {"all": sw.concatenate([past, new, -new, new], axis), "old": -past}
    model = sw.compile(outputs, carry={"all": "past"}, check=True)
    expected = np.ones(shape(1), dtype)
    stream = model.stream({"past": expected})
    for length in 1, 0, 7, 2:
        part = (random(shape(length), seed=length) * 9).astype(dtype)
        assert_array_equal(stream.run({"new": part})["old"], -expected)
        expected = np.concatenate([expected, part, -part, part], axis)
    assert_array_equal(stream.state()["past"], expected)
    assert len(stores(model)) == 1


@pytest.mark.host_only
@pytest.mark.parametrize("reads_past", [False, True])
def test_data_may_say_where_to_append_if_nothing_else_reads_the_past(reads_past):
    past, new = sw.var("past", ("b", 2, "p", 8)), sw.var("new", ("b", 2, "n", 8))
    present = overwrite_from(past, new, sw.var("starts", ("b",), "int32"))
    outputs = {"all": present, "y": new @ sw.transpose(present, (0, 1, 3, 2))}
    model = sw.compile(outputs | ({"old": -past} if reads_past else {}), carry={"all": "past"})
    expected = np.zeros((2, 2, 0, 8), np.float32)
    stream = model.stream({"past": expected})
    for length, starts in (3, [0, 0]), (1, [3, 1]), (70, [4, 2]), (1, [74, 0]):
        part = random((2, 2, length, 8), seed=length)
        with pytest.raises(sw.Error, match="out of range"):
            stream.run({"new": part, "starts": [expected.shape[2] + 1, 0]})
        assert_array_equal(stream.state()["past"], expected)
        y = stream.run({"new": part, "starts": starts})["y"]
        expected = overwritten(expected, part, starts)
        assert_allclose(y, part @ expected.swapaxes(2, 3), atol=1e-5)
    assert_array_equal(stream.state()["past"], expected)
    assert len(stores(model)) == (not reads_past)


@pytest.mark.host_only
def test_a_call_that_goes_back_and_fails_leaves_the_past():
    past, new = random((1, 1, 5, 2)), np.ones((1, 1, 1, 2), np.float32)
    stream = rewinding().stream({"past": past})
    with pytest.raises(sw.Error, match="out of range"):
        stream.run({"new": new, "starts": [1], "row": [5]})
    assert_array_equal(stream.state()["past"], past)
    for start in 3, 2:
        stream.run({"new": new, "starts": [start], "row": [0]})
    assert_array_equal(stream.state()["past"][0, 0], [*past[0, 0, :2], [1, 1], [0, 0], [0, 0]])
