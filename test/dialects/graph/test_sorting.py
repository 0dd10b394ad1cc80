"""top_k at open sizes, against NumPy's stable sort."""

import numpy as np
import pytest

import stepwell as sw
from checking import assert_same, check, random, skip_unless_runnable
from stepwell.dialects.graph import sorting
from stepwell.runtime.extents import minimum


def keys(shape, dtype):
    """With many ties, some of them at each end of the type's range."""
    rows = (random(shape) * 9).round().astype(dtype)
    ends = np.iinfo(dtype) if dtype == "int64" else np.finfo(dtype)
    rows[:, ::7], rows[:, 3::11] = ends.max, ends.min
    return rows


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("target", "level", "dtype", "most"),
    [
        ("host", 3, "float32", 300),
        ("rasp4b", 2, "int64", None),
    ],
)
def test_open_sizes(target, level, dtype, most):
    skip_unless_runnable(target)
    rows = sw.var("rows", (2, "n"), dtype)
    k = rows.shape[1] if most is None else minimum(rows.shape[1], most)
    graph = list(sorting.top_k.results(rows, k=k, largest=False))
    model = sw.compile(graph, target=target, opt_level=level, specialize=False)
    for count in 0, 1, 33, 257, 1100:
        feeds = {"rows": keys((2, count), dtype)}
        order = np.argsort(feeds["rows"], kind="stable")[:, :most]
        expected = [np.take_along_axis(feeds["rows"], order, 1), order]
        assert_same(model.run(feeds), expected)
        if target == "host":
            assert_same(sw.evaluate(graph, feeds), expected)


@pytest.mark.host_only
def test_an_open_k_may_be_zero():
    rows, like = sw.var("rows", (1, "n"), "int64"), sw.var("like", ("k",))
    graph = [sorting.top_k.results(rows, k=like.shape[0])[1], like + 1]
    model = sw.compile(graph, specialize=False)
    for count, k in (0, 0), (9, 0), (9, 9), (700, 90):
        data = keys((1, count), "int64")
        places, _ = model.run({"rows": data, "like": np.zeros(k, "float32")}).values()
        np.testing.assert_array_equal(places, np.argsort(~data, kind="stable")[:, :k])


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("count", "k", "dtype"),
    [(50, 1, "float32"), (70, 6, "float32"), (1001, 5, "float32"), (2050, 21, "int64")],
)
def test_a_few_of_many_come_in_stable_order(count, k, dtype):
    """The last row's ties lie in the last block, beside its padding."""
    data = keys((4, count), dtype)
    data[1], data[2:] = random((count,)) * 2, data.max()
    data[2, ::37], data[3, -2:] = 5, 0
    rows = sw.var("rows", data.shape, dtype)
    order = np.argsort(data, kind="stable")[:, :k]
    graph, expected = (
        sorting.top_k.results(rows, k=k, largest=False),
        np.take_along_axis(data, order, 1),
    )
    check(list(graph), {"rows": data}, [expected, order], opt_levels=[3])
