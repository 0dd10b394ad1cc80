"""Neural-network layers. A file adds those in its `__all__` by one line here."""

from .activations import *  # noqa: F403
from .bit_serial import *  # noqa: F403
from .contractions import *  # noqa: F403
from .enlarging import *  # noqa: F403
from .normalisation import *  # noqa: F403
from .pooling import *  # noqa: F403
from .sparse import *  # noqa: F403
from .spatial import *  # noqa: F403

__all__ = [name for name, member in globals().items() if hasattr(member, "__wrapped__")]
