"""Sorting, running totals and recurrences, against NumPy."""

import numpy as np
import pytest

from checking import random
from stepwell import evaluator
from stepwell.dialects.graph import recurrent, scans, sorting


def apply(definition, *operands, **attributes):
    return evaluator.apply(definition, operands, definition.bind(attributes))


@pytest.mark.parametrize("count", [1, 2, 3, 8, 13, 64, 100, 520])
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_is_stable_and_nan_is_greatest(count, largest):
    rows = (random((3, count)) * 2).round()
    rows[0, ::3], rows[1, ::4], rows[1, 1::4] = np.nan, np.inf, -np.inf
    keys = np.nan_to_num(rows, nan=1e9, posinf=1e8)
    order = np.argsort(-keys if largest else keys, kind="stable")
    for k in {0, 1, min(count, 4), count}:
        values, places = apply(sorting.top_k, rows, k=k, largest=largest)
        np.testing.assert_array_equal(places, order[:, :k])
        np.testing.assert_array_equal(values, np.take_along_axis(rows, places, 1))


def test_log_add_exp_takes_infinities():
    data = np.array([-np.inf, -np.inf, 1000, 1000, np.inf, np.inf, np.nan, 0])
    (totals,) = apply(scans.cumulative, data, axis=0, combine="log_add_exp")
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(totals, np.logaddexp.accumulate(data))


@pytest.mark.parametrize("corrects", [False, True])
def test_linear_recurrence(corrects):
    shapes = (2, 3, 4), (2, 5, 3), (2, 5, 4), (2, 5, 3), (2, 5)
    memory, key, value, decay, rate = (random(s, "float64", i) for i, s in enumerate(shapes))
    (states,) = apply(recurrent.linear_recurrence, memory, key, value, decay, *[rate] * corrects)
    for t in range(5):
        memory, added = memory * decay[:, t, :, None], value[:, t]
        if corrects:
            added = rate[:, t, None] * (added - np.einsum("nd,ndw->nw", key[:, t], memory))
        memory = memory + key[:, t, :, None] * added[:, None]
        np.testing.assert_allclose(states[:, t + 1], memory)
