"""Open extents against plain integers, on seeded random formulas."""

import itertools
import pickle
import random

import pytest

import stepwell as sw
from stepwell import pipeline
from stepwell.dialects.extent_syntax import parse_size
from stepwell.dialects.index import Index, Open, Var, ravel, unravel
from stepwell.frontends import mlir
from stepwell.runtime import extents
from stepwell.runtime.demands import demand, demanding, follows
from stepwell.runtime.extents import Undecided, evaluate, least, most, strictly, symbol

NAMES = "height", 'a "name" {with} <signs>\\ é'
POINTS = [
    dict(zip(NAMES, values, strict=True))
    for values in itertools.product([0, 1, 2, 3, 5, 8, 31, 100], repeat=2)
]
h, w = symbol("h"), symbol("w")


def formula(draw, depth):
    """A size, and a function that computes it from integers."""
    if depth == 0 or draw.random() < 0.1:
        if draw.random() < 0.3:
            number = draw.randint(-4, 9)
            return number, lambda at: number
        name = draw.choice(NAMES)
        return symbol(name), lambda at: at[name]
    (a, f), (b, g), k = formula(draw, depth - 1), formula(draw, depth - 1), draw.randint(2, 6)
    choices = [
        lambda: (a + b, lambda at: f(at) + g(at)),
        lambda: (a - b, lambda at: f(at) - g(at)),
        lambda: (a * k, lambda at: f(at) * k),
        lambda: (a * b, lambda at: f(at) * g(at)),
        lambda: (a // k, lambda at: f(at) // k),
        lambda: (a % k, lambda at: f(at) % k),
        lambda: (a // (abs(b) + 1), lambda at: f(at) // (abs(g(at)) + 1)),
        lambda: (extents.minimum(a, b), lambda at: min(f(at), g(at))),
        lambda: (extents.maximum(a, b), lambda at: max(f(at), g(at))),
    ]
    return draw.choice(choices)()


@pytest.mark.parametrize("seed", range(4))
def test_values_bounds_and_text_agree_with_integers(seed):
    draw, context = random.Random(seed), pipeline.context()
    for _ in range(100):
        size, compute = formula(draw, 3)
        values = [*map(compute, POINTS)]
        assert [evaluate(size, at) for at in POINTS] == values, size
        assert least(size) is None or least(size) <= min(values), size
        assert most(size) is None or most(size) >= max(values), size
        parsed = parse_size(mlir._Parser(context, repr(size), ""), allow_negative=True)
        assert [evaluate(parsed, at) for at in POINTS] == values, size
        assert pickle.loads(pickle.dumps(size)) == size


@pytest.mark.parametrize("seed", range(2))
def test_what_follows_from_a_demand_holds_wherever_that_does(seed):
    draw, proved = random.Random(seed), 0
    for _ in range(300):
        (fact, holds), (other, compute) = formula(draw, 2), formula(draw, 1)
        if (fact >= 0) is False:
            continue
        with demanding():
            demand(fact >= 0, "")
            if follows(fact + other >= 0):
                proved += 1
                assert all(holds(at) + compute(at) >= 0 for at in POINTS if holds(at) >= 0)
    assert proved > 50


def test_strided_windows_have_constant_margins():
    eighth = (h + 7) // 8
    last_tap = 2 * ((eighth + 1) // 2 - 1) + 1
    assert (least(last_tap - eighth), most(last_tap - eighth)) == (-1, 0)
    assert (most(h % 128), (h * w * 4) // (w * 2), (h + 1) - h) == (127, h * 2, 1)


def test_what_only_a_call_can_tell_is_not_guessed():
    assert (h + 1 > h, h < 0) == (True, False)
    for ask in lambda: bool(h > w), lambda: range(h), lambda: h / 2:
        with pytest.raises(Undecided):
            ask()
    with pytest.raises(sw.Error, match="whether h == 1"), strictly():
        bool(h == 1)


def test_unravelling_and_ravelling_cancel():
    for shape in [h, 7, w], [symbol("n"), 2 * h, 2 * w], [3, h + 2, 5]:
        position = Var("p", extents.product(shape)).index
        assert ravel(unravel(position, shape), shape) == position
        indices = tuple(Var("i", extent).index for extent in shape)
        assert unravel(ravel(indices, shape), shape) == indices


@pytest.mark.parametrize("seed", range(3))
def test_indices_over_open_sizes_agree_with_integers(seed):
    draw, sizes = random.Random(seed), [h, w, h + 2, h * w, 2 * w, 3, 4]
    y, x = Var("y", h), Var("x", w)

    def grown(depth):
        if depth == 0:
            variable = draw.choice([y, x])
            return variable.index, lambda at: at[variable]
        (a, f), (b, g), size = grown(depth - 1), grown(depth - 1), draw.choice(sizes)
        choices = [
            lambda: (a * size + b, lambda at: f(at) * evaluate(size, at) + g(at)),
            lambda: (a - b + size, lambda at: f(at) - g(at) + evaluate(size, at)),
            lambda: (a // size, lambda at: f(at) // evaluate(size, at)),
            lambda: (a % size, lambda at: f(at) % evaluate(size, at)),
        ]
        return draw.choice(choices)()

    for _ in range(60):
        index, compute = grown(draw.randint(1, 3))
        for height, width in (1, 1), (1, 4), (3, 2), (5, 6):
            for row, column in itertools.product(range(height), range(width)):
                at = {"h": height, "w": width, y: row, x: column}
                value = compute(at)
                assert evaluate(index.low, at) <= value <= evaluate(index.high, at), index
                placed = index.map(lambda a, at=at: None if type(a) is Open else Index.of(at[a]))
                assert evaluate(placed.size, at) == value, index
