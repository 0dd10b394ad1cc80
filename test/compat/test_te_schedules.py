"""`te` formulas and schedules, against NumPy. The listed types are those of TVM 0.19."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from te_formulas import check_random, product

from checking import random, skip_unless_runnable
from stepwell.compat import tvm
from stepwell.compat.tvm import te, tir


def results(args, *given, shapes=(), schedule=None):
    """The last arguments' values, after a call on these first ones."""
    outputs = args[len(given) :]
    schedule = schedule or te.create_schedule([each.op for each in outputs])
    shapes = shapes or [each.shape for each in outputs]
    arrays = [tvm.nd.empty(shape, each.dtype) for shape, each in zip(shapes, outputs, strict=True)]
    tvm.build(schedule, args, "llvm")(*given, *arrays)
    return [each.numpy() for each in arrays]


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_schedules(first):
    assert sum(map(check_random, range(first, first + 10))) > 3


@pytest.mark.parametrize("target", ["c", "rasp4b"])
def test_random_schedules_on_other_targets(target):
    skip_unless_runnable(target)
    assert sum(check_random(seed, target) for seed in range(40, 44))


def test_lower_shows_the_loops():
    a = te.placeholder((10, 8), name="A")
    b = te.compute((10, 8), lambda i, j: a[i, j] + 1, "B")
    c = te.compute((9, 8), lambda i, j: b[i, j] * b[i + 1, j], "C")
    s = te.create_schedule(c.op)
    outer, inner = s[c].split(c.op.axis[0], 4)
    s[c].parallel(outer)
    s[c].unroll(inner)
    s[c].vectorize(c.op.axis[1])
    s[b].compute_at(s[c], outer)
    lines = [line for line in str(tvm.lower(s, [a, c])).splitlines() if "] = " not in line]
    assert lines == [
        "def main(A: float32[10, 8], C: float32[9, 8]):",
        "    for i_outer in parallel(3):",
        "        B = allocate(float32[5, 8], at=[i_outer * 4, 0])",
        "        for i in range(5):",
        "            if i_outer * 4 + i < 10:",
        "                for j in range(8):",
        "        for i_inner in unroll(4):",
        "            if i_outer * 4 + i_inner < 9:",
        "                for j in vectorized(8):",
    ]


def test_a_tile_of_sums_stays_in_registers():
    a, b, d = product(8, 16, 30)[0]
    c = d.op.input_tensors[0]
    s = te.create_schedule(c.op)
    outer, rows = s[c].split(c.op.axis[0], 4)
    s[c].reorder(outer, *s[c].split(c.op.reduce_axis[0], 8), rows, c.op.axis[1])
    s[c].unroll(rows)
    s[c].vectorize(c.op.axis[1])
    text = tvm.build(s, [a, b, c], "llvm -mcpu=core-avx2").model.ir("affine")
    assert f"-> ({', '.join(['vector<8xf32>'] * 8)})" in text and "scalar.fma" in text


def vectorize_sum(s, c, d):
    s[c].vectorize(c.op.reduce_axis[0])


def split_twice(s, c, d):
    s[c].split(c.op.axis[0], 2)
    s[c].split(c.op.axis[0], 2)


def split_after_attaching(s, c, d):
    s[c].compute_at(s[d], d.op.axis[1])
    s[d].split(d.op.axis[1], 2)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (vectorize_sum, '"C": the axis k is a reduction\'s'),
        (lambda s, c, d: s[c].parallel(c.op.reduce_axis[0]), "axis k is a reduction's"),
        (split_twice, "axis i has been split"),
        (split_after_attaching, "axis j has been split"),
        (lambda s, c, d: s[c].unroll(d.op.axis[1]), "axis j is not one of its own"),
        (lambda s, c, d: s[c].split(c.op.axis[1], 0), "axis j is split by 0"),
        (lambda s, c, d: s[c].reorder(*c.op.axis, c.op.axis[1]), "axis j stands twice"),
        (lambda s, c, d: s[c].fuse(c.op.axis[0], *c.op.reduce_axis), "i and k are not adjacent"),
        (
            lambda s, c, d: s[c].fuse(c.op.axis[1], *c.op.reduce_axis),
            "only one of the axes j and k",
        ),
        (lambda s, c, d: s[c].compute_inline(), "over the axis k"),
        (lambda s, c, d: s[d].vectorize(d.op.axis[0]), "axis i has the extent m"),
        (lambda s, c, d: s[d].compute_at(s[c], c.op.axis[0]), 'axis i of "C", which does not'),
        (lambda s, c, d: s[d].pragma(d.op.axis[0], "debug_skip_region"), "of the axis i"),
        (lambda s, c, d: s[d].bind, "Stage.bind is not supported"),
    ],
)
def test_an_illegal_schedule_names_the_axis(edit, words):
    args = product(te.var("m"), 4, 4)[0]
    schedule = te.create_schedule(args[2].op)
    with pytest.raises(tvm.TVMError, match=words):
        edit(schedule, args[2].op.input_tensors[0], args[2])
        tvm.lower(schedule, args)


def test_a_stage_is_not_computed_out_of_a_readers_reach():
    a = te.placeholder((8,), name="A")
    b = te.compute((8,), lambda i: a[i] + 1, "B")
    c = te.compute((8,), lambda i: b[i] * 2, "C")
    d = te.compute((8,), lambda i: b[7 - i] + c[i], "D")
    s = te.create_schedule(d.op)
    s[b].compute_at(s[c], c.op.axis[0])
    with pytest.raises(tvm.TVMError, match='axis i of "C", but "D" reads it outside'):
        tvm.lower(s, [a, d])


def test_an_argument_inside_another_stage_is_written_and_an_inlined_one_warns():
    a = te.placeholder((9,), name="A")
    b = te.compute((9,), lambda i: a[i] + 1, "B")
    c = te.compute((8,), lambda i: b[i] * b[i + 1], "C")
    s, x = te.create_schedule(c.op), random(9)
    s[b].compute_at(s[c], c.op.axis[0])
    found = results([a, b, c], x, schedule=s)
    assert_array_equal(found[0], x + 1)
    assert_array_equal(found[1], (x[1:] + 1) * (x[:-1] + 1))
    s[b].compute_inline()
    with pytest.warns(UserWarning, match='"B" is inlined'):
        tvm.build(s, [a, b, c])


def test_types_promote_as_in_tvm():
    small, half, wide = (te.placeholder((2,), t)[0] for t in ("int8", "float16", "uint32"))
    given = [small + 1, small * small, small >> 1, small * 0.5, half + 1, half * 0.5, wide + small]
    assert (
        " ".join(each.dtype for each in given) == "int32 int8 int8 float32 float16 float32 uint32"
    )
    with pytest.raises(tvm.TVMError, match="ambiguous"):
        small / 2


def test_arithmetic():
    a, n = te.placeholder((7,)), te.placeholder((7,), "int32")
    x, k = np.float32([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5]), np.int32([-7, -3, -1, 0, 2, 5, 9])
    pairs = [
        (lambda i: te.round(a[i]), [-3, -2, -1, 0, 1, 2, 3]),
        (lambda i: te.sigmoid(a[i]) + te.trunc(a[i]), 1 / (1 + np.exp(-x)) + np.trunc(x)),
        (lambda i: n[i] // 2 * 10 + n[i] % 3, k // 2 * 10 + k % 3),
        (
            lambda i: tir.truncdiv(i - 3, 2) + i * i,
            np.trunc(np.arange(-3, 4) / 2) + np.arange(7) ** 2,
        ),
        (lambda i: tir.if_then_else(n[i] != 0, 18 // n[i], 1), [-3, -6, -18, 1, 9, 3, 2]),
    ]
    outputs = [te.compute((7,), formula) for formula, _ in pairs]
    for found, (_, expected) in zip(results([a, n, *outputs], x, k), pairs, strict=True):
        assert_allclose(found, expected, rtol=1e-6)


def test_a_reducer_of_several_values():
    def better(x, y):
        return tuple(tir.Select(x[1] >= y[1], a, b) for a, b in zip(x, y, strict=True))

    argmax = te.comm_reducer(better, lambda t, u: (tir.const(-1, t), te.min_value(u)))
    a, k, x = te.placeholder((9, 7)), te.reduce_axis((1, 7)), random((9, 7))
    where, what = te.compute((9,), lambda i: argmax((k.var, a[i, k]), axis=k, where=k != 3))
    masked = np.where(np.isin(np.arange(7), [0, 3]), -np.inf, x)
    s = te.create_schedule(where.op)
    for order in (), (k, where.op.axis[0]):
        s[where].reorder(*order)
        found = results([a, where, what], x, schedule=s)
        assert_array_equal(found, [masked.argmax(1), masked.max(1)])


def test_no_read_leaves_its_tensor():
    a, picks = te.placeholder((4,), name="A"), te.placeholder((2,), "int32")
    with pytest.raises(tvm.TVMError, match=r"A\[\(i \+ 1\)\] runs from 1 to 4"):
        results([a, te.compute((4,), lambda i: a[i + 1])], random(4))
    with pytest.raises(tvm.TVMError, match="index"):
        results([a, te.compute((4,), lambda i: te.if_then_else(i < 3, a[i + 2], 0))], random(4))
    gathered = [a, picks, te.compute((2,), lambda i: a[picks[i]])]
    assert results(gathered, np.float32([5, 6, 7, 8]), np.int32([3, 0]))[0].tolist() == [8, 5]
    with pytest.raises(tvm.TVMError, match="index"):
        results(gathered, random(4), np.int32([4, 0]))


def test_sizes_must_agree():
    n, m = te.var("n"), te.var("m")
    a, b, c = (te.placeholder((size,), name=name) for size, name in [(n, "A"), (n, "B"), (m, "C")])
    d = te.compute((n,), lambda i: a[i] + b[i] + c[i], "D")
    add = tvm.build(te.create_schedule(d.op), [a, b, c, d])
    for sizes in (4, 5, 4, 4), (4, 4, 3, 4), (4, 4, 4, 5):
        with pytest.raises(tvm.TVMError, match=r"must be|outside"):
            add(*(tvm.nd.empty((size,)) for size in sizes))
    with pytest.raises(tvm.TVMError, match="not float64"):
        add(*[tvm.nd.empty((4,), "float64")] * 4)
    add(*[tvm.nd.empty((0,))] * 4)
    add(*[x := tvm.nd.array(np.float32([1, 2]))] * 4)
    assert x.numpy().tolist() == [3, 6]
    with pytest.raises(tvm.TVMError, match='needs "B"'):
        tvm.build(te.create_schedule(d.op), [a, c, d])


def test_empty_tensors():
    a, k = te.placeholder((3, 0)), te.reduce_axis((0, 0))
    outputs = te.compute((3,), lambda i: te.sum(a[i, k], k)), te.compute((3, 0), a.__call__)
    assert results([a, *outputs], random((3, 0)))[0].tolist() == [0, 0, 0]


def test_a_library_keeps_its_name_and_its_order_of_arguments(tmp_path):
    skip_unless_runnable("c")
    n, m, step = te.var("n"), te.var("m"), te.var("step", "float32")
    grid = te.compute((n, m), lambda i, j: i * step + j)
    built = tvm.build(te.create_schedule(grid.op), [grid, step, m], name="grid")
    built.export_library(tmp_path / "net.so")
    loaded, out = tvm.runtime.load_module(tmp_path / "net.so"), tvm.nd.empty((3, 2))
    stored = '{"name": "grid", "parameters": ["compute", "step", "m"]}'  # Users' files have this.
    assert loaded.model.metadata == {"tvm.function.1": stored}
    loaded["grid"](out, 0.5, 2)
    assert out.numpy().tolist() == [[0, 1], [0.5, 1.5], [1, 2]]
    assert len(loaded.time_evaluator("grid", tvm.cpu(), 1, repeat=2)(out, 1, 2).results) == 2
    with pytest.raises(tvm.TVMError, match='named "grid"'):
        loaded["default"]
