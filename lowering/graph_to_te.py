"""graph-to-te: every op becomes the stages of its te body."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.graph.expansion import to_program
from ..dialects.te.writing import write_program


@dataclass(frozen=True)
class GraphToTE(ModulePass):
    name = "graph-to-te"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        write_program(op, to_program(op))
