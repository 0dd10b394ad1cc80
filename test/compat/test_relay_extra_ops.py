"""The ops that Relay alone has, and calls whose `args` are not a script's arguments."""

from types import SimpleNamespace

import numpy as np
import pytest

import stepwell as sw
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.relay import nn

M = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
ROWS, COLUMNS = np.int32([[1], [-1]]), np.int32([3, 0])
CSR = np.float32([1, 2, 3]), np.int32([0, 3, 1]), np.int32([0, 2, 2, 3])
DENSE = np.float32([[1, 0, 0, 2], [0, 0, 0, 0], [0, 3, 0, 0]])


def matrix(width):
    return SimpleNamespace(data=CSR[0], indices=CSR[1], indptr=CSR[2], shape=(3, width))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: nn.sparse_dense(x, CSR), M @ DENSE.T),
        (lambda x: nn.sparse_dense(x, [*map(relay.const, CSR)], True), DENSE @ M.T),
        (lambda x: nn.sparse_add(x, matrix(4)), M + DENSE),
        (
            lambda x: nn.sparse_conv2d(x[None, None], matrix(4), data_layout="NHWC"),
            (M @ DENSE.T)[None, None],
        ),
        (lambda x: nn.pad(x, [(1, 0), (0, 0)], 2), np.pad(M, [(1, 0), (0, 0)], constant_values=2)),
        (lambda x: relay.gather(x, 1, np.int32([[3], [0], [1]])), [[4], [5], [10]]),
        (lambda x: relay.adv_index([x, ROWS, COLUMNS]), M[ROWS, COLUMNS]),
        (lambda x: relay.einsum([x, x], "ik,jk->ij"), M @ M.T),
        (lambda x: relay.trilu(x, 1), np.triu(M, 1)),
        (lambda x: relay.trilu(x, -1, upper=False), np.tril(M, -1)),
        (lambda x: relay.meshgrid([x[0], x[:, 0]], "xy")[1], np.meshgrid(M[0], M[:, 0])[1]),
        (lambda x: relay.mean_variance(x, 1, unbiased=True)[1], M.var(1, ddof=1)),
        (lambda x: relay.variance(x, 0, with_mean=1.0), ((M - 1) ** 2).mean(0)),
        (lambda x: relay.collapse_sum_like(x, x[0]), M.sum(0)),
        (lambda x: relay.sequence_mask(x, np.int32([1, 2, 3]), axis=1), np.tril(M)),
        (lambda x: relay.annotation.stop_fusion(x * relay.ndarray_size(x, "float32")), M * 12),
        (lambda x: nn.dilate(x[0], [2], -1), [1, -1, 2, -1, 3, -1, 4]),
        (lambda x: nn.cross_entropy(x, x), -(np.log(M) * M).sum() / 3),
        (lambda x: relay.where(x > 2, 1, 0.5), np.where(M > 2, 1, 0.5)),
        (nn.dropout, M),
    ],
)
def test_an_op_gives_its_formula_and_is_made_again_from_its_call(make, expected):
    x = relay.var("x", shape=M.shape)
    y = make(x)
    results = [y]
    if isinstance(y, relay.Call):
        family, _, name = y.op.name.rpartition(".")
        function = getattr(getattr(relay, family) if family else relay, name)
        results += [relay.Call(y.op, y.args, y.attrs), function(*y.args, **(y.attrs or {}))]
    for result in sw.evaluate(results, {"x": M}).values():
        assert result.shape == np.shape(expected)
        np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_a_sparse_weight_is_three_operands_and_is_checked():
    x = relay.var("x", shape=M.shape)
    assert len(nn.sparse_dense(x, matrix(4)).args) == 4
    with pytest.raises(sw.Error, match="needs 4 columns"):
        nn.sparse_dense(x, matrix(5))
