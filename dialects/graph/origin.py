"""Where in the user's model, or in the user's Python, an op comes from."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath

from ...errors import Error
from .branching import undecided_in

_source: ContextVar[str] = ContextVar("source", default="")


@contextmanager
def source(name: str) -> Iterator[None]:
    """Ops made inside come from this node of the user's model. Errors and profiles name it."""
    token = _source.set(name)
    try:
        yield
    finally:
        _source.reset(token)


def current_source() -> str:
    return _source.get()


@contextmanager
def at_caller(op: str, depth: int) -> Iterator[None]:
    """If the call `depth` frames up is the user's own, its line is the source, and heads errors."""
    frame = sys._getframe(depth + 2)  # This generator and `__enter__` are frames too.
    if _source.get() or str(frame.f_globals.get("__name__")).startswith("stepwell."):
        yield
        return
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    try:
        with source(f"{PurePath(place).name} ({op})"):
            yield
    except Error as error:
        said = str(error)
        if undecided_in(error) is not None:
            said = f"{said.rstrip('.')}. Give `var` a number for that extent."
        error.args = (f"{place}: {said}" if said.startswith(op) else f"{place}: {op}: {said}",)
        raise
