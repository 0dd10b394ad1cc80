"""`tvm.relay.op`: the ops again, and each by its name."""

from ..ir.library import members
from ..ir.op import Op
from ..ir.op_kinds import OpPattern as OpPattern
from ..names import lacking

get = Op.get
_ALIASES = dict.fromkeys(["op", "tensor", "transform", "reduce", "algorithm"], "relay.op")
_ALIASES |= {name: f"relay.{name}" for name in ("annotation", "image", "nn")}
__getattr__ = lacking(__name__, _ALIASES, members(""))


def register_pattern(op_name: str, pattern: int, level: int = 10) -> None:
    """Sets the op's "TOpPattern", which `FuseOps` and patterns read."""
    get(op_name).set_attr("TOpPattern", OpPattern(pattern))
