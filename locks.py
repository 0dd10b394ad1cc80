"""The locks that `fork` waits for, so that a child never inherits half of another thread's work."""

# These take locks of their own before a fork, which a compile may need in order to finish. The
# hooks that were registered last run first, so importing them now puts ours ahead of theirs.
import concurrent.futures.thread  # noqa: F401
import functools
import logging  # noqa: F401
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Any, TypeVar

# The package imports this file first. Source that changes later is not what this process runs.
IMPORTED_AT = time.time()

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


def reduced(
    function: Callable[..., object], arguments: Iterable[object], modules: Iterable[str] = ()
) -> tuple[Any, ...]:
    """For `__reduce__`. Left to itself, `pickle` would import what it needs outside `IMPORTING`.

    So the first thing that is unpickled imports the function's module, and these others.
    """
    return _call, (_Imports([function.__module__, *modules]), function, *arguments)


class _Imports:
    def __init__(self, modules: list[str]) -> None:
        self._modules = modules

    def __reduce__(self) -> tuple[Any, ...]:
        return _import, tuple(self._modules)


def _import(*modules: str) -> None:
    with IMPORTING:
        for module in modules:
            import_module(module)


def _call(imports: object, function: Callable[..., _Value], *arguments: object) -> _Value:
    return function(*arguments)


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
