"""The tensors that an ONNX file stores, inside itself or in side files."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import Message
from onnx import SparseTensorProto, TensorProto, ValueInfoProto, numpy_helper

from ...dialects.array import Constant
from ...dialects.graph import Value, wrap
from ...dialects.short_floats import BFLOAT16_BITS, converted
from ...errors import Error, require
from ...runtime.feeds import Array
from ...runtime.files import note_input
from ...runtime.rounding import ceil_div
from ..common.small_floats import PowersOfTwo, SmallFloat
from ..model_files import ModelFiles, folders_of

# Element types by their ONNX names. The narrow integers are held in a byte each.
DTYPES = {"BOOL": "bool", "FLOAT16": "float16", "FLOAT": "float32", "DOUBLE": "float64"} | {
    f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}
NARROW = {"INT2": "int8", "UINT2": "uint8", "INT4": "int8", "UINT4": "uint8"}
BFLOAT16 = "BFLOAT16"
SMALL_FLOATS: dict[str, SmallFloat | PowersOfTwo] = {
    "FLOAT8E4M3FN": SmallFloat(4, 3, bias=7, largest=448),
    "FLOAT8E4M3FNUZ": SmallFloat(4, 3, bias=8, largest=240, has_negative_zero=False),
    "FLOAT8E5M2": SmallFloat(5, 2, bias=15, largest=57344, beyond=math.inf),
    "FLOAT8E5M2FNUZ": SmallFloat(5, 2, bias=16, largest=57344, has_negative_zero=False),
    "FLOAT4E2M1": SmallFloat(2, 1, bias=1, largest=6, beyond=None),
    "FLOAT8E8M0": PowersOfTwo(),
}
# A float32 value stands for each of these, and a bfloat16 holds every one of their numbers.
IN_FLOAT32 = (BFLOAT16, *SMALL_FLOATS)
_STORED = DTYPES | NARROW | dict.fromkeys(IN_FLOAT32, BFLOAT16_BITS)
_TYPE_NAMES: dict[int, str] = {code: name for name, code in TensorProto.DataType.items()}
_SPARSE_ELEMENTS = 2**30  # A sparse tensor is stored whole, and a small file can claim any size.


@dataclass(frozen=True)
class Weight:
    """A stored tensor and the name of its ONNX type. It has no value if we lack that type."""

    value: Value | None
    type_name: str


def type_name(code: int) -> str:
    return _TYPE_NAMES.get(code, f"type {code}")


def dtype_of(code: int) -> str:
    """Our name for one of ONNX's element types."""
    name = type_name(code)
    require(name in DTYPES, f"tensors of {name.lower()} are not supported")
    return DTYPES[name]


def code_of(dtype: str) -> int:
    return next(code for code, name in _TYPE_NAMES.items() if DTYPES.get(name) == dtype)


def note_side_files(proto: Message, path: Path) -> None:
    """Keep a command from replacing any that the model names, even for a tensor that it ignores."""
    folders = folders_of(path)
    entries = (entry for tensor in tensors_in(proto) for entry in tensor.external_data)
    for location in {os.fsdecode(entry.value) for entry in entries if entry.key == "location"}:
        for folder in folders:
            note_input(folder / location)


def tensors_in(proto: Message) -> Iterator[TensorProto]:
    if isinstance(proto, TensorProto):
        yield proto
    elif not isinstance(proto, ValueInfoProto):  # These are many, and hold no tensor.
        for field, value in proto.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from tensors_in(part)


def bring_inside(tensor: TensorProto, files: ModelFiles) -> None:
    """Make a tensor hold the values that it has in a side file."""
    if tensor.data_location == TensorProto.EXTERNAL:
        name = type_name(tensor.data_type)
        require(
            name in _STORED, f'the tensor "{tensor.name}" has the unsupported type {name.lower()}'
        )
        bits = int(name[-1]) if name in NARROW else 8 * np.dtype(_STORED[name]).itemsize
        bits = SMALL_FLOATS[name].bits if name in SMALL_FLOATS else bits
        tensor.raw_data = bytes(_side_bytes(tensor, files, bits))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def load(tensor: TensorProto | SparseTensorProto, files: ModelFiles | None) -> Weight:
    """A model that was given in memory has no `files`."""
    dense = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    name = type_name(dense.data_type)
    dtype = _STORED.get(name)
    if dtype is None:
        return Weight(None, name)
    try:
        require(min(tensor.dims, default=0) >= 0, "its shape has a negative extent")
        array = _array(dense, files).astype(dtype, copy=False)
        if isinstance(tensor, SparseTensorProto):
            array = _densify(array, _array(tensor.indices, files), tuple(tensor.dims))
    except (ValueError, TypeError, IndexError, KeyError, OverflowError, MemoryError) as error:
        raise Error(f'the tensor "{dense.name}" is damaged: {error}. Export it again.') from None
    except Error as error:
        raise Error(f'the tensor "{dense.name}": {error}') from None
    if name in IN_FLOAT32:
        return Weight(Value.holding(converted(Constant(array), "float32")), name)
    return Weight(wrap(array), name)


def _array(tensor: TensorProto, files: ModelFiles | None) -> Array:
    name, is_outside = type_name(tensor.data_type), tensor.data_location == TensorProto.EXTERNAL
    if name in SMALL_FLOATS:
        return _small_floats(tensor, files, SMALL_FLOATS[name])
    if name in NARROW:
        if is_outside:
            packed = bytes(_side_bytes(tensor, files, int(name[-1])))
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed)
        return numpy_helper.to_array(tensor)
    dtype = np.dtype(_STORED[name]).newbyteorder("<")
    if is_outside:
        array = np.frombuffer(_side_bytes(tensor, files, 8 * dtype.itemsize), dtype)
    elif tensor.HasField("raw_data") and not tensor.HasField("segment"):
        array = np.frombuffer(files.kept(tensor.raw_data) if files else tensor.raw_data, dtype)
    elif name == BFLOAT16:  # What onnx makes of these depends on its version.
        array = np.array(tensor.int32_data, np.int32).astype(dtype)
    else:
        array = numpy_helper.to_array(tensor)
    array = array.reshape(tuple(tensor.dims))
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == bool else array


def _small_floats(
    tensor: TensorProto, files: ModelFiles | None, form: SmallFloat | PowersOfTwo
) -> Array:
    """As the bits of bfloat16s. Two codes of 4 bits share a byte, the first in its low half."""
    if tensor.data_location == TensorProto.EXTERNAL:
        codes = np.frombuffer(_side_bytes(tensor, files, form.bits), np.uint8)
    elif tensor.HasField("raw_data"):
        codes = np.frombuffer(tensor.raw_data, np.uint8)
    else:
        codes = np.array(tensor.int32_data, np.int32).astype(np.uint8)
    if form.bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=1).ravel()[: math.prod(tensor.dims)]
    table = (form.values().view(np.uint32) >> 16).astype(BFLOAT16_BITS)
    return table[codes].reshape(tuple(tensor.dims))


def _side_bytes(tensor: TensorProto, files: ModelFiles | None, bits: int) -> memoryview:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    data = (files or ModelFiles(None)).side_file(location)
    offset, size = int(entries.get("offset", 0)), ceil_div(math.prod(tensor.dims) * bits, 8)
    length = int(entries.get("length", 0)) or size
    require(length == size and offset >= 0, f"{length} bytes at {offset} cannot hold its shape")
    cut_short = f'its side file "{location}" ends before its values do. Download that file again.'
    require(len(data) >= offset + size, cut_short)
    return data[offset : offset + size]


def _densify(values: Array, indices: Array, shape: tuple[int, ...]) -> Array:
    require(math.prod(shape) <= _SPARSE_ELEMENTS, f"the shape {shape} is too large to hold")
    require(indices.min(initial=0) >= 0, "one of its indices is negative")
    dense = np.zeros(shape, values.dtype)
    flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)
    dense.flat[flat] = values
    return dense
