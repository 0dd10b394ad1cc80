"""`tvm.relay.analysis`."""

from ..ir import free_vars
from ..names import lacking

__all__ = ["free_vars"]
__getattr__ = lacking(__name__)
