"""TVM's Python API for Relay. A script runs once its import lines name this package.

from stepwell.compat import tvm
from stepwell.compat.tvm import relay
"""

from ...errors import Error
from .names import lacking
from .nd import Device, context, cpu, device

TVMError = Error
__all__ = ["Device", "TVMError", "context", "cpu", "device"]
# Submodules load at first use, so that a device that only runs a library needs NumPy alone.
_ALIASES = {
    "IRModule": "ir:IRModule",
    "build": "driver:build",
    "instrument": "ir.instrument",
    "lower": "driver:lower",
    "module": "runtime",
    "ndarray": "nd",
    "transform": "ir.transform",
}
__getattr__ = lacking(__name__, _ALIASES)
