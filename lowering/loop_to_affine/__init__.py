"""loop-to-affine: tiles become native vectors, and loops upstream `affine` and `scf`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .expansion import Expansion


@dataclass(frozen=True)
class LoopToAffine(ModulePass):
    name = "loop-to-affine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in op.ops:
            if isinstance(function, func.FuncOp) and is_at_loop_stage(function):
                old = function.body.detach_block(0)
                function.body.add_block(Expansion().function(old))


def is_at_loop_stage(function: func.FuncOp) -> bool:
    return any(op.name.startswith("loop.") for block in function.body.blocks for op in block.ops)
