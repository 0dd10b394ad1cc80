"""The sparse ops against NumPy formulas on the same weights held dense."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell as sw
from checking import check, random


def pruned(shape, density, block=(1, 1), dtype="float32", seed=0):
    """A matrix, with some empty rows, and its `(data, indices, indptr)` in no order of columns."""
    generator, (high, wide) = np.random.default_rng(seed), block
    kept = generator.random((shape[0] // high, shape[1] // wide)) < density
    kept[generator.random(len(kept)) < 0.2] = False
    matrix = random(shape, dtype, seed) * kept.repeat(high, 0).repeat(wide, 1)
    rows, columns = np.nonzero(kept)
    order = np.lexsort((generator.random(len(rows)), rows))
    rows, columns = rows[order], columns[order]
    data = matrix.reshape(len(kept), high, -1, wide)[rows, :, columns]
    indptr = np.concatenate([[0], kept.sum(1).cumsum()])
    return matrix, (data[:, 0, 0] if block == (1, 1) else data, columns.astype("int32"), indptr)


def convolved(x, weight, strides, pads, dilation, groups=1):
    x = np.pad(x.astype("float64"), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilation, strict=True)]
    patches = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    patches = patches[:, :, :: strides[0], :: strides[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(patches, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("ncyxrs,kcrs->nkyx", *pair) for pair in pairs], 1)


def two(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


DENSITIES = st.sampled_from([0.3, 0.1, 1.0, 0.0])
BLOCKS = st.sampled_from([(1, 1), (1, 1), (2, 1), (4, 1), (3, 2), (1, 4), (16, 1), (8, 8)])


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 2), two(1, 3), st.sampled_from([1, 1, 2, 5]), two(0, 30)),
    st.tuples(two(1, 3), two(1, 3), two(0, 2), two(0, 2), two(1, 2)),
    st.tuples(DENSITIES, BLOCKS, st.booleans(), st.booleans()),
)
def test_convolution(sizes, window, form):
    (batch, (across, down), groups, room), (kernel, strides, before, after, dilation) = (
        sizes,
        window,
    )
    density, block, channels_last, bound_late = form
    depth, outputs = across * block[1], down * block[0] * groups
    pixels = [(k - 1) * d + 1 + more for k, d, more in zip(kernel, dilation, room, strict=True)]
    image = random((batch, depth * groups, *pixels))
    matrix, arrays = pruned((outputs, depth * kernel[0] * kernel[1]), density, block)
    weight = matrix.reshape(outputs, depth, *kernel)
    if channels_last:
        weight = matrix.reshape(outputs, *kernel, depth).transpose(0, 3, 1, 2)
    expected = convolved(image, weight, strides, before + after, dilation, groups)
    if channels_last:
        image, expected = image.transpose(0, 2, 3, 1), expected.transpose(0, 2, 3, 1)
    feeds = {"x": image, "residual": random(expected.shape, seed=1)}
    feeds |= dict(zip(["data", "indices", "indptr"], arrays, strict=True)) if bound_late else {}
    x, residual, *inputs = (sw.var(name, a.shape, a.dtype) for name, a in feeds.items())
    layout = "NHWC" if channels_last else "NCHW"
    y = sw.nn.sparse_conv2d(
        x, inputs or arrays, kernel, strides, before + after, dilation, groups, layout
    )
    expected = np.maximum(expected + feeds["residual"], 0).astype("float32")
    check(sw.nn.relu(y + residual), feeds, expected, opt_levels=[3], atol=1e-4)


@settings(max_examples=20)
@given(
    st.sampled_from([(1,), (), (3,), (37,), (2, 5), (300,), (2, 3, 9), (0,)]),
    two(1, 9),
    st.tuples(DENSITIES, BLOCKS, st.sampled_from(["float32", "float32", "float64", "int8"])),
)
def test_dense(batch, blocks, form):
    density, block, dtype = form
    matrix, arrays = pruned((blocks[0] * block[0], blocks[1] * block[1]), density, block, dtype)
    data, result = random((*batch, matrix.shape[1]), dtype), dtype.replace("int8", "int32")
    y = sw.nn.sparse_dense(sw.var("x", data.shape, dtype), arrays, out_dtype=result)
    expected = (data.astype("float64") @ matrix.T).astype(result)
    check(y, {"x": data}, expected, opt_levels=[0, 3], atol=1e-4)


def test_sparse_on_the_left_and_repeated_columns():
    data = random((5, 3))
    weight = SimpleNamespace(data=[1.0, 2.0, 4.0], indices=[2, 2, 0], indptr=[0, 2, 2, 3])
    y = sw.nn.sparse_dense(sw.var("x", data.shape), weight, sparse_lhs=True)
    check(y, {"x": data}, np.float32([[0, 0, 3], [0, 0, 0], [4, 0, 0]]) @ data.T)


@pytest.mark.parametrize("target", ["host", "aarch64", "armv7", "c"])
def test_a_run_of_layers(target):
    """Enough work for threads, in shared panels, a thread's own panels, and groups."""
    image = expected = random((1, 16, 45, 30))
    y = sw.var("x", image.shape)
    for outputs, kernel, stride, groups in (48, 1, 1, 1), (48, 3, 2, 48), (40, 3, 1, 1):
        depth, pad = expected.shape[1] // groups, kernel // 2
        matrix, arrays = pruned((outputs, depth * kernel**2), 0.3)
        y = sw.nn.sparse_conv2d(y, arrays, kernel, stride, pad, groups=groups)
        weight = matrix.reshape(outputs, depth, kernel, kernel)
        expected = convolved(expected, weight, [stride] * 2, [pad] * 4, [1, 1], groups)
    options = {"opt_levels": [3], "targets": [target], "threads": 2}
    check(y, {"x": image}, expected.astype("float32"), atol=1e-3, **options)


GOOD = {"data": np.float32([1, 2, 3]), "indices": [0, 3, 1], "indptr": [0, 2, 2, 3]}
MALFORMED = [
    ("indices", [0, 4, 1], r"indices\[1\] is 4, but the weight has 4 columns"),
    ("indices", [0, 3, -1], r"indices\[2\] is -1"),
    ("indptr", [1, 2, 2, 3], "indptr must run from 0 to 3, not from 1 to 3"),
    ("indptr", [0, 2, 2, 2], "indptr must run from 0 to 3, not from 0 to 2"),
    ("indptr", [0, 2, 2, 4], "indptr must run from 0 to 3, not from 0 to 4"),
    ("indptr", [0, 2, 1, 3], r"does after indptr\[1\]"),
]
MISSHAPEN = [
    ("indices", [0, 3], "data has 3 entries, but indices has 2"),
    ("indices", [0.0, 3.0, 1.0], "indices must be a vector of integers"),
    ("data", np.ones((3, 1), "float32"), "must be .entries,. or"),
    ("data", np.ones((3, 1, 3), "float32"), "blocks 3 wide do not divide the 4 columns"),
]


@pytest.mark.parametrize(("name", "array", "message"), MALFORMED + MISSHAPEN)
def test_malformed_constants_fail_at_their_line(name, array, message):
    weight = tuple((GOOD | {name: array}).values())
    with pytest.raises(sw.Error, match=rf"test_sparse_layers.py:\d+: sparse_dense.*{message}"):
        sw.nn.sparse_dense(sw.var("x", (8, 4)), weight)
    with pytest.raises(sw.Error, match=rf"test_sparse_layers.py:\d+: sparse_conv2d.*{message}"):
        sw.nn.sparse_conv2d(sw.var("x", (1, 1, 5, 5)), weight, kernel_size=2)


@pytest.mark.parametrize("opt_level", [0, 3])
def test_malformed_inputs_fail_the_run(opt_level):
    feeds = {"x": random((8, 4))} | {name: np.array(array) for name, array in GOOD.items()}
    x, *weight = (sw.var(name, array.shape, array.dtype) for name, array in feeds.items())
    y = sw.nn.sparse_dense(x, weight)
    model = sw.compile(y, opt_level=opt_level)
    for name, array, message in MALFORMED:
        with pytest.raises(sw.Error, match="sparse_dense.*out of range"):
            model.run(feeds | {name: array})
        with pytest.raises(sw.Error, match=message):
            sw.compile(y, params={name: np.array(array)}, opt_level=opt_level)
    expected = feeds["x"] @ np.float32([[1, 0, 0, 2], [0, 0, 0, 0], [0, 3, 0, 0]]).T
    np.testing.assert_allclose(model(**feeds), expected, 1e-5, 1e-5)


def test_other_formats_and_shapes_are_refused():
    x = sw.var("x", (8, 4))
    with pytest.raises(sw.Error, match="must be CSR or BSR"):
        sw.nn.sparse_dense(x, SimpleNamespace(**GOOD, format="csc"))
    with pytest.raises(sw.Error, match=r"shape is \(3, 5\), but this input needs 4 columns"):
        sw.nn.sparse_dense(x, SimpleNamespace(**GOOD, shape=(3, 5)))
    with pytest.raises(sw.Error, match=r"must be \(data, indices, indptr\)"):
        sw.nn.sparse_dense(x, np.eye(4, dtype="float32"))


def test_windows_that_see_only_padding():
    image, (_, arrays) = random((2, 1, 23, 1)), pruned((8, 1), 1.0, (4, 1))
    y = sw.nn.sparse_conv2d(sw.var("x", image.shape), arrays, strides=(2, 3), padding=1)
    check(y, {"x": image}, np.zeros((2, 8, 13, 1), "float32"), opt_levels=[3])
