"""Schedule primitives, strategies and the cost model."""

from . import bit_planes, contraction, elementwise, recurrence, sparse
from .primitives import Loops
from .strategy import STRATEGIES, Choice, Strategy, Task, register

register(Strategy(elementwise.vectorised))
register(Strategy(contraction.tiled))
register(Strategy(recurrence.tiled))
register(Strategy(bit_planes.tiled))
register(Strategy(sparse.tiled))

__all__ = ["Choice", "Loops", "Strategy", "Task", "register"]

_BUILT_IN = list(STRATEGIES)


def is_extended() -> bool:
    """Whether a user's strategies are registered."""
    return STRATEGIES != _BUILT_IN
