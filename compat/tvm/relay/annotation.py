"""`tvm.relay.annotation`: hints to Relay's compiler, which give their input as it is."""

from ..ir.library import members
from ..names import lacking

__getattr__ = lacking(__name__, members=members("annotation."))
