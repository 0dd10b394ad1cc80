"""How the commands start and end."""

import io
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from ..errors import Error
from ..runtime.hosts import HOST

# As a shell reports a program that SIGPIPE ended.
_READER_LEFT = 141


def prepare_output() -> None:
    """A name may hold what the locale cannot."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=HOST.output_encoding(), errors="backslashreplace")


def exit_status(program: str, work: Callable[[], None]) -> int:
    """0, or 1 after one message. Anything that a user cannot have caused keeps its traceback."""
    try:
        work()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (Error, OSError, MemoryError) as error:
        if isinstance(error, OSError) and HOST.is_broken_pipe(error):  # As after `| head`.
            # Python would flush, and fail, again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _READER_LEFT
        with suppress(OSError):  # The message comes last where both go to one file.
            sys.stdout.flush()
        print(f"{program}: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
