"""From stages to ops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from xdsl.dialects.builtin import ArrayAttr, IndexType, IntAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from .. import flow, scalar, signature
from ..element import tensor_type, value_type
from ..extent_syntax import sizes_attr
from ..formula import FormulasAttr, encode
from ..index import Atom, Index, Var
from . import ops
from .expression import Apply, Computed, Const, Expr, Holds, IndexValue, Load, Reduced, Reduction
from .layout import LayoutAttr
from .schedule import ScheduleAttr
from .stage import Program, Stage, Tensor

_Op = TypeVar("_Op", bound=Operation)


class ExpressionWriter:
    """Writes each node once, in the outermost open block where its variables are defined.

    An op that holds a block is added after that block is closed, so this hoists by appending.
    """

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.values: dict[Any, SSAValue] = {}
        self.depths: dict[Any, int] = {}
        self._written: list[list[Any]] = []

    @contextmanager
    def scope(self, variables: Sequence[Any], types: Sequence[Attribute]) -> Iterator[Block]:
        """Open a block whose arguments are these axes and accumulators."""
        block = Block(arg_types=types)
        for variable, argument in zip(variables, block.args, strict=True):
            self.values[variable], self.depths[variable] = argument, len(self.blocks)
            if isinstance(variable, Var) and SSAValue.is_valid_name(variable.name):
                argument.name_hint = variable.name
        self.blocks.append(block)
        self._written.append([])
        yield block
        self.blocks.pop()
        for key in self._written.pop():
            del self.values[key]

    def depth(self, variables: frozenset[Any]) -> int:
        return max([self.depths[variable] for variable in variables], default=0)

    def add(self, op: _Op, variables: frozenset[Any]) -> _Op:
        self.blocks[self.depth(variables)].add_op(op)
        return op

    def remember(self, key: Any, value: SSAValue, variables: frozenset[Any]) -> SSAValue:
        self.values[key] = value
        self._written[self.depth(variables)].append(key)
        return value

    def formulas(self, indices: Sequence[Index]) -> tuple[FormulasAttr, list[SSAValue]]:
        return encode(indices, self._atom)

    def _atom(self, atom: Atom) -> SSAValue:
        if isinstance(atom, Computed) and atom not in self.values:
            self.remember(atom, self.computed(atom), atom.variables)
        return self.values[atom]

    def value(self, node: Expr) -> SSAValue:
        if node in self.values:
            return self.values[node]
        if isinstance(node, Reduced):
            reduction = node.reduction
            if (reduction, 0) not in self.values:
                for position, result in enumerate(self.reduction(reduction)):
                    self.remember((reduction, position), result, node.variables)
            return self.values[reduction, node.position]
        op: Operation
        if isinstance(node, Const):
            op = scalar.ConstantOp.of(node.value, value_type(node.dtype))
        elif isinstance(node, Apply):
            op = scalar.apply(node.name, [*map(self.value, node.operands)], node.dtype)
        else:
            assert isinstance(node, Load | Holds | IndexValue)
            op = self.leaf(node)
        return self.remember(node, self.add(op, node.variables).results[0], node.variables)

    def leaf(self, node: Load | Holds | IndexValue) -> Operation:
        raise NotImplementedError

    def computed(self, atom: Computed) -> SSAValue:
        raise NotImplementedError

    def reduction(self, reduction: Reduction) -> Sequence[SSAValue]:
        raise NotImplementedError


def _layout(tensor: Tensor) -> Attribute | None:
    return None if tensor.layout is None else LayoutAttr(tensor.layout)


def type_of(tensor: Tensor) -> Attribute:
    return tensor_type(tensor.shape, tensor.dtype, _layout(tensor))


class StageWriter(ExpressionWriter):
    def __init__(self, tensors: dict[Tensor, SSAValue]) -> None:
        super().__init__()
        self.tensors = tensors

    def leaf(self, node: Load | Holds | IndexValue) -> Operation:
        if not isinstance(node, Load):
            kind = ops.HoldsOp if isinstance(node, Holds) else ops.ValueOp
            return kind.of(*self.formulas([node.index]), node.dtype)
        indices, operands = self.formulas(node.indices)
        properties: dict[str, Attribute] = {"indices": indices}
        if node.fill is not None:
            properties["fill"] = scalar.NumbersAttr.of([node.fill.value], node.dtype)
        tensor = self.values.get(node.tensor) or self.tensors[node.tensor]
        types = [value_type(node.dtype)]
        return ops.LoadOp.create(
            operands=[tensor, *operands], result_types=types, properties=properties
        )

    def computed(self, atom: Computed) -> SSAValue:
        op = ops.IndexOp.of(self.value(atom.value), atom.extent, atom.checked)
        return self.add(op, atom.variables).result

    def reduction(self, reduction: Reduction) -> Sequence[SSAValue]:
        inits = [*map(self.value, reduction.inits)]
        bounds, operands = self.formulas(reduction.bounds)
        types = [init.type for init in inits]
        variables = [*reduction.axes, *reduction.accumulators]
        with self.scope(variables, [IndexType()] * len(reduction.axes) + types) as block:
            block.add_op(ops.YieldOp.create(operands=[*map(self.value, reduction.updates)]))
        extents = sizes_attr([axis.extent for axis in reduction.axes])
        op = ops.ReduceOp.create(
            operands=[*inits, *operands],
            result_types=types,
            properties={"extents": extents, "bounds": bounds},
            regions=[Region(block)],
        )
        return self.add(op, reduction.variables).results

    def stage(self, stage: Stage) -> Operation:
        kind: type[ops.StageOp] = ops.ComputeOp
        properties: dict[str, Attribute] = {
            "label": StringAttr(stage.name),
            "extents": sizes_attr(stage.shape),
            "sources": ArrayAttr(map(StringAttr, stage.sources)),
        }
        if stage.op is not None:
            properties["origin"] = StringAttr(stage.op)
        if stage.schedule is not None:
            properties["schedule"] = ScheduleAttr(stage.schedule)
        own: Sequence[Tensor] = ()
        if stage.scan_axis is not None:
            kind, own, properties["axis"] = ops.ScanOp, stage.results, IntAttr(stage.scan_axis)
        types = [IndexType()] * len(stage.axes) + [*map(type_of, own)]
        with self.scope([*stage.axes, *own], types) as block:
            yielded = [*map(self.value, stage.bodies)]
            for index in stage.scatter.position if stage.scatter else ():
                op = ops.ValueOp.of(*self.formulas([index]), "index")
                yielded.append(self.add(op, frozenset()).result)
            block.add_op(ops.YieldOp.create(operands=yielded))
        operands = []
        if stage.scatter is not None:
            kind, properties["combine"] = ops.ScatterOp, StringAttr(stage.scatter.combine)
            operands.append(self.tensors[stage.scatter.base])
        return kind.create(
            operands=operands,
            result_types=[*map(type_of, stage.results)],
            properties=properties,
            regions=[Region(block)],
        )


def write_program(module: ModuleOp, program: Program) -> None:
    """Replace the module's contents with this program."""
    block, results = _written(program)
    outputs = [(name, value) for (name, _), value in zip(program.outputs, results, strict=True)]
    signature.set_main(module, block, [name for name, _ in program.inputs], outputs)


def _written(program: Program) -> tuple[Block, list[SSAValue]]:
    """A block that has no terminator yet, and the outputs."""
    block = Block(arg_types=[type_of(tensor) for _, tensor in program.inputs])
    tensors: dict[Tensor, SSAValue] = {}
    for (_, tensor), argument in zip(program.inputs, block.args, strict=True):
        tensors[tensor] = argument

    def values(used: Sequence[Tensor]) -> list[SSAValue]:
        for tensor in used:
            if tensor not in tensors and tensor.constant is not None:
                block.add_op(op := ops.ConstantOp.of(tensor.constant, _layout(tensor)))
                tensors[tensor] = op.result
        return [tensors[tensor] for tensor in used]

    for stages, control in program.segments():
        for stage in stages:
            values(stage.inputs)
            block.add_op(written := StageWriter(tensors).stage(stage))
            tensors.update(zip(stage.results, written.results, strict=True))
        if control is not None:
            types, regions = [*map(type_of, control.results)], [*map(_region, control.regions)]
            written = flow.FlowOp.of(control.header, values(control.operands), types, regions)
            block.add_op(written)
            tensors.update(zip(control.results, written.results, strict=True))
    return block, values([tensor for _, tensor in program.outputs])


def _region(program: Program) -> Region:
    block, results = _written(program)
    block.add_op(flow.YieldOp.of(results, program.ending or flow.Ending()))
    return Region(block)
