"""The locks that `fork` waits for, so that a child never inherits half of another thread's work."""

# These take locks of their own before a fork, which a compile may need in order to finish. The
# hooks that were registered last run first, so importing them now puts ours ahead of theirs.
import concurrent.futures.thread  # noqa: F401
import functools
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

# One compile at a time.
LOCK = threading.RLock()
# Held for an import that was put off until its first use. A child would wait for ever for a module
# that another thread was importing.
IMPORTING = threading.RLock()

_in_order: list[Any] = [LOCK, IMPORTING]
_taken: dict[int, list[Any]] = {}
_Value = TypeVar("_Value")


class cached_property(functools.cached_property[_Value]):
    """For use outside `LOCK`. Python 3.11's holds a lock for the class, which a fork would copy."""

    def __init__(self, function: Callable[[Any], _Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def hold_across_forks(lock: object) -> None:
    """Add an `RLock`. No thread may wait for one of the others while it holds this one."""
    _in_order.append(lock)


def _take() -> None:
    taken = _taken[threading.get_ident()] = []
    for lock in _in_order:
        if not lock._is_owned():
            taken.append(lock)
        while not lock._is_owned():
            # Python forks whatever this raises, so a signal's handler must not end the wait.
            with suppress(BaseException):
                lock.acquire()


def _release() -> None:
    for lock in _taken.pop(threading.get_ident(), ()):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take, after_in_parent=_release, after_in_child=_release)
