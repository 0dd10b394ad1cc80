"""Stepwell: a neural-network compiler for CPUs."""

from .errors import Error

__all__ = ["Error"]
