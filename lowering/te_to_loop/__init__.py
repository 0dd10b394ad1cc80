"""te-to-loop: each kernel becomes a function of loops over flat buffers."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ... import targets
from ...dialects import plan
from ...dialects.te import ops
from ...errors import Error
from ...passes.staged import StagePass, stage_of
from ...passes.te.outline_kernels import OutlineKernels
from .kernel import (
    KernelRewriter,
    LowerInnerStage,
    LowerKernel,
    LowerLastStage,
    LowerScatter,
    LowerStore,
)


@dataclass
class CompleteLaunch(RewritePattern):
    """launch @k(%x, %y) -> launch @k(%x, %y, %scratch) {tasks, faults}, as @k's loops need."""

    kernels: dict[str, func.FuncOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: plan.LaunchOp, rewriter: PatternRewriter, /) -> None:
        kernel = self.kernels.get(op.callee_name)
        needs = plan.Needs.of(kernel) if kernel else None
        if needs is None:
            raise Error(f"a launch of @{op.callee_name} needs `tasks`, or a kernel in te")
        rewriter.insert(added := needs.buffers(op.renaming))
        op.complete(needs, [each.buffer for each in added])


@dataclass(frozen=True)
class TEToLoop(StagePass):
    """A module whose kernels are not outlined yet has that done first."""

    name = "te-to-loop"
    stages = ("te", "kernels")
    leaves = "loop"
    patterns: ClassVar = (
        LowerKernel(),
        LowerInnerStage(),
        LowerScatter(),
        LowerLastStage(),
        LowerStore(),
    )

    def run(self, module: ModuleOp) -> None:
        if stage_of(module) != "kernels" and not plan.is_planned(module):
            OutlineKernels().run(module)
        target, functions = targets.of_module(module), plan.functions(module)
        launches = []
        for function in functions.values():
            body = plan.top_ops(function)
            launches += [op for op in body if isinstance(op, plan.LaunchOp) and op.tasks is None]
            if any(isinstance(op, ops.StageOp) for op in body):
                KernelRewriter(self.patterns, function, target).convert(function)
        for launch in launches:
            CompleteLaunch(functions).match_and_rewrite(launch, PatternRewriter(launch))
