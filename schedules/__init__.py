"""Schedule primitives, strategies and the cost model."""

from . import user_schedules
from .primitives import Loops

__all__ = ["Loops", "is_extended"]


def is_extended() -> bool:
    """Whether a user's schedules are registered."""
    return bool(user_schedules.REGISTERED)
