"""Formulas that are written in float32, because float16 cannot hold their constants."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ....dialects.graph import Value
from ...common.formulas import widen
from ..conversion import Node

_Body = TypeVar("_Body", bound=Callable[..., Any])


def _narrow(value: Value) -> Value:
    return value.astype("float16") if value.dtype == "float32" else value


def in_float32(body: _Body) -> _Body:
    """Run a converter on widened inputs. Its float32 results take the first input's type."""

    @functools.wraps(body)
    def converter(node: Node, data: Value, *others: Value | None, **attributes: Any) -> Any:
        wide = [None if other is None else widen(other) for other in others]
        returned = body(node, widen(data), *wide, **attributes)
        if data.dtype != "float16":
            return returned
        return list(map(_narrow, returned)) if isinstance(returned, list) else _narrow(returned)

    return cast(_Body, converter)
