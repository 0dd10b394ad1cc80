"""Computes a quantised tensor's codes, by thresholds on what went into the quantiser if it can.

The thresholds come from evaluating the very ops that they replace, so they give the same codes.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .... import evaluator
from ....dialects import graph
from ....dialects.element import FLOATS
from ....dialects.graph import GraphOp, Value, quantisation
from ....dialects.graph import elementwise as ew
from ....dialects.graph.bit_planes import bit_plane_conv, not_nan, threshold
from ....dialects.graph.movement import pad, transpose
from ....dialects.graph.normalisation import batch_norm
from ....dialects.graph.pooling import max_pool
from ....runtime.extents import is_open, may, proves
from ..codes import array_of
from .grids import Quantised
from .ranges import Array, selects

# More comparisons than this cost more than the formula.
_MOST_THRESHOLDS = 7
_PROBES = 16
# How far from 0 to search. A scale of 0 makes NaN of infinity, and then 2**100 is far enough.
_LAST_KEYS = {
    "int32": [2**31 - 2],
    "float32": np.array([np.inf, 2**100], "f4").view(np.int32).tolist(),
}
# Ops that keep or reverse the order of any one operand, while the others stay as they are.
_ORDERED = {ew.maximum, ew.minimum, ew.clip, ew.relu}
_ORDERED |= {ew.less, ew.less_equal, ew.greater, ew.greater_equal}
_ORDERED_ON_FLOATS = {ew.add, ew.subtract, ew.multiply, ew.negative, ew.round_, ew.floor, ew.ceil}
_ORDERED_IN_FIRST = {ew.divide, ew.where, batch_norm, threshold}
_ORDERED_IN_FIRST |= {quantisation.quantise, quantisation.requantise, quantisation.dequantise}


def codes_of(value: Value, levels: Array, quantised: Quantised) -> Value:
    """The codes of a tensor that holds only `levels`. Views and pooling then work on the codes.

    A NaN in the tensor stops the run. So codes are made after a view that may have dropped one.
    """
    op = graph.producer(value)

    def encode(x: Array) -> Array:
        return np.asarray(quantised.codes[0, np.searchsorted(levels[:-1], x)])

    if op is not None and selects(op) and not _may_drop_nan(op, value):
        codes = codes_of(graph.operands(op)[0], levels, quantised)
        if op.DEFINITION is transpose:
            return _transposed(codes, op.attrs["axes"])
        return graph.rebuild(op, codes)
    if op is not None and op.DEFINITION is pad and all(proves(n >= 0) for n in op.attrs["pads"]):
        fill = encode(np.array(op.attrs["value"]).astype(value.dtype)).item()
        return graph.rebuild(op, codes_of(graph.operands(op)[0], levels, quantised), value=fill)
    grid, scale = quantised.grid, float(quantised.scales[0]) or 1.0
    found = _by_thresholds(value, encode, grid.top) if grid.top <= _MOST_THRESHOLDS else None
    if found is not None:
        return found
    if value.dtype not in FLOATS:
        return ((value.astype("int32") - grid.low) / grid.step).astype("uint8")
    shifted = not_nan(value) - scale * grid.low if grid.low else not_nan(value)
    return quantisation.quantise(shifted, scale * grid.step, np.uint8(0), high=grid.top)


def _transposed(value: Value, axes: Sequence[int]) -> Value:
    """Merged with a transpose just made, so that those around a channels-last layer cancel."""
    order = [axis % value.rank for axis in axes]
    if value.node is not None and value.node.definition is transpose:
        inner = value.node.attributes["axes"]
        value, order = value.node.operands[0], [inner[axis] for axis in order]
    return value if order == sorted(order) else transpose(value, axes=order)


def _may_drop_nan(op: GraphOp, result: Value) -> bool:
    is_smaller = may(result.size < graph.operands(op)[0].size)
    return is_smaller and result.dtype in FLOATS and op.DEFINITION is not max_pool


def _ordered_operand(op: GraphOp, result: Value) -> Value | None:
    """The op's one operand that is not constant, if the op is monotonic in it."""
    given, kind = graph.operands(op), op.DEFINITION
    if kind is transpose:
        return given[0]
    free = [each for each in given if array_of(each) is None]
    if len(free) != 1 or free[0].shape != result.shape:
        return None
    if kind is ew.cast:
        is_ordered = result.dtype in FLOATS or free[0].dtype == "bool"
        is_ordered |= free[0].dtype in FLOATS and result.dtype != "bool"
    elif kind is quantisation.centre:
        is_ordered = not op.attrs["dtype"]
    elif kind in _ORDERED_IN_FIRST:
        is_ordered = free[0] is given[0] and (kind is not ew.divide or result.dtype in FLOATS)
    else:
        is_ordered = kind in _ORDERED or (kind in _ORDERED_ON_FLOATS and result.dtype in FLOATS)
    return free[0] if is_ordered else None


def _varying_axes(op: GraphOp, rank: int) -> set[int]:
    """The axes of the result along which the op's constants differ."""
    if op.DEFINITION is batch_norm:
        return {op.attrs["axis"] % rank}
    shapes = [each.shape for each in graph.operands(op) if each.constant is not None]
    return {rank - len(s) + axis for s in shapes for axis, size in enumerate(s) if size != 1}


def _chain(value: Value) -> tuple[Value, list[GraphOp], set[int]] | None:
    """The longest monotonic run of ops that ends here: its source, its ops and its channel axis.

    That is an axis of the source, since the run may hold transposes.
    """
    found, ops, axes = None, list[GraphOp](), set[int]()
    while (op := graph.producer(value)) and (source := _ordered_operand(op, value)) is not None:
        axes = axes | _varying_axes(op, value.rank)
        if len(axes) > 1:
            break
        if op.DEFINITION is transpose:
            axes = {op.attrs["axes"][axis] % value.rank for axis in axes}
        value, ops = source, [op, *ops]
        is_sum = value.dtype == "int32" and graph.producer(value, bit_plane_conv)
        if value.dtype == "float32" or is_sum:
            found = value, ops, axes
    return found


def _apply(x: Array, op: GraphOp) -> Array:
    given = [x if v.constant is None else v.constant.array for v in graph.operands(op)]
    return evaluator.apply(op.DEFINITION, given, op.attrs)[0]


def _run(ops: Sequence[GraphOp], x: Array) -> Array:
    """Raises `FloatingPointError` on meeting NaN, which has no place in the order."""
    for op in ops:
        x = _apply(x, op)
        if np.isnan(x).any():
            raise FloatingPointError
    return x


def _numbers(keys: NDArray[np.int64], dtype: str) -> Array:
    """The int32 or float32 values at these places in the order of all of them."""
    if dtype == "int32":
        return keys.astype(np.int32)
    sizes = np.abs(keys).astype(np.int32).view(np.float32)
    return np.where(keys < 0, -sizes, sizes)


def _by_thresholds(value: Value, encode: Callable[[Array], Array], top: int) -> Value | None:
    if (found := _chain(value)) is None or value.rank < 2:
        return None
    source, ops, axes = found
    axis, is_float = min(axes, default=1), source.dtype == "float32"
    if is_open(*(source.shape[a] for a in axes)):
        return None
    shape = [int(source.shape[a]) if a in axes else 1 for a in range(source.rank)]
    channels, spare, order = shape[axis], int(axis == 0), list(range(source.rank))
    for op in ops:
        if op.DEFINITION is transpose:
            order = [order[a] for a in op.attrs["axes"]]
    if is_float:
        # NaN reaches no threshold. That is right only if the ops too give it the least code.
        of_nan = functools.reduce(_apply, ops, np.full(shape, np.nan, np.float32))
        if np.isnan(of_nan).any():
            source = not_nan(source)
        elif encode(of_nan).any():
            return None

    def codes(keys: NDArray[np.int64], flip: Array) -> Array:
        """Keys and codes are (probes, channels)."""
        x = _numbers(keys, source.dtype)
        x = (x * flip if is_float else x ^ flip).reshape(-1, channels, *[1] * (source.rank - 2))
        y = _run(ops, np.moveaxis(x, (0, 1), (spare, axis)))
        y = np.moveaxis(y, (order.index(spare), order.index(axis)), (0, 1))
        return encode(y.reshape(-1, channels))

    def within(last: int) -> Value:
        keep = np.array(int(is_float), source.dtype)
        ends = codes(np.array([[-last], [last]]).repeat(channels, axis=1), keep)
        flip = np.where(ends[0] > ends[1], -1, keep).astype(source.dtype)
        first = _least_keys(functools.partial(codes, flip=flip), top, channels, last)
        bounds = _numbers(first, source.dtype)
        if is_float:
            # Everything reaches minus infinity, and nothing reaches NaN.
            bounds[first == -last], bounds[first > last] = -np.inf, np.nan
        return threshold(source, flip.reshape(shape), *(row.reshape(shape) for row in bounds))

    for last in _LAST_KEYS[source.dtype]:
        with contextlib.suppress(FloatingPointError):
            return _transposed(within(last), order)
    return None


def _least_keys(
    codes: Callable[[NDArray[np.int64]], Array], top: int, channels: int, last: int
) -> NDArray[np.int64]:
    """For each code from 1 and each channel: the first key that reaches it, or `last + 1`."""
    below = np.full((top, channels), -last - 1)
    reached = np.full((top, channels), last + 1)
    wanted, parts = np.arange(1, top + 1)[:, None], np.arange(1, _PROBES)[:, None, None]
    while np.any(reached - below > 1):
        probes = np.clip(below + (reached - below) * parts // _PROBES, -last, last)
        hits = codes(probes.reshape(-1, channels)).reshape(probes.shape) >= wanted
        reached = np.minimum(reached, np.where(hits, probes, reached).min(axis=0))
        below = np.maximum(below, np.where(hits, below, probes).max(axis=0))
    return reached
