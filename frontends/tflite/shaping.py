"""Ops that make, measure and rearrange tensors. Codes pass through them as they are."""

from collections.abc import Sequence

import numpy as np

from ...dialects.element import FLOATS
from ...dialects.graph import Value, const, indexed, wrap
from ...dialects.graph import elementwise as ops
from ...dialects.graph.quantisation import centre
from ...dialects.graph.reductions import normal_axis
from ...dialects.graph.value import from_sizes
from ...errors import require
from .. import builder as b
from ..common import drawing
from ..common.arranging import (
    broadcast_to,
    common_shape,
    move_axis,
    pad,
    positions,
    reshape,
)
from ..common.fourier import transform
from ..tensorflow.converter import numbers
from .converter import CONVERTERS, Op, activated, as_signed, converts, like, real

_MASKS = [f"{name}_mask" for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]

CONVERTERS.update(
    BATCH_TO_SPACE_ND=like("BatchToSpaceND"),
    BROADCAST_ARGS=lambda op, *shapes: from_sizes(
        common_shape(*map(op.walk.sizes, shapes)), op.result.dtype
    ),
    BROADCAST_TO=like("BroadcastTo"),
    DENSIFY=lambda op, x: x,
    DEPTH_TO_SPACE=like("DepthToSpace", "block_size"),
    EXPAND_DIMS=lambda op, x, axis: op.as_tensorflow("ExpandDims", [x, reshape(axis, ())]),
    FILL=like("Fill"),
    GATHER_ND=like("GatherNd"),
    MIRROR_PAD=like("MirrorPad", "mode"),
    MULTINOMIAL=lambda op, logits, count: drawing.categorical(logits, *op.walk.sizes(count)).astype(
        op.result.dtype
    ),
    ONE_HOT=like("OneHot", "axis"),
    PACK=like("Pack", "axis"),
    PADV2=like("PadV2"),
    RANDOM_STANDARD_NORMAL=lambda op, shape: _random("RandomStandardNormal", op, shape),
    RANDOM_UNIFORM=lambda op, shape: _random("RandomUniform", op, shape),
    RANGE=like("Range"),
    RANK=like("Rank"),
    REVERSE_SEQUENCE=like("ReverseSequence", "seq_dim", "batch_dim"),
    REVERSE_V2=like("ReverseV2"),
    SCATTER_ND=like("ScatterNd"),
    SHAPE=lambda op, x: b.shape_of(x, op.result.dtype),
    SLICE=like("Slice"),
    SPACE_TO_DEPTH=like("SpaceToDepth", "block_size"),
    SPLIT=lambda op, axis, x: op.as_tensorflow(
        "Split", [reshape(axis, ()), x], num_split=len(op.operator.outputs)
    ),
    SPLIT_V=lambda op, x, sizes, axis: op.as_tensorflow(
        "SplitV", [x, sizes, reshape(axis, ())], num_split=len(op.operator.outputs)
    ),
    TILE=like("Tile"),
    TRANSPOSE=like("Transpose"),
    UNIQUE=like("Unique", out_idx="idx_out_type"),
    UNPACK=like("Unpack", "num", "axis"),
    WHERE=like("Where"),
    ZEROS_LIKE=like("ZerosLike"),
)


def _random(name: str, op: Op, shape: Value) -> Sequence[Value]:
    seeds = {key: op.get(key, 0) for key in ("seed", "seed2")}
    return op.as_tensorflow(name, [shape], dtype=op.result.dtype, **seeds)


def _zero(op: Op) -> int:
    grid = op.grid(0)
    return 0 if grid is None else int(grid.zero)


@converts("PAD")
def _pad(op: Op, x: Value, paddings: Value) -> Sequence[Value]:
    return op.as_tensorflow("PadV2", [x, paddings, const(_zero(op), x.dtype)])


@converts("SPACE_TO_BATCH_ND")
def _space_to_batch(op: Op, x: Value, block: Value, paddings: Value) -> Value:
    return b.nn.space_to_batch_nd(x, numbers(block), numbers(paddings), _zero(op))


@converts("RESHAPE")
def _reshape(op: Op, x: Value, shape: Value | None = None) -> Sequence[Value]:
    """Old files give the shape as an option, and there a scalar's as [0]."""
    if shape is None or shape.rank != 1:
        given = op.get("new_shape", ())
        shape = const(() if given == (0,) else given, "int32")
    if op.result.dtype == "complex64":
        shape = b.concatenate([shape, const([2], shape.dtype)])
    return op.as_tensorflow("Reshape", [x, shape])


@converts("SQUEEZE")
def _squeeze(op: Op, x: Value) -> Sequence[Value]:
    rank = x.rank - (op.result.dtype == "complex64")
    axes = [normal_axis(axis, rank) for axis in op.get("squeeze_dims", ())]
    return op.as_tensorflow("Squeeze", [x], squeeze_dims=axes)


@converts("STRIDED_SLICE")
def _strided_slice(op: Op, x: Value, begin: Value, end: Value, steps: Value) -> Sequence[Value]:
    operands = [x, begin, begin + end if op.get("offset") else end, steps]
    return op.as_tensorflow("StridedSlice", operands, **{mask: op.get(mask, 0) for mask in _MASKS})


@converts("CONCATENATION")
def _concatenation(op: Op, *parts: Value) -> Value:
    def fitted(position: int, part: Value) -> Value:
        grid = op.grid(position)
        if grid is None or op.result.grid is None or grid.equals(op.result.grid):
            return part
        steps = centre(part, wrap(grid.zero), dtype="float32")
        return op.codes(b.round(steps * float(op.scale(position) * (1 / op.scale()))), "NONE")

    joined = b.concatenate([*map(fitted, range(len(parts)), parts)], op.get("axis", 0))
    return joined if op.result.grid else activated(joined, op.activation)


@converts("GATHER")
def _gather(op: Op, x: Value, indices: Value) -> Sequence[Value]:
    axis = const(op.get("axis", 0), "int32")
    return op.as_tensorflow("GatherV2", [x, indices, axis], batch_dims=op.get("batch_dims", 0))


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(op: Op, indices: Value, table: Value) -> Value:
    """A quantised table stays so, and only the rows that are looked up become floats."""
    (rows,), grid = op.as_tensorflow("Gather", [table, indices]), op.grid(1)
    if grid is None or op.result.dtype not in FLOATS:
        return rows
    rows, grid = as_signed(rows, grid)
    if grid.scale.ndim < table.rank:
        return real(rows, grid)
    scales, zeros = (wrap(np.broadcast_to(x, grid.scale.shape)) for x in (grid.scale, grid.zero))
    return centre(rows, zeros[indices], dtype="float32") * scales[indices]


@converts("DYNAMIC_UPDATE_SLICE")
def _update_slice(op: Op, x: Value, update: Value, starts: Value) -> Value:
    """A start is moved in so far that the update fits."""
    fits = update.rank == x.rank and starts.shape == (x.rank,)
    require(fits, f"{update!r} at {starts!r} is no part of {x!r}")
    places = const(0, "int64")
    for axis, (extent, own) in enumerate(zip(x.shape, update.shape, strict=True)):
        require(own <= extent, f"{update!r} does not fit in {x!r}")
        first = ops.clip(starts[axis].astype("int64"), 0, extent - own)
        places = places * extent + positions(own, x.rank - axis - 1) + first
    flat = (reshape(value, [value.size]) for value in (x, places, update))
    return reshape(indexed.scatter_elements(*flat), x.shape)


@converts("SPARSE_TO_DENSE")
def _sparse_to_dense(op: Op, indices: Value, shape: Value, values: Value, fill: Value) -> Value:
    places = indices if indices.rank == 2 else reshape(indices, [indices.size, 1])
    blank = broadcast_to(reshape(fill, ()), op.walk.sizes(shape))
    return indexed.scatter_nd(
        blank, places.astype("uint64"), broadcast_to(values, places.shape[:1])
    )


@converts("MATRIX_SET_DIAG")
def _set_diagonal(op: Op, x: Value, diagonal: Value) -> Value:
    rows, columns = x.shape[-2:]
    by_column = pad(diagonal, {diagonal.rank - 1: (0, columns - diagonal.shape[-1])})
    return ops.where(positions(rows, 1) == positions(columns), by_column[..., None, :], x)


@converts("MATRIX_DIAG")
def _diagonal(op: Op, diagonal: Value) -> Value:
    zeros = broadcast_to(const(0, diagonal.dtype), [*diagonal.shape, diagonal.shape[-1]])
    return _set_diagonal(op, zeros, diagonal)


@converts("RFFT2D")
def _fourier(op: Op, x: Value, lengths: Value) -> Value:
    """A complex tensor has one more axis here, of its two parts."""
    rows, columns = map(int, numbers(lengths))
    require(min(rows, columns) > 0, f"the transform cannot be {rows} by {columns}")
    x = pad(x, {x.rank - 2: (0, rows - x.shape[-2]), x.rank - 1: (0, columns - x.shape[-1])})
    across = transform(x[..., None], -1, columns // 2 + 1)
    if rows == 1:
        return across
    return move_axis(transform(move_axis(across, -3, -2), -1, rows), -2, -3)


CONVERTERS.update(
    COMPLEX_ABS=lambda op, z: ops.sqrt(z[..., 0] * z[..., 0] + z[..., 1] * z[..., 1]),
    IMAG=lambda op, z: z[..., 1],
    REAL=lambda op, z: z[..., 0],
)
