"""Numbers in IR text. xDSL's own attributes lose `-inf` and `-0.0`, so we spell them ourselves."""

import math
from collections.abc import Iterable

import numpy as np
from xdsl.parser import AttrParser

from ..errors import Error
from .element import FLOATS, limits

Number = bool | int | float


def coerce(value: Number | np.generic, dtype: str) -> Number:
    """The value as `dtype` holds it. One that an integer type cannot hold is an error."""
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return float(np.dtype(dtype).type(value))
    low, high = limits("int64" if dtype == "index" else dtype)
    number = value.item() if isinstance(value, np.generic) else value
    if not low <= number <= high or number != int(number):
        raise Error(f"{value} is not a value of type {dtype}. Cast the other operand first.")
    return bool(number) if dtype == "bool" else int(number)


def spell(value: Number, dtype: str = "float64") -> str:
    """The shortest text that parses back to the same value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) or not math.isfinite(value):
        return str(value)
    # As a Python float too, since the generic form is parsed without knowing the type.
    mantissa, e, exponent = str(float(str(np.dtype(dtype).type(value)))).partition("e")
    return mantissa + ("" if "." in mantissa else ".0") + e + exponent


def spell_list(values: Iterable[Number], dtype: str) -> str:
    return "[" + ", ".join(spell(value, dtype) for value in values) + "]"


def parse_number(parser: AttrParser) -> Number:
    if (truth := parser.parse_optional_boolean()) is not None:
        return truth
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if word := parser.parse_optional_keyword_in(("inf", "nan")):
        return sign * float(word)
    return sign * parser.parse_number()


def parse_numbers(parser: AttrParser) -> list[Number]:
    """One number, or a bracketed list of them."""
    listed = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parse_number(parser)
    )
    return [parse_number(parser)] if listed is None else listed
