"""The frame of a pass on te: read a function as stages, edit them, and write them back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ... import targets
from ...dialects.plan import functions, main_function
from ...dialects.signature import each_function
from ...dialects.te.reading import read_program
from ...dialects.te.stage import Program
from ...dialects.te.writing import write_program
from ...runtime.progress import report
from ...schedules import user_schedules
from ..staged import Stage, StagePass


@dataclass(frozen=True)
class TEPass(StagePass):
    """The conversion into te has its own `read`, and the one out of te its own `write`."""

    stages: ClassVar[tuple[Stage, ...]] = ("te",)

    def read(self, module: ModuleOp) -> Program:
        return read_program(module)

    def edit(self, program: Program, target: targets.Target) -> None:
        pass

    def edit_all(self, program: Program, target: targets.Target) -> None:
        for each in program.nested():
            self.edit(each, target)

    def write(self, module: ModuleOp, program: Program) -> None:
        write_program(module, program)

    def run(self, module: ModuleOp) -> None:
        run_together([self], module)


def run_together(passes: Sequence[TEPass], module: ModuleOp) -> None:
    """Passes in a row share one reading and one writing, which cost more than most edits."""
    target = targets.of_module(module)
    if len(functions(module)) == 1:
        main_function(module).sym_name = StringAttr("main")
    for single in each_function(module):
        program = passes[0].read(single)
        for each in program.nested():
            user_schedules.mark_claimed(each, target)
        for pass_ in passes:
            report(pass_.name)
            pass_.edit_all(program, target)
        passes[-1].write(single, program)
