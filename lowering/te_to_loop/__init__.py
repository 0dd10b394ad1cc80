"""te-to-loop: each kernel becomes a function of loops, and `@main` a list of launches."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ... import targets
from ...dialects import loop, plan, scalar, signature
from ...dialects.array import Constant
from ...dialects.te.reading import read_program
from ...dialects.te.stage import Tensor
from ...runtime.summary import FAULTS
from ...schedules import kernels
from .kernel import KernelWriter

# Equal weights are one object while any model uses them, so that specialisations share memory.
_packed: WeakValueDictionary[str, Constant] = WeakValueDictionary()


@dataclass(frozen=True)
class TEToLoop(ModulePass):
    """A stage with no schedule gets plain loops. Constants are packed into their layouts."""

    name = "te-to-loop"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        program, target = read_program(op), targets.of_module(op)
        kernels.own_outputs(program)
        stages = program.stages()
        homes = kernels.placements(stages)
        main, functions = Block(), dict[str, func.FuncOp]()
        buffers: dict[Tensor, SSAValue] = {}

        def add(new: Operation) -> SSAValue:
            main.add_op(new)
            return new.results[0]

        for kind, ports in (plan.InputOp, program.inputs), (plan.OutputOp, program.outputs):
            for name, tensor in ports:
                buffers[tensor] = add(kind.of(name, tensor.shape, tensor.dtype))
        for kernel in kernels.kernels_of(stages):
            outlined = KernelWriter(kernel, homes, target).write()
            functions.setdefault(name := outlined.function.sym_name.data, outlined.function)
            for tensor in outlined.tensors:
                if tensor not in buffers:
                    buffers[tensor] = add(_buffer(tensor))
            arguments = [buffers[tensor] for tensor in outlined.tensors]
            arguments += [add(plan.ScratchOp.of(*scratch)) for scratch in outlined.scratch]
            main.add_op(
                plan.LaunchOp.of(
                    name,
                    arguments,
                    tasks=outlined.tasks,
                    sources=kernel.sources,
                    strategy=kernel.strategy,
                    macs=kernel.macs,
                    faults=_faults(outlined.function),
                )
            )
        main.add_op(func.ReturnOp())
        entry = func.FuncOp("main", ((), ()), Region(main))
        signature.replace_contents(op, [*functions.values(), entry])


def _faults(function: func.FuncOp) -> list[str]:
    found: set[str | None] = set()
    for op in function.walk():
        if isinstance(op, scalar.PrimitiveOp):
            found.add(op.fault)
        elif isinstance(op, loop.IndexOp) and op.checked is not None:
            found.add("index")
    return [fault for fault in FAULTS if fault in found]


def _buffer(tensor: Tensor) -> Operation:
    if tensor.constant is None:
        return plan.ArenaOp.of(tensor.storage.size(tensor.shape), tensor.dtype)
    packed = Constant(tensor.storage.pack(tensor.constant.array))
    return plan.ConstantOp.of(_packed.setdefault(packed.digest, packed))
