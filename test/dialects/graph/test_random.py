"""Random numbers, against Random123's known answers and NumPy formulas."""

import math

import numpy as np
import pytest

import stepwell as sw
from checking import assert_same, check, skip_unless_runnable
from stepwell.dialects.graph import random

KEY = np.array([0x13198A2E, 0x03707344], "uint32")
FLOATS = "float16", "float32", "float64"


def threefry(key, count):
    keys = [key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)]
    a, b = np.arange(count, dtype="uint32") + keys[0], np.full(count, keys[1])
    for step in range(20):
        rotation = [13, 15, 26, 6, 17, 29, 16, 24][step % 8]
        a = a + b
        b = (b << rotation | b >> 32 - rotation) ^ a
        if step % 4 == 3:
            turn = step // 4 + 1
            a, b = a + keys[turn % 3], b + keys[(turn + 1) % 3] + turn
    return a, b


def uniform(shape, dtype):
    a, b = threefry(KEY, math.prod(shape))
    bits = np.finfo(dtype).nmant + 1
    whole = (a >> 5) * 2.0**26 + (b >> 6) if bits > 32 else a >> 32 - bits
    return (whole / 2.0**bits).astype(dtype).reshape(shape)


def normal(shape, dtype):
    level, turn = (((word >> 1) + 0.5) / 2**31 for word in threefry(KEY, math.prod(shape)))
    return (np.sqrt(-2 * np.log(level)) * -np.cos(np.pi * turn)).astype(dtype).reshape(shape)


def test_split_key_gives_the_known_answers():
    graph = random.split_key(sw.var("key", (2,), "uint32"), sw.var("number", (), "int64"))
    for counter, key, answer in [
        ([0, 0], [0, 0], [0x6B200159, 0x99BA4EFE]),
        ([0xFFFFFFFF] * 2, [0xFFFFFFFF] * 2, [0x1CB996FC, 0xBB002BE7]),
        ([0x243F6A88, 0x85A308D3], KEY, [0xC4923A9C, 0x483DF7A0]),
    ]:
        number = np.array(counter, "<u4").view("<i8").reshape(())
        feeds = {"key": np.array(key, "uint32"), "number": number}
        check(graph, feeds, np.array(answer, "uint32"), opt_levels=[1])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(), (0, 3), (300, 401)])
def test_formulas(shape, dtype):
    key, attributes = sw.var("key", (2,), "uint32"), {"shape": shape, "dtype": dtype}
    drawn = sw.evaluate(random.random_uniform(key, **attributes), {"key": KEY})
    assert_same(drawn, uniform(shape, dtype), 0, 0)
    drawn = sw.evaluate(random.random_normal(key, **attributes), {"key": KEY})
    tolerance = {"float16": 1e-3, "float32": 2e-5, "float64": 1e-13}[dtype]
    assert_same(drawn, normal(shape, dtype), tolerance, tolerance)


def test_the_normal_formula_is_normal():
    values = np.sort(normal([100_000], "float64"))[::100]
    shares = [(1 + math.erf(value / math.sqrt(2))) / 2 for value in values]
    # Kolmogorov and Smirnov's bound, at one in a thousand.
    np.testing.assert_allclose(shares, np.arange(1000) / 1000, atol=1.95 / math.sqrt(100_000))


@pytest.mark.host_only
@pytest.mark.parametrize(("target", "dtype"), [("host", "float32"), ("rasp4b", "float64")])
def test_open_shapes(target, dtype):
    skip_unless_runnable(target)
    key, like = sw.var("key", (2,), "uint32"), sw.var("like", ("n", "m"), dtype)
    ops = random.random_uniform, random.random_normal
    graph = [op(key, shape=like.shape, dtype=dtype) + like for op in ops]
    model = sw.compile(graph, target=target, specialize=False)
    for shape in (0, 3), (1, 1), (7, 45):
        results = model.run({"key": KEY, "like": np.zeros(shape, dtype)})
        tolerance = 20 * np.finfo(dtype).eps
        assert_same(results, [uniform(shape, dtype), normal(shape, dtype)], tolerance, tolerance)
