"""How the commands end, and how they show that they are still at work."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import Error

_CLEAR_LINE = "\r\x1b[K"


def exit_status(program: str, work: Callable[[], None]) -> int:
    """0, or 1 after one message. Anything that a user cannot have caused keeps its traceback."""
    try:
        work()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As after `| head`. Python would flush, and fail, again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (Error, OSError, MemoryError) as error:
        print(f"{program}: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """On a terminal, show what is being done and for how long, until it is done."""
    if not sys.stderr.isatty():
        yield
        return
    done, start = threading.Event(), time.monotonic()

    def tick() -> None:
        while not done.wait(0.5):
            sys.stderr.write(f"{_CLEAR_LINE}{doing}... {time.monotonic() - start:.0f} s")
            sys.stderr.flush()

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
