"""Schedule primitives, strategies and the cost model."""

from .primitives import Loops
from .strategies import bit_planes, contraction, recurrence, sparse, vector
from .strategy import STRATEGIES, Choice, Strategy, Task, register

register(Strategy(vector.vectorised))
register(Strategy(contraction.tiled))
register(Strategy(recurrence.tiled))
register(Strategy(bit_planes.tiled))
register(Strategy(sparse.tiled))

__all__ = ["Choice", "Loops", "Strategy", "Task", "register"]

_BUILT_IN = list(STRATEGIES)


def is_extended() -> bool:
    """Whether a user's strategies are registered."""
    return STRATEGIES != _BUILT_IN
