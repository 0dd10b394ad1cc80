"""The importer of TensorFlow's frozen graphs. It does not need TensorFlow."""

from .reading import read

__all__ = ["read"]
