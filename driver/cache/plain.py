"""Records with open extents, as what JSON can hold. A dataclass is a list of its fields."""

from dataclasses import fields, is_dataclass
from typing import Any

from ...runtime.extents import Extent, Factor


def encoded(record: object) -> list[Any]:
    """Each distinct extent is listed once, after those that it holds, and goes by its number."""
    numbers, extents = dict[str, int](), list[Any]()

    def encode(value: Any) -> Any:
        if isinstance(value, Extent):
            if value.text not in numbers:
                extents.append(encode((value.terms, value.constant)))
                numbers[value.text] = len(extents) - 1
            return {"extent": numbers[value.text]}
        if is_dataclass(value):
            return [encode(getattr(value, field.name)) for field in fields(value)]
        return list(map(encode, value)) if isinstance(value, tuple) else value

    return [extents, encode(record)]


def decoded(stored: Any) -> Any:
    """The record, with a tuple for each list."""
    (listed, record), extents = stored, list[Extent]()

    def decode(value: Any) -> Any:
        if isinstance(value, dict):
            return extents[value["extent"]]
        return tuple(map(decode, value)) if isinstance(value, list) else value

    for terms, constant in map(decode, listed):
        own = tuple((tuple(Factor(*each) for each in factors), count) for factors, count in terms)
        extents.append(Extent(own, constant))
    return decode(record)
