"""The code that measures a call: it runs a program's steps, and compares its ports' shapes."""

from collections.abc import Callable

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, SSAValue

from ...limits import size_limit
from ...runtime import abi
from ...runtime.table import Head, Port
from ..launch_table import Step
from ..llvm_builder import POINTER, Builder, ModuleBuilder, Operand
from ..size_program import Operation


def add_measure(
    module: ModuleBuilder, linkage: str = "internal", *, has_steps: bool = True
) -> None:
    """Add `MEASURE(program, copy, inputs, outputs)`, which gives a status.

    The tensors are those of the C ABI, and it writes the outputs' shapes. A program that has no
    steps is its own copy.
    """
    with module.function(abi.MEASURE, [POINTER] * 4, i32, linkage=linkage) as b:
        program, copy, inputs, outputs = b.arguments
        if has_steps:
            length = copy_table(b, program, copy)
            with b.range(0, b.read(program, Head.STEP_COUNT)) as number:
                step = b.field(program, b.op("add", length, b.op("mul", number, len(Step))))
                place = [b.read(copy, b.read(step, at)) for at in (Step.LEFT, Step.RIGHT)]
                run_step(b, step, copy, Operation.AXIS, lambda: extent(b, inputs, *place), i32)
        input_count = b.read(copy, Head.INPUT_COUNT)
        with b.range(0, input_count) as number:
            record = port(b, copy, number)
            with b.range(0, b.read(record, Port.RANK)) as axis:
                given = b.load(extent(b, inputs, number, axis), i64)
                with b.if_(b.icmp("ne", given, _wanted(b, copy, record, axis))):
                    first = b.op(
                        "add", b.read(copy, Head.LAUNCH_COUNT), abi.FIRST_LAUNCH_STATUS + 2
                    )
                    b.return_(b.cast("trunc", b.op("add", first, number), i32))
        write_shapes(b, copy, outputs)
        b.return_(b.constant(0, i32))


def copy_table(b: Builder, program: SSAValue, copy: SSAValue) -> SSAValue:
    """Gives the copy's length."""
    length = b.read(program, Head.FIRST_STEP)
    with b.range(0, length) as position:
        b.store(b.read(program, position), b.field(copy, position))
    b.store(program, b.field(copy, Head.ORIGINAL))
    return length


def write_shapes(b: Builder, table: SSAValue, outputs: SSAValue) -> None:
    with b.range(0, b.read(table, Head.OUTPUT_COUNT)) as number:
        record = port(b, table, b.op("add", b.read(table, Head.INPUT_COUNT), number))
        with b.range(0, b.read(record, Port.RANK)) as axis:
            b.store(_wanted(b, table, record, axis), extent(b, outputs, number, axis))


def port(b: Builder, program: SSAValue, number: SSAValue) -> SSAValue:
    """The record of an input or, after those, of an output."""
    first = b.read(program, Head.FIRST_PORT)
    return b.field(program, b.op("add", first, b.op("mul", number, len(Port))))


def tensor(b: Builder, tensors: SSAValue, number: SSAValue) -> SSAValue:
    """The address of a tensor, which is that of its pointer."""
    return b.offset(tensors, b.op("mul", number, abi.TENSOR_FIELDS), i64)


def extent(b: Builder, tensors: SSAValue, number: SSAValue, axis: SSAValue) -> SSAValue:
    return b.offset(tensor(b, tensors, number), b.op("add", axis, 1), i64)


def _wanted(b: Builder, program: SSAValue, record: SSAValue, axis: SSAValue) -> SSAValue:
    position = b.op("add", b.read(record, Port.FIRST_EXTENT), axis)
    return b.cast("sext", b.read(program, position), i64)


def run_step(
    b: Builder,
    step: SSAValue,
    copy: SSAValue,
    reading: Operation,
    address: Callable[[], SSAValue],
    status_type: Attribute,
) -> None:
    """A step of arithmetic, or one that is `reading` an extent from an address."""
    left, right = (b.read(copy, b.read(step, at)) for at in (Step.LEFT, Step.RIGHT))
    code, result = b.read(step, Step.OPERATION), b.field(copy, b.read(step, Step.RESULT))
    limit = size_limit(b.target.index_bits)

    def fail_if(condition: SSAValue) -> None:
        status = b.read(step, Step.STATUS)
        with b.if_(b.op("and", condition, b.icmp("ne", status, 0))):
            b.return_(b.cast("trunc", status, status_type))

    def within(value: SSAValue, low: Operand, high: Operand) -> SSAValue:
        clamped = b.math("smin", b.math("smax", value, low), high)
        fail_if(b.icmp("ne", clamped, value))
        return clamped

    def read() -> SSAValue:
        return b.cast("trunc", within(b.load(address(), i64), 0, limit), b.word)

    def add() -> SSAValue:
        low = b.op("sub", -limit, b.math("smin", right, 0))
        return b.op("add", within(left, low, b.op("sub", limit, b.math("smax", right, 0))), right)

    def multiply() -> SSAValue:
        magnitude = b.math("smax", right, b.op("sub", 0, right))
        most = b.op("udiv", limit, b.math("smax", magnitude, 1))
        return b.op("mul", within(left, b.op("sub", 0, most), most), right)

    def floordiv() -> SSAValue:
        sign = b.op("ashr", left, b.target.index_bits - 1)  # floor(a / b) is ~(~a / b), for a < 0.
        quotient = b.op("udiv", b.op("xor", left, sign), b.math("smax", right, 1))
        return b.select(b.icmp("sgt", right, 0), b.op("xor", quotient, sign), 0)

    def check() -> SSAValue:
        fail_if(b.icmp("slt", left, right))
        return left

    operations = {
        reading: read,
        Operation.ADD: add,
        Operation.MULTIPLY: multiply,
        Operation.FLOORDIV: floordiv,
        Operation.MIN: lambda: b.math("smin", left, right),
        Operation.MAX: lambda: b.math("smax", left, right),
        Operation.BROADCAST: lambda: b.select(b.icmp("eq", left, 1), right, left),
        Operation.CHECK: check,
    }
    for operation, compute in operations.items():
        with b.if_(b.icmp("eq", code, operation)):
            b.store(compute(), result)
