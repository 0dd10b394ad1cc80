"""The stages of the IR, and the base of every built-in pass, which declares where it runs."""

from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects import flow, plan
from ..dialects.te import ops as te
from ..errors import Error

Stage = Literal["graph", "te", "kernels", "loop", "affine", "llvm"]
STAGES: tuple[Stage, ...] = get_args(Stage)

_STAGE_OF_DIALECT: dict[str, Stage] = {
    "graph": "graph",
    "te": "te",
    "loop": "loop",
    "affine": "affine",
    "scf": "affine",
    "memref": "affine",
    "vector": "affine",
    "llvm": "llvm",
    "llvmx": "llvm",
}


def possible_stages(module: ModuleOp) -> tuple[Stage, ...]:
    """The earliest stage that has an op at the top of a function.

    A model that computes nothing has no such op, and is at several stages at once.
    """
    ops: list[Operation] = list(module.ops)
    for function in module.ops:
        if isinstance(function, func.FuncOp):
            ops += plan.top_ops(function)
    if any(map(_is_outlined, ops)):
        return ("kernels",)
    names = {op.name for op in ops if not isinstance(op, flow.FlowOp | flow.YieldOp)}
    dialects = {name.partition(".")[0] for name in names}
    found = {_STAGE_OF_DIALECT.get(dialect) for dialect in dialects}
    for stage in STAGES:
        if stage in found:
            return (stage,)
    inputs = (
        type_ for each in plan.functions(module).values() for type_ in each.function_type.inputs
    )
    has_buffers = "plan" in dialects or any(isinstance(type_, MemRefType) for type_ in inputs)
    return STAGES[2:] if has_buffers else STAGES[:2]


def _is_outlined(op: Operation) -> bool:
    return isinstance(op, te.StoreOp) or (isinstance(op, plan.LaunchOp) and op.tasks is None)


def stage_of(module: ModuleOp) -> Stage:
    return possible_stages(module)[0]


@dataclass(frozen=True)
class StagePass(ModulePass):
    """A pass that takes a module at one of `stages`. A conversion also says which it `leaves`."""

    stages: ClassVar[tuple[Stage, ...]]
    leaves: ClassVar[Stage | None] = None

    def run(self, module: ModuleOp) -> None:
        raise NotImplementedError

    def require_stage(self, module: ModuleOp) -> None:
        given = possible_stages(module)
        if set(given).isdisjoint(self.stages):
            is_early = STAGES.index(given[0]) < STAGES.index(self.stages[0])
            advice = "Lower it first." if is_early else "Run the pass earlier."
            raise Error(
                f"{self.name} takes the {' or '.join(self.stages)} stage, but the module is at the "
                f"{given[0]} stage. {advice}"
            )

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.require_stage(op)
        self.run(op)
