"""A model with open sizes, as text at each stage."""

import re
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from checking import random

TEXT = """
func.func @main(%x: tensor<?xf32, #graph.shape<[{n}]>>) -> tensor<?xf32, #graph.shape<[{n * 2}]>> {
  %y = graph.concat(%x, %x) {axis = 0} : tensor<?xf32, #graph.shape<[{n * 2}]>>
  func.return %y : tensor<?xf32, #graph.shape<[{n * 2}]>>
}
"""


def halves():
    a, b = sw.var("a", ("rows", 4)), sw.var("b", (None, 4))
    top, bottom = sw.split(sw.concatenate([a, b], 1), 2)
    return top - bottom


@pytest.mark.parametrize("stage", ["graph", "te", "kernels", "loop", "affine"])
def test_it_compiles_again_and_keeps_its_demands(stage, tmp_path):
    sw.compile(halves()).save(tmp_path / "open.mlir", stage)
    assert "stepwell.format = 2" in (tmp_path / "open.mlir").read_text()
    model = sw.compile(tmp_path / "open.mlir")
    for rows in 6, 0, 2:
        a, b = random((rows, 4)), random((rows, 4), seed=1)
        np.testing.assert_array_equal(model(a, b), np.subtract(*np.split(np.hstack([a, b]), 2)))
    with pytest.raises(sw.Error, match="does not split"):
        model(random((3, 4)), random((3, 4)))
    with pytest.raises(sw.Error, match=r"agree|differ only"):
        model(random((4, 4)), random((2, 4)))


def test_a_fixed_model_keeps_the_first_format():
    model = sw.compile(halves(), shapes={"a": (2, 4), "b": (2, 4)})
    assert "stepwell.format = 1" in model.ir("graph")


def test_a_graph_written_by_hand_needs_no_list_of_symbols():
    x = random(3)
    np.testing.assert_array_equal(sw.compile(TEXT.encode())(x), np.tile(x, 2))


def test_stages_demand_that_their_loads_are_in_range():
    text = sw.compile(sw.var("x", ("n",))[3] + 1).ir("te")
    bare, count = re.subn(r"\n *\{n\} reaches 4 else .*?\]>", "]>", text, flags=re.DOTALL)
    assert count == 1
    with pytest.raises(sw.Error, match="outside axis 0"):
        sw.compile(bare.encode())(random(3))


def test_a_symbol_must_be_an_axis_of_an_input():
    text = sw.compile(sw.var("x", ("n",)) + 1).ir("te")
    with pytest.raises(sw.Error, match="axis 3 of input 0, which the model does not have"):
        sw.compile(text.replace("is axis 0", "is axis 3").encode())
    with pytest.raises(sw.Error, match='which input "n" is'):
        sw.compile(text.replace("{n} is axis", "{m} is axis").encode())


def test_every_pass_is_checked_at_the_typical_sizes():
    model = sw.compile(halves(), check=True, typical={"a": (6, 4), "b": (6, 4)})
    assert model(random((2, 4)), random((2, 4))).shape == (1, 8)


def test_the_sample_of_format_2():
    """It takes from a signal its means of pairs, linearly enlarged, and divides by its length."""
    model = sw.compile(Path(__file__).parents[1] / "samples" / "graph-2.mlir")
    x = random((1, 1, 10))
    smooth = np.interp(np.arange(10) / 2 - 0.25, np.arange(5), x.reshape(5, 2).mean(axis=1))
    np.testing.assert_allclose(model(x), (x - smooth) / 10, atol=1e-6)
    with pytest.raises(sw.Error):
        model(random((1, 1, 9)))
