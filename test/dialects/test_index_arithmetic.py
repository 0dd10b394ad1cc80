"""The index simplifier, and the layouts built on it, against brute force."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.dialects.array import Constant
from stepwell.dialects.index import Division, Index, Var, ravel, unravel
from stepwell.dialects.te.layout import Layout, Packed

DIVISORS = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 24])
FACTORS = st.sampled_from([-6, -4, -2, -1, 1, 1, 2, 3, 4, 6, 8, 12])
# Each formula is a function that works alike on indices and on NumPy's integers.
FORMULAS = st.recursive(
    st.builds(
        lambda n, c: lambda v: v[n] + c, st.integers(0, 2), st.sampled_from([0, 0, -5, 1, 7])
    ),
    lambda parts: st.one_of(
        st.builds(lambda a, f, b: lambda v: a(v) * f + b(v), parts, FACTORS, parts),
        st.builds(lambda a, d: lambda v: a(v) // d, parts, DIVISORS),
        st.builds(lambda a, d: lambda v: a(v) % d, parts, DIVISORS),
        st.builds(
            lambda a, d, m: lambda v: a(v) // d % m * d + a(v) % d, parts, DIVISORS, DIVISORS
        ),
    ),
    max_leaves=6,
)


def value(index, grids):
    total = index.constant
    for atom, factor in index.terms:
        if isinstance(atom, Division):
            part = divmod(value(atom.dividend, grids), atom.divisor)[atom.is_remainder]
        else:
            part = grids[atom]
        total = total + factor * part
    return total


@settings(max_examples=300)
@given(FORMULAS, st.tuples(*[st.integers(1, 13)] * 3))
def test_a_simplified_index_keeps_its_values_range_and_strides(formula, extents):
    variables, grids = [Var("i", extent) for extent in extents], np.indices(extents)
    index, right = formula([v.index for v in variables]), formula(grids)
    assert (value(index, dict(zip(variables, grids, strict=True))) == right).all()
    assert index.low <= right.min() and right.max() <= index.high
    for axis, variable in enumerate(variables):
        if (stride := index.stride(variable)) is not None:
            assert (np.diff(right, axis=axis) == stride).all()


@given(st.lists(st.integers(1, 9), max_size=5))
def test_ravel_and_unravel_cancel(shape):
    indices = tuple(Var("i", extent).index for extent in shape)
    position = Var("p", int(np.prod(shape))).index
    assert unravel(ravel(indices, shape), shape) == indices
    assert ravel(unravel(position, shape), shape) == position


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    steps = [sorted({1, *draw(st.sets(st.integers(2, 6), max_size=2))}) for _ in shape]
    turns = draw(st.permutations([axis for axis, own in enumerate(steps) for _ in own]))
    order = tuple((axis, steps[axis].pop()) for axis in turns)
    halo = tuple(draw(st.tuples(st.integers(0, 2), st.integers(0, 2))) for _ in shape)
    return shape, Layout(order, halo if draw(st.booleans()) else (), -1)


@settings(max_examples=60)
@given(layouts())
def test_pack_puts_each_element_at_its_offset(drawn):
    shape, layout = drawn
    layout.check(len(shape))
    array = np.arange(np.prod(shape)).reshape(shape)
    expected = np.full(layout.size(shape), -1)
    for place in itertools.product(*map(range, shape)):
        expected[layout.offset(shape, [*map(Index.of, place)]).constant] = array[place]
    np.testing.assert_array_equal(Packed(Constant(array), layout).array, expected)
