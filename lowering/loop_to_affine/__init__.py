"""loop-to-affine: tiles become native vectors, and loops upstream `affine` and `scf`."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from ... import targets
from ...dialects import plan
from ...passes.staged import StagePass
from .accesses import LowerExtern, LowerIntrinsic, LowerLoad, LowerPrefetch, LowerStore
from .arithmetic import LowerConstant, LowerHolds, LowerIndex, LowerPrimitive, LowerValue
from .rewriter import TileRewriter
from .structure import LowerFor, LowerIf, LowerKernel, LowerTile


@dataclass(frozen=True)
class LoopToAffine(StagePass):
    name = "loop-to-affine"
    stages = ("loop",)
    leaves = "affine"
    patterns: ClassVar = (
        *(LowerKernel(), LowerFor(), LowerIf(), LowerTile()),
        *(LowerLoad(), LowerStore(), LowerPrefetch(), LowerIntrinsic(), LowerExtern()),
        *(LowerConstant(), LowerPrimitive(), LowerValue(), LowerHolds(), LowerIndex()),
    )

    def run(self, module: ModuleOp) -> None:
        for function in plan.functions(module).values():
            if any(op.dialect_name() == "loop" for op in plan.top_ops(function)):
                TileRewriter(self.patterns, function, targets.of_module(module)).convert(function)
