"""How a function of the C ABI checks what it is given, and what `allocate` gives it."""

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ...dialects.plan import ALIGNMENT
from ...runtime import abi
from ...runtime.summary import Summary
from ..llvm_builder import POINTER, Builder
from .cpu_check import IS_SUPPORTED


def refuse(b: Builder, condition: SSAValue, status: int = abi.BAD_ARGUMENT) -> None:
    with b.if_(condition):
        b.return_(b.constant(status, i32))


def pass_on(b: Builder, status: SSAValue) -> None:
    """Return it, unless it is 0."""
    with b.if_(b.icmp("ne", status, 0)):
        b.return_(status)


def is_null(b: Builder, pointer: SSAValue) -> SSAValue:
    return b.icmp("eq", b.cast("ptrtoint", pointer, b.word), 0)


def is_misaligned(b: Builder, pointer: SSAValue) -> SSAValue:
    return b.icmp("ne", b.op("and", b.cast("ptrtoint", pointer, b.word), ALIGNMENT - 1), 0)


def check_cpu(b: Builder) -> None:
    refuse(b, b.icmp("eq", b.call(IS_SUPPORTED, b.word), 0), abi.UNSUPPORTED_CPU)


def allocated(
    b: Builder, summary: Summary, allocator: SSAValue, context: SSAValue, size: SSAValue
) -> SSAValue:
    memory = b.call(allocator, POINTER, context, size)
    is_unfit = b.op("or", is_null(b, memory), is_misaligned(b, memory))
    refuse(b, is_unfit, abi.no_memory_status(summary))
    return memory
