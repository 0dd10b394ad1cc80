"""`tvm.relay.nn`: whatever `stepwell.nn` has, with Relay's meaning."""

from ..layers import LAYERS
from ..names import lacking

__getattr__ = lacking(__name__, forward="nn")
globals().update(LAYERS)
