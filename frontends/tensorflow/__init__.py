"""The importer of TensorFlow's frozen graphs. It does not need TensorFlow."""

from .reading import looks_like_graphdef, read

__all__ = ["looks_like_graphdef", "read"]
