"""The constants of a file: dense, in 2 or 4 bits, or sparse."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from ...dialects.array import Constant
from ...dialects.element import DTYPES as OURS
from ...dialects.short_floats import BFLOAT16_BITS, converted
from ...errors import require
from ...runtime.feeds import Array
from ...runtime.rounding import round_up

# The bits of each type that has several values in a byte.
_PACKED = {"int2": 2, "int4": 4}
# The type that stands for each of the format's.
DTYPES = {**{name: name for name in OURS}, **dict.fromkeys(_PACKED, "int8"), "bfloat16": "float32"}
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
# What is unpacked may have this many elements for each byte of the file, and some more.
_MOST_GROWTH, _SPARE_ELEMENTS = 256, 1 << 24


class Constants:
    """Reads those of a file of this size, which bounds what they may unpack to."""

    def __init__(self, file_bytes: int) -> None:
        self._room = _MOST_GROWTH * file_bytes + _SPARE_ELEMENTS

    def of(self, raw: Array, dtype: str, shape: Sequence[int], sparsity: Any) -> Constant:
        count = math.prod(shape)
        self._room -= count
        require(min(shape, default=0) >= 0 and self._room >= 0, f"it has the shape {shape}")
        values = _values(raw, dtype)
        if sparsity is not None:
            array = _dense(values, shape, sparsity)
        else:
            needed = round_up(count, 8 // _PACKED.get(dtype, 8))
            require(values.size == needed, f"its {raw.size} bytes do not fill the shape {shape}")
            array = values[:count].reshape(shape)
        return converted(Constant(array), "float32") if dtype == "bfloat16" else Constant(array)


def _values(raw: Array, dtype: str) -> Array:
    if bits := _PACKED.get(dtype):  # The low bits of a byte come first.
        signed, spare = raw.view(np.int8), 8 - bits
        fields = [signed << (spare - start) >> spare for start in range(0, 8, bits)]
        return np.stack(fields, axis=1).ravel()
    if dtype == "bool":
        return np.asarray(raw != 0)
    stored = np.dtype(BFLOAT16_BITS if dtype == "bfloat16" else dtype).newbyteorder("<")
    require(raw.size % stored.itemsize == 0, f"{raw.size} bytes are no whole number of {dtype}")
    return raw.view(stored)


def _indices(kind: int, table: Any) -> Array:
    require(kind in _INDEX_VECTORS and table is not None, "it is sparse, but has no indices")
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)


def _dense(values: Array, shape: Sequence[int], sparsity: Any) -> Array:
    """A sparse tensor is a tree, with a level for each axis and then for each axis of a block.

    A dense level has every position under each node, and a compressed one lists those that it has.
    """
    misfit, rank = "its sparse form does not fit its shape", len(shape)
    count = sparsity.DimMetadataLength()
    require(rank <= count == sparsity.TraversalOrderLength() <= 2 * rank, misfit)
    levels = [sparsity.DimMetadata(number) for number in range(count)]
    order = [sparsity.TraversalOrder(number) for number in range(count)]
    require(sorted(order) == [*range(count)] and sparsity.BlockMapLength() == count - rank, misfit)
    strides, extents = [math.prod(shape[axis + 1 :]) for axis in range(rank)], [*shape]
    for inner in range(rank, count):
        axis, block = sparsity.BlockMap(inner - rank), levels[order.index(inner)].DenseSize()
        require(0 <= axis < rank and block > 0 and extents[axis] % block == 0, misfit)
        strides.append(strides[axis])
        extents.append(block)
        strides[axis], extents[axis] = strides[axis] * block, extents[axis] // block
    places, size = np.zeros(1, np.int64), math.prod(shape)
    for level, axis in zip(levels, order, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            require(level.DenseSize() == extents[axis], misfit)
            require(places.size * extents[axis] <= size, misfit)
            places = np.add.outer(places, np.arange(extents[axis]) * strides[axis]).ravel()
            continue
        bounds = _indices(level.ArraySegmentsType(), level.ArraySegments())
        own = _indices(level.ArrayIndicesType(), level.ArrayIndices())
        counts = np.diff(bounds)
        fits = counts.size == places.size and counts.min(initial=0) >= 0
        require(fits and counts.sum() == own.size, misfit)
        require(((own >= 0) & (own < extents[axis])).all(), misfit)
        places = places.repeat(counts) + own * strides[axis]
    require(places.size == values.size, misfit)
    dense = np.zeros(size, values.dtype)
    dense[places] = values
    return dense.reshape(shape)
