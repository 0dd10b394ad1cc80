"""Schedule primitives, strategies and the cost model."""

from . import contraction, elementwise, sparse
from .primitives import Loops
from .strategy import Choice, Strategy, Task, register

register(Strategy(elementwise.vectorised))
register(Strategy(contraction.tiled))
register(Strategy(sparse.tiled))

__all__ = ["Choice", "Loops", "Strategy", "Task", "register"]
