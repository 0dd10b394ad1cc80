"""The builder: a model written in Python, under the op and argument names of Relay.

An expression is a `dialects.graph.Value`. `__all__` is what `stepwell` offers as its own.
"""

from . import arithmetic, imported, nn, reductions, shaping, variables
from .arithmetic import *  # noqa: F403
from .imported import *  # noqa: F403
from .recording import as_source as as_source
from .reductions import *  # noqa: F403
from .shaping import *  # noqa: F403
from .variables import *  # noqa: F403

__all__ = ["nn"]
__all__ += arithmetic.__all__
__all__ += imported.__all__
__all__ += reductions.__all__
__all__ += shaping.__all__
__all__ += variables.__all__
