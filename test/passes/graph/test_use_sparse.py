"""Which layers use-sparse takes, and that they compute what they did."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from checking import check, random


def weights(shape, zeros, block=1):
    """Pruned as PyTorch does it, by a mask, which leaves -0.0 in half of the holes."""
    mask = np.random.default_rng(1).random((shape[0] // block, *shape[1:])) >= zeros
    scaled = random(shape) / np.float32(np.sqrt(np.prod(shape[1:])))
    return sw.const(scaled) * sw.const(mask.repeat(block, 0).astype("float32"))


def conv(x, outputs, zeros, kernel=1, groups=1, block=1, **attributes):
    weight = weights((outputs, x.shape[1] // groups, kernel, kernel), zeros, block)
    return sw.nn.conv2d(x, weight, groups=groups, **{"padding": kernel // 2} | attributes)


def layers(y, target="x86-64-v3", **options):
    text = sw.compile(y, target=target, **options).ir("graph")
    return re.findall(r"graph\.(\w*(?:conv|conv2d|dense|matmul))\b", text)


def check_against_dense(y, x):
    feeds = {"x": random(x.shape)}
    check(y, feeds, sw.evaluate(y, feeds), opt_levels=[3], atol=1e-4)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "rasp5"])
def test_a_depthwise_layer_joins_the_run_around_it(target):
    x = sw.var("x", (1, 128, 14, 14))
    y = conv(conv(conv(x, 256, 0.9), 256, 0, kernel=3, groups=256), 128, 0.9) + x
    assert layers(y, target) == ["sparse_conv2d"] * 3


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel": 3, "strides": (2, 1), "padding": (0, 1, 2, 1)},
        {"kernel": 3, "dilation": 2, "padding": "SAME"},
        {"groups": 2, "strides": 2},
    ],
)
def test_attributes_are_kept(attributes):
    x = sw.var("x", (1, 128, 15, 16))
    y = sw.nn.relu(conv(x, 256, 0.97, **attributes))
    assert layers(y) == ["sparse_conv2d"]
    check_against_dense(y, x)


def test_dense_neighbours_read_and_write_a_run():
    x = sw.var("x", (1, 128, 14, 14))
    first = conv(x, 128, 0)
    run = conv(conv(first, 128, 0.95, kernel=3), 128, 0.95, kernel=3) + first
    y = sw.concatenate([conv(run, 128, 0, kernel=3), sw.nn.max_pool2d(run, 3, padding=1)], axis=1)
    assert layers(y).count("sparse_conv2d") in (2, 3)
    assert layers(y)[-1] == "winograd_conv"
    check_against_dense(y, x)


def test_dense_layers_and_products_with_a_constant():
    x = sw.var("x", (2, 32, 256))
    y = sw.nn.relu(sw.nn.dense(x, weights((512, 256), 0.95))) @ weights((512, 256), 0.95)
    assert layers(y) == ["sparse_dense"] * 2
    check_against_dense(y, x)


def test_blocks_of_zeros_are_found():
    x = sw.var("x", (1, 256, 14, 14))
    y = conv(x, 256, 0.7, block=4)
    assert "x4x1xf32>" in sw.compile(y, target="x86-64-v3").ir("graph")
    check_against_dense(y, x)


def test_what_would_be_slower_stays_dense():
    x = sw.var("x", (1, 128, 28, 28))
    assert layers(conv(x, 128, 0.7, kernel=3)) == ["winograd_conv"]
    assert layers(conv(x, 128, 0.5, kernel=3, strides=2)) == ["conv"]
    assert layers(conv(x, 128, 0, kernel=3, groups=128)) == ["conv"]
    assert layers(sw.nn.dense(sw.var("x", (1, 256)), weights((256, 256), 0.8))) == ["dense"]
    assert layers(conv(x, 128, 0.95), opt_level=2) == ["conv"]


def test_a_small_gain_does_not_pay_for_two_changes_of_layout():
    x = sw.var("x", (1, 64, 14, 14))
    assert layers(conv(conv(conv(x, 64, 0.85), 64, 0.85), 64, 0.85)) == ["sparse_conv2d"] * 3
    between = conv(conv(conv(x, 64, 0, kernel=3), 64, 0.85), 64, 0, kernel=3)
    assert layers(between) == ["winograd_conv", "conv", "winograd_conv"]


def test_a_skipped_zero_does_not_meet_infinity():
    x, image = sw.var("x", (1, 128, 14, 14)), random((1, 128, 14, 14))
    image[0, 5] = np.inf
    weight = random((128, 128, 1, 1)) * (random((128, 128, 1, 1), seed=1) > 1.8)
    y = sw.nn.conv2d(x, weight)
    unread = weight[:, 5, 0, 0] == 0
    assert np.isfinite(sw.compile(y)(image)[0, unread]).all()
    assert np.isnan(sw.compile(y, opt_level=2)(image)[0, unread]).all()


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "pruned_network.py"))
    assert capsys.readouterr().out.count("  sparse ") == 3
