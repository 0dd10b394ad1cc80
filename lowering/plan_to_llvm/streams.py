"""The C ABI's streams, in LLVM. `backends/c/streams.py` has the same in C."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ...limits import size_limit
from ...runtime import abi
from ...runtime.summary import Summary
from ...runtime.table import Port
from .. import carry_table
from ..carry_table import Carry
from ..llvm_builder import POINTER, Builder, ModuleBuilder, Operand
from . import systems
from .arguments import allocated, check_cpu, is_null, pass_on, refuse
from .measuring import extent, port, tensor

# `CALL` takes the arguments of `call`, and then a stream or null.
CALL, PLACE = "stepwell.call", "stepwell.place"
_TABLE, _BYTES, _MOVE = "stepwell.carried", "stepwell.bytes", "stepwell.move"
_RESERVE, _COPIES = "stepwell.reserve", "stepwell.copies"
_TENSOR_BYTES = 8 * abi.TENSOR_FIELDS


class _Memory(IntEnum):
    """A stream is a tensor for each value, then one of these for each, then an `_Allocator`."""

    SPARE = 0
    BYTES = 1
    SPARE_BYTES = 2


class _Allocator(IntEnum):
    FUNCTION = 0
    CONTEXT = 1


@dataclass(frozen=True)
class _Value:
    """The addresses of a carried value's record, and of its parts of a stream."""

    b: Builder
    record: SSAValue
    tensor: SSAValue
    memory: SSAValue

    def __getitem__(self, field: Carry) -> SSAValue:
        return self.b.read(self.record, field)

    def among(self, tensors: SSAValue, field: Carry) -> SSAValue:
        return tensor(self.b, tensors, self[field])

    def bytes(self, shaped: SSAValue, block: Operand) -> SSAValue:
        return self.b.call(
            _BYTES, self.b.word, self.record, shaped, self.b.value(block, self.b.word)
        )

    def move(self, plain: SSAValue, *, is_inward: bool) -> None:
        data, inward = self.b.load(plain, POINTER), self.b.constant(is_inward, self.b.word)
        self.b.call(_MOVE, i32, self.record, self.tensor, data, inward)

    def reserve_spare(self, allocator: SSAValue, size: SSAValue) -> SSAValue:
        b = self.b
        spare, room = (b.field(self.memory, at) for at in (_Memory.SPARE, _Memory.SPARE_BYTES))
        pass_on(b, b.call(_RESERVE, i32, allocator, spare, room, size, b.constant(0, b.word)))
        return b.load(spare, POINTER)


def _memories(b: Builder, summary: Summary, stream: SSAValue) -> SSAValue:
    return b.offset(stream, len(summary.carried) * _TENSOR_BYTES)


def _allocator(b: Builder, summary: Summary, stream: SSAValue) -> SSAValue:
    return b.field(_memories(b, summary, stream), len(summary.carried) * len(_Memory))


@contextmanager
def _each(b: Builder, summary: Summary, stream: SSAValue) -> Iterator[_Value]:
    with b.range(0, len(summary.carried)) as number:
        record = b.field(b.address_of(_TABLE), b.op("mul", number, carry_table.RECORD_WORDS))
        memory = b.field(_memories(b, summary, stream), b.op("mul", number, len(_Memory)))
        yield _Value(b, record, tensor(b, stream, number), memory)


def _copy(b: Builder, to: SSAValue, source: SSAValue, size: Operand) -> None:
    systems.services(b).move(to, source, b.value(size, b.word))


def _extent(b: Builder, shaped: SSAValue, axis: SSAValue) -> SSAValue:
    return b.load(extent(b, shaped, b.constant(0, b.word), axis), i64)


def _require_started(b: Builder, summary: Summary, stream: SSAValue) -> None:
    refuse(b, is_null(b, stream))
    refuse(b, is_null(b, b.read(_allocator(b, summary, stream), _Allocator.FUNCTION, POINTER)))


def add_placing(module: ModuleBuilder, summary: Summary) -> None:
    """Add `PLACE(stream, table, outputs, pointers)`, which gives a status.

    It points a measured call at the memory for its carried outputs.
    """
    module.table(_TABLE, [word for row in carry_table.records(summary) for word in row])
    _add_bytes(module)
    _add_reserve(module, summary)
    with module.function(PLACE, [POINTER] * 4, i32) as b:
        stream, table, outputs, pointers = b.arguments
        allocator = _allocator(b, summary, stream)
        with _each(b, summary, stream) as value:
            number = b.op("add", value[Carry.OUTPUT], len(summary.inputs))
            size = value.bytes(value.among(outputs, Carry.OUTPUT), value[Carry.BLOCK])
            is_early = b.icmp("eq", b.read(port(b, table, number), Port.SLOT), 0)
            with b.if_(b.op("and", is_early, b.icmp("slt", value[Carry.AXIS], 0))):
                b.store(value.reserve_spare(allocator, size), b.field(pointers, number))
            with b.if_(b.icmp("sge", value[Carry.AXIS], 0)):
                room = b.field(value.memory, _Memory.BYTES)
                kept = value.bytes(value.tensor, value[Carry.BLOCK])
                pass_on(b, b.call(_RESERVE, i32, allocator, value.tensor, room, size, kept))
                result = b.field(pointers, number)
                b.store(b.load(value.tensor, POINTER), result)
                # A call that does not lengthen a store overwrites it, and may fail. It gets a copy.
                ends = value.tensor, value.among(outputs, Carry.OUTPUT)
                is_as_long = b.icmp("eq", *(_extent(b, end, value[Carry.AXIS]) for end in ends))
                with b.if_(b.op("and", is_as_long, b.icmp("sgt", kept, 0))):
                    b.store(spare := value.reserve_spare(allocator, kept), result)
                    _copy(b, spare, b.load(value.tensor, POINTER), kept)
                b.store(b.load(result, POINTER), b.field(pointers, value[Carry.INPUT]))
        b.return_(b.constant(0, i32))


def _add_bytes(module: ModuleBuilder) -> None:
    """bytes(record, tensor, block): with the appended axis in whole blocks, or -1 if too many."""
    limit = size_limit(module.target.index_bits)
    with module.function(_BYTES, [POINTER, POINTER, module.word], module.word) as b:
        (record, shaped, block), total = b.arguments, b.stack(1)
        b.store(b.read(record, Carry.ITEM_BYTES), total)
        with b.range(0, b.read(record, Carry.RANK)) as axis:
            with b.if_(b.icmp("ugt", given := _extent(b, shaped, axis), limit)):
                b.return_(-1)
            unit = b.select(b.icmp("eq", axis, b.read(record, Carry.AXIS)), block, 1)
            padded = b.op("add", b.cast("trunc", given, b.word), b.op("sub", unit, 1))
            count = b.op("sub", padded, b.op("urem", padded, unit))
            most = b.op("udiv", limit, b.math("umax", count, 1))
            with b.if_(b.icmp("ugt", b.load(total, b.word), most)):
                b.return_(-1)
            b.store(b.op("mul", b.load(total, b.word), count), total)
        b.return_(b.load(total, b.word))


def _add_reserve(module: ModuleBuilder, summary: Summary) -> None:
    """reserve(allocator, &memory, &room, bytes, kept): a status. The first `kept` bytes stay."""
    half = size_limit(module.target.index_bits) // 2
    with module.function(_RESERVE, [*[POINTER] * 3, module.word, module.word], i32) as b:
        allocator, memory, room, wanted, kept = b.arguments
        refuse(b, b.icmp("slt", wanted, 0), abi.no_memory_status(summary))
        with b.if_(b.icmp("sgt", wanted, held := b.load(room, b.word))):
            size = b.math("smax", wanted, b.op("mul", b.math("smin", held, half), 2))
            function, context = (b.read(allocator, field, POINTER) for field in _Allocator)
            larger = allocated(b, summary, function, context, size)
            with b.if_(b.icmp("sgt", kept, 0)):
                _copy(b, larger, b.load(memory, POINTER), kept)
            b.store(larger, memory)
            b.store(size, room)
        b.return_(b.constant(0, i32))


def add_streams(module: ModuleBuilder, summary: Summary, name: str) -> None:
    """Add the functions of streams, and `call`. `CALL` must be there already."""
    _add_move(module)
    _add_start(module, summary, name)
    _add_run(module, summary, name)
    _add_copies(module, summary)
    with module.function(f"{name}_stream_state", [POINTER] * 4, i32, linkage="external") as b:
        b.return_(b.call(_COPIES, i32, *b.arguments, b.constant(Carry.INPUT, b.word)))
    with module.function(f"{name}_call", [*[POINTER] * 4, i32], i32, linkage="external") as b:
        if not any(each.store for each in summary.carried):
            b.return_(b.call(CALL, i32, *b.arguments, b.null()))
            return
        # The kernels take an appended value only in its store.
        inputs, outputs, *allocator, _ = b.arguments
        words = _TENSOR_BYTES // module.word_bytes + len(_Memory)
        stream = b.stack(len(summary.carried) * words + len(_Allocator), 8)
        pass_on(b, b.call(f"{name}_stream_start", i32, stream, inputs, *allocator))
        pass_on(b, b.call(f"{name}_stream_run", i32, stream, *b.arguments))
        field = b.constant(Carry.OUTPUT, b.word)
        b.return_(b.call(_COPIES, i32, stream, outputs, *allocator, field))


def _add_move(module: ModuleBuilder) -> None:
    """move(record, stored tensor, row-major data, is_inward), for a value that is not empty."""
    with module.function(_MOVE, [*[POINTER] * 3, module.word], i32) as b:
        record, stored, plain, direction = b.arguments
        item, appended, block = (
            b.read(record, f) for f in (Carry.ITEM_BYTES, Carry.AXIS, Carry.BLOCK)
        )
        products = b.stack(3)
        for position, first in enumerate(list[Operand]([1, 1, item])):
            b.store(first, b.field(products, position))
        with b.range(0, b.read(record, Carry.RANK)) as axis:
            side = b.math("smin", b.math("smax", b.op("sub", axis, appended), -1), 1)
            product = b.field(products, b.op("add", side, 1))
            given = b.cast("trunc", _extent(b, stored, axis), b.word)
            b.store(b.op("mul", b.load(product, b.word), given), product)
        outer, length, inner = (b.read(products, position) for position in range(3))
        run = b.select(b.icmp("eq", block, 1), inner, b.op("mul", b.read(record, Carry.RUN), item))
        runs, is_inward = b.op("udiv", inner, run), b.icmp("ne", direction, 0)

        def element(base: SSAValue, first: SSAValue, *rest: tuple[SSAValue, SSAValue]) -> SSAValue:
            """Each of the other indices comes after its extent."""
            for count, index in rest:
                first = b.op("add", b.op("mul", first, count), index)
            return b.offset(base, b.op("mul", first, run))

        with b.range(0, outer) as o, b.range(0, length) as t:
            whole, rest = b.op("udiv", t, block), b.op("urem", t, block)
            with b.range(0, runs) as r:
                at = element(b.load(stored, POINTER), whole, (outer, o), (runs, r), (block, rest))
                row = element(plain, o, (length, t), (runs, r))
                _copy(b, b.select(is_inward, at, row), b.select(is_inward, row, at), run)
        b.return_(b.constant(0, i32))


def _add_start(module: ModuleBuilder, summary: Summary, name: str) -> None:
    with module.function(f"{name}_stream_start", [POINTER] * 4, i32, linkage="external") as b:
        stream, initial, function, context = b.arguments
        check_cpu(b)
        refuse(b, is_null(b, stream))
        allocator = _allocator(b, summary, stream)
        b.store(b.null(), b.field(allocator, _Allocator.FUNCTION))
        refuse(b, b.op("or", is_null(b, initial), is_null(b, function)))
        with _each(b, summary, stream) as value:
            first = value.among(initial, Carry.INPUT)
            size = value.bytes(first, value[Carry.BLOCK])
            status = b.op("add", value[Carry.INPUT], abi.first_input_status(summary))
            with b.range(0, value[Carry.RANK]) as axis:
                wanted = b.read(value.record, b.op("add", axis, Carry.EXTENTS))
                differs = b.icmp("ne", b.cast("sext", wanted, i64), _extent(b, first, axis))
                with b.if_(b.op("and", b.icmp("sge", wanted, 0), differs)):
                    b.return_(b.cast("trunc", status, i32))
            with b.if_(b.icmp("slt", size, 0)):
                b.return_(b.cast("trunc", status, i32))
            _copy(b, value.tensor, first, _TENSOR_BYTES)
            b.store(b.null(), value.tensor)
            for field in _Memory:
                b.store(size if field is _Memory.BYTES else 0, b.field(value.memory, field))
            with b.if_(b.icmp("sgt", size, 0)):
                refuse(b, is_null(b, b.load(first, POINTER)))
                b.store(allocated(b, summary, function, context, size), value.tensor)
                value.move(first, is_inward=True)
        b.store(function, b.field(allocator, _Allocator.FUNCTION))
        b.store(context, b.field(allocator, _Allocator.CONTEXT))
        b.return_(b.constant(0, i32))


def _add_run(module: ModuleBuilder, summary: Summary, name: str) -> None:
    input_bytes = len(summary.inputs) * _TENSOR_BYTES
    with module.function(f"{name}_stream_run", [*[POINTER] * 5, i32], i32, linkage="external") as b:
        stream, inputs, outputs, *rest = b.arguments
        _require_started(b, summary, stream)
        refuse(b, is_null(b, inputs))
        _copy(b, given := b.stack(input_bytes // module.word_bytes, 8), inputs, input_bytes)
        with _each(b, summary, stream) as value:
            _copy(b, value.among(given, Carry.INPUT), value.tensor, _TENSOR_BYTES)
        pass_on(b, b.call(CALL, i32, given, outputs, *rest, stream))

        # An output whose shape the data decides is in the call's own memory.
        with _each(b, summary, stream) as value:
            result = value.among(outputs, Carry.OUTPUT)
            is_elsewhere = b.icmp("ne", b.load(result, b.word), b.read(value.memory, _Memory.SPARE))
            with b.if_(b.op("and", is_elsewhere, b.icmp("slt", value[Carry.AXIS], 0))):
                size = value.bytes(result, 1)
                spare = value.reserve_spare(_allocator(b, summary, stream), size)
                with b.if_(b.icmp("sgt", size, 0)):
                    _copy(b, spare, b.load(result, POINTER), size)
        with _each(b, summary, stream) as value:
            result = value.among(outputs, Carry.OUTPUT)
            _copy(b, b.offset(value.tensor, 8), b.offset(result, 8), _TENSOR_BYTES - 8)
            has_moved = b.icmp("ne", b.load(result, b.word), b.load(value.tensor, b.word))
            b.store(b.null(), result)
            with b.if_(b.op("or", has_moved, b.icmp("slt", value[Carry.AXIS], 0))):
                spare, room, spare_room = (b.field(value.memory, field) for field in _Memory)
                _swap(b, value.tensor, spare)
                _swap(b, room, spare_room)
        b.return_(b.constant(0, i32))


def _swap(b: Builder, left: SSAValue, right: SSAValue) -> None:
    held = b.load(left, b.word)
    b.store(b.load(right, b.word), left)
    b.store(held, right)


def _add_copies(module: ModuleBuilder, summary: Summary) -> None:
    """copies(stream, tensors, allocate, context, field): each at the number in that field."""
    with module.function(_COPIES, [*[POINTER] * 4, module.word], i32) as b:
        stream, tensors, function, context, field = b.arguments
        _require_started(b, summary, stream)
        refuse(b, b.op("or", is_null(b, tensors), is_null(b, function)))
        with _each(b, summary, stream) as value:
            copy = tensor(b, tensors, b.read(value.record, field))
            _copy(b, copy, value.tensor, _TENSOR_BYTES)
            b.store(b.null(), copy)
            with b.if_(b.icmp("sgt", size := value.bytes(value.tensor, 1), 0)):
                b.store(allocated(b, summary, function, context, size), copy)
                value.move(copy, is_inward=False)
        b.return_(b.constant(0, i32))
