"""`tvm.relay.image`: whatever `stepwell.image` has."""

from ..ir.library import members
from ..names import lacking

__getattr__ = lacking(__name__, members=members("image."))
