"""`tvm.relay.testing`."""

from ...names import lacking
from .init import create_workload

__all__ = ["create_workload"]
__getattr__ = lacking(__name__)
