"""Random programs of branches, loops and selections, each also run by NumPy.

`python test/fuzzing/flowing.py FIRST COUNT` tries more than the tests do. Values are small
integers, so no rounding can send the two different ways.
"""

import random
import sys
from types import SimpleNamespace

import numpy as np

import stepwell as sw

_MODULUS = 101


def _looped(condition, body, state, limit):
    for _ in range(limit):
        if condition(*state):
            state = body(*state)
    return state


def _scanned(body, state, rows):
    outputs = []
    for row in rows:
        state, output = body(state, row)
        outputs.append(output)
    return state, np.array(outputs, "int64")


NUMPY = SimpleNamespace(
    sum=np.sum,
    cumsum=np.cumsum,
    concatenate=np.concatenate,
    compress=np.compress,
    arange=np.arange,
    extent_of=int,
    cond=lambda condition, then, otherwise: then() if condition else otherwise(),
    while_loop=_looped,
    scan=_scanned,
)


def block(seed, on, values, depth):
    """Some new vectors, of which the last two are given. `on` is `sw` or `NUMPY`."""
    choose, values = random.Random(seed), list(values)
    for _ in range(choose.randint(1, 3 + depth)):
        kind = choose.choice([*_PLAIN, *_NESTING * 2] if depth else _PLAIN)
        a, b = choose.choice(values[-3:]), choose.choice(values)
        inner = choose.random()

        def nested(*own, seed=inner, outer=tuple(values)):
            return block(seed, on, [*outer, *own], depth - 1)

        made = kind(on, a, b, choose.randint(2, 5), nested, inner)
        values += made if isinstance(made, tuple) else [made]
    return values[-1], choose.choice(values)


def _mixed(on, a, b, k, *_):
    return (a * k + on.sum(b)) % _MODULUS


def _running(on, a, *_):
    return on.cumsum(a, axis=0) % _MODULUS


def _joined(on, a, b, k, *_):
    return on.concatenate([a, b[: k * 4]], 0)


def _filtered(on, a, b, k, *_):
    return on.compress(a % k != 0, a)


def _counted(on, a, b, k, *_):
    return on.arange(on.extent_of(on.sum(a) % (k * 9)), dtype="int64")


def _crossed(on, a, b, k, *_):
    return on.sum(a[:30, None] * b[None, :: k - 1] % 7, axis=1) % _MODULUS


def _branch(on, a, b, k, nested, seed):
    condition = on.sum(a) % 2 == 0 if k > 2 else a.shape[0] > b.shape[0]
    return tuple(on.cond(condition, nested, lambda: nested(seed=seed + 1)))


def _loop(on, a, b, k, nested, _):
    def trip(first, second):
        result, other = nested(first, second)
        return (second, result[:40]) if k == 2 else (result[:40], other[:40])

    state = a, b[:0] if k % 2 else b
    return tuple(on.while_loop(lambda first, _: on.sum(first) % 5 != 0, trip, state, k))


def _collecting(on, a, b, k, nested, _):
    def trip(state, rows):
        result = nested(state)[0][:20]
        return result, on.concatenate([rows, result], 0)

    return tuple(on.while_loop(lambda state, _: on.sum(state) % 7 != 0, trip, (a, b), k))


def _scan(on, a, b, k, nested, _):
    def trip(state, item):
        result = nested((state + item) % _MODULUS)[0][:25]
        return result, on.sum(result) % _MODULUS

    return tuple(on.scan(trip, a, b[:k]))


_PLAIN = [_mixed, _running, _joined, _filtered, _counted, _crossed]
_NESTING = [_branch, _loop, _collecting, _scan]


def attempt(seed, depth=2, **options):
    choose, generator = random.Random(-seed), np.random.default_rng(seed)
    shapes = [choose.choice([(name,), (6,)]) for name in "mn"]
    inputs = [sw.var(name, shape, "int64") for name, shape in zip("xy", shapes, strict=True)]
    results = [*block(seed, sw, inputs, depth), *inputs]
    options = {"opt_level": choose.choice([0, 1, 3, 3]), "threads": choose.choice([1, 2])} | options
    model = sw.compile(results, specialize=False, **options)
    for call in range(6):
        sizes = [6 if shape == (6,) else generator.integers(0, 1 + 8 * call) for shape in shapes]
        arrays = [generator.integers(0, _MODULUS, size) for size in sizes]
        expected = block(seed, NUMPY, arrays, depth)
        found = [model(*arrays)]
        if call == 2:
            found.append([*sw.evaluate(results, dict(zip("xy", arrays, strict=True))).values()])
        for got in found:
            for own, right in zip(got, expected, strict=False):
                np.testing.assert_array_equal(own, right, f"seed {seed}, call {call}", strict=True)


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), sum(map(int, sys.argv[1:3]))):
        try:
            attempt(number, target="c" if number % 5 == 4 else "host")
        except Exception as error:
            print(number, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
