"""The builder: a model written in Python, under the op and argument names of Relay.

An expression is a `dialects.graph.Value`. `__all__` is what `stepwell` offers as its own.
"""

from typing import TYPE_CHECKING

from . import arithmetic, control, image, indexing, nn, reductions, shaping, variables
from .calls import ops_of
from .recording import as_source as as_source

if TYPE_CHECKING:
    from .arithmetic import *  # noqa: F403
    from .control import *  # noqa: F403
    from .indexing import *  # noqa: F403
    from .reductions import *  # noqa: F403
    from .shaping import *  # noqa: F403
    from .variables import *  # noqa: F403
else:
    _OPS = ops_of(arithmetic, control, indexing, reductions, shaping, variables)
    globals().update(_OPS)
    __all__ = ["image", "nn", *_OPS]
