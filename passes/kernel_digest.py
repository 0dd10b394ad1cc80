"""Compiled kernels are shared by a digest of all that decides their code."""

import hashlib

from xdsl.dialects import func

from ..dialects import loop
from ..dialects.records import record_block
from ..dialects.te.ops import StageOp
from ..targets import intrinsics


def digest(kernel: func.FuncOp) -> str:
    """Equal for equal code at any stage, whatever the function and its values are called.

    An intrinsic counts by its code, since a user may define its name again.
    """
    parts: list[object] = [kernel.arg_attrs, *map(record_block, kernel.body.blocks)]
    called: dict[str, None] = {}
    for op in kernel.walk():
        if isinstance(op, loop.IntrinsicOp):
            called[op.callee.data] = None
        elif isinstance(op, StageOp) and op.schedule and op.schedule.data.intrinsic:
            called[op.schedule.data.intrinsic] = None
    for intrinsic in map(intrinsics.lookup, called):
        term = intrinsic.block.term
        parts += intrinsic.elements, term.dtype, record_block(intrinsic.sample())
    return hashlib.sha256(repr(parts).encode()).hexdigest()
