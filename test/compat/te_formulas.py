"""Formulas with their NumPy meaning, and random schedules for them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stepwell.compat import tvm
from stepwell.compat.tvm import te


def product(m, n, k):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), "C")
    d = te.compute((m, n), lambda i, j: te.max(c[i, j], 0) + j.astype("float32"), "D")
    return [a, b, d], lambda a, b: np.maximum(a @ b, 0) + np.arange(b.shape[1])


def convolution(h, w, c):
    x, f = te.placeholder((c, h, w), name="X"), te.placeholder((2, c, 3, 3), name="F")

    def padded(n, i, j):
        inside = tvm.tir.all(i >= 1, i <= h, j >= 1, j < w + 1)
        return tvm.tir.if_then_else(inside, x[n, i - 1, j - 1], 0.0)

    p = te.compute((c, h + 2, w + 2), padded, "P")
    n, r, s = (te.reduce_axis((0, size), name) for size, name in [(c, "n"), (3, "r"), (3, "s")])
    y = te.compute(
        (2, h, w), lambda o, i, j: te.sum(p[n, i + r, j + s] * f[o, n, r, s], [n, r, s]), "Y"
    )

    def meaning(x, f):
        windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
        return np.einsum("nijrs,onrs->oij", windows, f)

    return [x, f, y], meaning


def stencils(h, w, _):
    x = te.placeholder((h, w), "int32", "X")
    a = te.compute((h, w), lambda i, j: x[h - 1 - i, j] * 3 + i, "A")
    b = te.compute((h, w), lambda i, j: a[i, j] - a[i // 2, (j + 1) % w], "B")
    c = te.compute((w, h), lambda j, i: b[i, j] + b[i, te.min(j + 2, w - 1)], "C")

    def meaning(x):
        rows, columns = np.arange(len(x)), np.arange(x.shape[1])
        a = x[::-1] * 3 + rows[:, None]
        b = a - np.roll(a[rows // 2], -1, 1)
        return (b + b[:, np.minimum(columns + 2, columns[-1])]).T

    return [x, c], meaning


def from_maximum(m, n, _):
    x, k = te.placeholder((m, n), name="X"), te.reduce_axis((0, n), "k")
    twice = te.compute((m, n), lambda i, j: x[i, j] * 2, "T")
    top = te.compute((m,), lambda i: te.max(twice[i, k], axis=k), "M")
    y = te.compute((m, n), lambda i, j: twice[i, j] - top[i], "Y")
    return [x, y], lambda x: 2 * (x - x.max(1, keepdims=True))


FORMULAS = product, convolution, stencils, from_maximum


def shape_loops(stage, rng):
    for _ in range(rng.integers(5)):
        loops = stage.leaf_iter_vars
        at, count = rng.integers(len(loops)), int(rng.choice([1, 2, 3, 4, 8, 16]))
        match rng.integers(5):
            case 0 | 1:
                stage.split(loops[at], factor=count)
            case 2:
                stage.split(loops[at], nparts=count)
            case 3 if at and loops[at - 1].is_reduction == loops[at].is_reduction:
                stage.fuse(loops[at - 1], loops[at])
            case 4:
                stage.reorder(*(loops[n] for n in rng.permutation(len(loops))))


def mark_loops(stage, rng):
    for axis in stage.leaf_iter_vars[-3:]:
        if rng.random() < 0.4:
            is_unrolled = axis.is_reduction or rng.random() < 0.3
            (stage.unroll if is_unrolled else stage.vectorize)(axis)
    axis = stage.leaf_iter_vars[rng.integers(len(stage.leaf_iter_vars))]
    if not axis.is_reduction and rng.random() < 0.5:
        stage.parallel(axis)


def random_schedule(output, rng):
    """It may be illegal."""
    schedule = te.create_schedule(output.op)
    for stage in [each for each in schedule.stages if each.op.body]:
        tensor, choice = stage.origin_op.output(0), rng.integers(7)
        if choice == 0:
            schedule.cache_write(tensor, "local")
        elif choice == 1:
            schedule.cache_read(stage.op.input_tensors[0], "local", [tensor])
        elif choice == 2 and stage.op.reduce_axis:
            schedule.rfactor(tensor, stage.split(stage.op.reduce_axis[0], 4)[rng.integers(2)], -1)
    readers = []
    for stage in [each for each in reversed(schedule.stages) if each.op.body]:
        if readers and not stage.op.reduce_axis and rng.random() < 0.25:
            stage.compute_inline()
            continue
        shape_loops(stage, rng)
        mark_loops(stage, rng)
        if readers and rng.random() < 0.7:
            parent = readers[-1 if rng.random() < 0.7 else 0]
            loops = parent.leaf_iter_vars
            stage.compute_at(parent, loops[rng.integers(len(loops))])
        readers.append(stage)
    return schedule


def check_random(seed, target="llvm"):
    """Whether the schedule was legal."""
    rng = np.random.default_rng(seed)
    formula, sizes = FORMULAS[seed % 4], [int(n) for n in rng.integers(1, 24, 3)]
    declared = [
        te.var(name) if rng.random() < 0.15 else n for name, n in zip("pqt", sizes, strict=True)
    ]
    args, meaning = formula(*declared)
    try:
        lowered = tvm.lower(random_schedule(args[-1], rng), args)
    except tvm.TVMError as error:
        assert "the axis" in str(error)
        return False
    inputs = [rng.integers(-4, 5, t.shape).astype(t.dtype) for t in formula(*sizes)[0][:-1]]
    expected = meaning(*inputs)
    result = tvm.nd.array(np.full(expected.shape, 77, args[-1].dtype))
    tvm.build(lowered, target=target)(*map(tvm.nd.array, inputs), result)
    np.testing.assert_array_equal(result.numpy(), expected, f"seed {seed}\n{lowered}")
    return True
