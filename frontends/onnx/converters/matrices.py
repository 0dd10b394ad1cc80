"""Matrix products."""

from ....dialects.element import FLOATS
from ....dialects.graph import Value, contractions
from ....dialects.graph import elementwise as ops
from ....errors import require
from ..conversion import Node
from ..registry import converter
from .arranging import transpose


@converter("MatMul")
def matmul(node: Node, a: Value, b: Value) -> Value:
    return a @ b


def scaled(value: Value, factor: float) -> Value:
    if factor == 1:
        return value
    if value.dtype in FLOATS or factor == int(factor):
        return value * factor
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
    require(a.rank == b.rank == 2, f"it needs two matrices, not {a.shape} and {b.shape}")
    left = transpose(a, [1, 0]) if transA else a
    multiply = contractions.dense if transB else contractions.matmul
    result = scaled(multiply(left, b, out_dtype="float32" * (a.dtype == "float16")), alpha)
    if c is not None and beta:
        fits = ops.broadcast_shape(result.shape, c.shape) == result.shape
        require(fits, f"a bias of shape {c.shape} does not broadcast to {result.shape}")
        result += scaled(c.astype(result.dtype), beta)
    return result.astype(a.dtype)
