"""The `scalar` dialect: arithmetic in the bodies of te, loop and affine, on scalars or vectors.

    %sum = scalar.add %a, %b : vector<8xf32>

The type after the colon is the result's. No primitive traps or is undefined for any operand. In te
and loop, those that have a `fault` stop the run: `loop-to-affine` puts a check before them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Data, Dialect, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from . import literal
from .building import make
from .element import DTYPES, FLOATS, INTEGERS, dtype_of, itemsize, lanes_of, value_type
from .operands import parse_any_operands

_WHOLE = (*INTEGERS, "index")
_NUMBERS = (*_WHOLE, *FLOATS)
_BITS = (*_WHOLE, "bool")
_ALL = (*DTYPES, "index")
# Each takes two int32 words as several integers of these types, the lowest first, and adds their
# products to its third operand. `loop-to-affine` turns them into instructions.
WORD_PRODUCTS = {
    "dot_i16": ("int16", "int16"),
    "dot_u8": ("uint8", "int8"),
    "dot_i8": ("int8", "int8"),
}


@dataclass(frozen=True)
class Primitive:
    """An operation on single values. All its operands have one type, but `select`'s first."""

    name: str
    arity: int
    dtypes: tuple[str, ...]
    result: Literal["same", "bool", "any"] = "same"

    def fault(self, dtype: str) -> str | None:
        """Which of `summary.FAULTS` the last operand may cause, if it has this type."""
        if self.name in ("div", "rem") and dtype in INTEGERS:
            return "division"
        return "nan" if self.name == "not_nan" else None

    def result_dtype(self, operands: Sequence[str], wanted: str | None = None) -> str:
        """Check the operands' types, and give the result's."""
        if len(operands) != self.arity:
            raise Error(f"{self.name} takes {self.arity} operands, not {len(operands)}")
        if self.name == "select":
            if operands[0] != "bool":
                raise Error(f"the condition must be bool, not {operands[0]}")
            operands = operands[1:]
        dtype = operands[0]
        if len(set(operands)) > 1:
            raise Error(f"{self.name} needs operands of one type, not {' and '.join(operands)}")
        if dtype not in self.dtypes:
            raise Error(f"{self.name} is not defined on {dtype}. Cast its operands first.")
        if self.result != "any":
            return "bool" if self.result == "bool" else dtype
        assert wanted is not None
        if self.name == "bitcast" and (wanted == "bool" or wanted not in self.dtypes):
            raise Error(f"there is no bitcast to {wanted}")
        return wanted


def _family(names: str, arity: int, dtypes: tuple[str, ...]) -> list[Primitive]:
    return [Primitive(name, arity, dtypes) for name in names.split()]


# Integers wrap. Integer `div` truncates, and `rem` takes the dividend's sign, as C's `fmod` does;
# the least integer divided by -1 is itself. `min` and `max` propagate NaN. `round` goes half to
# even. A shift by the width or more (the count is read as unsigned) shifts every bit out. `cast`
# from a float to an integer truncates and saturates, and NaN gives 0; `cast` to bool tests for
# non-zero. `fma` rounds once where the target can. `not_nan` gives its operand. So does
# `half_range`, whose operand must be from -64 to 64: nothing checks that.
PRIMITIVES = {
    primitive.name: primitive
    for primitive in (
        *_family("add sub mul div rem", 2, _NUMBERS),
        *_family("neg abs", 1, _NUMBERS),
        *_family("min max", 2, _ALL),
        *_family("fma", 3, FLOATS),
        *_family("pow", 2, FLOATS),
        *_family("not_nan sqrt floor ceil round exp expm1 log log1p erf", 1, FLOATS),
        *_family("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", 1, FLOATS),
        *_family("and or xor", 2, _BITS),
        *_family("not", 1, _BITS),
        *_family("shl shr", 2, INTEGERS),
        *_family("popcount half_range", 1, INTEGERS),
        *(Primitive(name, 3, ("int32",)) for name in WORD_PRODUCTS),
        *(Primitive(name, 2, _ALL, "bool") for name in ("eq", "ne", "lt", "le")),
        Primitive("select", 3, _ALL),
        Primitive("cast", 1, _ALL, "any"),
        Primitive("bitcast", 1, (*INTEGERS, *FLOATS), "any"),
    )
}


@lru_cache(maxsize=4096)
def _read_numbers(text: str, dtype: str) -> tuple[literal.Number, ...]:
    truths: dict[str, literal.Number] = {"true": True, "false": False}
    read = float if dtype in FLOATS else int
    words = text.split(", ") if text else []
    return tuple(literal.coerce(truths[w] if w in truths else read(w), dtype) for w in words)


@irdl_attr_definition
class NumbersAttr(Data[str]):
    """Numbers, held as text so that 0.0 and -0.0 differ and NaN equals itself."""

    name = "scalar.numbers"

    @classmethod
    def of(cls, values: Sequence[literal.Number], dtype: str = "int64") -> Self:
        return cls(", ".join(literal.spell(value, dtype) for value in values))

    def values(self, dtype: str = "int64") -> list[literal.Number]:
        return list(_read_numbers(self.data, dtype))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return cls.of(literal.parse_numbers(parser), "float64").data

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<[{self.data}]>")


class ScalarOp(IRDLOperation):
    """An op with one result and no side effect: `name <details> operands : result type`."""

    arguments = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def parse_details(cls, parser: Parser) -> dict[str, Attribute]:
        return {}

    def details(self) -> str:
        return ""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = cls.parse_details(parser)
        operands = parse_any_operands(parser)
        parser.parse_punctuation(":")
        types = [parser.parse_type()]
        return cls.create(operands=operands, result_types=types, properties=properties)

    def print(self, printer: Printer) -> None:
        printer.print_string(self.details() + " " * bool(self.operands))
        printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)

    def verify_(self) -> None:
        try:
            self.check()
        except Error as error:
            raise VerifyException(str(error)) from None

    def check(self) -> None:
        """Raise `Error` if the types do not fit."""


class PrimitiveOp(ScalarOp):
    """One of `PRIMITIVES`, applied lane by lane. `bitcast` alone may change the lane count."""

    PRIMITIVE: ClassVar[Primitive]

    @property
    def fault(self) -> str | None:
        """What may stop the run here. A constant divisor other than 0 never does."""
        last = self.operands[-1]
        fault = self.PRIMITIVE.fault(dtype_of(last.type))
        if fault == "division" and isinstance(last.owner, ConstantOp) and all(last.owner.values):
            return None
        return fault

    def check(self) -> None:
        dtype, lanes = dtype_of(self.result.type), lanes_of(self.result.type)
        given = [dtype_of(operand.type) for operand in self.operands]
        if (expected := self.PRIMITIVE.result_dtype(given, dtype)) != dtype:
            raise Error(f"the result must be {expected}, not {dtype}")
        if self.PRIMITIVE.name == "bitcast":
            source_lanes = lanes_of(self.operands[0].type) or 1
            if source_lanes * itemsize(given[0]) != (lanes or 1) * itemsize(dtype):
                raise Error("a bitcast must keep the number of bits")
        elif any(lanes_of(operand.type) != lanes for operand in self.operands):
            raise Error("the operands and the result must have the same number of lanes")


def _define(primitive: Primitive) -> type[PrimitiveOp]:
    class_name = f"{primitive.name.title()}Op"
    op = type(class_name, (PrimitiveOp,), {"name": f"scalar.{primitive.name}"})
    defined: type[PrimitiveOp] = irdl_op_definition(op)
    defined.PRIMITIVE = primitive
    return defined


OPS = {name: _define(primitive) for name, primitive in PRIMITIVES.items()}


def apply(name: str, operands: Sequence[SSAValue], dtype: str | None = None) -> PrimitiveOp:
    """Make a primitive's op. Only `cast` and `bitcast` need the result's `dtype`."""
    type_ = operands[-1].type
    lanes = lanes_of(type_)
    if name == "bitcast":
        assert dtype is not None
        count = (lanes or 1) * itemsize(dtype_of(type_)) // itemsize(dtype)
        type_ = value_type(dtype, None if count == 1 and lanes != 1 else count)
    elif name == "cast":
        assert dtype is not None
        type_ = value_type(dtype, lanes)
    elif PRIMITIVES[name].result == "bool":
        type_ = value_type("bool", lanes)
    return make(OPS[name], operands, type_)


@irdl_op_definition
class ConstantOp(ScalarOp):
    """`scalar.constant 0.5 : f32`. A vector takes one number for all lanes, or one for each."""

    name = "scalar.constant"
    numbers = prop_def(NumbersAttr)

    @classmethod
    def of(cls, value: literal.Number | Sequence[literal.Number], type_: Attribute) -> Self:
        dtype = dtype_of(type_)
        values = value if isinstance(value, Sequence) else [value]
        numbers = NumbersAttr.of([literal.coerce(v, dtype) for v in values], dtype)
        return make(cls, (), type_, numbers=numbers)

    @property
    def values(self) -> list[literal.Number]:
        return self.numbers.values(dtype_of(self.result.type))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values = literal.parse_numbers(parser)
        parser.parse_punctuation(":")
        return cls.of(values, parser.parse_type())

    def details(self) -> str:
        return f" [{self.numbers.data}]" if "," in self.numbers.data else f" {self.numbers.data}"

    def check(self) -> None:
        if self.operands or len(self.values) not in (1, lanes_of(self.result.type)):
            raise Error("a constant takes one number, or one for each lane")


@irdl_op_definition
class PackOp(ScalarOp):
    """A vector from scalars: one for all lanes, or one for each."""

    name = "scalar.pack"

    @classmethod
    def of(cls, values: Sequence[SSAValue], lanes: int) -> Self:
        type_ = value_type(dtype_of(values[0].type), lanes)
        return make(cls, values, type_)

    def check(self) -> None:
        lanes, type_ = lanes_of(self.result.type), value_type(dtype_of(self.result.type))
        fits = lanes is not None and len(self.operands) in (1, lanes)
        if not fits or any(operand.type != type_ for operand in self.operands):
            raise Error("pack takes one scalar, or one for each lane, of the vector's type")


@irdl_op_definition
class ShuffleOp(ScalarOp):
    """Lanes picked from one vector, or from two of one type laid end to end.

    `scalar.shuffle [0, 2] %v : vector<2xf32>`. Lane -1 may hold anything. With one lane, the result
    may be a scalar.
    """

    name = "scalar.shuffle"
    picks = prop_def(NumbersAttr)

    @classmethod
    def of(cls, vectors: Sequence[SSAValue], lanes: int | Sequence[int]) -> Self:
        picks, count = ([lanes], None) if isinstance(lanes, int) else (lanes, len(lanes))
        type_ = value_type(dtype_of(vectors[0].type), count)
        return make(cls, vectors, type_, picks=NumbersAttr.of(picks))

    @property
    def lanes(self) -> list[int]:
        return [int(lane) for lane in self.picks.values()]

    @classmethod
    def parse_details(cls, parser: Parser) -> dict[str, Attribute]:
        lanes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        return {"picks": NumbersAttr.of(lanes)}

    def details(self) -> str:
        return f" [{self.picks.data}]"

    def check(self) -> None:
        types = {operand.type for operand in self.operands}
        width = lanes_of(types.pop()) if len(types) == 1 else None
        if width is None or len(self.operands) > 2:
            raise Error("shuffle takes one vector, or two of one type")
        if not all(-1 <= lane < width * len(self.operands) for lane in self.lanes):
            raise Error("a picked lane is out of range")
        result = dtype_of(self.result.type), lanes_of(self.result.type) or 1
        if result != (dtype_of(self.operands[0].type), len(self.lanes)):
            raise Error("the result must have the operands' element type, and a lane for each pick")


@irdl_op_definition
class CallOp(ScalarOp):
    """A machine instruction, by the name of its LLVM intrinsic.

    With `in "source"` it is a C function, which takes a pointer to each operand. The result is what
    it leaves in the first.
    """

    name = "scalar.call"
    callee = prop_def(StringAttr)
    source = opt_prop_def(StringAttr)

    @classmethod
    def of(
        cls, callee: str, operands: Sequence[SSAValue], type_: Attribute, source: str | None = None
    ) -> Self:
        properties = {"callee": StringAttr(callee)}
        properties |= {} if source is None else {"source": StringAttr(source)}
        return cls.create(operands=operands, result_types=(type_,), properties=properties)

    @classmethod
    def parse_details(cls, parser: Parser) -> dict[str, Attribute]:
        properties: dict[str, Attribute] = {"callee": StringAttr(parser.parse_str_literal())}
        if parser.parse_optional_keyword("in"):
            properties["source"] = StringAttr(parser.parse_str_literal())
        return properties

    def details(self) -> str:
        return f" {self.callee}" + ("" if self.source is None else f" in {self.source}")

    def check(self) -> None:
        if self.source is not None and list(self.operand_types[:1]) != [self.result.type]:
            raise Error("a C function's result must have the type of its first operand")


_ALL_OPS: list[type[Operation]] = [*OPS.values(), ConstantOp, PackOp, ShuffleOp, CallOp]
Scalar = Dialect("scalar", _ALL_OPS, [NumbersAttr])
