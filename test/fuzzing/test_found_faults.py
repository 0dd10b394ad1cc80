"""One test for each kind of fault that the fuzzer has found, run as strictly as its trials are."""

import numpy as np
import pytest
from settings import Setting
from trials import results

import stepwell as sw
from checking import random
from stepwell import extend, pipeline, targets
from stepwell.dialects import graph, te
from stepwell.dialects.graph.value import DEFINITIONS
from stepwell.dialects.te.reading import read_program
from stepwell.dialects.te.schedule import Loop, Mark, Schedule
from stepwell.dialects.te.writing import write_program


def op(name, *operands, **attributes):
    return DEFINITIONS[name](*operands, **attributes)


def run(formula, *arrays, **setting):
    inputs = [graph.var(f"x{n}", array.shape, array.dtype) for n, array in enumerate(arrays)]
    module = graph.to_module(inputs, [("y", formula(*inputs))])
    return results(module, arrays, Setting(**setting))[0]


def test_integer_products_on_vectors_wider_than_the_registers():
    x, w = random((9, 20), "int16") // 64, random((33, 20), "int16") // 64
    got = run(lambda x: op("dense", x, w, out_dtype="int32"), x, vectors=(64, 32))
    np.testing.assert_array_equal(got, np.int32(x) @ np.int32(w).T)


def test_a_scan_does_not_read_a_halo_that_another_task_fills():
    def formula(x):
        sums = op("cumulative", x, axis=3)
        return op("conv", sums, np.ones((1, 1, 1, 2), np.int32), pads=[0, 1, 0, 0])

    x = random((6, 1, 16, 9), "int32") // 1024
    sums = x.cumsum(3, np.int32)
    np.testing.assert_array_equal(run(formula, x, threads=2, cheap_threads=True), 2 * sums - x)


def test_a_bit_serial_sum_of_one_term():
    x, w = np.int16([[1], [0], [1]]), np.int16([[1], [0], [0], [1], [1]])
    got = run(lambda x: op("bitserial_dense", x, w, unipolar=False), x)
    np.testing.assert_array_equal(got, x @ w.T)


def test_a_long_chain_of_shuffles():
    def formula(x):
        for _ in range(25):
            x = op("reshape", op("transpose", x, axes=[1, 0]), shape=[4, 6])
        return x

    x = expected = random((4, 6))
    for _ in range(25):
        expected = expected.T.reshape(4, 6)
    np.testing.assert_array_equal(run(formula, x), expected)


def scheduled(formula, array, *schedules):
    x = graph.var("x", array.shape, array.dtype)
    module = graph.to_module([x], [("y", formula(x))])
    targets.attach(module, targets.host())
    pipeline.run(module, pipeline.cut(pipeline.steps(opt_level=0), "graph", "te"))
    program = read_program(module)
    for stage, schedule in zip(program.stages(), schedules, strict=True):
        stage.schedule = schedule
    write_program(module, program)
    return results(module, [array], Setting(opt_level=0))[0]


def test_bounds_stay_on_the_first_axis_when_another_is_the_vector():
    @extend.op
    def leading_rows(x):
        bounds = 0, te.as_index(x[0, 0], 4)
        return te.compute([], lambda: te.sum([3, 8], lambda r, c: x[r, c], bounds=bounds))

    x = np.arange(2, 26, dtype=np.int32).reshape(3, 8)
    lanes = Schedule((Loop((0,)), Loop((1,), 1, Mark.VECTOR)))
    assert scheduled(leading_rows, x, lanes) == x[:2].sum()


def test_a_reduction_unrolled_too_far_is_refused():
    def total(count):
        unrolled = Schedule((Loop((0,), 1, Mark.UNROLL),))
        return scheduled(lambda x: op("sum", x, axes=[0]), np.arange(count), unrolled)

    assert total(128) == 128 * 127 // 2
    with pytest.raises(sw.Error, match="Split it"):
        total(1000)


def computed_at_two_depths(last):
    """`last(abs(-x))`, with the negation at the loop by 12 and the `abs` at the loop by 3."""
    inside = [Schedule((Loop((0,)),), at=depth) for depth in (1, 2)]
    root = Schedule(tuple(Loop((0,), step) for step in (12, 3, 1)))
    return scheduled(lambda x: last(abs(-x)), np.arange(48, dtype="float32"), *inside, root)


def test_a_region_that_is_rounded_up_cannot_read_past_one_further_out():
    np.testing.assert_array_equal(computed_at_two_depths(lambda x: x[::2]), np.arange(0, 48, 2))
    with pytest.raises(sw.Error, match="same depth"):
        computed_at_two_depths(lambda x: op("repeat", x, repeats=[4]))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_long_chain_of_functions_that_each_expand_to_many_steps(dtype):
    def formula(x):
        for _ in range(60):
            x = op("tanh", x)
        return x

    x = expected = random([4], dtype)
    for _ in range(60):
        expected = np.tanh(expected)
    np.testing.assert_allclose(run(formula, x), expected, 60 * np.finfo(dtype).eps)


@pytest.mark.parametrize("step", ["broadcast_to", "negative"])
def test_an_index_is_checked_even_if_any_would_give_the_same(step):
    def formula(x, rows):
        table = op("broadcast_to", x, shape=[5, 3])
        return op("gather", -table if step == "negative" else table, rows)

    x = random((1, 3))
    assert run(formula, x, np.int64([4, -5])).shape == (2, 3)
    with pytest.raises(sw.Error, match="range"):
        run(formula, x, np.int64([5, 0]))


def test_an_integer_tile_that_lies_wholly_in_the_padding():
    x, w = random((1, 3, 14, 7), "int16") // 256, random((33, 3, 2, 5), "int8")
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (2, 2), (0, 2)]), (2, 5), (2, 3)
    )

    def formula(x):
        return op("conv", x, w, pads=[2, 0, 2, 2], out_dtype="int32")

    got = run(formula, x, vectors=(16, 16), l2_bytes=65536)
    np.testing.assert_array_equal(got, np.einsum("ncyxrs,kcrs->nkyx", np.int32(windows), w))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint32"])
@pytest.mark.parametrize(("channels", "outputs"), [(64, 0), (0, 64)])
@pytest.mark.parametrize("low_bit", [False, True])
def test_a_layer_with_no_weights(dtype, channels, outputs, low_bit):
    def formula(x):
        x = (x > 0).astype(dtype) if low_bit else x
        return op("conv", x, np.ones((outputs, channels, 3, 3), dtype), pads=[1, 1, 1, 1])

    got = run(formula, random((1, channels, 12, 12), dtype))
    np.testing.assert_array_equal(got, np.zeros((1, outputs, 12, 12), dtype), strict=True)


@pytest.mark.host_only
def test_a_tile_does_not_run_on_past_a_band_of_an_open_axis():
    x, weight = sw.var("x", ("n", 8, "h", "w"), "int32"), np.ones((32, 1, 3, 3), np.int32)
    y = op("argmax", op("conv", x, weight, strides=[2, 1], pads=[3, 2, 2, 3], groups=8), axis=1)
    model = sw.compile(y, typical={"x": (16, 8, 16, 5)}, specialize=False, target="x86-64-v3")
    assert "loop.for" in model.ir("loop")
