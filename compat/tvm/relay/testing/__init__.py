"""`tvm.relay.testing`."""

from ...names import lacking
from .init import create_workload
from .passes import run_infer_type, run_opt_pass

__all__ = ["create_workload", "run_infer_type", "run_opt_pass"]
__getattr__ = lacking(__name__)
