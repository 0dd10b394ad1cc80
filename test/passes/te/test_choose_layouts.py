"""Concatenations that are written in place, where several share their parts."""

import numpy as np
import pytest

import stepwell as sw
from checking import check, random
from onnx_models import parse


@pytest.mark.parametrize(
    "joins",
    [
        ["ab", "abc", "abca"],
        ["abc", "ab", "abc"],
        ["ab", "ac", "abc", "acb"],
        ["aa", "aaa", "aab"],
    ],
)
@pytest.mark.parametrize("axis", [1, 3])
def test_concatenations_with_the_same_leading_parts(joins, axis):
    data = random((2, 5, 3, 7))
    x = sw.var("x", data.shape)
    parts = {"a": x, "b": x * 2, "c": x + 1}
    arrays = {"a": data, "b": data * 2, "c": data + 1}
    wholes = [sw.concatenate([parts[name] for name in join], axis=axis) for join in joins]
    expected = [np.concatenate([arrays[name] for name in join], axis) for join in joins]
    # Its axis is spelled another way, so that it is not merged with the last one.
    wholes.append(sw.concatenate([parts[name] for name in joins[-1]], axis=axis - 4))
    expected.append(expected[-1])
    # The first is an output itself, and the others lie in the workspace.
    outputs = [wholes[0], *(-whole for whole in wholes[1:])]
    check(outputs, {"x": data}, [expected[0], *(-array for array in expected[1:])])


def test_a_large_strided_window_reads_an_input_channels_last():
    x, w = random((1, 24, 9, 11)), random((24, 1, 5, 5))
    source = parse(
        """g (float[1, 24, 9, 11] x) => (float[] y) {
            y = Conv<group = 24, strides = [2, 2], pads = [2, 2, 2, 2]>(x, w) }""",
        w=w,
    )
    check(source, {"x": x}, opt_levels=[2])
    assert "#te.layout<[d0, d2, d3, d1] halo" in sw.compile(source).ir("te")
