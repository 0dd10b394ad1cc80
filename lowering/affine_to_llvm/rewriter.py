"""What the patterns of `affine-to-llvm` share: types, and index arithmetic that is built once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xdsl.dialects import affine, func, scf
from xdsl.dialects.builtin import AffineMapAttr, MemRefType
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from ...dialects.accesses import Access
from ...dialects.element import dtype_of, lanes_of
from ...errors import require
from ..conversion import Pattern, Rewriter
from ..llvm_builder import POINTER, Builder, ModuleBuilder
from .primitives import llvm_type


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


class LLVMRewriter(Rewriter[SSAValue]):
    """`builder` appends to the kernel's twin in the LLVM dialect."""

    terminators = affine.YieldOp, scf.YieldOp, func.ReturnOp
    builder: Builder

    def __init__(
        self, patterns: Iterable[Pattern[Any]], kernel: Operation, module: ModuleBuilder
    ) -> None:
        super().__init__(patterns, kernel)
        self.module, self.types = module, Types(module)
        # Index and address arithmetic that was built in a block that dominates the current one.
        self.built: dict[tuple[object, ...], SSAValue] = {}
        # Room on the stack for each operand of a C function, by its position and type.
        self.slots: dict[tuple[int, Attribute], SSAValue] = {}
        self.unproven: set[str] = set()

    def convert_region(self, region: Region, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """Convert it in line, and give what it yields. What it built is then forgotten."""
        if not region.blocks:
            return []
        require(len(region.blocks) == 1, "a region must be a single block")
        size = len(self.built)
        yielded = self.convert_block(region.block, arguments)
        while len(self.built) > size:
            self.built.popitem()
        return yielded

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
        """An affine map on values of the affine stage, as `split` gives it."""
        require(len(map_.data.results) == 1, "an affine map must have one result here")
        values, count = [self.values[operand] for operand in operands], map_.data.num_dims
        return self.split(map_.data.results[0], values[:count], values[count:])

    def address(self, access: Access) -> SSAValue:
        """A base that neighbouring accesses share, plus a constant for the instruction to hold."""
        base, dtype = self.values[access.buffer], self.types.dtype(access.buffer)
        index, number = self.terms(access.map, access.indices)
        if index is not None:
            base = self.once(self.element, base, index, dtype)
        return self.element(base, number, dtype)

    def element(self, base: SSAValue, index: SSAValue | int, dtype: str) -> SSAValue:
        return self.builder.offset(base, index, llvm_type("int8" if dtype == "bool" else dtype))
