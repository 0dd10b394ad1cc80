"""Concatenations that are written in place, where several share their parts."""

import numpy as np
import pytest

import stepwell as sw
from checking import check, random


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
