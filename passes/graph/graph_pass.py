"""The frame of a pass on the graph: a list of patterns, applied until none matches."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker, RewritePattern

from ... import targets
from ...dialects.graph.rewriting import hiding
from ...schedules import user_schedules


@dataclass(frozen=True)
class GraphPass(ModulePass):
    """Its patterns never see an op that a user's schedule claims."""

    def patterns(self, module: ModuleOp, target: targets.Target) -> Sequence[RewritePattern]:
        raise NotImplementedError

    def rewrite(self, module: ModuleOp) -> None:
        patterns = list(self.patterns(module, targets.of_module(module)))
        applier = GreedyRewritePatternApplier(patterns, dce_enabled=False)
        PatternRewriteWalker(applier).rewrite_module(module)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # The one check of claims on the graph. It covers `patterns`, and any override of `rewrite`.
        with hiding(user_schedules.claimed(targets.of_module(op))):
            self.rewrite(op)
