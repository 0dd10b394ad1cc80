"""The pipes to a process that may die or fall silent at any time."""

import io
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any, cast

from ...errors import Error
from ...runtime.hosts import HOST

# The driver writes every second. Waiting is counted in ticks, so that Ctrl-Z is not a silence.
SILENT_SECONDS = 30.0
_TICK_SECONDS, _EXIT_SECONDS = 0.1, 2
_PIECE_BYTES, _KEPT_TEXT = 1 << 20, 2000


class Lost(Error):
    """The other side has ended, or does not answer."""


class Channel:
    """`failure` begins each error. The process must end when its standard input does.

    `options` are those of `Popen`.
    """

    def __init__(self, command: Sequence[str], failure: str, **options: Any) -> None:
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, **options
        )
        raw = cast(list[io.RawIOBase], [process.stdin, process.stdout, process.stderr])
        self._pipes = self._input, self._output, self._errors = [*map(HOST.selectable, raw)]
        self._selector = HOST.selector()
        for stream in self._output, self._errors:
            self._selector.register(stream, EVENT_READ)
        self.failure, self._received, self._said = failure, bytearray(), b""
        self._name = Path(command[0]).name
        self.close = weakref.finalize(self, _end, process, self._pipes)

    def disown(self) -> None:
        """In the child of a fork, whose copies of the pipes would keep the process alive."""
        self.close.detach()
        self._process.returncode = 0
        for pipe in self._pipes:
            pipe.close()

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, *fields: bytes | memoryview) -> None:
        self._selector.register(self._input, EVENT_WRITE)
        for field in fields:
            left = memoryview(field)
            while left:
                if self._input in self._wait(SILENT_SECONDS):
                    try:
                        left = left[self._input.write(left[:_PIECE_BYTES]) or 0 :]
                    except ConnectionError:
                        raise self._ended() from None
        self._selector.unregister(self._input)

    def receive(self, size: int, on_tick: Callable[[], None] | None = None) -> bytearray:
        while len(self._received) < size:
            self._wait(SILENT_SECONDS, on_tick)
        taken = self._received[:size]
        del self._received[:size]
        return taken

    def skip_to(self, marker: bytes, seconds: float | None = None) -> bytes:
        """Drop all up to the marker, and give that. Meanwhile the process may talk to the user."""
        ticks = 0

        def pass_on_later() -> None:
            """What it says just before it fails belongs in the error, so this waits a while."""
            nonlocal ticks
            ticks = ticks + 1 if self._said else 0
            if ticks * _TICK_SECONDS > _EXIT_SECONDS:
                self._pass_on()

        while (at := self._received.find(marker)) < 0:
            if len(self._received) > _PIECE_BYTES:
                raise Lost(f"{self.failure}: its shell prints without end")
            self._wait(seconds or SILENT_SECONDS, pass_on_later)
        self._pass_on()  # It may be a warning about the host's key.
        return bytes(self.receive(at + len(marker))[:at])

    def _pass_on(self) -> None:
        if text := printable(self._said):
            print(text, file=sys.stderr)
        self._said = b""

    def _wait(self, seconds: float, on_tick: Callable[[], None] | None = None) -> list[object]:
        """Until a pipe is ready. It takes in what has come."""
        for _ in range(round(seconds / _TICK_SECONDS)):
            if on_tick:
                on_tick()
            ready: list[object] = [key.fileobj for key, _ in self._selector.select(_TICK_SECONDS)]
            if self._errors in ready and not self._listen():
                self._selector.unregister(self._errors)
            if self._output in ready:
                if (piece := self._output.read(_PIECE_BYTES)) == b"":
                    raise self._ended()
                self._received += piece or b""
            if ready:
                return ready
        raise Lost(f"{self.failure}: there has been no answer for {seconds:g} s")

    def _listen(self) -> bool:
        """Whether it may say more. A read gives None if nothing has come."""
        piece = self._errors.read(_PIECE_BYTES)
        self._said = (self._said + (piece or b""))[-_KEPT_TEXT:]
        return piece != b""

    def _ended(self) -> Lost:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._listen()
        self.close()
        status = f"{self._name} ended with status {self._process.poll()}"
        return Lost(f"{self.failure}: {printable(self._said) or status}")


def printable(said: bytes) -> str:
    """Another machine's words, which must not steer the terminal."""
    lines = said.decode(errors="replace").strip().splitlines()
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _end(process: "subprocess.Popen[bytes]", pipes: Sequence[io.RawIOBase]) -> None:
    for pipe in pipes:
        pipe.close()
    for harder in process.terminate, process.kill:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
            return
        harder()
    process.wait()
