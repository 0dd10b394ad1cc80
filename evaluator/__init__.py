"""te, run by NumPy: the constant folder and the reference. It ignores layouts and schedules."""

from .constants import fold
from .modules import evaluate_module
from .programs import apply, evaluate

__all__ = ["apply", "evaluate", "evaluate_module", "fold"]
