"""The frame of a pass on te: read the module as stages, edit them, and write them back."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ... import targets
from ...dialects.te.reading import read_program
from ...dialects.te.stage import Program
from ...dialects.te.writing import write_program


@dataclass(frozen=True)
class TEPass(ModulePass):
    """A run of these passes shares one reading and one writing of the module."""

    def edit(self, program: Program, target: targets.Target) -> None:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        program = read_program(op)
        self.edit(program, targets.of_module(op))
        write_program(op, program)
