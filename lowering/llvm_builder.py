"""Builds functions of the LLVM dialect, with structured control flow.

Where a value is wanted, a Python number stands for a constant of the other operand's type.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    IntAttr,
    IntegerAttr,
    IntegerType,
    StringAttr,
    SymbolRefAttr,
    VectorType,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ..dialects import llvm_extras
from ..dialects.building import make
from ..dialects.element import FLOATS, dtype_of, itemsize, lanes_of, value_type
from ..dialects.literal import Number
from ..errors import require
from ..targets import Target

Operand = SSAValue | Number
POINTER = llvm.LLVMPointerType()
ORDERINGS = {"plain": 0, "monotonic": 2, "acquire": 4}

# Each instruction by its name in LLVM IR.
_OPS = {
    op.name.partition(".")[2]: op
    for op in (*llvm.LLVM.operations, *llvm_extras.LLVMExtras.operations)
}
_PREDICATES = {flag.value: IntegerAttr(i, i64) for i, flag in enumerate(llvm.ICmpPredicateFlag)}
_ZERO = IntegerAttr(0, i32)


@lru_cache(maxsize=4096)
def _integers(*values: int) -> DenseArrayBase:
    return DenseArrayBase.from_list(i32, values)


@lru_cache(maxsize=4096)
def _integer(value: int, type_: IntegerType = i64) -> Attribute:
    return IntegerAttr(value, type_)


def _bytes(count: int) -> Attribute:
    return llvm.LLVMArrayType(IntAttr(count), i8)


def like(type_: Attribute, dtype: str) -> Attribute:
    """A type with these lanes, and other elements."""
    return value_type(dtype, lanes_of(type_))


def mangled(type_: Attribute) -> str:
    """A type as it is spelled in an intrinsic's name: `v8f32`."""
    if isinstance(type_, VectorType):
        return f"v{lanes_of(type_)}{mangled(type_.element_type)}"
    return f"i{type_.width.data}" if isinstance(type_, IntegerType) else type_.name


class ModuleBuilder:
    """Collects functions and globals, and declares the outside functions that they call."""

    def __init__(self, target: Target) -> None:
        require(target.architecture != "c", "target c is printed as C, and has no LLVM stage")
        self.target = target
        self.word = value_type(f"int{target.index_bits}")
        self.word_bytes = target.index_bits // 8
        self.symbols: dict[str, Operation] = {}

    def add(self, name: str, op: Operation) -> None:
        require(name not in self.symbols, f"two symbols are named {name}. Rename one.")
        self.symbols[name] = op

    @contextmanager
    def function(
        self,
        name: str,
        arguments: Sequence[Attribute],
        result: Attribute | None = None,
        *,
        linkage: str = "internal",
        **properties: Attribute,
    ) -> Iterator["Builder"]:
        builder = Builder(self, arguments)
        yield builder
        builder.entry.add_op(llvm.BrOp(builder.region.blocks[1]))
        if not builder.has_ended:
            builder.add(llvm.ReturnOp() if result is None else llvm.UnreachableOp())
        type_ = llvm.LLVMFunctionType(arguments, result)
        function = llvm.FuncOp(name, type_, llvm.LinkageAttr(linkage), body=builder.region)
        function.properties.update(properties)
        self.add(name, function)

    def machine_code(self, name: str, arguments: Sequence[Attribute], digits: str) -> None:
        """A function of a few instructions, in hex, for which LLVM has no intrinsic.

        Inline assembly would not do: llvmlite has an assembler only for the CPU that it runs on.
        """
        with self.function(name, arguments):
            pass
        self.symbols[name].attributes[llvm_extras.PROLOGUE] = StringAttr(digits)

    def declare(self, name: str, arguments: Sequence[Attribute], result: Attribute | None) -> None:
        if name not in self.symbols:
            type_ = llvm.LLVMFunctionType(arguments, result)
            self.add(name, llvm.FuncOp(name, type_, llvm.LinkageAttr("external")))

    def zeros(self, name: str, size: int) -> None:
        """A writable global of `size` bytes, on cache lines of its own where there are threads."""
        alignment = 8 if self.target.is_microcontroller else 128
        self.add(name, llvm.GlobalOp(_bytes(size), name, "internal", alignment=alignment))

    def common(self, name: str) -> None:
        """A public word, which gives way to any other definition of its name."""
        self.add(name, llvm.GlobalOp(self.word, name, "common"))

    def text(self, name: str, text: str) -> None:
        """A C string."""
        type_, value = _bytes(len(text.encode()) + 1), StringAttr(text + "\0")
        self.add(name, llvm.GlobalOp(type_, name, "internal", constant=True, value=value))

    def table(self, name: str, words: Sequence[int | str]) -> None:
        """A read-only array of words. A string stands for the address of that symbol."""
        entries = [SymbolRefAttr(w) if isinstance(w, str) else IntegerAttr(w, i64) for w in words]
        properties = {"sym_name": StringAttr(name), "words": ArrayAttr(entries)}
        self.add(name, llvm_extras.TableOp.create(properties=properties))


class Builder:
    """Appends instructions to one function. Constants and stack slots go in its entry block."""

    def __init__(self, module: ModuleBuilder, arguments: Sequence[Attribute]) -> None:
        self.module, self.target, self.word = module, module.target, module.word
        self.entry, self.block = Block(arg_types=arguments), Block()
        self.region = Region([self.entry, self.block])
        self.arguments: Sequence[SSAValue] = self.entry.args
        self.known: dict[SSAValue, Sequence[Number]] = {}
        self._constants: dict[tuple[object, ...], SSAValue] = {}

    def add(self, op: Operation) -> Operation:
        self.block.add_op(op)
        return op

    def emit(
        self, name: str, operands: Sequence[SSAValue], type_: Attribute, **properties: Attribute
    ) -> SSAValue:
        self.block.add_op(op := make(_OPS[name], operands, type_, **properties))
        return op.results[0]

    # Values

    def constant(self, value: Number | Sequence[Number], type_: Attribute) -> SSAValue:
        """One number for all lanes, or one for each. Integers wrap to the type."""
        values = value if isinstance(value, Sequence) else [value]
        key = repr(values), dtype_of(type_), lanes_of(type_)  # By text, so 0.0 and -0.0 differ.
        if (result := self._constants.get(key)) is None:
            dtype = dtype_of(type_)
            if dtype == "bool":
                values = [bool(value) for value in values]
            elif dtype not in FLOATS:
                half = 1 << 8 * itemsize(dtype) - 1
                values = [(int(value) + half) % (2 * half) - half for value in values]
            op: Operation
            if isinstance(type_, IntegerType):
                op = make(llvm.ConstantOp, (), type_, value=_integer(int(values[0]), type_))
            else:
                op = llvm_extras.ConstantOp.of(values, type_)
            self.entry.add_op(op)
            result = self._constants[key] = op.results[0]
            self.known[result] = values
        return result

    def value(self, operand: Operand, type_: Attribute) -> SSAValue:
        return operand if isinstance(operand, SSAValue) else self.constant(operand, type_)

    def _alike(self, *operands: Operand) -> list[SSAValue]:
        type_ = next((x.type for x in operands if isinstance(x, SSAValue)), self.word)
        return [self.value(operand, type_) for operand in operands]

    def op(self, name: str, *operands: Operand) -> SSAValue:
        """An instruction whose operands and result have one type."""
        values = self._alike(*operands)
        return self.emit(name, values, values[0].type)

    def cast(self, name: str, value: SSAValue, type_: Attribute) -> SSAValue:
        return value if value.type == type_ else self.emit(name, (value,), type_)

    def icmp(self, predicate: str, left: Operand, right: Operand) -> SSAValue:
        values = self._alike(left, right)
        type_ = like(values[0].type, "bool")
        return self.emit("icmp", values, type_, predicate=_PREDICATES[predicate])

    def fcmp(self, predicate: str, left: Operand, right: Operand) -> SSAValue:
        values = self._alike(left, right)
        type_ = like(values[0].type, "bool")
        return self.emit("fcmp", values, type_, predicate=StringAttr(predicate))

    def select(self, condition: SSAValue, if_true: Operand, if_false: Operand) -> SSAValue:
        values = self._alike(if_true, if_false)
        return self.emit("select", (condition, *values), values[0].type)

    def extract(self, vector: SSAValue, lane: int) -> SSAValue:
        position = self.constant(lane, i32)
        return self.emit("extractelement", (vector, position), value_type(dtype_of(vector.type)))

    def pack(self, values: Sequence[SSAValue], type_: Attribute) -> SSAValue:
        """A vector from one scalar for all lanes, or one for each."""
        if all(value in self.known for value in values):
            return self.constant([self.known[value][0] for value in values], type_)
        vector = self.constant(0, type_)
        for lane, value in enumerate(values):
            vector = self.emit("insertelement", (vector, value, self.constant(lane, i32)), type_)
        lanes = lanes_of(type_) or 1
        return vector if len(values) == lanes else self.shuffle(vector, vector, [0] * lanes)

    def shuffle(self, first: SSAValue, second: SSAValue, lanes: Sequence[int]) -> SSAValue:
        type_ = value_type(dtype_of(first.type), len(lanes))
        return self.emit("shufflevector", (first, second), type_, mask=_integers(*lanes))

    def member(self, structure: SSAValue, number: int) -> SSAValue:
        assert isinstance(structure.type, llvm.LLVMStructType)
        type_, position = structure.type.types.data[number], DenseArrayBase.from_list(i64, [number])
        return self.emit("extractvalue", [structure], type_, position=position)

    # Calls

    def intrinsic(
        self, name: str, operands: Sequence[SSAValue], type_: Attribute | None
    ) -> Operation:
        """Call an intrinsic by its whole name."""
        sizes, intrin = _integers(len(operands), 0), StringAttr(name)
        return self.add(
            make(llvm.CallIntrinsicOp, operands, type_, intrin=intrin, operandSegmentSizes=sizes)
        )

    def math(self, name: str, *operands: Operand) -> SSAValue:
        """Call an intrinsic that is overloaded on the type of its first operand and its result."""
        values = self._alike(*operands)
        type_ = values[0].type
        return self.intrinsic(f"llvm.{name}.{mangled(type_)}", values, type_).results[0]

    def call(self, callee: str | SSAValue, type_: Attribute, *operands: SSAValue) -> SSAValue:
        """Call a function of this module, one of the C library, or a pointer."""
        if isinstance(callee, str):
            self.module.declare(callee, [operand.type for operand in operands], type_)
            return self.add(llvm.CallOp(callee, *operands, return_type=type_)).results[0]
        sizes = _integers(len(operands) + 1, 0)
        return self.emit("call", (callee, *operands), type_, operandSegmentSizes=sizes)

    # Memory

    def address_of(self, symbol: str) -> SSAValue:
        is_ours = isinstance(self.module.symbols.get(symbol), llvm_extras.TableOp)
        name = "addressof" if is_ours else "mlir.addressof"
        return self.emit(name, (), POINTER, global_name=SymbolRefAttr(symbol))

    def null(self) -> SSAValue:
        return self.emit("mlir.zero", (), POINTER)

    def offset(self, base: SSAValue, count: SSAValue | int, element: Attribute = i8) -> SSAValue:
        """The address `count` elements on. It may be out of bounds."""
        operands: tuple[SSAValue, ...] = (base,)
        if isinstance(count, int) and abs(count) < 2**31:
            if count == 0:
                return base
            indices = _integers(count)
        else:
            operands = base, self.value(count, self.word)
            indices = _integers(llvm.GEP_USE_SSA_VAL)
        properties = {"elem_type": element, "noWrapFlags": _ZERO, "rawConstantIndices": indices}
        return self.emit("getelementptr", operands, POINTER, **properties)

    def field(self, record: SSAValue, index: SSAValue | int) -> SSAValue:
        """The address of one of a record's words."""
        return self.offset(record, index if isinstance(index, SSAValue) else int(index), self.word)

    def read(
        self, record: SSAValue, index: SSAValue | int, type_: Attribute | None = None
    ) -> SSAValue:
        """A field's value: a word, unless `type_` says that it is a pointer."""
        return self.load(self.field(record, index), type_ or self.word)

    def _alignment(self, type_: Attribute) -> Attribute:
        """Only that of an element: left to itself, LLVM assumes a whole vector's."""
        return _integer(self.module.word_bytes if type_ is POINTER else itemsize(dtype_of(type_)))

    def load(self, address: SSAValue, type_: Attribute, ordering: str = "plain") -> SSAValue:
        alignment, order = self._alignment(type_), _integer(ORDERINGS[ordering])
        return self.emit("load", (address,), type_, alignment=alignment, ordering=order)

    def store(self, value: Operand, address: SSAValue) -> None:
        stored = self.value(value, self.word)
        self.add(
            make(llvm.StoreOp, (stored, address), None, alignment=self._alignment(stored.type))
        )

    def store_release(self, value: Operand, address: SSAValue) -> None:
        operands = self.value(value, self.word), address
        self.add(llvm_extras.StoreReleaseOp.create(operands=operands))

    def compare_exchange(self, address: SSAValue, expected: Operand, value: Operand) -> SSAValue:
        return self.emit("cmpxchg", (address, *self._alike(expected, value)), i1)

    def stack(self, words: SSAValue | int, alignment: int = 0) -> SSAValue:
        """Words of the stack, until the function returns."""
        alignment = alignment or self.module.word_bytes
        op = llvm.AllocaOp(self.value(words, self.word), self.word, alignment)
        (self.entry if isinstance(words, int) else self.block).add_op(op)
        return op.results[0]

    # Control flow

    @property
    def has_ended(self) -> bool:
        ends = llvm.ReturnOp, llvm.BrOp, llvm.CondBrOp
        return isinstance(self.block.last_op, ends)

    def start(self, block: Block) -> Sequence[SSAValue]:
        """Go on in this block, and give its arguments."""
        self.region.add_block(block)
        self.block = block
        return block.args

    def jump(self, block: Block, *values: SSAValue) -> None:
        if not self.has_ended:
            self.add(make(llvm.BrOp, values, None)).successors = (block,)

    def fork(
        self,
        condition: SSAValue,
        then: Block,
        given: Sequence[SSAValue],
        otherwise: Block,
        others: Sequence[SSAValue],
    ) -> Operation:
        """Branch to one of two blocks, each with its arguments."""
        sizes = _integers(1, len(given), len(others))
        op = make(llvm.CondBrOp, (condition, *given, *others), None, operandSegmentSizes=sizes)
        op.successors = then, otherwise
        return self.add(op)

    def return_(self, value: Operand) -> None:
        """Return a value; a Python number is a word."""
        self.add(llvm.ReturnOp(self.value(value, self.word)))

    @contextmanager
    def if_(self, condition: SSAValue) -> Iterator[None]:
        then, after = Block(), Block()
        self.fork(condition, then, (), after, ())
        self.start(then)
        yield
        self.jump(after)
        self.start(after)

    @contextmanager
    def forever(self) -> Iterator[Block]:
        """Repeat until the body returns, or jumps to the block that this gives."""
        body, after = Block(), Block()
        self.jump(body)
        self.start(body)
        yield after
        self.jump(body)
        self.start(after)

    @contextmanager
    def range(self, begin: Operand, end: Operand) -> Iterator[SSAValue]:
        first, limit = self._alike(begin, end)
        body, after = Block(arg_types=[first.type]), Block()
        self.fork(self.icmp("slt", first, limit), body, [first], after, ())
        (index,) = self.start(body)
        yield index
        following = self.op("add", index, 1)
        self.fork(self.icmp("slt", following, limit), body, [following], after, ())
        self.start(after)
