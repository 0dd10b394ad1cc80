"""The `plan` dialect: a model's buffers, and the order in which its kernels run.

From the kernels stage down, a module is a `func.func` for each distinct kernel, and *plans*:
`@main`, and any functions that it calls, which hold only ops of this dialect:

    %x = plan.input "image" : memref<1x3x8x8xf32>
    %w = plan.constant "5d41..." : tensor<432xf32>
    %t = plan.arena at 0 : memref<576xf32>
    plan.launch @kernel_0(%x, %w, %t) {tasks = 4, ...}

A kernel is `(buffers..., %begin: index, %end: index) -> ()`. It sees each buffer flat, and runs its
tasks from `begin` up to `end`. Tasks are independent: any split of their range over any threads
gives the same result. Weights and workspace start on a multiple of `ALIGNMENT`.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar, Literal, Self, TypeAlias

from xdsl.dialects import builtin, func, llvm
from xdsl.dialects.builtin import (
    ArrayAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
)
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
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

from .. import limits
from ..errors import Error, require
from ..runtime.extents import (
    Extent,
    Size,
    data_symbols,
    is_open,
    product,
    proves,
    substitute,
    symbol,
)
from ..runtime.rounding import round_up
from ..runtime.store import Store
from ..runtime.summary import FAULTS, Port
from . import flow, plan_flow, syntax
from .array import Constant, ConstantAttr, parse_constant, print_constant
from .element import dtype_of, itemsize, lanes_of, length_of, memref_type, shape_of, tensor_type
from .extent_syntax import ExtentAttr, SizeAttr, parse_sizes, sizes_attr
from .operands import parse_operand, parse_operands

ALIGNMENT = 64
# A unit attribute of an `scf.if` whose condition seldom holds.
RARE = "plan.rare"
# Narrower numbers would have to be extended, as each system's calling rules say.
BY_VALUE = "int32", "int64", "uint32", "uint64", "float32", "float64"
_Count: TypeAlias = IntegerAttr | ExtentAttr


def _integer(value: int) -> IntegerAttr:
    return IntegerAttr(value, builtin.i64)


def _count(size: Size) -> _Count:
    return ExtentAttr(size) if isinstance(size, Extent) else _integer(size)


def count_of(attribute: Attribute) -> Size:
    assert isinstance(attribute, IntegerAttr | ExtentAttr)
    return attribute.data if isinstance(attribute, ExtentAttr) else attribute.value.data


class BufferOp(IRDLOperation):
    """It makes a buffer. If the type has a `?`, then `extents` is the whole shape."""

    extents = opt_attr_def(ArrayAttr[SizeAttr])
    buffer = result_def(MemRefType)

    @classmethod
    def shaped(cls, shape: Sequence[Size], dtype: str, **properties: Attribute) -> Self:
        attributes = {"extents": sizes_attr(shape)} if is_open(*shape) else {}
        types = [memref_type(shape, dtype)]
        return cls.create(result_types=types, properties=properties, attributes=attributes)

    @property
    def shape(self) -> tuple[Size, ...]:
        if self.extents is None:
            return shape_of(self.buffer.type)
        return tuple(extent.data for extent in self.extents)

    @property
    def bytes(self) -> Size:
        return product(self.shape) * itemsize(dtype_of(self.buffer.type))

    @property
    def is_late(self) -> bool:
        """Whether the data decides its shape."""
        return bool(data_symbols(self.shape))

    def verify_(self) -> None:
        with syntax.diagnostics():
            fits = memref_type(self.shape, dtype_of(self.buffer.type)) == self.buffer.type
            require(fits, "its extents must be those of its type")


class PortOp(BufferOp):
    """A dense, row-major tensor of the caller's. Ports are numbered in the order they stand in."""

    label = prop_def(StringAttr)
    assembly_format = "$label attr-dict `:` type($buffer)"

    @classmethod
    def of(cls, label: str, shape: Sequence[Size], dtype: str) -> Self:
        return cls.shaped(shape, dtype, label=StringAttr(label))


@irdl_op_definition
class InputOp(PortOp):
    name = "plan.input"


@irdl_op_definition
class OutputOp(PortOp):
    """A `store` is the fields of a `runtime.store.Store`, which holds its carried input too."""

    name = "plan.output"
    store = opt_attr_def(ArrayAttr[IntegerAttr])

    def store_as(self, store: Store) -> None:
        self.store = ArrayAttr(map(_integer, astuple(store)))

    @property
    def stored_as(self) -> Store | None:
        return None if self.store is None else Store(*(each.value.data for each in self.store))

    def verify_(self) -> None:
        BufferOp.verify_(self)
        if self.store is not None:
            with syntax.diagnostics():
                fits = len(self.store) == 3 and self.stored_as and self.stored_as.fits(self.shape)
                require(fits, "a store is an axis, a block, and a run that divides the last axis")


@irdl_op_definition
class SeedOp(BufferOp):
    """The model's seed and the number of the call, for `graph.draw`."""

    name = "plan.seed"
    assembly_format = "attr-dict `:` type($buffer)"

    @classmethod
    def of(cls) -> Self:
        return cls.shaped(*flow.DRAWN)


@irdl_op_definition
class ConstantOp(BufferOp):
    """Weights, flat, in the layout that their readers want."""

    name = "plan.constant"
    value = prop_def(ConstantAttr)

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


class WorkspaceOp(BufferOp):
    """Part of the workspace. `plan-memory` gives it its offset in bytes.

    With open sizes, that is its offset at the typical ones. At any others, the buffers that are
    live together lie in the same order, each as low as it can. If the data decides its size, it
    gets a *slot* instead: memory of its own, which grows as the call goes.
    """

    SPACE: ClassVar[Literal["arena", "scratch"]]
    offset = opt_prop_def(IntegerAttr)
    slot = opt_attr_def(IntegerAttr)

    @classmethod
    def of(cls, size: Size, dtype: str) -> Self:
        return cls.shaped([size], dtype)

    def place(self, offset: int) -> None:
        self.offset = _integer(offset)

    def place_in(self, slot: int) -> None:
        self.slot = _integer(slot)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        placed = parser.parse_optional_keyword("at")
        properties = {"offset": _integer(parser.parse_integer())} if placed else {}
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = [parser.parse_type()]
        return cls.create(result_types=types, properties=properties, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string("" if self.offset is None else f" at {self.offset.value.data}")
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.buffer.type)

    def verify_(self) -> None:
        BufferOp.verify_(self)
        if self.offset is not None and (
            self.offset.value.data < 0 or self.offset.value.data % ALIGNMENT
        ):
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
class SizesOp(IRDLOperation):
    """`plan.sizes [{batch}, {length}]`: a call's values of these, for a kernel to read."""

    name = "plan.sizes"
    sizes = prop_def(ArrayAttr[SizeAttr])
    buffer = result_def(MemRefType)

    @classmethod
    def of(cls, sizes: Sequence[Size]) -> Self:
        types = [memref_type([len(sizes)], "index")]
        return cls.create(result_types=types, properties={"sizes": sizes_attr(sizes)})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.of(parse_sizes(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {[size.data for size in self.sizes]}")


class Invocation(IRDLOperation):
    """`name @function(%buffers...) {attributes}`."""

    CALLEE: ClassVar[str]
    callee = prop_def(SymbolRefAttr)
    buffers = var_operand_def(MemRefType)

    @property
    def callee_name(self) -> str:
        return self.callee.root_reference.data

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = {"callee": SymbolRefAttr(parser.parse_symbol_name())}
        buffers = parse_operands(parser, parser.Delimiter.PAREN)
        attributes = parser.parse_optional_attr_dict()
        return cls.create(operands=buffers, properties=properties, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.callee}")
        printer.print_operands(self.operands)
        printer.print_op_attributes(self.attributes)

    def parameters(self, callee: func.FuncOp | llvm.FuncOp) -> Sequence[Attribute] | None:
        """Those of the callee's inputs that the operands stand for; None if it cannot be one."""
        raise NotImplementedError

    def require_fits(
        self,
        callee: func.FuncOp | llvm.FuncOp | None,
        as_buffer: Callable[[Attribute], Attribute] = lambda type_: type_,
    ) -> None:
        """Each buffer must hold as many elements, of the same type, as the callee may touch."""
        name, count = self.callee_name, len(self.operands)
        parameters = self.parameters(callee) if callee else None
        if parameters is None or len(parameters) != count:
            raise Error(f"there is no {self.CALLEE} @{name} that takes {count} buffers")
        for given, wanted in zip(self.operand_types, map(as_buffer, parameters), strict=True):
            if isinstance(wanted, MemRefType) and wanted != given:
                held, touched = length_of(given), length_of(wanted)
                is_enough = held is not None and touched is not None and held >= touched
                fits = dtype_of(given) == dtype_of(wanted) and (is_enough or held is None)
                require(fits, f"@{name} takes a {wanted}, and is given a {given}")


@irdl_op_definition
class CallOp(Invocation):
    """Run another plan on these buffers."""

    name = "plan.call"
    CALLEE: ClassVar = "plan"

    def parameters(self, callee: func.FuncOp | llvm.FuncOp) -> Sequence[Attribute] | None:
        fits = isinstance(callee, func.FuncOp) and len(callee.body.blocks) == 1 and is_plan(callee)
        return list(callee.function_type.inputs) if fits else None


@irdl_op_definition
class LaunchOp(Invocation):
    """Run all the tasks of a kernel, and wait for them. `faults` are what it checks for.

    It has `tasks`, `faults` and scratch only once its kernel has loops. `symbols` are the plan's
    names for the kernel's `?0`, `?1` and so on.
    """

    name = "plan.launch"
    CALLEE: ClassVar = "kernel"
    tasks = opt_attr_def(_Count)
    sources = attr_def(ArrayAttr[StringAttr])
    strategy = attr_def(StringAttr)
    macs = attr_def(_Count)
    intrinsics = opt_attr_def(ArrayAttr[StringAttr])
    faults = opt_attr_def(ArrayAttr[StringAttr])
    symbols = opt_attr_def(ArrayAttr[StringAttr])

    @classmethod
    def of(
        cls,
        kernel: str,
        buffers: Sequence[SSAValue],
        *,
        sources: Sequence[str],
        strategy: str,
        macs: Size,
        intrinsics: Sequence[str] = (),
        symbols: Sequence[str] = (),
    ) -> Self:
        attributes: dict[str, Attribute] = {
            "sources": ArrayAttr(map(StringAttr, sources)),
            "strategy": StringAttr(strategy),
            "macs": _count(macs),
        }
        for key, names in ("intrinsics", intrinsics), ("symbols", symbols):
            if names:
                attributes[key] = ArrayAttr(map(StringAttr, names))
        properties = {"callee": SymbolRefAttr(kernel)}
        return cls.create(operands=buffers, properties=properties, attributes=attributes)

    def parameters(self, callee: func.FuncOp | llvm.FuncOp) -> Sequence[Attribute] | None:
        if callee.sym_name.data == "main" or (isinstance(callee, func.FuncOp) and is_plan(callee)):
            return None
        inputs = list(callee.function_type.inputs)
        return inputs if self.tasks is None else inputs[:-2]

    @property
    def renaming(self) -> dict[str, Size]:
        return {f"?{n}": symbol(name.data) for n, name in enumerate(self.symbols or ())}

    def complete(self, needs: "Needs", added: Sequence[SSAValue]) -> None:
        self.operands = [*self.operands, *added]
        self.tasks = _count(substitute(needs.tasks, self.renaming))
        self.faults = ArrayAttr(map(StringAttr, needs.faults)) if needs.faults else None

    def verify_(self) -> None:
        if self.tasks is not None and not proves(count_of(self.tasks) >= 1):
            raise VerifyException("a launch needs at least one task")
        if any(fault.data not in FAULTS for fault in self.faults or ()):
            raise VerifyException(f"a launch's faults can be {', '.join(FAULTS)}")


@dataclass(frozen=True)
class Needs:
    """What a kernel's loops ask of its launches. It stands among the kernel's attributes.

    `scratch` is the size and the element type of each buffer that the loops added. After those
    comes a buffer with the values of `symbols`, if there are any.
    """

    tasks: Size
    scratch: tuple[tuple[Size, str], ...]
    faults: tuple[str, ...]
    symbols: tuple[str, ...] = ()

    def buffers(self, renaming: Mapping[str, Size]) -> list[ScratchOp | SizesOp]:
        """New ops for what the loops added to the kernel's arguments."""
        scratch = [ScratchOp.of(substitute(size, renaming), dtype) for size, dtype in self.scratch]
        values = [substitute(symbol(name), renaming) for name in self.symbols]
        return [*scratch, SizesOp.of(values)] if values else [*scratch]

    def attach(self, kernel: Operation) -> None:
        kernel.attributes |= {
            "plan.tasks": _count(self.tasks),
            "plan.scratch": ArrayAttr(
                (tensor_type if is_open(size) else memref_type)([size], dtype)
                for size, dtype in self.scratch
            ),
            "plan.faults": ArrayAttr(map(StringAttr, self.faults)),
        }
        if self.symbols:
            kernel.attributes["plan.symbols"] = ArrayAttr(map(StringAttr, self.symbols))

    @staticmethod
    def of(kernel: Operation) -> "Needs | None":
        match [kernel.attributes.get(f"plan.{name}") for name in ("tasks", "scratch", "faults")]:
            case (
                IntegerAttr() | ExtentAttr() as tasks,
                ArrayAttr() as scratch,
                ArrayAttr() as faults,
            ):
                buffers = tuple((shape_of(type_)[0], dtype_of(type_)) for type_ in scratch)
                names = tuple(fault.data for fault in faults)
                return Needs(count_of(tasks), buffers, names, symbols_of_kernel(kernel))
        return None


def symbols_of_kernel(kernel: Operation) -> tuple[str, ...]:
    """Those whose values are in its last buffer."""
    listed = kernel.attributes.get("plan.symbols")
    return tuple(name.data for name in listed) if isinstance(listed, ArrayAttr) else ()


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


@irdl_op_definition
class ExternOp(IRDLOperation):
    """In a kernel: `plan.extern "f" in "source"(%buffer, %offset, %number)` calls a C function.

    A buffer and the index after it are one argument, a pointer. Any other is passed by value.
    """

    name = "plan.extern"
    callee = prop_def(StringAttr)
    source = prop_def(StringAttr)
    arguments = var_operand_def()

    @classmethod
    def of(cls, callee: str, source: str, operands: Sequence[SSAValue]) -> Self:
        properties = {"callee": StringAttr(callee), "source": StringAttr(source)}
        return cls.create(operands=operands, properties=properties)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_str_literal()
        parser.parse_keyword("in")
        source = parser.parse_str_literal()
        return cls.of(callee, source, parse_operands(parser, parser.Delimiter.PAREN))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.callee} in {self.source}")
        printer.print_operands(self.operands)

    def passed(self) -> Iterator[tuple[SSAValue, SSAValue | None]]:
        """Each buffer with its offset, and each number with None."""
        operands = iter(self.operands)
        for each in operands:
            yield each, next(operands, None) if isinstance(each.type, MemRefType) else None

    def verify_(self) -> None:
        with syntax.diagnostics():
            for value, offset in self.passed():
                if isinstance(value.type, MemRefType):
                    has_offset = offset is not None and isinstance(offset.type, IndexType)
                    require(has_offset, "an index must follow each buffer")
                else:
                    is_plain = dtype_of(value.type) in BY_VALUE and not lanes_of(value.type)
                    require(is_plain, f"a number must be one of {', '.join(BY_VALUE)}")


Plan = Dialect(
    "plan",
    [
        InputOp,
        OutputOp,
        ConstantOp,
        ArenaOp,
        ScratchOp,
        SizesOp,
        SeedOp,
        LaunchOp,
        CallOp,
        CheckOp,
        PrefetchOp,
        ExternOp,
        *plan_flow.OPS,
    ],
)


def functions(module: ModuleOp) -> dict[str, func.FuncOp]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, func.FuncOp)}


def callees(module: ModuleOp) -> dict[str, func.FuncOp | llvm.FuncOp]:
    """Its functions, those in the LLVM dialect too."""
    return {op.sym_name.data: op for op in module.ops if isinstance(op, func.FuncOp | llvm.FuncOp)}


def main_function(module: ModuleOp) -> func.FuncOp:
    """`@main`, or the module's only function."""
    every = functions(module)
    found = [every["main"]] if "main" in every else list(every.values())
    if len(found) != 1 or len(found[0].body.blocks) != 1:
        raise Error("the module needs one `func.func @main` whose body is a single block")
    return found[0]


def top_ops(function: func.FuncOp) -> list[Operation]:
    """Those of its body and its branches and loops, but not those in a stage or in a kernel's."""
    return [op for block in function.body.blocks for op in flow.nested_ops(block)]


def is_plan(function: func.FuncOp) -> bool:
    """Whether it holds buffers and launches, where a kernel holds arithmetic."""
    kinds = BufferOp | Invocation
    return any(isinstance(op, kinds) for op in top_ops(function))


def is_planned(module: ModuleOp) -> bool:
    return any(map(is_plan, functions(module).values()))


def kernels(module: ModuleOp) -> dict[str, func.FuncOp]:
    """The functions of a module below the te stage, other than its plans."""
    found = functions(module).items()
    return {name: each for name, each in found if name != "main" and not is_plan(each)}


def ports(module: ModuleOp, kind: type[PortOp]) -> tuple[Port, ...]:
    """The model's inputs, or its outputs."""
    ops = [op for op in main_function(module).body.block.ops if isinstance(op, kind)]
    return tuple(Port(op.label.data, op.shape, dtype_of(op.buffer.type)) for op in ops)


Action = LaunchOp | plan_flow.FlowOp


def actions(module: ModuleOp) -> Iterator[tuple[Action, list[SSAValue]]]:
    """Each in the order of the table, with the buffers that calls have bound its operands to."""
    every, count = functions(module), itertools.count(1)

    def walk(
        plan: func.FuncOp, bound: dict[SSAValue, SSAValue], depth: int
    ) -> Iterator[tuple[Action, list[SSAValue]]]:
        require(
            depth < limits.MAX_NESTING, f"@{plan.sym_name.data} calls itself, or nests too deep"
        )
        for op in plan.body.block.ops:
            buffers = [bound.get(buffer, buffer) for buffer in op.operands]
            if isinstance(op, Action):
                yield op, buffers
            elif isinstance(op, CallOp):
                limits.check_node_count(next(count))
                op.require_fits(callee := every.get(op.callee_name))
                assert callee is not None
                arguments = zip(callee.body.block.args, buffers, strict=True)
                yield from walk(callee, dict(arguments), depth + 1)

    return walk(main_function(module), {}, 0)


def launches(module: ModuleOp) -> Iterator[tuple[LaunchOp, list[SSAValue]]]:
    return ((op, buffers) for op, buffers in actions(module) if isinstance(op, LaunchOp))


def lifetimes(module: ModuleOp) -> dict[WorkspaceOp, range]:
    """For each buffer of the workspace, the actions from the first that takes it to the last.

    One that is used both in a loop and outside it lives through all of the loop.
    """
    lives: dict[WorkspaceOp, range] = {}
    labels, loops = dict[str, int](), list[range]()
    for time, (op, buffers) in enumerate(actions(module)):
        if isinstance(op, plan_flow.LabelOp):
            labels[op.label.data] = time
        elif isinstance(op, plan_flow.JumpOp) and op.label.data in labels:
            loops.append(range(labels[op.label.data], time + 1))
        for owner in (buffer.owner for buffer in buffers):
            if isinstance(owner, WorkspaceOp):
                birth = lives[owner].start if owner in lives else time
                lives[owner] = range(birth, time + 1)
    for loop in loops:
        for buffer, life in lives.items():
            if (life.start in loop) != (life[-1] in loop):
                lives[buffer] = range(min(life.start, loop.start), max(life.stop, loop.stop))
    return lives


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)
