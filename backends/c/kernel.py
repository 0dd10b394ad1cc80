"""One kernel, as a C function: a statement for each op, and a variable for each value."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects import affine, func, scf, vector
from xdsl.dialects.builtin import AffineMapAttr, IndexType, MemRefType
from xdsl.ir import Operation, Region, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from ...dialects import accesses, plan, scalar
from ...dialects.accesses import Access
from ...dialects.element import dtype_of
from ...dialects.foreign import Callee
from ...errors import Error, require
from .helpers import Helpers
from .types import Type, number


def print_kernel(kernel: func.FuncOp, name: str, helpers: Helpers) -> str:
    """`int name(buffers..., begin, end)`, which returns 0, or 1 as soon as a check fails."""
    try:
        return _Printer(helpers).function(kernel, name)
    except Error as error:
        raise Error(f"kernel @{kernel.sym_name.data}: {error}") from None


class _Printer:
    """Variables are numbered, not named after values: nothing of the model's can break them."""

    def __init__(self, helpers: Helpers) -> None:
        self.helpers = helpers
        self.lines: list[str] = []
        self.names: dict[SSAValue, str] = {}
        self.count = 0
        self.scopes: list[list[str]] = []  # The variables of each open block.
        self.read: set[str] = set()

    def function(self, kernel: func.FuncOp, name: str) -> str:
        require(len(kernel.body.blocks) == 1, "a kernel's body must be a single block")
        arguments = kernel.body.block.args
        kinds = [type(argument.type) for argument in arguments]
        fits = kinds == [*[MemRefType] * (len(kinds) - 2), IndexType, IndexType]
        require(fits, "a kernel takes buffers, then two indices")
        names = [*(f"buffer{i}" for i in range(len(arguments) - 2)), "begin", "end"]
        parameters = list(map(_parameter, arguments[:-2], names))
        listed = ",\n    ".join([*parameters, "ptrdiff_t begin, ptrdiff_t end"])
        with self.block(f"SW_KERNEL int {name}(\n    {listed})", "return 0;"):
            self.scopes[-1] += names
            self.region(kernel.body, names)
        return "\n".join(self.lines)

    # Statements and variables

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self.scopes) + text)

    @contextmanager
    def block(self, head: str, last: str = "") -> Iterator[None]:
        self.line(f"{head} {{")
        self.scopes.append([])
        yield
        for name in self.scopes[-1]:
            if name not in self.read:
                self.line(f"(void){name};")
        if last:
            self.line(last)
        self.scopes.pop()
        self.line("}")

    def fresh(self, letter: str) -> str:
        self.count += 1
        return f"{letter}{self.count}"

    def declare(self, like: SSAValue, initial: str | None, letter: str = "v") -> str:
        name, type_ = self.fresh(letter), self.helpers.type(Type.of(like.type))
        self.line(f"{type_} {name};" if initial is None else f"{type_} {name} = {initial};")
        self.scopes[-1].append(name)
        return name

    def define(self, op: Operation, expression: str) -> None:
        self.names[op.results[0]] = self.declare(op.results[0], expression)

    def use(self, value: SSAValue) -> str:
        require(value in self.names, "a value is used before it is defined")
        self.read.add(self.names[value])
        return self.names[value]

    def region(self, region: Region, arguments: Sequence[str]) -> Sequence[SSAValue]:
        """Print a region in line, and give what it yields."""
        require(len(region.blocks) == 1, "a region must be a single block")
        self.names.update(zip(region.block.args, arguments, strict=True))
        for op in region.block.ops:
            if isinstance(op, scalar.PrimitiveOp):
                self.primitive(op)
            elif handler := _HANDLERS.get(type(op)):
                handler(self, op)
            elif isinstance(op, affine.YieldOp | scf.YieldOp | func.ReturnOp):
                return op.operands
            else:
                raise Error(f"{op.name} is left. Lower the module to the affine stage first.")
        return ()

    def assign(self, variables: Sequence[str], values: Sequence[SSAValue]) -> None:
        """All at once: a value may be another of the variables."""
        changes = []
        for variable, value in zip(variables, values, strict=True):
            if self.names.get(value) != variable:
                name = self.use(value)
                changes.append((variable, self.declare(value, name) if name in variables else name))
        for variable, name in changes:
            self.line(f"{variable} = {name};")

    # Arithmetic

    def primitive(self, op: scalar.PrimitiveOp) -> None:
        name, types = op.PRIMITIVE.name, (op.operands[-1].type, op.result.type)
        if name not in ("select", "bitcast") and "float16" in map(dtype_of, types):
            raise Error(f"{op.name} on float16 is left. Expand float16 first.")
        helper = self.helpers.primitive(name, *map(Type.of, types))
        self.define(op, f"{helper}({', '.join(map(self.use, op.operands))})")

    def constant(self, op: scalar.ConstantOp) -> None:
        numbers = [number(value, dtype_of(op.result.type)) for value in op.values]
        if Type.of(op.result.type).lanes:
            self.lanes(op, numbers)
        else:
            self.names[op.result] = numbers[0]

    def lanes(self, op: scalar.ScalarOp, scalars: Sequence[str]) -> None:
        type_ = Type.of(op.result.type)
        helper = self.helpers.splat(type_) if len(scalars) == 1 else self.helpers.pack(type_)
        self.define(op, f"{helper}({', '.join(scalars)})")

    def pack(self, op: scalar.PackOp) -> None:
        self.lanes(op, [self.use(operand) for operand in op.operands])

    def shuffle(self, op: scalar.ShuffleOp) -> None:
        source = Type.of(op.operands[0].type)
        width = source.lanes or 1
        picks = [divmod(i % width if pick < 0 else pick, width) for i, pick in enumerate(op.lanes)]
        lane = self.helpers.lane(source)
        lanes = [f"{lane}({self.use(op.operands[which])}, {i})" for which, i in picks]
        if Type.of(op.result.type).lanes:
            self.lanes(op, lanes)
        else:
            self.define(op, lanes[0])

    def call(self, op: scalar.CallOp) -> None:
        """An operand that lies whole in a buffer is passed in place, and any other in an array."""
        callee, pointers = Callee.of(op), list[str]()
        if callee is None:
            raise Error(
                f"C cannot call {op.callee.data}. Give the intrinsic a C function, or compile for "
                "a CPU's own target."
            )
        for value in op.operands:
            type_ = Type.of(value.type)
            if pointers and (access := accesses.lying_whole(value)):
                pointers.append(self.address(access))
                continue
            pointers.append(self.fresh("block"))
            self.line(f"{type_.element.spelling} {pointers[-1]}[{type_.lanes or 1}];")
            self.line(f"{self.helpers.store(type_)}({pointers[-1]}, {self.use(value)});")
        self.line(f"{self.helpers.foreign(callee)}({', '.join(pointers)});")
        self.define(op, f"{self.helpers.load(Type.of(op.result.type))}({pointers[0]})")

    def extern(self, op: plan.ExternOp) -> None:
        arguments = [
            self.use(value) if offset is None else f"&{self.use(value)}[{self.use(offset)}]"
            for value, offset in op.passed()
        ]
        self.line(f"{self.helpers.foreign(Callee.of_extern(op))}({', '.join(arguments)});")

    # Indices and memory

    def index(self, map_: AffineMapAttr, operands: Sequence[SSAValue]) -> str:
        require(len(map_.data.results) == 1, "an affine map must have one result here")
        count = map_.data.num_dims
        return self.formula(map_.data.results[0], operands[:count], operands[count:])

    def formula(self, e: AffineExpr, dims: Sequence[SSAValue], symbols: Sequence[SSAValue]) -> str:
        if isinstance(e, AffineConstantExpr):
            return str(e.value)
        if isinstance(e, AffineDimExpr | AffineSymExpr):
            name = self.use((dims if isinstance(e, AffineDimExpr) else symbols)[e.position])
            return name if name[0].isalpha() else f"(ptrdiff_t){name}"  # An int could overflow.
        assert isinstance(e, AffineBinaryOpExpr)
        left, right = (self.formula(side, dims, symbols) for side in (e.lhs, e.rhs))
        if e.kind is AffineBinaryOpKind.Add:
            return f"{left} + {right}".replace("+ -", "- ")
        if e.kind is AffineBinaryOpKind.Mul:
            return " * ".join(f"({side})" if " " in side else side for side in (left, right))
        is_positive = isinstance(e.rhs, AffineConstantExpr) and e.rhs.value > 0
        require(is_positive, f"{e} needs a positive constant divisor")
        if e.kind is AffineBinaryOpKind.CeilDiv:
            left += f" + {int(right) - 1}"
        helper = "sw_mod" if e.kind is AffineBinaryOpKind.Mod else "sw_floordiv"
        return f"{self.helpers.fixed(helper)}({left}, {right})"

    def apply(self, op: affine.ApplyOp) -> None:
        self.define(op, self.index(op.map, op.operands))

    def address(self, access: Access) -> str:
        return f"&{self.use(access.buffer)}[{self.index(access.map, access.indices)}]"

    def load(self, op: Operation) -> None:
        helper = self.helpers.load(Type.of(op.results[0].type))
        self.define(op, f"{helper}({self.address(Access.of(op))})")

    def store(self, op: Operation) -> None:
        value = op.operands[0]
        helper = self.helpers.store(Type.of(value.type))
        self.line(f"{helper}({self.address(Access.of(op))}, {self.use(value)});")

    def masked(self, op: vector.MaskedLoadOp | vector.MaskedStoreOp) -> None:
        """By way of an array of the lanes. The offset is not added where it may be out of range."""
        access, value = Access.of(op), op.operands[-1]
        type_, mask, lanes = Type.of(value.type), Type.of(op.mask.type), self.fresh("lanes")
        self.line(f"{type_.element.spelling} {lanes}[{type_.lanes}];")
        self.line(f"{self.helpers.store(type_)}({lanes}, {self.use(value)});")
        own = f"&{self.use(access.buffer)}[{self.index(access.map, access.indices)} + lane]"
        source, target = (own, f"&{lanes}[lane]") if op.results else (f"&{lanes}[lane]", own)
        load, store = self.helpers.load(type_.element), self.helpers.store(type_.element)
        with self.block(f"for (int lane = 0; lane < {type_.lanes}; lane++)"):
            is_set = f"{self.helpers.lane(mask)}({self.use(op.mask)}, lane)"
            self.line(f"if ({is_set}) {store}({target}, {load}({source}));")
        if op.results:
            self.define(op, f"{self.helpers.load(type_)}({lanes})")

    def prefetch(self, op: plan.PrefetchOp) -> None:
        self.line(f"SW_PREFETCH({self.use(op.buffer)}, {self.use(op.offset)});")

    # Control flow

    def check(self, op: plan.CheckOp) -> None:
        type_, holds = Type.of(op.condition.type), self.use(op.condition)
        if type_.lanes:
            lane = self.helpers.lane(type_)
            holds = "(" + " & ".join(f"{lane}({holds}, {i})" for i in range(type_.lanes)) + ")"
        self.line(f"if (!{holds}) return 1;")

    def affine_for(self, op: affine.ForOp) -> None:
        begin = self.index(op.lowerBoundMap, op.lowerBoundOperands)
        end = self.index(op.upperBoundMap, op.upperBoundOperands)
        self.loop(op, begin, end, str(op.step.value.data), op.inits)

    def scf_for(self, op: scf.ForOp) -> None:
        self.loop(op, self.use(op.lb), self.use(op.ub), self.use(op.step), op.iter_args)

    def loop(
        self, op: Operation, begin: str, end: str, step: str, inits: Sequence[SSAValue]
    ) -> None:
        require(step[0] not in "-0", "a loop's step must be positive")
        carried = [self.declare(init, self.use(init), "acc") for init in inits]
        i = self.fresh("i")
        advance = f"{i}++" if step == "1" else f"{i} += {step}"
        with self.block(f"for (ptrdiff_t {i} = {begin}; {i} < {end}; {advance})"):
            self.assign(carried, self.region(op.regions[0], [i, *carried]))
        self.names.update(zip(op.results, carried, strict=True))

    def branch(self, op: scf.IfOp) -> None:
        results = [self.declare(result, None) for result in op.results]
        for head, region in zip((f"if ({self.use(op.cond)})", "else"), op.regions, strict=True):
            if region.blocks:
                with self.block(head):
                    self.assign(results, self.region(region, []))
        self.names.update(zip(op.results, results, strict=True))


def _parameter(buffer: SSAValue, name: str) -> str:
    is_written = accesses.is_written(buffer)
    return f"{'' if is_written else 'const '}{Type.of(buffer.type).spelling} *restrict {name}"


_HANDLERS: dict[type[Operation], Callable[[_Printer, Any], None]] = {
    scalar.ConstantOp: _Printer.constant,
    scalar.PackOp: _Printer.pack,
    scalar.ShuffleOp: _Printer.shuffle,
    scalar.CallOp: _Printer.call,
    affine.ApplyOp: _Printer.apply,
    **dict.fromkeys(accesses.LOADS, _Printer.load),
    **dict.fromkeys(accesses.STORES, _Printer.store),
    vector.MaskedLoadOp: _Printer.masked,
    vector.MaskedStoreOp: _Printer.masked,
    affine.ForOp: _Printer.affine_for,
    scf.ForOp: _Printer.scf_for,
    scf.IfOp: _Printer.branch,
    plan.ExternOp: _Printer.extern,
    plan.CheckOp: _Printer.check,
    plan.PrefetchOp: _Printer.prefetch,
}
