"""`tvm.relay.nn`: whatever `stepwell.nn` has, with Relay's meaning."""

from ..ir.library import members
from ..names import lacking

__getattr__ = lacking(__name__, {"nn": "relay.nn"}, members("nn."))
