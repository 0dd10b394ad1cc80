"""Multiply-accumulate instructions. Each family has a file, and importing it registers them."""

from . import floats, integers, packed, popcount
from .intrinsic import INTRINSICS, Intrinsic, lookup, proven_calls, register, register_own

__all__ = [
    "INTRINSICS",
    "Intrinsic",
    "floats",
    "integers",
    "lookup",
    "packed",
    "popcount",
    "proven_calls",
    "register",
    "register_own",
]

_BUILT_IN = dict(INTRINSICS)


def is_extended() -> bool:
    """Whether our schedules may choose a user's intrinsics."""
    return INTRINSICS != _BUILT_IN
