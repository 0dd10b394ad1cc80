"""`tvm.contrib`."""

from ..names import lacking

__getattr__ = lacking(__name__)
