"""Placeholders with open extents, against the import at each size."""

import numpy as np
import pytest
from graphdefs import Graph
from open_checking import open_module, outcome, random_sizes

import stepwell as sw
from checking import random
from stepwell import evaluator
from stepwell.driver import sources

FILTERS = random((3, 3, 2, 2), seed=1)
HALVING = {"strides": [1, 2, 2, 1], "padding": "SAME"}


def extent(g, x, axis):
    return g.node("StridedSlice", g.node("Shape", x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def image_size(g, x):
    return g.node("StridedSlice", g.node("Shape", x), [1], [3], [1])


def flattened(g, x):
    return g.node("Reshape", x, g.node("Pack", extent(g, x, 0), -1))


def there_and_back(g, x):
    half = g.node("Conv2D", x, FILTERS, **HALVING)
    return g.node("Conv2DBackpropInput", g.node("Shape", x), FILTERS, half, **HALVING)


def padded_to_even(g, x):
    spare = g.node("Pack", 0, g.node("FloorMod", extent(g, x, 1), 2))
    return g.node("Pad", x, g.node("Pack", [0, 0], spare, [1, 0], [0, 0]))


def resized(op, factor, **how):
    def build(g, x):
        size = g.node("Mul", image_size(g, x), factor) if factor else [5, 7]
        return g.node(op, x, size, **how)

    return build


GRAPHS = {
    "conv": lambda g, x: g.node("Conv2D", x, FILTERS, **HALVING),
    "depthwise": lambda g, x: g.node("DepthwiseConv2dNative", x, FILTERS, **HALVING),
    "pool": lambda g, x: g.node("AvgPool", x, ksize=[1, 3, 2, 1], **HALVING),
    "transposed": there_and_back,
    "flatten": flattened,
    "pad": padded_to_even,
    "mirror": lambda g, x: g.node("MirrorPad", x, [[0, 0], [2, 1], [0, 1], [0, 0]], mode="REFLECT"),
    "slice": lambda g, x: g.node("Slice", x, [0, 1, 0, 0], [-1, -1, 2, 1]),
    "range": lambda g, x: g.node("Range", 0, extent(g, x, 2), 2),
    "fill": lambda g, x: g.node("Fill", image_size(g, x), 1.5),
    "split": lambda g, x: g.node("SplitV", x, [2, -1], 1, num_split=2),
    "bilinear": resized("ResizeBilinear", 2, half_pixel_centers=True),
    "doubled": resized("ResizeNearestNeighbor", 2, half_pixel_centers=True),
    "tripled": resized("ResizeNearestNeighbor", 3),
    "corners": resized("ResizeNearestNeighbor", 0, align_corners=True),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_means_the_same_at_every_size(name):
    g = Graph()
    GRAPHS[name](g, g.placeholder("x", [-1, -1, -1, 2]))
    module, imported = open_module(g.bytes()), sources.import_model(g.bytes())

    def fixed(x):
        return evaluator.evaluate_module(imported.module((x.shape,), {}), [x])

    for sizes in random_sizes("nhw", 8, 9):
        x = random((*sizes.values(), 2))
        got, wanted = outcome(evaluator.evaluate_module, module, [x]), outcome(fixed, x)
        if isinstance(got, sw.Error):
            assert isinstance(wanted, sw.Error) or not x.size, (sizes, got)
        else:
            assert not isinstance(wanted, sw.Error), (sizes, wanted)
            for own, other in zip(got, wanted, strict=True):
                np.testing.assert_allclose(own, other, atol=1e-5, strict=True)
