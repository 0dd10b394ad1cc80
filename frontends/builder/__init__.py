"""The builder: a model written in Python, under the op and argument names of Relay.

An expression is a `dialects.graph.Value`. `__all__` is what `stepwell` offers as its own.
"""

from . import arithmetic, imported, nn, reductions, shaping, variables
from .arithmetic import *
from .imported import *
from .recording import as_source as as_source
from .reductions import *
from .shaping import *
from .variables import *

__all__ = ["nn"]
__all__ += arithmetic.__all__
__all__ += imported.__all__
__all__ += reductions.__all__
__all__ += shaping.__all__
__all__ += variables.__all__
