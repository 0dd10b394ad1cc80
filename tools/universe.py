"""The `xdsl.universe` entry point, which puts our dialects and passes into `xdsl-opt`."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from xdsl.dialects import get_all_dialects
from xdsl.universe import Universe

from .. import pipeline

T = TypeVar("T")


def factory(value: T) -> Callable[[], T]:
    return lambda: value


_CONTEXT = pipeline.context()
_OURS = set(_CONTEXT.registered_dialect_names) - set(get_all_dialects())
UNIVERSE = Universe(
    all_dialects={name: partial(_CONTEXT.get_dialect, name) for name in sorted(_OURS)},
    all_passes={name: factory(pass_) for name, pass_ in pipeline.PASSES.items()},
)
