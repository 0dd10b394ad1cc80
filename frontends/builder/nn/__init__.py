"""Neural-network layers. A file adds those in its `__all__` by one line here."""

from .activations import *
from .contractions import *
from .normalisation import *
from .pooling import *
from .spatial import *

__all__ = sorted(name for name, member in globals().items() if hasattr(member, "__wrapped__"))
