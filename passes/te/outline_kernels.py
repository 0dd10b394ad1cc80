"""outline-kernels: each distinct kernel becomes a function of its own, still in te."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import plan, signature
from ...dialects.element import memref_type
from ...dialects.plan_flow import DemandOp
from ...dialects.te import ops
from ...dialects.te.binding import Binder
from ...dialects.te.layout import Packed
from ...dialects.te.stage import Program, Tensor
from ...dialects.te.writing import StageWriter, type_of
from ...errors import Error, require
from ...runtime.demands import Demand
from ...runtime.extents import Extent, Size, data_symbols, substitute, symbol
from ...schedules import kernels
from ...schedules.analysis import appending
from ...schedules.kernels import Kernel, Placement
from ..kernel_digest import digest
from .jumps import plan_control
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
        name, sizes = plan.main_function(module).sym_name.data, signature.open_sizes(module)
        require(name == "main" or not program.controls, f"@{name} branches. Inline it first.")
        for each in program.nested():
            kernels.own_outputs(each)
        planner = _Planner(*_ports(program, is_called=name != "main"))
        late = [each for each in sizes.demands if each.condition.data_symbols]
        planner.begin(program, demands=late)
        planner.finish(program)
        planner.add(func.ReturnOp())
        own = func.FuncOp(name, (planner.body.arg_types, ()), Region(planner.body))
        signature.replace_contents(module, [*planner.functions.values(), own])
        early = tuple(each for each in sizes.demands if each not in late)
        signature.set_open_sizes(module, replace(sizes, demands=early))


class _Planner:
    """Writes the ops of a plan in order, and collects the functions of its kernels."""

    def __init__(self, body: Block, buffers: dict[Tensor, SSAValue]) -> None:
        self.body, self.buffers = body, buffers
        self.functions: dict[str, func.FuncOp] = {}
        self._labels = itertools.count()
        self._written: set[str] = set()
        self._placements: dict[Tensor, Placement] = {}
        self._last: dict[int, list[Kernel]] = {}

    def add(self, op: Operation) -> None:
        self.body.add_op(op)

    def label(self, kind: str) -> str:
        return f"{kind} {next(self._labels)}"

    def buffer(self, tensor: Tensor) -> SSAValue:
        if tensor not in self.buffers:
            self.add(op := _buffer(tensor))
            self.buffers[tensor] = op.results[0]
        return self.buffers[tensor]

    def begin(
        self, program: Program, operands: Sequence[Tensor] = (), demands: Sequence[Demand] = ()
    ) -> list[Tensor]:
        """Plan it as far as its last control. Gives the tensors that `finish` will compute."""
        for (_, own), operand in zip(program.inputs, operands, strict=False):
            self.buffers[own] = self.buffer(operand)
        stages = program.stages()
        self._placements |= kernels.placements(stages)
        by_root = {kernel.root: kernel for kernel in kernels.kernels_of(stages)}
        waiting = self._check(program.ending.demands if program.ending else demands)
        for segment, control in program.segments():
            self._last[id(program)] = [by_root[stage] for stage in segment if stage in by_root]
            if control is not None:
                self.finish(program)
                self._written.update(control.header.symbols)
                plan_control(control, self)
                waiting = self._check(waiting)
        for each in waiting:
            raise Error(f"no op writes a symbol of the demand that {each.condition}")
        return [result for stage in segment for result in stage.results]

    def finish(self, program: Program) -> None:
        for kernel in self._last.pop(id(program)):
            self._launch(kernel)

    def _check(self, demands: Sequence[Demand]) -> list[Demand]:
        """Gives those that must wait for a symbol."""

        def is_due(demand: Demand) -> bool:
            return demand.condition.data_symbols <= self._written

        if due := [*filter(is_due, demands)]:
            self.add(DemandOp.of(due))
        return [each for each in demands if not is_due(each)]

    def _launch(self, kernel: Kernel) -> None:
        function, tensors, symbols = _outlined(kernel, self._placements, bool(self._written))
        self.functions.setdefault(function.sym_name.data, function)
        launch = plan.LaunchOp.of(
            function.sym_name.data,
            [*map(self.buffer, tensors)],
            sources=kernel.sources,
            strategy=kernel.strategy,
            macs=kernel.macs,
            intrinsics=kernel.intrinsics,
            symbols=symbols,
        )
        self.add(launch)


def _ports(program: Program, is_called: bool) -> tuple[Block, dict[Tensor, SSAValue]]:
    """`@main` names its inputs and outputs. Any other function takes them from `plan.call`."""
    block, buffers = Block(), dict[Tensor, SSAValue]()
    stores = appending.stored_ports(program)
    for kind, ports in (plan.InputOp, program.inputs), (plan.OutputOp, program.outputs):
        for name, tensor in ports:
            if is_called:
                type_ = memref_type(tensor.shape, tensor.dtype)
                buffers[tensor] = block.insert_arg(type_, len(block.args))
            else:
                block.add_op(port := kind.of(name, tensor.shape, tensor.dtype))
                buffers[tensor] = port.buffer
                if isinstance(port, plan.OutputOp) and tensor in stores:
                    port.store_as(stores[tensor])
    return block, buffers


def _buffer(tensor: Tensor) -> Operation:
    if tensor.constant is None:
        return plan.ArenaOp.of(tensor.storage.size(tensor.shape), tensor.dtype)
    return plan.ConstantOp.of(Packed(tensor.constant, tensor.storage))


def _outlined(
    kernel: Kernel, placements: Mapping[Tensor, Placement], renames: bool
) -> tuple[func.FuncOp, list[Tensor], list[str]]:
    """The kernel's function, and the tensors that it takes: what it reads, then what it writes.

    It numbers the symbols from data by itself, so that layers which differ only in those share it.
    The last list has the plan's name for each.
    """
    inside = set(kernel.attached)
    read = [t for stage in kernel.stages for t in stage.inputs if t.stage not in inside]
    is_whole = all(tensor not in placements for tensor in read)
    require(is_whole, f"{kernel.root.name} reads a part that is written in place. Read the whole.")
    places = [
        placements.get(result, Placement(result, (0,) * result.rank, fills_halo=True))
        for result in kernel.root.results
    ]
    tensors = list(dict.fromkeys([*read, *(place.tensor for place in places)]))
    symbols: dict[str, Size] = {}

    def renamed(extent: Extent) -> Size:
        for name in sorted(data_symbols([extent]), key=lambda name: int(name[1:])):
            symbols.setdefault(name, symbol(f"?{len(symbols)}"))
        return substitute(extent, symbols)

    binder = Binder(renamed)
    own = [*map(binder.tensor, tensors)] if renames else tensors
    block = Block(arg_types=[type_of(tensor) for tensor in own])
    values: dict[Tensor, SSAValue] = dict(zip(own, block.args, strict=True))
    destinations = [block.args[tensors.index(place.tensor)] for place in places]
    for stage in map(binder.stage, kernel.stages) if renames else kernel.stages:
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
    return function, tensors, [*symbols]
