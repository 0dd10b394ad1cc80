"""outline-kernels: each distinct kernel becomes a function of its own, still in te."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import plan, signature
from ...dialects.element import memref_type
from ...dialects.te import ops
from ...dialects.te.layout import Packed
from ...dialects.te.stage import Program, Tensor
from ...dialects.te.writing import StageWriter, type_of
from ...errors import require
from ...schedules import kernels
from ...schedules.kernels import Kernel, Placement
from ..kernel_digest import digest
from .te_pass import TEPass

_DIGITS_IN_NAME = 16


@dataclass(frozen=True)
class OutlineKernels(TEPass):
    """What is left of a function is its plan: buffers, and a launch for each kernel.

    A kernel's function holds neither weights nor the names of nodes, so equal layers share one. A
    stage with no schedule gets plain loops, and constants are packed into their layouts.
    """

    name = "outline-kernels"
    leaves = "kernels"

    def write(self, module: ModuleOp, program: Program) -> None:
        name = plan.main_function(module).sym_name.data
        kernels.own_outputs(program)
        stages = program.stages()
        placements = kernels.placements(stages)
        body, buffers = _ports(program, is_called=name != "main")
        functions: dict[str, func.FuncOp] = {}
        for kernel in kernels.kernels_of(stages):
            function, tensors = _outlined(kernel, placements)
            functions.setdefault(function.sym_name.data, function)
            for tensor in tensors:
                if tensor not in buffers:
                    body.add_op(buffer := _buffer(tensor))
                    buffers[tensor] = buffer.results[0]
            launch = plan.LaunchOp.of(
                function.sym_name.data,
                [buffers[tensor] for tensor in tensors],
                sources=kernel.sources,
                strategy=kernel.strategy,
                macs=kernel.macs,
                intrinsics=kernel.intrinsics,
            )
            body.add_op(launch)
        body.add_op(func.ReturnOp())
        own = func.FuncOp(name, (body.arg_types, ()), Region(body))
        signature.replace_contents(module, [*functions.values(), own])


def _ports(program: Program, is_called: bool) -> tuple[Block, dict[Tensor, SSAValue]]:
    """`@main` names its inputs and outputs. Any other function takes them from `plan.call`."""
    block, buffers = Block(), dict[Tensor, SSAValue]()
    for kind, ports in (plan.InputOp, program.inputs), (plan.OutputOp, program.outputs):
        for name, tensor in ports:
            if is_called:
                type_ = memref_type(tensor.shape, tensor.dtype)
                buffers[tensor] = block.insert_arg(type_, len(block.args))
            else:
                block.add_op(port := kind.of(name, tensor.shape, tensor.dtype))
                buffers[tensor] = port.buffer
    return block, buffers


def _buffer(tensor: Tensor) -> Operation:
    if tensor.constant is None:
        return plan.ArenaOp.of(tensor.storage.size(tensor.shape), tensor.dtype)
    return plan.ConstantOp.of(Packed(tensor.constant, tensor.storage))


def _outlined(
    kernel: Kernel, placements: Mapping[Tensor, Placement]
) -> tuple[func.FuncOp, list[Tensor]]:
    """The kernel's function, and the tensors that it takes: what it reads, then what it writes."""
    inside = set(kernel.attached)
    read = [t for stage in kernel.stages for t in stage.inputs if t.stage not in inside]
    is_whole = all(tensor not in placements for tensor in read)
    require(is_whole, f"{kernel.root.name} reads a part that is written in place. Read the whole.")
    places = [
        placements.get(result, Placement(result, (0,) * result.rank, fills_halo=True))
        for result in kernel.root.results
    ]
    tensors = list(dict.fromkeys([*read, *(place.tensor for place in places)]))
    block = Block(arg_types=[type_of(tensor) for tensor in tensors])
    values: dict[Tensor, SSAValue] = dict(zip(tensors, block.args, strict=True))
    destinations = [values[place.tensor] for place in places]
    for stage in kernel.stages:
        block.add_op(op := StageWriter(values).stage(stage))
        op.properties["sources"] = ArrayAttr(())
        values.update(zip(stage.results, op.results, strict=True))
    for value, whole, place in zip(op.results, destinations, places, strict=True):
        block.add_op(ops.StoreOp.of(value, whole, place.starts, place.fills_halo))
    block.add_op(func.ReturnOp())
    marks = [{} if t.constant is None else {ops.CONSTANT: UnitAttr()} for t in tensors]
    attributes = ArrayAttr(map(DictionaryAttr, marks))
    function = func.FuncOp("", (block.arg_types, ()), Region(block), arg_attrs=attributes)
    stem = re.sub("[^A-Za-z0-9]", "_", kernel.name)
    function.sym_name = StringAttr(f"{stem}_{digest(function)[:_DIGITS_IN_NAME]}")
    return function, tensors
