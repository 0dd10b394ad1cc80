"""Streams in Python: what is carried, by which code, and what a failure leaves."""

import copy
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from backends.machines import need
from carrying import PAST, TABLE, accumulator, decoder, empty_past
from numpy.testing import assert_allclose, assert_array_equal
from this_system import LIBRARY

import stepwell as sw
from checking import random
from onnx_models import parse
from stepwell.runtime import carrier, store, system
from stepwell.runtime.executable import Frames
from stepwell.tools import cli

pytestmark = pytest.mark.host_only
NEXT = {"next": "state"}
STATE = random((2, 3))


@pytest.fixture(autouse=True)
def memory_holds_nans(monkeypatch):
    def allocate(size, **options):
        memory = system.allocate(size, **options)
        memory[:] = 0xFF
        return memory

    monkeypatch.setattr(store, "allocate", allocate)
    monkeypatch.setattr(carrier, "allocate", allocate)


@cache
def attention():
    return sw.compile(decoder(), carry=PAST, threads=2, specialize=False)


@cache
def recurrent():
    return sw.compile(accumulator(), carry=NEXT)


def generate(model, lengths, batch=1):
    """Each step, its plain call and the state after it must be as onnxruntime has them."""
    peer, past = onnxruntime.InferenceSession(decoder().SerializeToString()), empty_past(batch)
    stream = model.stream(past)
    for seed, length in enumerate(lengths):
        feeds = {"x": random((batch, length, 8), seed=seed)}
        expected = peer.run(None, feeds | past)
        for found, wanted in zip(model.run(feeds | past).values(), expected, strict=True):
            assert_allclose(found, wanted, atol=2e-5)
        (y,) = stream.run(feeds).values()
        past = dict(zip(past, expected[1:], strict=True))
        assert_allclose(y, expected[0], atol=2e-5)
        for name, value in stream.state().items():
            assert_allclose(value, past[name], atol=2e-5)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_decoder_keeps_its_past(batch):
    assert attention().carry == {"present.k": "past.k", "present.v": "past.v"}
    generate(attention(), [5, 1, 1, 9, 1, 47, 1, 1, 130, 1], batch)


def test_a_library_has_streams(tmp_path):
    attention().export(tmp_path / LIBRARY)
    loaded = pickle.loads(pickle.dumps(sw.load(tmp_path / LIBRARY)))
    assert loaded.carry == attention().carry
    generate(loaded, [63, 1, 1, 70])


def test_a_step_neither_converts_the_past_nor_keeps_a_table(monkeypatch):
    stream, x = attention().stream(empty_past()), random((1, 1, 8))
    stream.run({"x": x})
    measured = attention()._general.executable._measured
    before, sizes, allocate = measured.cache_info(), [], carrier.allocate
    monkeypatch.setattr(store.Store, "_parts", None)
    monkeypatch.setattr(carrier, "allocate", lambda n, **k: sizes.append(n) or allocate(n, **k))
    for _ in range(500):
        stream.run({"x": x})
    assert measured.cache_info() == before
    assert len(sizes) < 12


def test_streams_are_independent_and_may_run_on_threads():
    model, tokens = attention(), random((20, 1, 1, 8))
    first = model.stream(empty_past())
    first.run({"x": random((1, 7, 8))})
    streams = [first, model.stream(first.state()), copy.copy(first)]
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda s: [s.run({"x": x})["y"] for x in tokens], streams))
        list(pool.map(lambda x: first.run({"x": x}), tokens))
    assert_array_equal(runs[0], runs[1])
    assert_array_equal(runs[0], runs[2])
    assert [stream.state()["past.k"].shape[2] for stream in streams] == [47, 27, 27]


@pytest.mark.parametrize("form", ["fixed", "open", "c", "rasp4b", "pickled", "text"])
def test_a_recurrent_state_survives_failed_calls(form, tmp_path):
    need(target := form if form in ("c", "rasp4b") else "host")
    model = sw.compile(accumulator("n" if form == "open" else "2"), carry=NEXT, target=target)
    if form == "text":
        model.save(tmp_path / "net.mlir", "te")
        model = sw.compile(tmp_path / "net.mlir")
    given = STATE.copy()
    stream = (pickle.loads(pickle.dumps(model)) if form == "pickled" else model).stream(
        {"state": given}
    )
    given[...], state = 0, STATE
    for index in 1, 3, 0:
        out = {"y": np.empty_like(STATE)}
        assert stream.run({"index": index}, out=out)["y"] is out["y"]
        assert_array_equal(out["y"], -state)
        state = state + TABLE[index]
        with pytest.raises(sw.Error, match="out of range"):
            stream.run({"index": 9})
        stream.state()["state"][...] = 0
    with pytest.raises(sw.Error, match='"index" must be scalar'):
        stream.run({"index": [1]})
    assert_array_equal(stream.state()["state"], state)


def test_a_stream_goes_from_one_code_to_another():
    rows, new = sw.var("rows", ("n", 2)), sw.var("new", ("m", 2))
    joined = sw.concatenate([rows, new], 0)
    shapes = [{"rows": (n, 2), "new": (m, 2)} for n, m in [(0, 2), (2, 1), (3, 0)]]
    model = sw.compile({"all": joined}, carry={"all": "rows"}, shapes=shapes, specialize=False)
    stream, data = model.stream({"rows": np.zeros((0, 2))}), random((3, 2))
    for part in data[:2], data[2:], data[:0], data[:0]:
        assert stream.run({"new": part}) == {}
    with pytest.raises(sw.Error, match="not compiled for"):
        stream.run({"new": data})
    assert_array_equal(stream.state()["rows"], data)


def test_shapes_may_change_in_any_way_and_by_the_data():
    last, kept, x = (sw.var(name, (f"{name}s",)) for name in ("last", "kept", "x"))
    both = sw.concatenate([kept, x], 0)
    outputs = {"a": x * 2, "b": sw.compress(both > 0, both), "y": sw.compress(last > 0, last)}
    model = sw.compile(outputs, carry={"a": "last", "b": "kept"})
    stream, history = model.stream({"last": [1.0], "kept": []}), [np.float32([0.5])]
    for length in 3, 40, 0, 1, 300, 2:
        history.append(random((length,), seed=length))
        assert_array_equal(stream.run({"x": history[-1]})["y"], 2 * history[-2][history[-2] > 0])
        every = np.concatenate(history[1:])
        assert_array_equal(stream.state()["kept"], every[every > 0])


def test_the_results_of_a_branch_are_carried():
    model = parse(
        """g (bool goes_on, float[n] past, float[m] x) => (float[k] present) {
            present = If(goes_on) <
                then_branch = a () => (float[k] long) { long = Concat<axis = 0>(past, x) },
                else_branch = b () => (float[k] short) { short = Neg(x) }>
        }"""
    )
    stream = sw.compile(model, carry={"present": "past"}).stream({"past": [7.0]})
    for goes_on, x in (True, [1.0]), (False, [2.0, 3.0]), (True, [4.0]):
        stream.run({"goes_on": goes_on, "x": x})
    assert_array_equal(stream.state()["past"], [-2, -3, 4])


def test_a_value_that_decides_a_shape_may_change():
    model = parse(
        """g (float[2, 2] state, int64[1] axes) => (float[2, 2] next) {
            sums = ReduceSum(state, axes)\n next = Add(state, sums)
        }"""
    )
    state = random((2, 2))
    stream = (compiled := sw.compile(model, carry=NEXT)).stream({"state": state})
    for axis in 0, 1, 0:
        stream.run({"axes": [axis]})
        state = state + state.sum(axis, keepdims=True)
    assert_allclose(stream.state()["state"], state, rtol=1e-6)
    assert "axes" in compiled.pinned


def test_ctrl_c_leaves_the_state(monkeypatch):
    stream, call = attention().stream(empty_past()), Frames.call
    stream.run({"x": random((1, 3, 8))})
    before = stream.state()

    def stopped(*arguments):
        call(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Frames, "call", stopped)
    with pytest.raises(KeyboardInterrupt):
        stream.run({"x": random((1, 99, 8))})
    np.testing.assert_equal(stream.state(), before)


def test_an_endless_step_can_be_interrupted():
    total = sw.var("state", ()) + sw.while_loop(lambda x: x > 0, lambda x: x - 1, sw.var("x", ()))
    model = sw.compile({"next": total}, carry=NEXT)
    stream = model.stream({"state": 1.0})
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(stream.run, {"x": 1e30})
        while not wait([endless], 0.02).done:
            model.interrupt()
    assert "interrupted" in str(endless.exception())
    stream.run({"x": 2.5})
    assert stream.state()["state"] == 0.5


def test_a_stream_follows_the_models_seed():
    model = sw.compile({"next": sw.var("state", (3,)) + sw.random_uniform(3)}, carry=NEXT)
    model.seed(5)
    expected = model(model(np.zeros(3)))
    model.seed(5)
    stream = model.stream({"state": np.zeros(3)})
    stream.run({}), stream.run({})
    assert_array_equal(stream.state()["state"], expected)


@pytest.mark.parametrize(
    ("carry", "said"),
    [
        (["next"], "must be a dict of names"),
        ({"state": "next"}, r'no output "state". It takes \{output: input\}'),
        ({"next": "past"}, 'no input "past"'),
        ({"next": "state", "y": "state"}, 'both "next" and "y" go to input "state"'),
        ({"next": "index"}, 'output "next" is float32 .* "index" takes int64 scalar'),
        ({"present*": "past*"}, "no output matches"),
        ({"n*": "state"}, r"one \* each"),
    ],
)
@pytest.mark.parametrize("rows", ["2", "n"])
def test_a_wrong_carry_is_refused_by_compile(carry, said, rows):
    with pytest.raises(sw.Error, match=said):
        sw.compile(accumulator(rows), carry=carry)


def test_a_value_that_grows_needs_an_open_input():
    rows = sw.var("rows", (2, 3))
    with pytest.raises(sw.Error, match='is float32 4x3, but input "rows" takes float32 2x3'):
        sw.compile({"all": sw.concatenate([rows, rows], 0)}, carry={"all": "rows"})


@pytest.mark.parametrize(
    ("use", "said"),
    [
        (lambda m: m.stream({}), 'first value for "state"'),
        (lambda m: m.stream({"state": STATE, "index": 0}), 'no carried input "index"'),
        (lambda m: m.stream({"state": STATE.T}), '"state" must be 2x3'),
        (lambda m: m.stream({"state": STATE}).run({}), '"index" is missing'),
        (lambda m: m.stream({"state": STATE}).run({"index": 0, "state": STATE}), "is carried"),
        (lambda m: m.stream({"state": STATE}).run({"index": 0}, out={"next": STATE}), "is carried"),
        (lambda m: sw.compile(accumulator("n")).stream({}), "carries nothing"),
    ],
)
def test_a_wrong_use_is_refused(use, said):
    with pytest.raises(sw.Error, match=said):
        use(recurrent())


def test_the_command_line_takes_patterns(tmp_path):
    onnx.save(accumulator(), source := tmp_path / "net.onnx")
    words = ["compile", str(source), "-o", str(tmp_path / LIBRARY), "--carry"]
    assert cli.main([*words, "next"]) != 0
    assert cli.main([*words, "nex*=s*ate"]) == 0
    assert sw.load(tmp_path / LIBRARY).carry == NEXT


def test_a_library_of_format_4():
    """It holds `all = concatenate([rows, new], 1)` and `y = new.T @ all`. Never write it again."""
    if platform.machine() != "x86_64":
        pytest.skip("the library is for x86-64")
    model, data = sw.load(Path(__file__).parents[1] / "samples" / "library-4.elf"), random((9, 40))
    stream = model.stream({"rows": data[:, :3]})
    for end in range(4, 41):
        y = stream.run({"new": data[:, end - 1 : end]})["y"]
    assert_allclose(y, data[:, -1:].T @ data, atol=1e-4)
    assert_array_equal(stream.state()["rows"], data)
