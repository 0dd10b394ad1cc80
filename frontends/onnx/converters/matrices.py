"""Matrix products."""

from ....dialects.element import FLOATS
from ....dialects.graph import Value, contractions, scans
from ....dialects.graph import elementwise as ops
from ....errors import require
from ....runtime.demands import demand
from ....runtime.extents import product
from ...common.arranging import move_axis, reshape, transpose
from ...common.einsum import einsum
from ...common.formulas import squared_distances, widen
from ..conversion import Node
from ..registry import converter, microsoft


@converter("MatMul")
def matmul(node: Node, a: Value, b: Value) -> Value:
    return a @ b


@converter("Einsum")
def einsum_(node: Node, first: Value, *others: Value, equation: str) -> Value:
    return einsum(equation, [first, *others])


def scaled(value: Value, factor: float) -> Value:
    if factor == 1:
        return value
    if value.dtype in FLOATS or factor == int(factor):
        return (widen(value) * factor).astype(value.dtype)
    return (value.astype("float64") * factor).astype(value.dtype)


@converter("Gemm", since=7)
def gemm(
    node: Node,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    fits = b.rank == 2 and (a.rank == 2 or (a.rank and node.version >= 29))
    require(fits, f"it needs two matrices, not {a.shape} and {b.shape}")
    left = move_axis(a, -1, -2) if transA and a.rank > 1 else a
    weight = b if transB else transpose(b, [1, 0])
    result = scaled(contractions.dense(left, weight), alpha)
    if c is not None and beta:
        misfit = f"a bias of shape {c.shape} does not broadcast to {result.shape}"
        ops.require_fills(c.shape, result.shape, misfit)
        result += scaled(c.astype(result.dtype), beta)
    return result


@microsoft("CDist")
def distances(node: Node, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    require(metric in ("euclidean", "sqeuclidean"), f'its metric "{metric}" is not supported')
    require(a.rank == b.rank == 2, f"it needs two matrices, not {a.shape} and {b.shape}")
    demand(a.shape[1] == b.shape[1], f"the rows of {a.shape} and {b.shape} differ in length")
    squares = squared_distances(a, b)
    return ops.sqrt(squares) if metric == "euclidean" else squares


@converter("Det")
def determinant(node: Node, data: Value) -> Value:
    require(data.rank >= 2, f"a tensor of shape {data.shape} holds no matrices")
    batch = data.shape[:-2]
    return reshape(scans.determinant(reshape(data, [product(batch), *data.shape[-2:]])), batch)
