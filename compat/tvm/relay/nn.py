"""`tvm.relay.nn`: whatever `stepwell.nn` has."""

from ..names import lacking

__getattr__ = lacking(__name__, forward="nn")
