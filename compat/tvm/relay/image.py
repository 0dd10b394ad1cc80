"""`tvm.relay.image`: whatever `stepwell.image` has."""

from ..names import lacking

__getattr__ = lacking(__name__, forward="image")
