"""Positions of true elements and non-maximum suppression, against NumPy."""

import numpy as np
import pytest

import stepwell as sw
from checking import assert_same, check, random, skip_unless_runnable
from stepwell.dialects import te
from stepwell.dialects.graph import selection

BUILDS = [("host", 3), ("c", 2), ("host", 0), ("rasp4b", 2)]


def greedy(boxes, starts, threshold, limit):
    """onnxruntime's SuppressByIOU, with each of its tests."""
    kept = np.zeros(len(starts), bool)
    with np.errstate(all="ignore"):
        areas = (boxes[2] - boxes[0]) * (boxes[3] - boxes[1])
        for i, start in enumerate(starts):
            others = start + np.flatnonzero(kept[start:i])
            low = np.maximum(boxes[:2, others], boxes[:2, i, None])
            high = np.minimum(boxes[2:, others], boxes[2:, i, None])
            shared = (high - low).prod(0)
            union = areas[others] + areas[i] - shared
            counts = (high > low).all(0) & (shared > 0) & (areas[others] > 0) & (areas[i] > 0)
            hits = counts & (union > 0) & (shared / union > threshold)
            kept[i] = len(others) < limit and not hits.any()
    return kept


def candidates(count, groups, spread, threshold, limit):
    """On a grid of tenths, so that many ratios are within a rounding of the threshold."""
    generator = np.random.default_rng(count)
    low = generator.integers(0, spread, (2, count))
    boxes = (np.vstack([low, low + generator.integers(-1, 6, (2, count))]) / 10).astype("float32")
    boxes[1, 5::17], boxes[2, 7::19] = np.nan, np.inf
    group = np.sort(generator.integers(0, groups, count))
    return {
        "boxes": boxes,
        "starts": np.searchsorted(group, group).astype("int32"),
        "threshold": np.array(threshold, "float32"),
        "limit": np.array(limit, "int64"),
    }


def suppression(count):
    boxes, starts = sw.var("boxes", (4, count)), sw.var("starts", (count,), "int32")
    return selection.suppress(boxes, starts, sw.var("threshold", ()), sw.var("limit", (), "int64"))


CASES = [
    (0, 1, 4, 0.5, 9),
    (1, 1, 4, 0.5, 9),
    (1, 1, 4, 0.5, 0),
    (2, 1, 1, 0.0, 9),
    (30, 3, 4, 0.5, -1),
    (70, 4, 6, 0.25, 3),
    (90, 1, 12, 0.2, 2**63 - 1),
    (120, 2, 3, 1 / 3, 2**32),
]


def test_suppress_in_the_evaluator():
    for case in CASES:
        feeds = candidates(*case)
        assert_same(sw.evaluate(suppression(case[0]), feeds), greedy(**feeds))


@pytest.mark.parametrize(("target", "level"), BUILDS)
def test_suppress_at_open_sizes(target, level):
    skip_unless_runnable(target)
    model = sw.compile(suppression("n"), target=target, opt_level=level, specialize=False)
    for case in [*CASES, (1500, 1, 9, 0.5, 2**40), (3000, 2, 5, 0.5, 2)]:
        feeds = candidates(*case)
        assert_same(model.run(feeds), greedy(**feeds))


@pytest.mark.host_only
@pytest.mark.parametrize("count", [1, 45])
def test_suppress_at_fixed_sizes(count):
    feeds = candidates(count, 2, 8, 0.25, 15)
    check(suppression(count), feeds, greedy(**feeds), opt_levels=[2])


@pytest.mark.host_only
@pytest.mark.parametrize(("target", "level"), BUILDS[:2])
def test_true_positions(target, level):
    skip_unless_runnable(target)
    graph = list(selection.true_positions.results(sw.var("mask", ("n",), "bool")))
    model = sw.compile(graph, target=target, opt_level=level, specialize=False)
    masks = [random([size], "bool") for size in (0, 1, 2, 77, 1000)]
    for mask in [*masks, np.ones(70, bool), np.zeros(9, bool)]:
        results = model.run({"mask": mask})
        positions, (count,) = results.values()
        np.testing.assert_array_equal(positions[:count], np.flatnonzero(mask))
        assert ((positions >= 0) & (positions < len(mask))).all()
        assert_same(results, sw.evaluate(graph, {"mask": mask}))


def test_suppress_compares_boxes_on_vectors():
    model = sw.compile(suppression(100), target="rasp5")
    assert '"vector reduction"' in model.ir("te")


@pytest.mark.parametrize("reach", [1, 2])
def test_a_scan_cannot_sum_up_to_its_own_position(reach):
    def step(sums, i):
        return [te.sum(10 + reach, lambda r: sums[0].padded(r), bounds=(0, i + reach))]

    with pytest.raises(sw.Error, match="only earlier positions"):
        te.scan([10], ["int32"], step)
