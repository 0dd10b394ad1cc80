"""float16 is a storage type: a formula of several steps runs in float32, and rounds once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ....dialects.graph import Value
from ..conversion import Node


def widen(value: Value) -> Value:
    return value.astype("float32") if value.dtype == "float16" else value


def in_float32(body: Callable[..., Any]) -> Callable[..., Any]:
    """Run a converter on widened inputs. Its float32 results take the first input's type."""

    @functools.wraps(body)
    def converter(node: Node, data: Value, *others: Value | None, **attributes: Any) -> Any:
        wide = [None if other is None else widen(other) for other in others]
        returned = body(node, widen(data), *wide, **attributes)
        if data.dtype != "float16":
            return returned
        results = returned if isinstance(returned, Sequence) else [returned]
        return [r.astype(data.dtype) if r.dtype == "float32" else r for r in results]

    return converter
