"""`tvm.relay.qnn`: ops on integer codes that stand for `(code - zero_point) * scale`."""

from .....frontends.builder.calls import ops_of
from ...ir.library import members, register
from ...ir.op import OPS
from ...names import lacking
from . import arithmetic, layers, scaling
from .config import current_requantize_config, requantize_config

__all__ = ["current_requantize_config", "requantize_config"]
__getattr__ = lacking(__name__, {"op": "relay.qnn", "qnn": "relay.qnn"}, members("qnn."))

for _name, _function in ops_of(arithmetic, layers, scaling).items():
    register(f"qnn.{_name}", _function)
    OPS[f"qnn.{_name}"].reads_config = True
