"""The evaluator against plain NumPy formulas, in one box and in many small ones."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stepwell import evaluator
from stepwell.dialects import graph, te
from stepwell.dialects.graph import contractions, movement, pooling, reductions
from stepwell.errors import Error
from stepwell.evaluator import expressions, stages

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True, params=["whole", "chunked"])
def box_size(request, monkeypatch):
    if request.param == "chunked":
        monkeypatch.setattr(stages, "POINTS_AT_ONCE", 7)
        monkeypatch.setattr(stages, "REDUCED_POINTS_AT_ONCE", 23)
        monkeypatch.setattr(stages, "_WORTH_SPLITTING", 0)
        monkeypatch.setattr(expressions, "TERMS_AT_ONCE", 100)


def random(*shape, dtype="float32"):
    generator = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def op(definition, *operands, **attributes):
    (result,) = evaluator.apply(definition, operands, attributes)
    return result


def run(formula, *arrays):
    tensors = [te.Tensor(array.shape, array.dtype.name) for array in arrays]
    output = formula(*tensors)
    (result,) = evaluator.evaluate([output], dict(zip(tensors, arrays, strict=True)))
    assert (result.shape, result.dtype.name) == (output.shape, output.dtype)
    return result


@pytest.mark.parametrize(("groups", "outputs"), [(1, 5), (2, 6), (4, 4), (4, 8)])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_conv(groups, outputs, stride, dilation):
    x, w = random(2, 4, 7, 6), random(outputs, 4 // groups, 3, 2)
    geometry = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [1, 0, 2, 1]}
    result = op(contractions.conv, x, w, groups=groups, **geometry)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)])
    expected = np.zeros(result.shape)
    for k, c, r, s in np.ndindex(w.shape):
        plane = padded[:, k // (outputs // groups) * w.shape[1] + c]
        window = plane[:, r * dilation :: stride, s * dilation :: stride]
        expected[:, k] += w[k, c, r, s] * window[:, : result.shape[2], : result.shape[3]]
    assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_products_are_exact_and_wrap(dtype):
    a, b = random(2, 1, 3, 70, dtype=dtype), random(4, 70, 5, dtype=dtype)
    wide = dtype if a.itemsize >= 4 else "int32"
    result = op(contractions.matmul, a, b, out_dtype=wide)
    assert_array_equal(result, a.astype(wide) @ b.astype(wide), strict=True)


def test_product_with_a_factor_that_ignores_an_axis():
    g, w = random(6, 3), random(4, 5, 3, 3)
    result = run(
        lambda g, w: te.compute(
            (6, 2, 4, 5),
            lambda a, _, k, c: te.sum((3, 3, 2), lambda r, s, t: g[a, r] * w[k, c, r, s]),
        ),
        g,
        w,
    )
    assert_allclose(result[:, 1], 2 * np.einsum("ar,kcrs->akc", g, w), atol=1e-5)


def test_max_pool_propagates_nan():
    x = random(1, 8, 12, 12)
    x[0, 1, 3, 3] = np.nan
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    result = op(pooling.max_pool, x, kernel=[3, 3], strides=[2, 2], pads=[1] * 4)
    assert_array_equal(result, windows[:, :, ::2, ::2].max((4, 5)))


def test_moves_are_read_only_views():
    x = random(4, 6, 5)
    for result, expected in [
        (op(movement.reshape, x, shape=[3, 8, 1, 5]), x.reshape(3, 8, 1, 5)),
        (op(movement.transpose, x, axes=[2, 0, 1]), x.transpose(2, 0, 1)),
        (
            op(movement.slice_, x, starts=[3, 1, 0], steps=[-2, 2, 1], shape=[2, 3, 5]),
            x[::-2, 1::2],
        ),
    ]:
        assert_array_equal(result, expected, strict=True)
        assert np.shares_memory(result, x)
        assert not result.flags.writeable
    assert_array_equal(op(movement.reshape, x.T, shape=[10, 12]), x.T.reshape(10, 12))


@pytest.mark.parametrize("block", [4, 5])
def test_blocked_packing(block):
    x = random(12, 3)
    packed = run(
        lambda x: te.compute((3, 3, block), lambda o, c, i: x.padded([o * block + i, c], 9)), x
    )
    padded = np.pad(x, [(0, 3 * block - 12), (0, 0)], constant_values=9)
    assert_array_equal(packed, padded.reshape(3, block, 3).transpose(0, 2, 1))
    back = run(lambda p: te.compute((12, 3), lambda k, c: p[k // block, c, k % block]), packed)
    assert_array_equal(back, x)


def test_far_apart_guarded_loads_are_not_padded():
    x = random(3)
    result = run(lambda x: te.compute([3], lambda i: x.padded((i - 1) * 2**40 + 2, 7)), x)
    assert_array_equal(result, [7, x[2], 7])


def test_concat_and_empty_tensors():
    parts = [random(2, n) for n in (3, 0, 1, 9)]
    assert_array_equal(op(movement.concat, *parts, axis=1), np.concatenate(parts, 1))
    assert_array_equal(op(reductions.sum_, parts[1], axes=[1]), np.zeros(2))
    assert op(reductions.sum_, parts[1], axes=[0]).shape == (0,)
    assert_array_equal(op(movement.pad, parts[1], pads=[0, 1, 0, 0], value=3), [[3], [3]])


def test_rank_zero():
    x = np.array(3, "int8")
    assert run(lambda x: te.compute([], lambda: x[()] * 100), x) == 44
    assert_array_equal(op(movement.reshape, x, shape=[1, 1]), [[3]])
    assert op(reductions.sum_, np.arange(300), axes=[0]) == 44850


@pytest.mark.parametrize("axes", [[0], [2], [0, 2], [0, 1, 2]])
def test_reductions(axes):
    x, n = random(5, 6, 7), random(5, 6, 7, dtype="int8")
    assert_allclose(op(reductions.mean, x, axes=axes), x.mean(tuple(axes)), atol=1e-6)
    assert_array_equal(op(reductions.min_, x, axes=axes), x.min(tuple(axes)), strict=True)
    assert_array_equal(op(reductions.sum_, n, axes=axes), n.sum(tuple(axes), "int8"), strict=True)


def test_nested_reductions():
    x = random(4, 5, 6)
    result = run(
        lambda x: te.compute(
            [4], lambda i: te.sum(5, lambda j: x[i, j, 0] * te.max(6, lambda k: x[i, j, k]))
        ),
        x,
    )
    assert_allclose(result, (x[..., 0] * x.max(2)).sum(1), atol=1e-5)


def test_argmax():
    x = random(5, 9, 3).round()
    x[1, 4, 2] = np.nan
    assert_array_equal(op(reductions.argmax, x, axis=1), x.argmax(1), strict=True)
    assert_array_equal(op(reductions.argmin, x, axis=1, last=True), 8 - x[:, ::-1].argmin(1))


def test_gather_checks_its_indices():
    x, indices = random(3, 5, 2), np.array([[4, -5], [0, -1]])
    assert_array_equal(op(movement.gather, x, indices, axis=1), x.take(indices, 1))
    for data, wrong in (x, 5), (x, -6), (x[:, :1], 1), (x[:, :0], 0):
        with pytest.raises(Error, match=r"gather.*out of range"):
            op(movement.gather, data, np.array([wrong]), axis=1)


def test_csr_product_checks_only_within_its_bounds():
    matrix, x = random(6, 8), random(8, 5)
    matrix[(matrix < 0.3) | (np.arange(6) == 5)[:, None]] = 0
    rows, columns = matrix.nonzero()
    values, columns = np.append(matrix[rows, columns], np.float32("nan")), np.append(columns, 99)

    def product(values, columns, starts, x):
        def element(i, j):
            bounds = [te.as_index(starts[i + end], values.size + 1) for end in (0, 1)]
            return te.sum(
                values.size, lambda r: values[r] * x[te.as_index(columns[r], 8), j], bounds=bounds
            )

        return te.compute((6, 5), element)

    result = run(product, values, columns, np.searchsorted(rows, np.arange(7)), x)
    assert_allclose(result, matrix @ x, atol=1e-5)


def test_scans():
    x = random(3, 1, 6, dtype="int8")

    def scan(step):
        def formula(x):
            def body(out, i, j, k):
                return [step(out[0].padded([i, j, k - 1], 2), x[i, j, k])]

            return te.scan(x.shape, ["int8"], body, axis=2)[0]

        return run(formula, x)

    assert_array_equal(scan(lambda last, new: new + last), x.cumsum(2, "int8") + 2)
    steps = itertools.accumulate(x.T, lambda last, new: last * 3 - new, initial=np.int8(2))
    assert_array_equal(scan(lambda last, new: last * 3 - new), np.array(list(steps)[1:]).T)


@pytest.mark.parametrize("combine", ["set", "add", "max"])
def test_scatter_goes_in_order(combine):
    base, rows, updates = random(4, 3), np.array([2, 0, 2, 2, 0]), random(5, 3)
    expected = base.copy()
    rule = {"set": lambda _, new: new, "add": np.add, "max": np.maximum}[combine]
    for row, update in zip(rows, updates, strict=True):
        expected[row] = rule(expected[row], update)

    def formula(base, rows, updates):
        return te.scatter(
            base,
            (5, 3),
            lambda i, j: ([te.as_index(rows[i], 4), j], updates[i, j]),
            combine=combine,
        )

    assert_array_equal(run(formula, base, rows, updates), expected)
    with pytest.raises(Error, match="out of range"):
        run(formula, base, rows + 2, updates)


def test_module():
    x, w = random(2, 3), random(4, 3)
    data = graph.var("x", x.shape, "float32")
    module = graph.to_module([data], [("y", contractions.dense(data, w)), ("same", data)])
    y, same = evaluator.evaluate_module(module, [x])
    assert_allclose(y, x @ w.T, atol=1e-6)
    assert_array_equal(same, x)
    assert not np.shares_memory(same, x)
    with pytest.raises(Error, match="float32 2x3 tensor is given a float32 3x2"):
        evaluator.evaluate_module(module, [x.T])
