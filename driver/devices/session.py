"""A running driver, which is started when it is needed, and again if it has been lost."""

import os
import struct
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache

from ...backends import driver, toolchain
from ...backends.driver import Request
from ...errors import Error
from ...runtime.files import scratch
from ...targets import TARGETS
from .channel import Channel
from .layout import Layout, words

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


@cache
def program(architecture: str, imports: tuple[str, ...]) -> bytes:
    """The driver, for any CPU of this architecture."""
    target = next(row for row in TARGETS.values() if row.architecture == architecture)
    with scratch() as folder:
        sources = {folder / n: text for n, text in driver.sources(architecture, imports).items()}
        for path, text in sources.items():
            path.write_text(text, encoding="utf-8")
        toolchain.link_program([*sources], folder / "driver", target)
        return (folder / "driver").read_bytes()


class Session(ABC):
    """Requests from several threads take turns, by holding `lock`."""

    def __init__(self) -> None:
        self.lock, self._imports = threading.RLock(), tuple(sorted(driver.USUAL_IMPORTS))
        self._forget()
        _sessions.add(self)

    def _forget(self) -> None:
        self._channel: Channel | None = None
        self._dropped: list[int] = []
        self._handles: weakref.WeakKeyDictionary[Layout, int] = weakref.WeakKeyDictionary()
        # Stands for the inputs that the driver holds from the last call.
        self.inputs_digest = b""

    @abstractmethod
    def _start(self, imports: tuple[str, ...]) -> Channel:
        """A channel to a new driver."""

    @abstractmethod
    def cpu_name(self) -> str:
        """What times are credited to. Raises `Error` where they would mean nothing."""

    def close(self) -> None:
        channel = self._channel
        self._forget()
        if channel is not None:
            channel.close()

    def ask(
        self,
        request: Request,
        *fields: bytes | memoryview,
        on_tick: Callable[[], None] | None = None,
    ) -> list[bytearray]:
        """The parts of the answer. Whatever cuts a request short also ends the driver."""
        with self.lock:
            try:
                channel = self._channel = self._channel or self._start(self._imports)
                channel.send(words(request), *fields)
                parts = []
                while (size := number(channel.receive(8, on_tick))) != driver.END:
                    if size != driver.BEAT:
                        parts.append(channel.receive(size))
                return parts
            except BaseException:
                self.close()
                raise

    def handle(self, layout: Layout) -> int:
        """That of a library, which stays loaded for as long as its layout lives."""
        if self._channel and self._channel.has_ended():  # Say, by a Ctrl-C between two calls.
            self.close()
        while self._dropped:
            self.ask(Request.UNLOAD, words(self._dropped.pop()))
        if layout not in self._handles:
            if not layout.imports.issubset(self._imports):
                self._restart(tuple(sorted(layout.imports.union(self._imports))))
            (answer,) = self.ask(Request.LOAD, *layout.fields(self._imports))
            if not (handle := number(answer)):
                raise Error("the library was linked for smaller pages of memory. Export it again.")
            self._handles[layout] = handle
            weakref.finalize(layout, self._dropped.append, handle).atexit = False
        return self._handles[layout]

    def _restart(self, imports: tuple[str, ...]) -> None:
        self.close()
        self._channel, self._imports = self._start(imports), imports

    def _after_fork(self) -> None:
        if self._channel is not None:
            self._channel.disown()
        self.lock = threading.RLock()
        self._forget()


def number(part: bytes | bytearray) -> int:
    return int(struct.unpack("<q", part)[0])


def _after_fork() -> None:
    for session in _sessions:
        session._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
