"""Whether running code is a user's or the compiler's, told by the name of its module."""

import sys
from functools import cache
from types import FrameType

_COMPILER = "stepwell", "xdsl"


def is_for_user() -> bool:
    """Whether a user's code called the method that asks, maybe through Python's library."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if (answer := is_users(frame.f_globals.get("__name__"))) is not None:
            return answer
        frame = frame.f_back
    return True


@cache
def is_users(module: str | None) -> bool | None:
    """None for Python's own library, which works for whoever called it."""
    package = str(module).partition(".")[0]
    return None if package in sys.stdlib_module_names else package not in _COMPILER
