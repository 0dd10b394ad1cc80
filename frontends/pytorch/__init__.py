"""The importer of PyTorch's exported programs. Reading one needs torch, and converting does not."""

from .reading import read

__all__ = ["read"]
