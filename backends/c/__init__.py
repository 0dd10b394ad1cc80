"""The C back end: a module at the affine stage, printed as one C99 file that needs only libm."""

from .model import export, source

__all__ = ["export", "source"]
