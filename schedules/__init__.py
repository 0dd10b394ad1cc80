"""Schedule primitives, strategies and the cost model."""

from . import bit_planes, contraction, elementwise, sparse
from .primitives import Loops
from .strategy import Choice, Strategy, Task, register

register(Strategy(elementwise.vectorised))
register(Strategy(contraction.tiled))
register(Strategy(bit_planes.tiled))
register(Strategy(sparse.tiled))

__all__ = ["Choice", "Loops", "Strategy", "Task", "register"]
