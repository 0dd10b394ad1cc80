"""Multiply-accumulate instructions. Each family has a file, and importing it registers them."""

from . import floats, integers
from .intrinsic import INTRINSICS, Intrinsic, lookup, register

__all__ = ["INTRINSICS", "Intrinsic", "floats", "integers", "lookup", "register"]
