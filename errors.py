"""The errors that a user can cause. Anything else that escapes is a fault of ours."""


class Error(Exception):
    """Base of every error that a user can cause. Its text says where, what, and what to do."""

    __module__ = "stepwell"


def require(condition: object, message: str) -> None:
    """Raise `Error` unless the condition holds."""
    if not condition:
        raise Error(message)
