"""`tvm.contrib`."""

from ..names import lacking

__getattr__ = lacking(__name__, {"utils": "contrib.scratch", "util": "contrib.scratch"})
