"""Neural-network layers. Each family has a file, and all its `op` functions are offered here."""

from typing import TYPE_CHECKING

from ..calls import ops_of
from . import (
    activations,
    bit_serial,
    contractions,
    enlarging,
    language,
    normalisation,
    pooling,
    sparse,
    spatial,
)

if TYPE_CHECKING:
    from .activations import *  # noqa: F403
    from .bit_serial import *  # noqa: F403
    from .contractions import *  # noqa: F403
    from .enlarging import *  # noqa: F403
    from .language import *  # noqa: F403
    from .normalisation import *  # noqa: F403
    from .pooling import *  # noqa: F403
    from .sparse import *  # noqa: F403
    from .spatial import *  # noqa: F403
else:
    _OPS = ops_of(
        activations,
        bit_serial,
        contractions,
        enlarging,
        language,
        normalisation,
        pooling,
        sparse,
        spatial,
    )
    globals().update(_OPS)
    __all__ = list(_OPS)
