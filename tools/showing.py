"""How a command prints its result: as text for a person, or as JSON for a program."""

import json
import math
from collections.abc import Mapping
from typing import Any, Protocol


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def show(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


def print_json(value: Any) -> None:
    """All in ASCII. JSON has no NaN and no infinity, so those are null."""
    print(json.dumps(_finite(value), indent=2, allow_nan=False))


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value
