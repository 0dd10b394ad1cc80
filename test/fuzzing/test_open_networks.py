"""Open code that the fuzzer's networks do not reach: the builder's sparse ops, and long axes."""

import random

import numpy as np
import pytest
import trials
from open_checking import inputs_for, open_module
from settings import Setting

import stepwell as sw
from checking import assert_same
from stepwell import nn


def weights(draw, *shape):
    values = np.random.default_rng(draw.getrandbits(32)).standard_normal(shape)
    return sw.const(np.float32(values / np.sqrt(np.prod(shape[1:]))))


def pruned(draw):
    def sparse(rows, columns):
        picked = [sorted(draw.sample(range(columns), 3)) for _ in range(rows)]
        return weights(draw, rows * 3), np.int32(picked).ravel(), np.int32(range(rows + 1)) * 3

    x, tokens = sw.var("x", ("batch", 8, "height", "width")), sw.var("t", ("batch", "length", 8))
    x = nn.sparse_conv2d(x, sparse(12, 72), 3, strides=draw.choice([1, 2]), padding=1)
    return [nn.sparse_conv2d(nn.relu(x), sparse(5, 12), 1), nn.sparse_dense(tokens, sparse(6, 8))]


@pytest.mark.parametrize("seed", range(4))
def test_sparse_ops_are_right_at_random_sizes(seed):
    draw = random.Random(seed)
    outputs = pruned(draw)
    setting = Setting(
        threads=3,
        vectors=draw.choice([None, (64, 32), (16, 32)]),
        l2_bytes=draw.choice([None, 1 << 14]),
        cheap_threads=True,
        eager=bool(seed % 2),
    )
    executable = trials.built(open_module(outputs), setting)
    for batch, largest in (1, 1), (0, 9), (3, 9), (2, 20), (1, 70), (1, 70):
        sizes = {name: draw.randint(1, largest) for name in ("height", "width", "length")}
        feeds = inputs_for(outputs, sizes | {"batch": batch})
        expected = sw.evaluate(outputs, feeds)
        results = trials.guarded_results(executable, [*feeds.values()], setting)
        assert_same(dict(zip(expected, results, strict=True)), [*expected.values()], 1e-4, 1e-4)


def test_a_long_open_sum_keeps_its_digits():
    x = sw.var("x", ("rows", "columns"))
    model, data = sw.compile(sw.mean(x)), np.full((3, 700_001), 0.1, np.float32)
    model(data[:2, :5])
    np.testing.assert_allclose(model(data), 0.1, 2e-6)


def test_lanes_past_the_end_fail_no_check():
    a, b = sw.var("a", ("n",), "int32"), sw.var("b", ("n",), "int32")
    model = sw.compile([a / b, a[b - 1]])
    for count in 1, 5, 37:
        x, y = np.arange(count, dtype=np.int32) * 7, np.arange(count, 0, -1, dtype=np.int32)
        assert_same(dict(enumerate(model(x, y))), [x // y, x[y - 1]])
    with pytest.raises(sw.Error, match="index is out of range"):
        model(x, y + 1)
