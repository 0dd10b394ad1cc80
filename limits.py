"""What Stepwell refuses before it allocates anything. Each limit is well above any real model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import Error

MAX_NODES = 200_000
MAX_RANK = 16
MAX_NESTING = 64
MAX_TEXT_BYTES = 256 << 20
MAX_TENSOR_BYTES = 64 << 30
MAX_BYTES_ON_32_BITS = 2**31 - 1


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Error(f"the graph has {count:,} nodes, and the limit is {MAX_NODES:,}")


def size_limit(index_bits: int) -> int:
    """The most bytes that a tensor may take."""
    return MAX_TENSOR_BYTES if index_bits == 64 else MAX_BYTES_ON_32_BITS


def check_tensor(what: str, shape: Sequence[Any], dtype: str, index_bits: int = 64) -> None:
    """Refuse a tensor of too many axes or bytes. Extents that are 0 or open count as 1."""
    if len(shape) > MAX_RANK:
        raise Error(f"{what} has {len(shape)} axes, and the limit is {MAX_RANK}")
    fixed = [extent or 1 for extent in shape if isinstance(extent, int | np.integer)]
    size = math.prod(fixed) * np.dtype(dtype).itemsize
    most = size_limit(index_bits)
    if size > most:
        limit = f"{most >> 30} GiB" if index_bits == 64 else "2 GiB on a 32-bit target"
        extents = "x".join(map(str, shape))
        raise Error(f"{what} ({dtype} {extents}) takes {size:,} bytes, and the limit is {limit}")
