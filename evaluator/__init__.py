"""te, run by NumPy: the constant folder and the reference. It ignores layouts and schedules."""

from .programs import apply, evaluate, evaluate_module

__all__ = ["apply", "evaluate", "evaluate_module"]
