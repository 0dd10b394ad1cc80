"""The `plan` dialect: a model's buffers, and the order in which its kernels run.

From the loop stage down, a module is one `func.func` for each distinct kernel, and a `@main` that
holds only ops of this dialect:

    %x = plan.input "image" : memref<1x3x8x8xf32>
    %w = plan.constant "5d41..." : tensor<432xf32>
    %t = plan.arena at 0 : memref<576xf32>
    plan.launch @kernel_0(%x, %w, %t) {tasks = 4, ...}

A kernel is `(buffers..., %begin: index, %end: index) -> ()`. It sees each buffer flat, and runs its
tasks from `begin` up to `end`. Tasks are independent: any split of their range over any threads
gives the same result. Every buffer but inputs and outputs starts on a multiple of `ALIGNMENT`.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import (
    ArrayAttr,
    IndexType,
    IntAttr,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
)
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    attr_def,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..errors import Error, require
from ..runtime.rounding import round_up
from ..runtime.summary import FAULTS
from ..runtime.summary import Argument as Argument
from ..runtime.summary import Launch as Launch
from ..runtime.summary import Port as Port
from ..runtime.summary import Summary as Summary
from . import syntax
from .array import Constant, ConstantAttr, parse_constant, print_constant
from .element import dtype_of, itemsize, memref_type, shape_of
from .operands import parse_operand, parse_operands

ALIGNMENT = 64
# A unit attribute of an `scf.if` whose condition seldom holds.
RARE = "plan.rare"


def byte_size(type_: Attribute) -> int:
    return math.prod(shape_of(type_)) * itemsize(dtype_of(type_))


class PortOp(IRDLOperation):
    """A dense, row-major tensor of the caller's. Ports are numbered in the order they stand in."""

    label = prop_def(StringAttr)
    buffer = result_def(MemRefType)
    assembly_format = "$label attr-dict `:` type($buffer)"

    @classmethod
    def of(cls, label: str, shape: Sequence[int], dtype: str) -> Self:
        properties = {"label": StringAttr(label)}
        return cls.create(result_types=[memref_type(shape, dtype)], properties=properties)


@irdl_op_definition
class InputOp(PortOp):
    name = "plan.input"


@irdl_op_definition
class OutputOp(PortOp):
    name = "plan.output"


@irdl_op_definition
class ConstantOp(IRDLOperation):
    """Weights, flat, in the layout that their readers want."""

    name = "plan.constant"
    value = prop_def(ConstantAttr)
    buffer = result_def(MemRefType)

    @classmethod
    def of(cls, constant: Constant) -> Self:
        type_ = memref_type([math.prod(constant.shape)], constant.dtype)
        return cls.create(result_types=[type_], properties={"value": ConstantAttr(constant)})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.of(parse_constant(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_constant(printer, self.value.data)


class WorkspaceOp(IRDLOperation):
    """Part of the workspace. `plan-memory` gives it its offset in bytes."""

    SPACE: ClassVar[Literal["arena", "scratch"]]
    offset = opt_prop_def(IntAttr)
    buffer = result_def(MemRefType)

    @classmethod
    def of(cls, size: int, dtype: str) -> Self:
        return cls.create(result_types=[memref_type([size], dtype)])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        placed = parser.parse_optional_keyword("at")
        properties = {"offset": IntAttr(parser.parse_integer())} if placed else {}
        parser.parse_punctuation(":")
        return cls.create(result_types=[parser.parse_type()], properties=properties)

    def print(self, printer: Printer) -> None:
        printer.print_string(" : " if self.offset is None else f" at {self.offset.data} : ")
        printer.print_attribute(self.buffer.type)

    def verify_(self) -> None:
        if self.offset is not None and (self.offset.data < 0 or self.offset.data % ALIGNMENT):
            raise VerifyException(f"the offset must be a multiple of {ALIGNMENT}, from 0 up")


@irdl_op_definition
class ArenaOp(WorkspaceOp):
    """A tensor that passes between kernels."""

    name = "plan.arena"
    SPACE: ClassVar = "arena"


@irdl_op_definition
class ScratchOp(WorkspaceOp):
    """Memory of one launch, of which each thread has its own copy."""

    name = "plan.scratch"
    SPACE: ClassVar = "scratch"


@irdl_op_definition
class LaunchOp(IRDLOperation):
    """Run all the tasks of a kernel, and wait for them. `faults` are what it checks for."""

    name = "plan.launch"
    kernel = prop_def(SymbolRefAttr)
    buffers = var_operand_def(MemRefType)
    tasks = attr_def(IntegerAttr)
    sources = attr_def(ArrayAttr[StringAttr])
    strategy = attr_def(StringAttr)
    macs = attr_def(IntegerAttr)
    faults = opt_attr_def(ArrayAttr[StringAttr])

    @classmethod
    def of(
        cls,
        kernel: str,
        buffers: Sequence[SSAValue],
        *,
        tasks: int,
        sources: Sequence[str] = (),
        strategy: str = "",
        macs: int = 0,
        faults: Sequence[str] = (),
    ) -> Self:
        attributes: dict[str, Attribute] = {
            "tasks": IntegerAttr(tasks, builtin.i64),
            "sources": ArrayAttr(map(StringAttr, sources)),
            "strategy": StringAttr(strategy),
            "macs": IntegerAttr(macs, builtin.i64),
        }
        attributes |= {"faults": ArrayAttr(map(StringAttr, faults))} if faults else {}
        properties = {"kernel": SymbolRefAttr(kernel)}
        return cls.create(operands=buffers, properties=properties, attributes=attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = {"kernel": SymbolRefAttr(parser.parse_symbol_name())}
        buffers = parse_operands(parser, parser.Delimiter.PAREN)
        attributes = parser.parse_optional_attr_dict()
        return cls.create(operands=buffers, properties=properties, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.kernel}")
        printer.print_operands(self.operands)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        if self.tasks.value.data < 1:
            raise VerifyException("a launch needs at least one task")
        if any(fault.data not in FAULTS for fault in self.faults or ()):
            raise VerifyException(f"a launch's faults can be {', '.join(FAULTS)}")


@irdl_op_definition
class CheckOp(IRDLOperation):
    """In a kernel: stop the run, unless the condition holds in every lane."""

    name = "plan.check"
    condition = operand_def()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=[parse_operand(parser)])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.condition)

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(dtype_of(self.condition.type) == "bool", "the condition must be of i1")


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """In a kernel: start to bring an element into the outer caches. It may be out of bounds."""

    name = "plan.prefetch"
    buffer = operand_def(MemRefType)
    offset = operand_def(IndexType)
    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer)"


Plan = Dialect(
    "plan", [InputOp, OutputOp, ConstantOp, ArenaOp, ScratchOp, LaunchOp, CheckOp, PrefetchOp]
)


def main_function(module: ModuleOp) -> func.FuncOp:
    """`@main`, or the module's only function."""
    functions = [op for op in module.ops if isinstance(op, func.FuncOp)]
    found = [op for op in functions if op.sym_name.data == "main"] or functions
    if len(found) != 1 or len(found[0].body.blocks) != 1:
        raise Error("the module needs one `func.func @main` whose body is a single block")
    return found[0]


def summarise(module: ModuleOp) -> Summary:
    """Read a module whose memory is planned."""
    inputs: list[Port] = []
    outputs: list[Port] = []
    constants: list[Constant] = []
    launches: list[Launch] = []
    extent = {"arena": 0, "scratch": 0}
    arguments: dict[SSAValue, Argument] = {}
    for op in main_function(module).body.block.ops:
        if isinstance(op, PortOp):
            type_, is_input = op.buffer.type, isinstance(op, InputOp)
            ports = inputs if is_input else outputs
            space: Literal["input", "output"] = "input" if is_input else "output"
            arguments[op.buffer] = Argument(space, len(ports), byte_size(type_))
            ports.append(Port(op.label.data, shape_of(type_), dtype_of(type_)))
        elif isinstance(op, ConstantOp):
            arguments[op.buffer] = Argument("constant", len(constants), byte_size(op.buffer.type))
            constants.append(op.value.data)
        elif isinstance(op, WorkspaceOp):
            if op.offset is None:
                raise Error(f"a {op.name} has no offset yet. Run plan-memory first.")
            size = byte_size(op.buffer.type)
            arguments[op.buffer] = Argument(op.SPACE, op.offset.data, size)
            extent[op.SPACE] = max(extent[op.SPACE], aligned(op.offset.data + size))
        elif isinstance(op, LaunchOp):
            launches.append(
                Launch(
                    op.kernel.root_reference.data,
                    tuple(arguments[buffer] for buffer in op.operands),
                    op.tasks.value.data,
                    tuple(source.data for source in op.sources),
                    op.strategy.data,
                    op.macs.value.data,
                    tuple(fault.data for fault in op.faults or ()),
                )
            )
        elif not isinstance(op, func.ReturnOp):
            raise Error(f"@main still holds {op.name}. Lower it to the loop stage first.")
    return Summary(
        tuple(inputs),
        tuple(outputs),
        tuple(constants),
        tuple(launches),
        extent["arena"],
        extent["scratch"],
    )


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)
