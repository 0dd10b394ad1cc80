"""The errors that a user can cause. Anything else that escapes is a fault of ours."""

import sys
import traceback

# Code that calls a user's function, or that it calls, and in which the mistake does not lie.
_NOT_THE_USERS = sys.stdlib_module_names | {"stepwell", "xdsl"}


class Error(Exception):
    """Base of every error that a user can cause. Its text says where, what, and what to do."""

    __module__ = "stepwell"


def require(condition: object, message: str) -> None:
    """Raise `Error` unless the condition holds."""
    if not condition:
        raise Error(message)


def explain(error: Exception) -> str:
    """What a user's own function raised, after the last line that it reached in its file."""
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS
    ]
    own = [f"{file}:{line}: " for file, line in places if file == places[0][0]]
    said = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return own[-1] + said.removeprefix(own[-1]) if own else said
