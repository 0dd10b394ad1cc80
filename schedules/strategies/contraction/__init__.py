"""The contraction schedule: one for conv, dense and matmul, in every precision.

It keeps a tile of accumulators in registers, *rows* by vectors of *columns*. One operand is
broadcast along the columns, and the other is streamed from packed panels. The multiply-accumulate
is an intrinsic that matches the term, or the term itself on plain vectors. Whatever follows the sum
in the stage's body runs on the tile before its one store.
"""

from dataclasses import replace

from ....dialects.te.stage import Stage
from ....targets.target import Target
from ...copies import Copy
from ...strategy import Proposal, Request, Strategy
from .. import vector
from .loops import ContractionStrategy
from .recognition import Contraction, recognise
from .tiles import Tile, Unit

__all__ = ["Contraction", "ContractionStrategy", "Tile", "Unit", "match", "recognise"]


def match(stage: Stage, target: Target) -> Strategy | None:
    if (found := recognise(stage)) is None:
        return None
    strategy = ContractionStrategy(stage, target, found)
    if (copy := strategy.transposition()) is not None:
        return _AfterCopy(stage, target, copy)
    return strategy if strategy.can_stream() else None


class _AfterCopy(Strategy):
    """Whatever suits the stage once it reads a copy, which is tried on a twin of the stage."""

    def __init__(self, stage: Stage, target: Target, copy: Copy) -> None:
        super().__init__(stage, target)
        twin = replace(stage, results=tuple(replace(result) for result in stage.results))
        twin.rewrite(known=copy.reads(twin))
        self.copy, self.then = copy, match(twin, target) or vector.match(twin, target)

    def cycles(self, request: Request) -> float:
        return self.then.cycles(request)

    def propose(self, request: Request) -> Proposal:
        proposal = self.then.propose(request)
        return replace(proposal, copies=(self.copy, *proposal.copies))
