"""The builder's branches, loops, selections and draws, against NumPy."""

import functools
import gc
import pickle
import signal
import threading
import weakref

import numpy as np
import pytest
from this_system import LIBRARY

import stepwell as sw
from checking import random, skip_unless_runnable
from stepwell import extend


def collatz():
    """The numbers on the way from n to 1, and how many are odd."""
    n = sw.var("n", (), "int64")

    def step(x, path):
        following = sw.cond(x % 2 == 0, lambda: x // 2, lambda: 3 * x + 1)
        return following, sw.concatenate([path, following[None]], 0)

    _, path = sw.while_loop(lambda x, _: x != 1, step, (n, n[None]))
    return path, sw.shape_of(sw.argwhere(path % 2))[0]


def assert_collatz(model):
    for start in 1, 6, 27:
        path = [start]
        while path[-1] != 1:
            path.append(path[-1] * 3 + 1 if path[-1] % 2 else path[-1] // 2)
        got, odd = model(start)
        assert (got.tolist(), odd) == (path, sum(x % 2 for x in path))


@pytest.mark.parametrize("options", [{"opt_level": 0}, {}, {"target": "rasp4b"}])
def test_a_loop_with_a_branch_in_it(options):
    skip_unless_runnable(options.get("target", "host"))
    assert_collatz(sw.compile(collatz(), **options))


@pytest.mark.parametrize("stage", ["graph", "te", "kernels", "loop", "affine"])
@pytest.mark.host_only
def test_it_is_saved_at_any_stage(tmp_path, stage):
    sw.compile(collatz()).save(tmp_path / "net.mlir", stage)
    assert_collatz(sw.compile(tmp_path / "net.mlir"))


@pytest.mark.host_only
def test_it_pickles_and_exports(tmp_path):
    model = pickle.loads(pickle.dumps(sw.compile(collatz())))
    model.export(tmp_path / LIBRARY)
    for each in model, sw.load(tmp_path / LIBRARY):
        assert [spec.shape for spec in each.outputs] == [(None,), ()]
        assert_collatz(each)


@pytest.mark.host_only
def test_extents_that_read_no_input_survive_a_garbage_collection():
    def step(count, value):
        length = sw.extent_of(count + 1)
        gc.collect(1)
        return count + 1, sw.concatenate([value, x[:length]], 0)

    x = sw.var("x", (3,))
    _, joined = sw.while_loop(lambda count, _: count < 3, step, (0, x[:0]))
    assert sw.compile(joined)([1.0, 2, 3]).tolist() == [1, 1, 2, 1, 2, 3]


@pytest.mark.host_only
def test_an_extent_keeps_its_graph_alive_and_nothing_else_does():
    mask = sw.var("mask", (3,))
    rows, watched = sw.argwhere(mask).shape[0], weakref.ref(mask)
    del mask
    for _ in range(2):
        gc.collect()
        assert sw.compile(sw.zeros((rows + 1,))[::2])([1.0, 0, 1]).shape == (2,)
    del rows
    gc.collect()
    assert watched() is None


@pytest.mark.host_only
def test_what_a_branch_needs_does_not_stick_to_a_value_from_outside():
    x = sw.var("x", ("n",))

    def then():
        third, same = sw.cond(x.shape[0] >= 0, lambda: (x[2], x), lambda: (x[0], x))
        return same + third

    model = sw.compile(sw.cond(x.shape[0] > 2, then, lambda: -x), specialize=False)
    assert [model([1.0]).tolist(), model([1.0, 2, 3]).tolist()] == [[-1], [4, 5, 6]]


@pytest.mark.host_only
def test_an_extent_is_never_cut_short():
    x = sw.var("x", (8,))
    count = sw.argwhere(x).shape[0]
    with pytest.raises(sw.Error, match=r"100,000,000,000.*int64 tensor"):
        sw.compile(sw.cond(10**11 // (count + 1) > 10**10, lambda: x, lambda: -x))
    halved = sw.while_loop(lambda v: sw.max(v) > 1, lambda v: v / 2, x, limit=2**63 - 1)
    assert sw.compile(halved)(np.full(8, 4.0)).tolist() == [1] * 8


@pytest.mark.host_only
def test_one_draw_never_has_two_values():
    noise, x = functools.cache(lambda: sw.random_uniform(2)), sw.var("x", (2,))
    with pytest.raises(sw.Error, match="Make them before it"):
        sw.compile([sw.cond(sw.sum(x) > 0, noise, lambda: x), noise()])


@pytest.mark.host_only
def test_a_pass_is_told_that_it_cannot_add_a_branch():
    class Guard(extend.Pass):
        matches = ("exp",)

        def rewrite(self, op, x):
            return sw.cond(sw.max(x) > 9, lambda: x, lambda: -x)

    with pytest.raises(sw.Error, match=r"replaces graph\.exp holds a branch"):
        sw.compile(sw.exp(sw.var("x", (3,))), passes=[Guard()])


def test_scan_is_a_recurrence_over_open_rows():
    weight, x = random((5, 5)), sw.var("x", ("n", 5))

    def step(state, row):
        state = sw.tanh(state @ weight + row)
        return state, (state, sw.sum(state))

    last, (states, sums) = sw.scan(step, sw.zeros(5), x)
    model = sw.compile([last, states, sums], check=True)
    for count in 0, 1, 7:
        rows, expected = random((count, 5)), [np.zeros(5)]
        for row in rows:
            expected.append(np.tanh(expected[-1] @ weight + row))
        got = model(rows)
        np.testing.assert_allclose(got[0], expected[-1], atol=1e-5)
        np.testing.assert_allclose(got[1], np.reshape(expected[1:], (count, 5)), atol=1e-5)
        np.testing.assert_allclose(got[2], got[1].sum(1), atol=1e-5)


def test_a_value_that_is_only_added_to_is_not_carried():
    assert "carrying 1 " in sw.compile(collatz()).ir("graph")


@pytest.mark.parametrize(("reads", "carried"), [(False, 1), (True, 3)])
@pytest.mark.host_only
def test_values_that_grow_alike_are_carried_only_if_one_is_read(reads, carried):
    def step(count, first, second):
        row = sw.sum(first, keepdims=True) if reads else x + 1
        return count + 1, sw.concatenate([first, x], 0), sw.concatenate([second, row], 0)

    x = sw.var("x", (1,))
    model = sw.compile(sw.while_loop(lambda count, *_: count < 2, step, (0, x, x))[1:])
    assert f"carrying {carried} " in model.ir("graph")
    assert [each.tolist() for each in model([3.0])] == [[3] * 3, [3, 3, 6] if reads else [3, 4, 4]]


@pytest.mark.host_only
def test_a_value_that_starts_empty_and_is_no_result_lasts_from_trip_to_trip():
    def step(total, seen):
        steps = sw.arange(sw.extent_of(sw.sum(sw.compress(total > 0, total))), dtype="int64")
        seen = sw.concatenate([sw.cumsum(steps, axis=0), seen], 0)
        return sw.sum(seen, keepdims=True) % 7 + 2, seen

    first = sw.var("x", (1,), "int64"), sw.zeros(0, "int64")
    model = sw.compile(sw.while_loop(lambda *_: True, step, first, 6)[0], opt_level=0)
    total, seen = 5, 0
    for _ in range(6):
        seen += np.arange(total).cumsum().sum()
        total = seen % 7 + 2
    assert model([5]) == total


def test_an_extent_outlives_the_expression_that_it_came_from():
    x = sw.var("x", (6,))
    count = sw.argwhere(x > 0).shape[0]
    gc.collect()
    steps = sw.cond(count > 2, lambda: sw.arange(count), lambda: sw.ones(sw.extent_of(count) + 7))
    model = sw.compile(steps)
    assert model([1.0, 1, 0, 1, 1, 0]).tolist() == [0, 1, 2, 3]
    assert model([1.0, 0, 0, 0, 0, 0]).tolist() == [1] * 8


@pytest.mark.host_only
def test_suppression_within_labels_keeps_the_best_of_all():
    boxes, scores = np.float32([[0, 0, 2, 2]] * 4 + [[5, 5, 6, 6]]), sw.var("scores", (5,))
    model = sw.compile(
        sw.non_max_suppression(boxes, scores, 0.5, labels=[9, -1, 9, -1, 9], limit=2)
    )
    assert model([1.0, 2, 5, 3, 4]).tolist() == [2, 4]
    assert model([1.0, 3, 2, 3, 0]).tolist() == [1, 2]


@pytest.mark.host_only
def test_selections():
    x, boxes = (
        sw.var("x", ("n",)),
        np.float32([[0, 0, 2, 2], [0, 0, 2, 2.1], [3, 3, 4, 4], [5] * 4]),
    )
    kept = sw.non_max_suppression(boxes, x[:4], 0.5, 0)
    model = sw.compile([sw.compress(x > 1, x), *sw.unique(x), kept])
    values = np.float32([1, 3, 2, -1, 3, np.nan, np.nan])
    large, *unique, kept = model(values)
    assert (large.tolist(), kept.tolist()) == ([3, 2, 3], [1, 2])
    for got, expected in zip(unique, np.unique(values, True, True, True), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_out_takes_a_result_of_just_its_shape():
    x = sw.var("x", (3,))
    model, out = sw.compile(sw.compress(x > 0, x)), np.empty(2, "float32")
    assert model.run({"x": [1.0, 0, 2]}, out={"output0": out})["output0"] is out
    assert out.tolist() == [1, 2]
    with pytest.raises(sw.Error, match=r"must be float32 1, but is float32 2"):
        model.run({"x": [1.0, 0, 0]}, out={"output0": out})


def test_layers_that_differ_only_in_their_symbols_share_kernels():
    inputs = [sw.var(name, (40,)) for name in "xyz"]
    model = sw.compile([sw.exp(sw.compress(x > 0, x)) for x in inputs])
    names = [kernel.kernel for kernel in model.profile(dict.fromkeys("xyz", random((40,)))).kernels]
    assert [names.count(name) for name in {*names} if "exp" in name] == [3]


def test_a_profile_counts_trips_and_leaves_out_what_did_not_run():
    x, weight = sw.var("x", (4, 8)), random((8, 8))
    y = sw.cond(x[0, 0] > 0, lambda: sw.scan(lambda s, _: (s @ weight, ()), x, 5)[0], lambda: -x)
    model = sw.compile(y)
    taken, skipped = (model.profile({"x": np.full((4, 8), sign, "f")}).kernels for sign in (1, -1))
    assert [(k.runs, k.macs) for k in taken if k.macs] == [(5, 5 * 4 * 8 * 8)]
    assert not any(kernel.macs for kernel in skipped)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: sw.cond(x[0] > 0, lambda: x, lambda: x[0]), "Only extents may differ"),
        (lambda x: sw.cond(x[0], lambda: x, lambda: x), "must be a bool"),
        (lambda x: sw.cond(x > 0, lambda: x, lambda: x), "one element is needed"),
        (lambda x: sw.while_loop(lambda s: s[0] > 0, lambda s: (s, s), x), "must return 1"),
        (lambda x: sw.scan(lambda s, r: (s, sw.compress(s > r, s)), x, x), "shape that changes"),
        (lambda x: sw.extent_of(x[0]), "must be an integer"),
    ],
)
def test_a_mistake_is_told_at_its_line(build, message):
    with pytest.raises(sw.Error, match=rf"test_builder_control.py:\d+: .*{message}"):
        build(sw.var("x", (3,)))


def test_a_value_cannot_leave_its_loop():
    x, leaked = sw.var("x", (3,)), []
    sw.scan(lambda state, _: (leaked.append(state) or state + 1, ()), x, 2)
    with pytest.raises(sw.Error, match="inside a loop is used outside"):
        sw.compile(leaked[0] * 2)


class TestEndlessLoops:
    @pytest.fixture(params=["host", "c"])
    def model(self, request):
        x = sw.var("x", ())
        return sw.compile(sw.while_loop(lambda s: s > 0, lambda s: s - 1, x), target=request.param)

    def test_ctrl_c_stops_one(self, model):
        assert model(3.0) == 0
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            model(np.inf)
        assert model(2.5) == -0.5

    def test_another_thread_stops_one(self, model):
        model(1.0)
        errors = []

        def call():
            with pytest.raises(sw.Error, match="interrupted") as error:
                model(np.inf)
            errors.append(error)

        (thread := threading.Thread(target=call, daemon=True)).start()
        while thread.is_alive():
            model.interrupt()
            thread.join(0.01)
        assert errors


def test_draws_are_new_in_each_call_and_trip_and_follow_from_the_seed_alone(tmp_path):
    _, rows = sw.scan(lambda state, _: (state, sw.random_uniform(30_000)), (), 3)
    one, two = (sw.compile(rows, threads=threads) for threads in (1, 2))
    two.export(tmp_path / LIBRARY)
    assert not np.array_equal(one(), two())
    found = []
    for model in one, two, sw.load(tmp_path / LIBRARY):
        model.seed(2**63 + 5)
        found.append(np.concatenate([model(), model()]))
    assert len(np.unique(found[0][:, :2], axis=0)) == 6
    assert all(np.array_equal(each, found[0]) for each in found)
    np.testing.assert_array_equal(sw.evaluate(rows, {}, seed=2**63 + 5)["output0"], found[0][:3])
    with pytest.raises(sw.Error, match="a seed must be a whole number"):
        one.seed(-1)
