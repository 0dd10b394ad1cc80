"""Neither a large graph nor a small one with large numbers in it may swamp the compiler."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell as sw
from checking import check, random
from stepwell import pipeline, targets
from stepwell.dialects import graph, plan
from stepwell.dialects.graph import contractions, elementwise, movement, pooling, reductions
from stepwell.lowering.launches import summarise
from stepwell.passes import plan_memory


def lowered(x, outputs, stage):
    module = graph.to_module([x], [(f"y{n}", y) for n, y in enumerate(outputs)])
    targets.attach(module, targets.host())
    pipeline.run(module, pipeline.cut(pipeline.steps(), "graph", stage))
    return module


def constant_elements(*outputs):
    module = lowered(graph.var("x", []), outputs, "graph")
    return sum(op.value.data.array.size for op in module.walk() if isinstance(op, graph.ConstantOp))


def test_folding_stops_a_constant_that_doubles_again_and_again():
    y = graph.const(np.ones(1024, np.int8))
    for _ in range(20):
        y = movement.concat(y, y + 1, axis=0)
    assert constant_elements(y) < 2**24


def test_folding_stops_at_many_constants_that_are_each_small_enough():
    parts = [movement.broadcast_to(np.int16(n), shape=[256, 256]) for n in range(300)]
    assert 2**22 < constant_elements(*parts) < 2**24


def test_a_huge_reduction_is_not_folded():
    y = pooling.max_pool(random((1, 1, 256, 256)), kernel=[512] * 2, pads=[200] * 4)
    assert constant_elements(y) == 256 * 256


def test_a_product_of_weights_is_folded():
    y = contractions.matmul(random((300, 300)), random((300, 300), seed=1))
    assert constant_elements(reductions.sum_(y, axes=[0, 1])) == 1


def chain(x, count):
    y = x
    for _ in range(count):
        y = elementwise.relu(y + x)
    return y


def views(x, count):
    for _ in range(count):
        x = movement.reshape(movement.transpose(x, axes=[1, 0]), shape=x.shape)
    return x


def fan(x, count):
    """Every part is read twice, so all are live at once."""
    parts = [x * float(n) for n in range(count)]
    return sum(parts, x) * sum(parts[::-1], x)


def joined(x, count):
    return movement.concat(*[x * float(n) for n in range(count)], axis=0)


def calls(work):
    """Unlike seconds, this is the same on every run."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.settrace(note)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


@pytest.mark.parametrize("shape", [chain, views, fan, joined])
def test_work_grows_in_step_with_the_graph(shape):
    """Both sizes are past the largest fused body. Below it, each step costs more than the last."""
    x = graph.var("x", (4, 6))
    small, large = (calls(lambda n=n: lowered(x, [shape(x, n)], "loop")) for n in (90, 270))
    assert large < 3.6 * small


@pytest.mark.host_only
def test_a_chain_deeper_than_the_recursion_limit():
    data = expected = random([5])
    for _ in range(600):
        expected = np.maximum(expected + data, 0)
    check(chain(sw.var("x", [5]), 600), {"x": data}, expected, opt_levels=[3])


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 9), st.integers(1, 5)), max_size=20))
def test_buffers_that_are_live_together_do_not_overlap(buffers):
    lives = {plan.ArenaOp.of(size, "int8"): range(at, at + span) for size, at, span in buffers}
    plan_memory._place(lives)
    for time in range(15):
        live = [(b.offset.value.data, b.bytes) for b in lives if time in lives[b]]
        held = [byte for start, size in live for byte in range(start, start + size)]
        assert len(held) == len(set(held))


def test_the_arena_of_a_residual_network_is_near_its_largest_live_set():
    y = x = graph.var("x", (1, 8, 32, 32))
    for channels, stride in (16, 1), (32, 2), (32, 1), (64, 2):
        wide, walk = random((channels, y.shape[1], 3, 3)), {"strides": [stride] * 2}
        inner = elementwise.relu(contractions.conv(y, wide, pads=[1] * 4, **walk))
        inner = contractions.conv(inner, random((channels, channels, 3, 3)), pads=[1] * 4)
        y = inner + contractions.conv(y, wide[..., :1, :1], **walk)
    module = lowered(x, [y], "loop")
    launches = [op for op in module.walk() if isinstance(op, plan.LaunchOp)]
    used = [{b for b in op.buffers if isinstance(b.owner, plan.ArenaOp)} for op in launches]
    live = [set().union(*used[: n + 1]) & set().union(*used[n:]) for n in range(len(used))]
    largest = max(sum(buffer.owner.bytes for buffer in each) for each in live)
    assert 0 < largest <= summarise(module).arena_bytes <= 1.5 * largest
