"""The `llvmx` dialect: the parts of LLVM IR that upstream's `llvm` dialect lacks or misprints."""

import math
from collections.abc import Sequence
from typing import Self

from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import ArrayAttr, StringAttr, SymbolNameConstraint
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.traits import SymbolOpInterface

from ..errors import require
from . import literal
from .array import ConstantAttr
from .building import make
from .element import FLOATS, INTEGERS, dtype_of, itemsize, lanes_of
from .plan import aligned
from .scalar import NumbersAttr, ScalarOp

# On an `llvm.func`: CPU features in place of the target's. Upstream's property does not print.
FEATURES = "llvmx.features"
# On an `llvm.func`: machine code, in hex digits, that runs before its body.
PROLOGUE = "llvmx.prologue"


@irdl_op_definition
class ConstantOp(ScalarOp):
    """A float or a vector. Upstream's constants lose `-inf` and `-0.0` when they print."""

    name = "llvmx.constant"
    numbers = prop_def(NumbersAttr)

    @classmethod
    def of(cls, values: Sequence[literal.Number], type_: Attribute) -> Self:
        dtype = dtype_of(type_)
        numbers = NumbersAttr.of([literal.coerce(value, dtype) for value in values], dtype)
        return make(cls, (), type_, numbers=numbers)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values = literal.parse_numbers(parser)
        parser.parse_punctuation(":")
        return cls.of(values, parser.parse_type())

    def details(self) -> str:
        return f" [{self.numbers.data}]"

    def check(self) -> None:
        count = self.numbers.data.count(",") + 1
        fits = not self.operands and count in (1, lanes_of(self.result.type))
        require(fits, "a constant takes one number, or one for each lane")


def _check_lanes(op: ScalarOp, arity: int) -> None:
    require(len(op.operands) == arity, f"{op.name} takes {arity} operands")
    lanes = {lanes_of(value.type) for value in (*op.operands, op.result)}
    require(len(lanes) == 1, "the operands and the result must have the same number of lanes")


def _check_cast(op: ScalarOp, sources: Sequence[str], results: Sequence[str]) -> None:
    _check_lanes(op, 1)
    source, result = dtype_of(op.operands[0].type), dtype_of(op.result.type)
    require(source in sources and result in results, f"{op.name} cannot make {result} of {source}")


@irdl_op_definition
class FPToSIOp(ScalarOp):
    name = "llvmx.fptosi"

    def check(self) -> None:
        _check_cast(self, FLOATS, INTEGERS)


@irdl_op_definition
class FPToUIOp(ScalarOp):
    name = "llvmx.fptoui"

    def check(self) -> None:
        _check_cast(self, FLOATS, INTEGERS)


@irdl_op_definition
class UIToFPOp(ScalarOp):
    name = "llvmx.uitofp"

    def check(self) -> None:
        _check_cast(self, ("bool", *INTEGERS), FLOATS)


@irdl_op_definition
class FCmpOp(ScalarOp):
    """`llvmx.fcmp olt %a, %b : vector<8xi1>`. Upstream's takes no vectors."""

    name = "llvmx.fcmp"
    predicate = prop_def(StringAttr)

    @classmethod
    def parse_details(cls, parser: Parser) -> dict[str, Attribute]:
        return {"predicate": StringAttr(parser.parse_identifier())}

    def details(self) -> str:
        return f" {self.predicate.data}"

    def check(self) -> None:
        _check_lanes(self, 2)
        known = [flag.value for flag in llvm.FCmpPredicateFlag]
        require(self.predicate.data in known, f"{self.predicate.data} is not a predicate of fcmp")


@irdl_op_definition
class SelectOp(ScalarOp):
    """A choice in each lane. Upstream's takes no vector of conditions."""

    name = "llvmx.select"

    def check(self) -> None:
        _check_lanes(self, 3)
        condition, *choices = self.operands
        fits = all(choice.type == self.result.type for choice in choices)
        require(fits and dtype_of(condition.type) == "bool", "select takes i1, and two of a type")


@irdl_op_definition
class ExtractElementOp(ScalarOp):
    name = "llvmx.extractelement"

    def check(self) -> None:
        fits = len(self.operands) == 2 and lanes_of(self.operands[0].type)
        require(fits, "extractelement takes a vector and a position")


@irdl_op_definition
class StoreReleaseOp(IRDLOperation):
    """An atomic store. A thread that acquires the value sees all that was written before it."""

    name = "llvmx.store_release"
    value = operand_def(builtin.IntegerType)
    address = operand_def(llvm.LLVMPointerType())
    assembly_format = "$value `,` $address attr-dict `:` type($value)"


@irdl_op_definition
class CompareExchangeOp(IRDLOperation):
    """Atomically replace `expected` by `value`, and acquire. The result says whether it did."""

    name = "llvmx.cmpxchg"
    address = operand_def(llvm.LLVMPointerType())
    expected = operand_def(builtin.IntegerType)
    value = operand_def(builtin.IntegerType)
    replaced = result_def(builtin.i1)
    assembly_format = (
        "$address `,` $expected `,` $value attr-dict `:` type($expected) `,` type($value)"
    )


@irdl_op_definition
class TableOp(IRDLOperation):
    """A read-only array of pointer-wide words: integers, and the addresses of symbols."""

    name = "llvmx.table"
    sym_name = prop_def(SymbolNameConstraint())
    words = prop_def(ArrayAttr[builtin.IntegerAttr | builtin.SymbolRefAttr])
    traits = traits_def(SymbolOpInterface())
    assembly_format = "$sym_name $words attr-dict"


@irdl_op_definition
class WeightsOp(IRDLOperation):
    """Read-only arrays, end to end and each aligned.

    LLVM sees only a stub, since it is slow on large constants. The values go into its object file.
    """

    name = "llvmx.weights"
    sym_name = prop_def(SymbolNameConstraint())
    arrays = prop_def(ArrayAttr[ConstantAttr])
    traits = traits_def(SymbolOpInterface())
    assembly_format = "$sym_name $arrays attr-dict"

    def layout(self) -> tuple[list[int], int]:
        """The offset of each array, and the size of the whole, in bytes."""
        offsets, size = [], 0
        for array in self.arrays:
            offsets.append(size)
            size += aligned(math.prod(array.data.shape) * itemsize(array.data.dtype))
        return offsets, size


@irdl_op_definition
class AddressOfOp(IRDLOperation):
    """The address of a table. Upstream's takes only its own globals."""

    name = "llvmx.addressof"
    global_name = prop_def(builtin.SymbolRefAttr)
    result = result_def(llvm.LLVMPointerType())
    assembly_format = "$global_name attr-dict"


LLVMExtras = Dialect(
    "llvmx",
    [
        ConstantOp,
        FPToSIOp,
        FPToUIOp,
        UIToFPOp,
        FCmpOp,
        SelectOp,
        ExtractElementOp,
        StoreReleaseOp,
        CompareExchangeOp,
        TableOp,
        WeightsOp,
        AddressOfOp,
    ],
)
