"""The frame of a pass on the graph: a list of patterns, applied until none matches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker, RewritePattern

from ... import targets
from ...dialects.graph.agreement import guessing
from ...dialects.graph.rewriting import hiding
from ...dialects.signature import each_block, open_sizes
from ...runtime.sizes import typically
from ...schedules import user_schedules
from ..staged import StagePass


@dataclass(frozen=True)
class GraphPass(StagePass):
    """Its patterns never see an op that a user's schedule claims.

    One that `spends_memory` to save time does not run for a microcontroller.
    """

    stages = ("graph",)
    spends_memory: ClassVar[bool] = False

    def patterns(self, module: ModuleOp, target: targets.Target) -> Sequence[RewritePattern]:
        raise NotImplementedError

    def rewrite(self, module: ModuleOp) -> None:
        """Rewrite a module of one function, which may stand for a region."""
        patterns = list(self.patterns(module, targets.of_module(module)))
        applier = GreedyRewritePatternApplier(patterns, dce_enabled=False)
        PatternRewriteWalker(applier).rewrite_module(module)

    def run(self, module: ModuleOp) -> None:
        target = targets.of_module(module)
        if self.spends_memory and target.is_microcontroller:
            return
        # The one check of claims on the graph. It covers `patterns`, and any override of `rewrite`.
        claimed = user_schedules.claimed(target)
        with hiding(claimed), typically(open_sizes(module).typical), guessing(None):
            for single in each_block(module):
                self.rewrite(single)
