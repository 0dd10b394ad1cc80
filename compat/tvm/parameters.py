"""Parameter files in TVM's byte format: little-endian, with no padding.

u64 magic, u64 version (0), u64 n, n x (u64 length, name), u64 n, n x tensor
tensor: u64 magic, u64 version (0), i32 device, i32 device number, i32 rank,
        u8 type code, u8 bits, u16 lanes, i64 shape[rank], i64 byte count, row-major data
"""

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import Error, require
from .nd import NDArray

_LIST_MAGIC, _TENSOR_MAGIC = 0xF7E58D4F05049CB7, 0xDD5E40F096B4A13F
_TENSOR_HEADER = "<QQiiiBBH"
_CPU, _MOST_AXES = 1, 64
# DLPack's type code and the number of bits.
_CODES = {
    "bool": (1, 1),
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
}
_DTYPES = {code: name for name, code in _CODES.items()}


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    data = bytearray(struct.pack("<QQQ", _LIST_MAGIC, 0, len(params)))
    for name in map(str.encode, params):
        data += struct.pack("<Q", len(name)) + name
    data += struct.pack("<Q", len(params))
    for key, value in params.items():
        array = np.asarray(value)
        require(array.dtype.name in _CODES, f'parameter "{key}" is {array.dtype}, not numbers')
        code, bits = _CODES[array.dtype.name]
        data += struct.pack(_TENSOR_HEADER, _TENSOR_MAGIC, 0, _CPU, 0, array.ndim, code, bits, 1)
        data += struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
        data += array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return data


def load_param_dict(param_bytes: bytes | bytearray | memoryview) -> dict[str, NDArray]:
    is_bytes = isinstance(param_bytes, bytes | bytearray | memoryview)
    require(is_bytes, 'parameters are bytes: read their file with `open(path, "rb").read()`')
    reader = _Reader(memoryview(param_bytes).cast("B"))
    try:
        magic, version, count = reader.numbers("<QQQ")
        require(magic == _LIST_MAGIC, "they do not begin as `save_param_dict` does")
        require(version == 0, f"they have version {version}, not 0")
        names = [str(reader.take(*reader.numbers("<Q")), "utf-8") for _ in range(count)]
        (tensors,) = reader.numbers("<Q")
        require(tensors == len(set(names)) == count, "their names and tensors do not pair up")
        params = {name: reader.tensor(name) for name in names}
        require(not reader.rest, f"{len(reader.rest)} bytes follow their end")
    except (Error, ValueError) as error:
        raise Error(f"the parameters cannot be read: {error}. Save or copy them again.") from None
    return params


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, size: int) -> memoryview:
        require(size <= len(self.rest), "they are cut short")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def tensor(self, name: str) -> NDArray:
        magic, version, _, _, rank, code, bits, lanes = self.numbers(_TENSOR_HEADER)
        damaged = f'the header of "{name}" is damaged'
        require((magic, version) == (_TENSOR_MAGIC, 0) and 0 <= rank <= _MOST_AXES, damaged)
        known = (code, bits) in _DTYPES and lanes == 1
        require(known, f'"{name}" has type code {code}, {bits} bits and {lanes} lanes')
        dtype = np.dtype(_DTYPES[code, bits])
        *shape, size = self.numbers(f"<{rank + 1}q")
        require(min(shape, default=0) >= 0 and size == math.prod(shape) * dtype.itemsize, damaged)
        stored = np.frombuffer(self.take(size), "u1" if bits == 1 else dtype.newbyteorder("<"))
        return NDArray(stored.astype(dtype).reshape(shape))
