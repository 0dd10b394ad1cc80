"""The tensors that an ONNX file stores, inside itself or in side files."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import Message
from onnx import SparseTensorProto, TensorProto, ValueInfoProto, numpy_helper

from ...dialects.graph import Value, wrap
from ...errors import Error, require
from ...runtime.feeds import Array
from ...runtime.files import note_input
from ...runtime.rounding import ceil_div

# Element types by their ONNX names. The narrow integers are held in a byte each.
DTYPES = {"BOOL": "bool", "FLOAT16": "float16", "FLOAT": "float32", "DOUBLE": "float64"} | {
    f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}
NARROW = {"INT2": "int8", "UINT2": "uint8", "INT4": "int8", "UINT4": "uint8"}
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
    folders = _folders_of(path)
    for location in set(_locations(proto)):
        for folder in folders:
            note_input(folder / location)


def _locations(proto: Message) -> Iterator[str]:
    if isinstance(proto, TensorProto):
        yield from (os.fsdecode(e.value) for e in proto.external_data if e.key == "location")
    elif not isinstance(proto, ValueInfoProto):  # These are many, and hold no tensor.
        for field, value in proto.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from _locations(part)


def load(tensor: TensorProto | SparseTensorProto, path: Path | None) -> Weight:
    """`path` is the model's file, beside which its side files lie."""
    dense = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    name = type_name(dense.data_type)
    dtype = DTYPES.get(name) or NARROW.get(name)
    if dtype is None:
        return Weight(None, name)
    try:
        require(min(tensor.dims, default=0) >= 0, "its shape has a negative extent")
        array = _array(dense, path).astype(dtype, copy=False)
        if isinstance(tensor, SparseTensorProto):
            array = _densify(array, _array(tensor.indices, path), tuple(tensor.dims))
    except (ValueError, TypeError, IndexError, KeyError, OverflowError, MemoryError) as error:
        raise Error(f'the tensor "{dense.name}" is damaged: {error}. Export it again.') from None
    except Error as error:
        raise Error(f'the tensor "{dense.name}": {error}') from None
    return Weight(wrap(array), name)


def _array(tensor: TensorProto, path: Path | None) -> Array:
    if tensor.data_location != TensorProto.EXTERNAL:
        array = numpy_helper.to_array(tensor)
    elif (name := type_name(tensor.data_type)) in NARROW:
        packed = _side_bytes(tensor, path, int(name[-1]))
        inline = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed)
        array = numpy_helper.to_array(inline)
    else:
        dtype = np.dtype(dtype_of(tensor.data_type)).newbyteorder("<")
        array = np.frombuffer(_side_bytes(tensor, path, 8 * dtype.itemsize), dtype)
        array = array.reshape(tuple(tensor.dims))
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == bool else array


def _side_bytes(tensor: TensorProto, path: Path | None, bits: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    file = _side_file(entries.get("location", ""), path)
    offset, size = int(entries.get("offset", 0)), ceil_div(math.prod(tensor.dims) * bits, 8)
    length = int(entries.get("length", 0)) or size
    require(length == size and offset >= 0, f"{length} bytes at {offset} cannot hold its shape")
    try:
        whole = file.stat().st_size >= offset + size
        require(whole, f"{file} ends before its values do. Download that file again.")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(size)
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}") from None


def _side_file(location: str, path: Path | None) -> Path:
    """A file inside the model's folder, or inside one that the model's own link leads to."""
    if path is None:
        raise Error(
            f'its values are in the side file "{location}", which only the model\'s path can '
            'locate. Write: stepwell.compile("path/to/model.onnx")'
        )
    folders = _folders_of(path)
    for folder in folders:
        named = folder / location
        file = Path(os.path.realpath(named))  # `resolve` raises on a loop of links.
        if not any(file.is_relative_to(allowed) for allowed in [*folders, *_blobs_for(named)]):
            raise Error(
                f'its side file "{location}" lies outside the model\'s folder, so it is not read. '
                "Save the model again with its side file beside it."
            )
        if os.path.isfile(file):  # noqa: PTH113  This one never raises.
            return file
    raise Error(f'its side file "{location}" is missing. Put it in {folders[0]}.')


def _folders_of(path: Path) -> list[Path]:
    """The folder of a file, and of each link on the way to it."""
    folders = [path.parent.resolve()]
    while path.is_symlink():
        path = folders[-1] / path.readlink()
        folders.append(path.parent.resolve())
    return folders


def _blobs_for(named: Path) -> list[Path]:
    """Where Hugging Face's cache may keep the contents of a file in one of its snapshots.

    CACHE/models--NAME/snapshots/REVISION/FILE is a link into CACHE/models--NAME/blobs, and from
    there a large file's leads on into CACHE/blobs, which all repositories share.
    """
    for folder in Path(os.path.normpath(named)).parents:
        if folder.name == "snapshots" and "--" in folder.parent.name:
            return [folder.parent / "blobs", folder.parent.parent / "blobs"]
    return []


def _densify(values: Array, indices: Array, shape: tuple[int, ...]) -> Array:
    require(math.prod(shape) <= _SPARSE_ELEMENTS, f"the shape {shape} is too large to hold")
    require(indices.min(initial=0) >= 0, "one of its indices is negative")
    dense = np.zeros(shape, values.dtype)
    flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)
    dense.flat[flat] = values
    return dense
