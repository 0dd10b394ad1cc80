"""Whole numbers, rounded upward."""

from typing import overload

from .extents import Size


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Size, divisor: Size) -> Size: ...
def ceil_div(dividend: Size, divisor: Size) -> Size:
    if isinstance(divisor, int) and divisor < 0:
        return ceil_div(-dividend, -divisor)
    return (dividend + divisor - 1) // divisor


@overload
def round_up(number: int, unit: int) -> int: ...
@overload
def round_up(number: Size, unit: int) -> Size: ...
def round_up(number: Size, unit: int) -> Size:
    """The least multiple of `unit` that is at least `number`."""
    return ceil_div(number, unit) * unit


def power_of_two(number: int) -> int:
    """The least one that is at least `number`."""
    return 1 << (number - 1).bit_length()
