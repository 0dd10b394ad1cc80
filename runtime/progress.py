"""On a terminal, long work shows what it is doing and for how long."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from .hosts import HOST
from .system import without_collection

_CLEAR_LINE = "\r\x1b[K"
_TICK_SECONDS = 0.25
# A program that compiles is silent unless it takes longer than this.
COMPILE_SECONDS = 2


@dataclass
class _Line:
    doing: str
    detail: str = ""


_shown: ContextVar[_Line | None] = ContextVar("shown", default=None)


@contextmanager
def progress(doing: str, after_seconds: float = 0.5) -> Iterator[None]:
    """Show a line until the block ends, if it takes that long. An inner block adds no line."""
    if _shown.get() is not None or not _is_terminal():
        yield
        return
    line, done, start = _Line(doing), threading.Event(), time.monotonic()

    def tick() -> None:
        if done.wait(after_seconds):
            return
        while not done.is_set():
            text = f"{line.doing}... {time.monotonic() - start:.0f} s{line.detail}"
            _write(text[: shutil.get_terminal_size().columns - 1])
            done.wait(_TICK_SECONDS)
        _write("")

    ticker, token = threading.Thread(target=tick, daemon=True), _shown.set(line)
    with suppress(RuntimeError):  # No thread can start, as when the main one has ended.
        ticker.start()
    try:
        yield
    finally:
        _shown.reset(token)
        done.set()
        if ticker.ident is not None:
            ticker.join()


@contextmanager
def compiling(label: str) -> Iterator[None]:
    """Around a whole compile, from reading the model on, so that all its IR stays young."""
    with without_collection(), progress(f"compiling {label}", COMPILE_SECONDS):
        yield


def report(detail: str) -> None:
    """Say how far the work has come."""
    if (line := _shown.get()) is not None:
        line.detail = f", {detail}"


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty() and HOST.enable_escapes(sys.stderr)
    except (AttributeError, ValueError):  # A daemon has closed it, or a host has replaced it.
        return False


def _write(text: str) -> None:
    print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
