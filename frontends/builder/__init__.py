"""The builder: a model written in Python, under the op and argument names of Relay.

An expression is a `dialects.graph.Value`. `__all__` is what `stepwell` offers as its own.
"""

from typing import TYPE_CHECKING

from . import arithmetic, image, indexing, nn, reductions, shaping, variables
from .arithmetic import *  # noqa: F403
from .indexing import *  # noqa: F403
from .recording import as_source as as_source
from .reductions import *  # noqa: F403
from .shaping import *  # noqa: F403
from .variables import *  # noqa: F403

if not TYPE_CHECKING:  # A type checker cannot follow this, and finds the names without it.
    _FAMILIES = arithmetic, indexing, reductions, shaping, variables
    __all__ = ["image", "nn"] + [name for family in _FAMILIES for name in family.__all__]
