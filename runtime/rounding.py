"""Whole numbers, rounded upward."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `number`."""
    return ceil_div(number, unit) * unit


def power_of_two(number: int) -> int:
    """The least one that is at least `number`."""
    return 1 << (number - 1).bit_length()
