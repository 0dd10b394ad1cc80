"""Schedule primitives, strategies and the cost model."""

from . import contraction, elementwise
from .primitives import Loops
from .strategy import Choice, Strategy, Task, register

register(Strategy(elementwise.vectorised))
register(Strategy(contraction.tiled))

__all__ = ["Choice", "Loops", "Strategy", "Task", "register"]
