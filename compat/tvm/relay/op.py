"""`tvm.relay.op`: the ops again, and each by its name."""

from ..ir.library import members
from ..ir.op import Op
from ..names import lacking

get = Op.get
_ALIASES = dict.fromkeys(["op", "tensor", "transform", "reduce", "algorithm"], "relay.op")
_ALIASES |= {name: f"relay.{name}" for name in ("annotation", "image", "nn")}
__getattr__ = lacking(__name__, _ALIASES, members(""))
