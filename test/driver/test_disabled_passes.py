"""`compile(disabled_passes=...)`."""

import numpy as np
import pytest

import stepwell as sw
from stepwell import pipeline
from stepwell.driver.cache import keys
from stepwell.driver.options import Options


def test_a_disabled_pass_does_not_run():
    x, ones = sw.var("x", (1, 2, 3, 3)), np.ones(2, "float32")
    y = sw.nn.conv2d(x, np.ones((2, 2, 1, 1), "float32"))
    y = sw.nn.batch_norm(y, ones, ones, ones, ones, epsilon=0)[0]
    model = sw.compile(y, disabled_passes=["fold-batch-norm"])
    assert "graph.batch_norm" in model.ir("graph")
    np.testing.assert_array_equal(model(np.ones((1, 2, 3, 3), "float32")), np.full(y.shape, 2))


@pytest.mark.parametrize("names", [["graph-to-te"], ["winograd"], "use-winograd", None])
def test_only_a_list_of_optional_passes_is_taken(names):
    with pytest.raises(sw.Error, match="use-winograd"):
        Options(disabled_passes=names)


def test_the_cache_tells_choices_apart_but_not_their_order():
    choices = [], ["simplify"], ["simplify", "use-sparse"], ["use-sparse", "simplify"]
    found = [keys.key("model", Options(disabled_passes=names)) for names in choices]
    assert len(set(found)) == 3
    assert found[2] == found[3]


def test_a_pass_cannot_be_both_required_and_disabled():
    class Needy:
        name, requires = "needy", ("use-winograd",)

    with pytest.raises(sw.Error, match="is disabled, but"):
        pipeline.steps(users=[Needy()], disabled=["use-winograd"])
