"""The LLVM dialect, printed as LLVM IR.

xDSL has a converter, but it drops atomic orderings, linkage, alignment and function attributes,
and builds a second tree of objects on the way to the same text.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..dialects import llvm_extras as extras
from ..dialects.element import dtype_of, lanes_of
from ..dialects.literal import Number
from ..dialects.plan import ALIGNMENT
from ..errors import Error
from ..runtime.formats import FORMATS
from ..targets import Target

_FLOATS = {"f16": "half", "f32": "float", "f64": "double"}
_PREDICATES = [flag.value for flag in llvm.ICmpPredicateFlag]


def to_llvm_ir(module: ModuleOp, target: Target) -> str:
    is_export = any(isinstance(op, extras.WeightsOp) for op in module.ops)
    printer = _Printer(target, is_export)
    lines = [f'target triple = "{target.triple}"', *map(printer.symbol, module.ops)]
    return "\n".join([*lines, *printer.intrinsics.values(), ""])


def stored_bytes(weights: extras.WeightsOp) -> int:
    """Never 0, since a linker drops an empty section."""
    return max(weights.layout()[1], ALIGNMENT)


def _quoted(text: str | bytes) -> str:
    data = text.encode() if isinstance(text, str) else text
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % byte[0][0], data)
    return f'"{escaped.decode()}"'


def _symbol(name: str) -> str:
    return "@" + (name if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII) else _quoted(name))


def _number(value: Number) -> str:
    """LLVM spells a float of any width as the bits of a double."""
    return f"0x{struct.pack('>d', value).hex()}" if isinstance(value, float) else str(int(value))


class _Printer:
    def __init__(self, target: Target, is_export: bool) -> None:
        self.target, system = target, target.system
        own = system.function_attributes, system.export_attributes if is_export else ""
        self.attributes = " ".join(["nounwind", f'"tune-cpu"="{target.cpu}"', *filter(None, own)])
        self.intrinsics: dict[str, str] = {}
        self.types: dict[int, str] = {}  # By identity, since hashing an attribute is slow.
        self.names: dict[SSAValue, str] = {}
        self.labels: dict[Block, str] = {}
        self.edges: dict[Block, list[tuple[Block, Sequence[SSAValue]]]] = defaultdict(list)

    def type(self, type_: Attribute) -> str:
        if (text := self.types.get(id(type_))) is None:
            text = self.types[id(type_)] = self.spell_type(type_)
        return text

    def spell_type(self, type_: Attribute) -> str:
        match type_:
            case builtin.IntegerType():
                return f"i{type_.width.data}"
            case builtin.VectorType():
                return f"<{lanes_of(type_)} x {self.type(type_.element_type)}>"
            case llvm.LLVMPointerType():
                return "ptr"
            case llvm.LLVMVoidType():
                return "void"
            case llvm.LLVMArrayType():
                return f"[{type_.size.data} x {self.type(type_.type)}]"
            case llvm.LLVMStructType():
                return "{" + ", ".join(map(self.type, type_.types)) + "}"
        if type_.name not in _FLOATS:
            raise Error(f"{type_} is not a type of LLVM. Lower the module to the llvm stage first.")
        return _FLOATS[type_.name]

    def typed(self, values: Iterable[SSAValue]) -> str:
        return ", ".join([f"{self.type(value.type)} {self.names[value]}" for value in values])

    def returned(self, op: Operation) -> str:
        return self.type(op.results[0].type) if op.results else "void"

    # Symbols

    def symbol(self, op: Operation) -> str:
        match op:
            case llvm.FuncOp():
                return self.function(op)
            case llvm.GlobalOp():
                kind = (
                    f"{op.linkage.linkage.data} {'global' if op.constant is None else 'constant'}"
                )
                value = "zeroinitializer"
                if isinstance(op.value, StringAttr | builtin.BytesAttr):  # Beyond ASCII, bytes.
                    value = f"c{_quoted(op.value.data)}"
                if op.constant is not None:
                    value += self.section(", ", ".rodata", op.sym_name.data)
                value += f", align {op.alignment.value.data}" if op.alignment else ""
                return f"{_symbol(op.sym_name.data)} = {kind} {self.type(op.global_type)} {value}"
            case extras.TableOp():
                word = f"i{self.target.index_bits}"
                words = ", ".join(
                    f"{word} {entry.value.data}"
                    if isinstance(entry, IntegerAttr)
                    else f"{word} ptrtoint (ptr {_symbol(entry.root_reference.data)} to {word})"
                    for entry in op.words
                )
                type_ = f"[{len(op.words)} x {word}]"
                value = f"[{words}]{self.section(', ', '.rodata', op.sym_name.data)}"
                return f"{_symbol(op.sym_name.data)} = internal constant {type_} {value}"
            case extras.WeightsOp():
                object_format = FORMATS[self.target.system.object_format]
                section, size = object_format.reservation(stored_bytes(op))
                section = ".rodata" * self.target.system.has_section_for_each_symbol + section
                return (
                    f"{_symbol(op.sym_name.data)} = internal constant [{size} x i8] "
                    f'zeroinitializer, section "{section}", align {ALIGNMENT}'
                )
        raise Error(f"{op.name} is left. Lower the module to the llvm stage first.")

    def section(self, separator: str, kind: str, symbol: str) -> str:
        is_own = self.target.system.has_section_for_each_symbol
        return f"{separator}section {_quoted(f'{kind}.{symbol}')}" if is_own else ""

    def function(self, op: llvm.FuncOp) -> str:
        head = f"{self.type(op.function_type.output)} {_symbol(op.sym_name.data)}"
        blocks = list(op.body.blocks)
        if not blocks:
            return f"declare {head}({', '.join(map(self.type, op.function_type.inputs))}) nounwind"
        self.name_values(blocks)
        unaliased = {
            i for i, marks in enumerate(op.arg_attrs or ()) if "llvm.noalias" in marks.data
        }
        arguments = ", ".join(
            f"{self.type(value.type)}{' noalias' * (i in unaliased)} {self.names[value]}"
            for i, value in enumerate(blocks[0].args)
        )
        attributes = self.attributes
        if isinstance(features := op.attributes.get(extras.FEATURES), StringAttr):
            attributes += f' "target-features"={_quoted(features.data)}'
        attributes += self.section(" ", ".text", op.sym_name.data)
        if isinstance(prologue := op.attributes.get(extras.PROLOGUE), StringAttr):
            code = bytes.fromhex(prologue.data)
            attributes += f" prologue [{len(code)} x i8] c{_quoted(code)}"
        bodies = [list(self.instructions(block)) for block in blocks]
        lines = [f"\ndefine {op.linkage.linkage.data} {head}({arguments}) {attributes} {{"]
        for block, body in zip(blocks, bodies, strict=True):
            lines += f"{self.labels[block]}:", *(() if block is blocks[0] else self.phis(block))
            lines += body
        return "\n".join([*lines, "}"])

    def name_values(self, blocks: Sequence[Block]) -> None:
        """Number a function's values. A constant has no instruction, and is its own name."""
        names = self.names = {}
        self.labels = {block: f"b{i}" for i, block in enumerate(blocks)}
        for block in blocks:
            for argument in block.args:
                names[argument] = f"%v{len(names)}"
            for op in block.ops:
                if op.results:
                    spell = _CONSTANTS.get(type(op))
                    names[op.results[0]] = spell(self, op) if spell else f"%v{len(names)}"

    def instructions(self, block: Block) -> Iterable[str]:
        for op in block.ops:
            if spell := _INSTRUCTIONS.get(op.name):
                result = f"{self.names[op.results[0]]} = " if op.results else ""
                yield f"  {result}{spell(self, op)}"
            elif isinstance(op, extras.CompareExchangeOp):
                name = self.names[op.replaced]
                yield f"  {name}.pair = cmpxchg {self.typed(op.operands)} acq_rel acquire"
                yield f"  {name} = extractvalue {{{self.type(op.value.type)}, i1}} {name}.pair, 1"
            elif type(op) not in _CONSTANTS:
                raise Error(f"{op.name} cannot be printed as LLVM IR. Lower it first.")

    def phis(self, block: Block) -> Iterable[str]:
        for i, argument in enumerate(block.args):
            pairs = ", ".join(
                f"[{self.names[values[i]]}, %{self.labels[source]}]"
                for source, values in self.edges[block]
            )
            yield f"  {self.names[argument]} = phi {self.type(argument.type)} {pairs}"

    # Instructions

    def constant(self, op: extras.ConstantOp) -> str:
        type_ = op.result.type
        numbers = [_number(value) for value in op.numbers.values(dtype_of(type_))]
        if not isinstance(type_, builtin.VectorType):
            return numbers[0]
        lanes = [f"{self.type(type_.element_type)} {number}" for number in numbers]
        return f"splat ({lanes[0]})" if len(lanes) == 1 else f"<{', '.join(lanes)}>"

    def binary(self, op: Operation, detail: str = "") -> str:
        left, right = op.operands
        flags = op.properties.get("overflowFlags")
        if isinstance(flags, IntegerAttr) and flags.value.data & 1:
            detail = " nsw"
        return f"{_mnemonic(op)}{detail} {self.typed((left,))}, {self.names[right]}"

    def plain(self, op: Operation) -> str:
        return f"{_mnemonic(op)} {self.typed(op.operands)}"

    def cast(self, op: Operation) -> str:
        return f"{self.plain(op)} to {self.returned(op)}"

    def shuffle(self, op: llvm.ShuffleVectorOp) -> str:
        lanes = [f"i32 {'poison' if lane < 0 else lane}" for lane in op.mask.get_values()]
        return f"{self.plain(op)}, <{len(lanes)} x i32> <{', '.join(lanes)}>"

    def address(self, op: llvm.GEPOp) -> str:
        given = iter(op.operands[1:])
        indices = ", ".join(
            self.typed((next(given),)) if index == llvm.GEP_USE_SSA_VAL else f"i32 {index}"
            for index in op.rawConstantIndices.get_values()
        )
        return f"getelementptr {self.type(op.elem_type)}, {self.typed(op.operands[:1])}, {indices}"

    def load(self, op: llvm.LoadOp) -> str:
        text = f"{self.returned(op)}, {self.typed(op.operands)}"
        if ordering := op.ordering.value.data:
            text = f"atomic {text} {llvm.ATOMIC_ORDERING_KEYWORDS[ordering]}"
        return f"load {text}{_alignment(op)}"

    def store_release(self, op: extras.StoreReleaseOp) -> str:
        size = int(self.type(op.value.type)[1:]) // 8
        return f"store atomic {self.typed(op.operands)} release, align {size}"

    def call(self, op: llvm.CallOp) -> str:
        operands = list(op.operands)
        callee = (
            _symbol(op.callee.root_reference.data) if op.callee else self.names[operands.pop(0)]
        )
        return f"call {self.returned(op)} {callee}({self.typed(operands)})"

    def intrinsic(self, op: llvm.CallIntrinsicOp) -> str:
        head = f"{self.returned(op)} {_symbol(op.intrin.data)}"
        if head not in self.intrinsics:
            types = ", ".join(self.type(operand.type) for operand in op.operands)
            self.intrinsics[head] = f"declare {head}({types})"
        return f"call {head}({self.typed(op.operands)})"

    def edge(self, op: Operation, block: Block, values: Sequence[SSAValue]) -> str:
        assert op.parent is not None
        self.edges[block].append((op.parent, values))
        return f"label %{self.labels[block]}"

    def branch(self, op: llvm.CondBrOp) -> str:
        then = self.edge(op, op.then_block, op.then_arguments)
        otherwise = self.edge(op, op.else_block, op.else_arguments)
        text = f"br {self.typed((op.cond,))}, {then}, {otherwise}"
        if isinstance(weights := op.attributes.get("branch_weights"), builtin.DenseArrayBase):
            numbers = ", ".join(f"i32 {weight}" for weight in weights.get_values())
            text += f', !prof !{{!"branch_weights", {numbers}}}'
        return text


def _mnemonic(op: Operation) -> str:
    return op.name.partition(".")[2]


def _alignment(op: llvm.LoadOp | llvm.StoreOp | llvm.AllocaOp) -> str:
    return f", align {op.alignment.value.data if op.alignment else 1}"


Spelling = Callable[[_Printer, Any], str]
_CONSTANTS: dict[type[Operation], Spelling] = {
    extras.ConstantOp: _Printer.constant,
    llvm.ConstantOp: lambda _, op: _number(op.value.value.data),
    llvm.AddressOfOp: lambda _, op: _symbol(op.global_name.root_reference.data),
    extras.AddressOfOp: lambda _, op: _symbol(op.global_name.root_reference.data),
    llvm.ZeroOp: lambda _, op: "zeroinitializer",
}
_BINARY = "add sub mul sdiv udiv srem urem shl lshr ashr and or xor fadd fsub fmul fdiv"
_CASTS = "trunc zext sext fpext fptrunc sitofp bitcast ptrtoint"
_INSTRUCTIONS: dict[str, Spelling] = {
    **{f"llvm.{name}": _Printer.binary for name in _BINARY.split()},
    **{f"llvm.{name}": _Printer.cast for name in _CASTS.split()},
    **{f"llvmx.{name}": _Printer.cast for name in ("fptosi", "fptoui", "uitofp")},
    **{f"llvm.{name}": _Printer.plain for name in ("fneg", "insertelement", "unreachable")},
    **{f"llvmx.{name}": _Printer.plain for name in ("select", "extractelement")},
    "llvm.icmp": lambda p, op: p.binary(op, f" {_PREDICATES[op.predicate.value.data]}"),
    "llvmx.fcmp": lambda p, op: p.binary(op, f" {op.predicate.data}"),
    "llvm.shufflevector": _Printer.shuffle,
    "llvm.extractvalue": lambda p, op: f"{p.plain(op)}, {op.position.get_values()[0]}",
    "llvm.getelementptr": _Printer.address,
    "llvm.alloca": lambda p, op: (
        f"alloca {p.type(op.elem_type)}, {p.typed(op.operands)}{_alignment(op)}"
    ),
    "llvm.load": _Printer.load,
    "llvm.store": lambda p, op: p.plain(op) + _alignment(op),
    "llvmx.store_release": _Printer.store_release,
    "llvm.call": _Printer.call,
    "llvm.call_intrinsic": _Printer.intrinsic,
    "llvm.br": lambda p, op: f"br {p.edge(op, op.successor, op.arguments)}",
    "llvm.cond_br": _Printer.branch,
    "llvm.return": lambda p, op: f"ret {p.typed(op.operands) or 'void'}",
}
