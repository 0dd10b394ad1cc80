"""How the commands end."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from ..errors import Error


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
        with suppress(OSError):  # The message comes last where both go to one file.
            sys.stdout.flush()
        print(f"{program}: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
