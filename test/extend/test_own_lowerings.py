"""A user's pattern for `graph-to-te`."""

import numpy as np
import pytest

import stepwell as sw
from checking import check, random
from stepwell import extend, te

DATA = random((4, 6))


@extend.op
def tripled(x):
    return te.compute(x.shape, lambda *i: x[i] * 3)


def model():
    return tripled(sw.var("x", DATA.shape))


def test_the_latest_pattern_that_applies_wins():
    @extend.lowering(tripled)
    def by_sums(x):
        return te.compute(x.shape, lambda *i: x[i] + x[i] + x[i], name="sums")

    @extend.lowering(tripled, target="rasp5")
    def on_a_pi(x):
        return te.compute(x.shape, lambda *i: x[i] * 4 - x[i], name="pi")

    @extend.lowering(tripled)
    def passes(x):
        return None

    check(model(), {"x": DATA}, DATA * 3)
    assert '"tripled.sums"' in sw.compile(model(), target="x86-64").ir("te")
    assert '"tripled.pi"' in sw.compile(model(), target="rasp5").ir("te")


def test_the_formula_stays_the_reference():
    @extend.lowering(tripled)
    def wrongly(x):
        return te.compute(x.shape, lambda *i: x[i] * 2)

    np.testing.assert_allclose(sw.evaluate(model(), {"x": DATA})["output0"], DATA * 3)
    with pytest.raises(sw.Error, match='pass "graph-to-te" changed output'):
        sw.compile(model(), check=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: te.compute([4], lambda i: x[i, 0]), "gives float32 4, but .* float32 4x6"),
        (lambda x: 3, "must return te tensors"),
        (lambda x: x.no_such_thing, r"test_own_lowerings.py:\d+: AttributeError"),
    ],
)
def test_a_faulty_pattern_is_named(body, message):
    extend.lowering(tripled)(body)
    with pytest.raises(sw.Error, match=f'lowering "<lambda>" of graph.tripled.*{message}'):
        sw.compile(model())
