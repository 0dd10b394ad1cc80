"""`.npy` and `.npz` files, read without pickle and without trusting their headers."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from .. import limits
from ..errors import Error, require
from ..runtime.feeds import Array

_DAMAGE = (
    *(ValueError, EOFError, SyntaxError, TypeError, RuntimeError, OverflowError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


def read(path: Path) -> Array | dict[str, Array]:
    """The array of a `.npy` file or the arrays of a `.npz` file, told apart by content."""
    with _reporting(path), path.open("rb") as file:
        magic = file.read(len(npy.MAGIC_PREFIX))
        file.seek(0)
        if magic == npy.MAGIC_PREFIX:
            return _read_array(file, path.stat().st_size)
        require(magic.startswith(b"PK"), "this is not a .npy or .npz file, as `np.save` writes")
        arrays = {}
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with archive.open(member) as stream:
                    name = member.filename.removesuffix(".npy")
                    arrays[name] = _read_array(stream, member.file_size)
        return arrays


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """A `.npz` file. Unlike `np.savez`, it takes any names and any suffix."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)


def _read_array(stream: IO[bytes], size: int) -> Array:
    is_old = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    require(dtype.kind in "biuf", f"it holds values of type {dtype}, and only numbers are read")
    limits.check_tensor("the array", shape, dtype.name)
    if math.prod(shape) * dtype.itemsize != size - stream.tell():
        raise ValueError("its length does not match its header")
    stream.seek(0)
    array: Array = npy.read_array(stream, allow_pickle=False)
    return np.asarray(array, dtype.newbyteorder("="), order="C")


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{path}: {error}") from None
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise Error(f"{path} is cut short or damaged ({error}). Save or copy it again.") from None
