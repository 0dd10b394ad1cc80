"""Layers with sparse weights.

A weight is `(data, indices, indptr)`, or an object with those members, as SciPy's CSR and BSR
matrices are. Each of the three is an array or an expression.
"""

import math
from typing import Any

from ....dialects.graph import Value, sparse
from ....errors import require
from ...common.arranging import transpose
from ..calls import Numbers, Operand, expression, op, whole_number, whole_numbers
from ..indexing import cumsum, scatter_elements, scatter_nd
from ..shaping import reordered, stack
from ..variables import ones_like, zeros
from .contractions import result_type
from .windows import Padding, pads, steps

_PARTS = ("data", "indices", "indptr")


def matrix_parts(given: Any) -> list[Operand]:
    kind = getattr(given, "format", "csr")
    require(kind in ("csr", "bsr"), "the weight must be CSR or BSR. Convert it with `.tocsr()`.")
    if all(hasattr(given, name) for name in _PARTS):
        return [getattr(given, name) for name in _PARTS]
    fits = isinstance(given, list | tuple) and len(given) == 3
    require(fits, "the weight must be (data, indices, indptr), or a SciPy CSR or BSR matrix")
    return list(given)


def _matrix(given: Any, columns: int) -> list[Value]:
    """The three arrays of a matrix that should have this many columns."""
    values, indices, indptr = map(expression, matrix_parts(given))
    shape = tuple(getattr(given, "shape", (0, columns)))
    message = f"the weight's shape is {shape}, but this input needs {columns} columns"
    require(shape[1:] == (columns,), message)
    sparse.check_matrix(values, indices, indptr, columns)
    return [values, indices, indptr]


@op
def sparse_add(dense_mat: Operand, sparse_mat: Any) -> Value:
    """The sum of a dense matrix and a CSR matrix of the same shape."""
    x = expression(dense_mat)
    require(x.rank == 2, f"dense_mat must be a matrix, not {x!r}")
    values, columns, indptr = _matrix(sparse_mat, int(x.shape[1]))
    require(values.rank == 1, "the sparse matrix must be CSR. Convert it with `.tocsr()`.")
    height = indptr.size - 1
    require(height == x.shape[0], f"the sparse matrix has {height} rows, but dense_mat is {x!r}")
    # An entry's row is the number of rows that end at or before it.
    ends = indptr[1:].astype("int64")
    marks = scatter_elements(zeros(values.size + 1, "int64"), ends, ones_like(ends), 0, "add")
    rows = cumsum(marks)[:-1]
    return scatter_nd(x, stack([rows, columns.astype("int64")]), values, "add")


@op
def sparse_dense(
    dense_mat: Operand, sparse_mat: Any, sparse_lhs: bool = False, out_dtype: Any = ""
) -> Value:
    """`dense_mat @ sparse_mat.T`, or with `sparse_lhs`, `sparse_mat @ dense_mat.T`."""
    x = expression(dense_mat)
    require(x.rank == 2 if sparse_lhs else x.rank > 0, f"dense_mat must be a matrix, not {x!r}")
    y = sparse.sparse_dense(
        x, *_matrix(sparse_mat, int(x.shape[-1])), out_dtype=result_type(out_dtype)
    )
    return transpose(y, [1, 0]) if sparse_lhs else y


@op
def sparse_conv2d(
    data: Operand,
    weight: Any,
    kernel_size: Numbers = 1,
    strides: Numbers = 1,
    padding: Padding = 0,
    dilation: Numbers = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    out_dtype: Any = "",
) -> Value:
    """`conv2d`, with a row of the weight for each output channel.

    Columns run over (channel, y, x) of the kernel for NCHW, and over (y, x, channel) for NHWC.
    """
    require(data_layout in ("NCHW", "NHWC"), f"data_layout is NCHW or NHWC, not {data_layout!r}")
    x = reordered(expression(data), data_layout, "NCHW", "data_layout")
    kernel, groups = whole_numbers(kernel_size, "kernel_size", 2), whole_number(groups, "groups")
    require(min(kernel) > 0, f"kernel_size must be positive, not {kernel}")
    splits = groups > 0 and x.shape[1] % groups == 0
    require(splits, f"{x.shape[1]} input channels do not split into {groups} groups")
    y = sparse.sparse_conv2d(
        x,
        *_matrix(weight, int(x.shape[1]) // groups * math.prod(kernel)),
        kernel=kernel,
        strides=steps(strides, "strides", 2),
        dilations=steps(dilation, "dilation", 2),
        pads=pads(padding, 2),
        groups=groups,
        channels_last=data_layout == "NHWC",
        out_dtype=result_type(out_dtype),
    )
    return reordered(y, "NCHW", data_layout, "data_layout")
