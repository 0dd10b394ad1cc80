"""One kernel, from structured loops to blocks and branches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.dialects import affine, func, llvm, scf
from xdsl.dialects.builtin import AffineMapAttr, DenseArrayBase, IntegerAttr, MemRefType, i1, i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from ...dialects import plan, scalar
from ...dialects.element import dtype_of, itemsize, lanes_of
from ...dialects.foreign import C_FUNCTION, Callee
from ...errors import Error, require
from ...runtime.rounding import ceil_div
from ...targets.features import can_select
from ...targets.intrinsics import proven_calls
from ..llvm_builder import POINTER, Builder, ModuleBuilder, like, mangled
from . import primitives
from .primitives import llvm_type

Access = affine.LoadOp | affine.VectorLoadOp | affine.StoreOp | affine.VectorStoreOp


class Types:
    """The element type and the LLVM type of each source type. `index` is the target's word."""

    def __init__(self, module: ModuleBuilder) -> None:
        self._index = f"int{module.target.index_bits}"
        # By identity, since hashing an attribute is slow. The entry keeps the attribute alive.
        self._seen: dict[int, tuple[str, Attribute, Attribute]] = {}

    def _entry(self, type_: Attribute) -> tuple[str, Attribute, Attribute]:
        if (entry := self._seen.get(id(type_))) is None:
            dtype = dtype_of(type_).replace("index", self._index)
            is_buffer = isinstance(type_, MemRefType)
            converted = POINTER if is_buffer else llvm_type(dtype, lanes_of(type_))
            entry = self._seen[id(type_)] = dtype, converted, type_
        return entry

    def dtype(self, value: SSAValue) -> str:
        return self._entry(value.type)[0]

    def of(self, value: SSAValue) -> Attribute:
        return self._entry(value.type)[1]


class KernelConverter:
    """Walks a kernel's body once, and builds its twin in the LLVM dialect."""

    def __init__(self, builder: Builder, types: Types) -> None:
        self.builder, self.types = builder, types
        self.values: dict[SSAValue, SSAValue] = {}
        # Index and address arithmetic that was built in a block that dominates the current one.
        self.built: dict[tuple[object, ...], SSAValue] = {}
        self.slots: dict[tuple[int, Attribute], SSAValue] = {}
        self.unproven: set[str] = set()

    def convert(self, region: Region, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """Convert a region in line, and give what it yields."""
        if not region.blocks:
            return []
        require(len(region.blocks) == 1, "a region must be a single block")
        values = self.values
        values.update(zip(region.block.args, arguments, strict=True))
        for op in region.block.ops:
            try:
                operands = [values[operand] for operand in op.operands]
            except KeyError:
                raise Error(f"an operand of {op.name} is used before it is defined") from None
            if isinstance(op, scalar.PrimitiveOp):
                values[op.results[0]] = self.primitive(op, operands)
            elif handler := _HANDLERS.get(type(op)):
                values.update(zip(op.results, handler(self, op, operands), strict=True))
            elif isinstance(op, affine.YieldOp | scf.YieldOp | func.ReturnOp):
                return operands
            else:
                raise Error(f"{op.name} is left. Lower the module to the affine stage first.")
        return []

    # Arithmetic

    def primitive(self, op: scalar.PrimitiveOp, operands: list[SSAValue]) -> SSAValue:
        name, dtype, result = op.PRIMITIVE.name, self.types.dtype(op.operands[-1]), op.results[0]
        if name == "cast":
            return primitives.cast(self.builder, dtype, operands[0], self.types.dtype(result))
        if name == "bitcast":
            return self.builder.cast("bitcast", operands[0], self.types.of(result))
        if dtype == "float16" and name != "select":
            raise Error(f"{op.name} on float16 is left. Expand float16 first.")
        return primitives.RULES[name](self.builder, dtype, *operands)

    def constant(self, op: scalar.ConstantOp, _: list[SSAValue]) -> list[SSAValue]:
        values = op.values
        if self.types.dtype(op.result) == "float16":
            values = np.array(values, np.float16).view(np.int16).tolist()
        return [self.builder.constant(values, self.types.of(op.result))]

    def pack(self, op: scalar.PackOp, operands: list[SSAValue]) -> list[SSAValue]:
        return [self.builder.pack(operands, self.types.of(op.result))]

    def shuffle(self, op: scalar.ShuffleOp, operands: list[SSAValue]) -> list[SSAValue]:
        # A free lane gets a real one: poison would spread through a bitcast or a division.
        width = lanes_of(operands[0].type) or 1
        lanes = [i % width if lane < 0 else lane for i, lane in enumerate(op.lanes)]
        if lanes_of(op.result.type) is None:
            return [self.builder.extract(operands[lanes[0] // width], lanes[0] % width)]
        return [self.builder.shuffle(operands[0], operands[-1], lanes)]

    def call(self, op: scalar.CallOp, operands: list[SSAValue]) -> list[SSAValue]:
        if callee := Callee.of(op):
            return [self.call_c(callee, op, operands)]
        name, target = op.callee.data, self.builder.target
        require(name.startswith("llvm."), f'"{name}" is not the name of an LLVM intrinsic')
        require(can_select(target, name), f"target {target.name} has no instruction for {name}")
        self.unproven |= {name} - proven_calls(target)
        return [*self.builder.intrinsic(name, operands, self.types.of(op.result)).results]

    def call_c(self, callee: Callee, op: scalar.CallOp, operands: list[SSAValue]) -> SSAValue:
        """An operand that lies whole in a buffer is passed in place, and any other on the stack."""
        b, pointers = self.builder, list[SSAValue]()
        for number, (given, value) in enumerate(zip(op.operands, operands, strict=True)):
            load, dtype = given.owner, self.types.dtype(given)
            if number and isinstance(load, affine.VectorLoadOp) and _is_read_only(load.operands[0]):
                pointers.append(self.address(load, dtype, [self.values[v] for v in load.operands]))
                continue
            stored = b.cast("zext", value, like(value.type, "int8")) if dtype == "bool" else value
            if (number, stored.type) not in self.slots:
                size = itemsize(dtype) * (lanes_of(given.type) or 1)
                self.slots[number, stored.type] = b.stack(ceil_div(size, b.module.word_bytes), 16)
            pointers.append(self.slots[number, stored.type])
            b.store(stored, pointers[-1])
        symbol = callee.symbol(b.target.features)
        b.module.declare(symbol, [POINTER] * len(pointers), None)
        b.module.symbols[symbol].attributes[C_FUNCTION] = callee.attribute()
        b.add(llvm.CallOp(symbol, *pointers))
        return b.load(pointers[0], operands[0].type)

    # Indices and memory

    def once(self, build: Callable[..., SSAValue], *arguments: Any) -> SSAValue:
        key = (build, *arguments)
        if (value := self.built.get(key)) is None:
            value = self.built[key] = build(*arguments)
        return value

    def split(
        self, expression: AffineExpr, dims: Sequence[SSAValue], symbols: Sequence[SSAValue]
    ) -> tuple[SSAValue | None, int]:
        """An affine expression, as a value (if any varies) plus a constant."""
        b = self.builder
        if isinstance(expression, AffineConstantExpr):
            return None, expression.value
        if isinstance(expression, AffineDimExpr | AffineSymExpr):
            value = (dims if isinstance(expression, AffineDimExpr) else symbols)[
                expression.position
            ]
            return (None, int(b.known[value][0])) if value in b.known else (value, 0)
        assert isinstance(expression, AffineBinaryOpExpr)
        left, shift = self.split(expression.lhs, dims, symbols)
        right, number = self.split(expression.rhs, dims, symbols)
        if expression.kind is AffineBinaryOpKind.Add:
            if left is None or right is None:
                return left or right, shift + number
            return self.once(b.op, "add", left, right), shift + number
        if expression.kind is AffineBinaryOpKind.Mul:
            if left is None:
                left, shift, right, number = right, number, left, shift
            require(right is None, f"{expression} is not affine")
            return left and self.once(b.op, "mul", left, number), shift * number
        require(right is None and number > 0, f"{expression} needs a positive constant divisor")
        if expression.kind is AffineBinaryOpKind.CeilDiv:
            shift += number - 1
        dividend = self.join(left, shift)
        quotient = self.once(self.floor_divide, dividend, number)
        if expression.kind is AffineBinaryOpKind.Mod:
            return self.once(b.op, "sub", dividend, self.once(b.op, "mul", quotient, number)), 0
        return quotient, 0

    def floor_divide(self, x: SSAValue, divisor: int) -> SSAValue:
        b = self.builder
        if divisor.bit_count() == 1:
            return b.op("ashr", x, divisor.bit_length() - 1)
        sign = b.op("ashr", x, b.target.index_bits - 1)  # For a negative x, ~(~x / divisor).
        return b.op("xor", b.op("udiv", b.op("xor", x, sign), divisor), sign)

    def join(self, value: SSAValue | None, number: int) -> SSAValue:
        if value is None:
            return self.builder.constant(number, self.builder.word)
        return self.once(self.builder.op, "add", value, number) if number else value

    def terms(
        self, map_: AffineMapAttr, operands: Sequence[SSAValue]
    ) -> tuple[SSAValue | None, int]:
        require(len(map_.data.results) == 1, "an affine map must have one result here")
        count = map_.data.num_dims
        return self.split(map_.data.results[0], operands[:count], operands[count:])

    def apply(self, op: affine.ApplyOp, operands: list[SSAValue]) -> list[SSAValue]:
        return [self.join(*self.terms(op.map, operands))]

    def address(self, op: Access, dtype: str, operands: Sequence[SSAValue]) -> SSAValue:
        """A base that neighbouring accesses share, plus a constant for the instruction to hold."""
        buffer, *indices = operands
        index, number = self.terms(op.map, indices)
        base = buffer if index is None else self.once(self.element, buffer, index, dtype)
        return self.element(base, number, dtype)

    def element(self, base: SSAValue, index: SSAValue | int, dtype: str) -> SSAValue:
        return self.builder.offset(base, index, llvm_type("int8" if dtype == "bool" else dtype))

    def load(
        self, op: affine.LoadOp | affine.VectorLoadOp, operands: list[SSAValue]
    ) -> list[SSAValue]:
        b, dtype, type_ = self.builder, self.types.dtype(op.result), self.types.of(op.result)
        address = self.address(op, dtype, operands)
        if dtype == "bool":
            return [b.icmp("ne", b.load(address, like(type_, "int8")), 0)]
        return [b.load(address, type_)]

    def store(
        self, op: affine.StoreOp | affine.VectorStoreOp, operands: list[SSAValue]
    ) -> list[SSAValue]:
        value, dtype = operands[0], self.types.dtype(op.operands[0])
        if dtype == "bool":
            value = self.builder.cast("zext", value, like(value.type, "int8"))
        self.builder.store(value, self.address(op, dtype, operands[1:]))
        return []

    def prefetch(self, op: plan.PrefetchOp, operands: list[SSAValue]) -> list[SSAValue]:
        address = self.element(operands[0], operands[1], self.types.dtype(op.buffer))
        read, into_l2, data = (self.builder.constant(flag, i32) for flag in (0, 2, 1))
        self.builder.intrinsic("llvm.prefetch.p0", [address, read, into_l2, data], None)
        return []

    # Control flow

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, at its end, what was built inside a loop or a branch."""
        size = len(self.built)
        yield
        while len(self.built) > size:
            self.built.popitem()

    def check(self, _: plan.CheckOp, operands: list[SSAValue]) -> list[SSAValue]:
        (holds,) = operands
        if holds.type != i1:
            name = f"llvm.vector.reduce.and.{mangled(holds.type)}"
            (holds,) = self.builder.intrinsic(name, [holds], i1).results
        with self.builder.if_(self.builder.op("xor", holds, True)):
            self.builder.return_(1)
        return []

    def affine_for(self, op: affine.ForOp, _: list[SSAValue]) -> Sequence[SSAValue]:
        lower, upper, initial = (
            [self.values[operand] for operand in operands]
            for operands in (op.lowerBoundOperands, op.upperBoundOperands, op.inits)
        )
        begin = self.join(*self.terms(op.lowerBoundMap, lower))
        end = self.join(*self.terms(op.upperBoundMap, upper))
        step = self.builder.constant(op.step.value.data, self.builder.word)
        return self.loop(op, [begin, end, step, *initial])

    def loop(self, op: Operation, operands: list[SSAValue]) -> Sequence[SSAValue]:
        """A loop that tests at its foot, behind a guard that folds where the bounds are known."""
        b = self.builder
        begin, end, step, *initial = operands
        require(b.known.get(step, [1])[0] > 0, "a loop's step must be positive")
        types = [value.type for value in initial]
        body, after = Block(arg_types=[begin.type, *types]), Block(arg_types=types)
        if begin in b.known and end in b.known and b.known[begin][0] < b.known[end][0]:
            b.jump(body, begin, *initial)
        else:
            b.add(llvm.CondBrOp(b.icmp("slt", begin, end), body, [begin, *initial], after, initial))
        with self.scope():
            carried = self.convert(op.regions[0], b.start(body))
        index = b.emit("add", (body.args[0], step), begin.type, overflowFlags=_NO_SIGNED_WRAP)
        b.add(llvm.CondBrOp(b.icmp("slt", index, end), body, [index, *carried], after, carried))
        return b.start(after)

    def branch(self, op: scf.IfOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        b, arms = self.builder, (Block(), Block())
        after = Block(arg_types=[self.types.of(result) for result in op.results])
        fork = llvm.CondBrOp(operands[0], arms[0], (), arms[1], ())
        if plan.RARE in op.attributes:
            fork.attributes["branch_weights"] = _RARE_WEIGHTS
        b.add(fork)
        for arm, region in zip(arms, op.regions, strict=True):
            with self.scope():
                b.jump(after, *self.convert(region, b.start(arm)))
        return b.start(after)


def _is_read_only(buffer: SSAValue) -> bool:
    stores = affine.StoreOp, affine.VectorStoreOp
    return not any(isinstance(use.operation, stores) for use in buffer.uses)


_NO_SIGNED_WRAP = IntegerAttr(1, i32)
# LLVM gives registers to the deepest loops first, so a rare branch must outweigh several levels.
_RARE_WEIGHTS = DenseArrayBase.from_list(i32, [1, 2**30])
_HANDLERS: dict[type[Operation], Callable[..., Sequence[SSAValue]]] = {
    scalar.ConstantOp: KernelConverter.constant,
    scalar.PackOp: KernelConverter.pack,
    scalar.ShuffleOp: KernelConverter.shuffle,
    scalar.CallOp: KernelConverter.call,
    affine.ApplyOp: KernelConverter.apply,
    affine.LoadOp: KernelConverter.load,
    affine.VectorLoadOp: KernelConverter.load,
    affine.StoreOp: KernelConverter.store,
    affine.VectorStoreOp: KernelConverter.store,
    affine.ForOp: KernelConverter.affine_for,
    scf.ForOp: KernelConverter.loop,
    scf.IfOp: KernelConverter.branch,
    plan.CheckOp: KernelConverter.check,
    plan.PrefetchOp: KernelConverter.prefetch,
}
