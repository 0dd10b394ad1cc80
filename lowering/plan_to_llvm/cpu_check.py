"""Emitted code that asks whether this CPU has every feature of the target."""

from collections.abc import Iterator

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ...targets.features import SAVED_STATE, masks
from ..llvm_builder import Builder, ModuleBuilder
from .systems import services

IS_SUPPORTED = "stepwell.is_supported"
_REGISTERS = ("eax", "ebx", "ecx", "edx")
_OSXSAVE = 1 << 27


def add_cpu_check(module: ModuleBuilder) -> None:
    """Add `IS_SUPPORTED() -> 0 or 1`. It keeps a yes, as `cpuid` is slow in a virtual machine."""
    module.zeros("stepwell.cpu_fits", module.word_bytes)
    with module.function(IS_SUPPORTED, [], module.word) as b:
        answer = b.address_of("stepwell.cpu_fits")
        with b.if_(b.icmp("eq", b.load(answer, b.word, "monotonic"), 0)):
            is_x86 = module.target.architecture == "x86_64"
            for is_present in _x86_features(b) if is_x86 else services(b).arm_features():
                with b.if_(b.op("xor", is_present, True)):
                    b.return_(0)
            b.store_release(1, answer)
        b.return_(1)


def _x86_features(b: Builder) -> Iterator[SSAValue]:
    """Conditions that must all hold. The code of each runs only if those before it held."""
    for word, mask in masks(b.target).items():
        yield _has_bits(b, _cpuid(b, word), mask)
    for name, mask in SAVED_STATE.items():
        if not b.target.has(name):
            continue
        if (is_saved := services(b).saves_registers(name)) is not None:
            yield is_saved
        else:
            yield _has_bits(b, _cpuid(b, "1.0.ecx"), _OSXSAVE)
            yield _has_bits(b, _assembly(b, "xgetbv", "={ax},={dx},{cx}", 0)[0], mask)


def _has_bits(b: Builder, word: SSAValue, mask: int) -> SSAValue:
    return b.icmp("eq", b.op("and", word, mask), mask)


def _cpuid(b: Builder, word: str) -> SSAValue:
    leaf, subleaf, register = word.split(".")
    constraints = "={ax},={bx},={cx},={dx},{ax},{cx}"
    last_leaf = _assembly(b, "cpuid", constraints, 0, 0)[0]
    results = _assembly(b, "cpuid", constraints, int(leaf), int(subleaf))
    return b.select(b.icmp("uge", last_leaf, int(leaf)), results[_REGISTERS.index(register)], 0)


def _assembly(b: Builder, instruction: str, constraints: str, *inputs: int) -> list[SSAValue]:
    """One instruction that LLVM has no intrinsic for. Gives its 32-bit results."""
    count = constraints.count("=")
    operands = [b.constant(value, i32) for value in inputs]
    type_ = llvm.LLVMStructType.from_type_list([i32] * count)
    op = b.add(llvm.InlineAsmOp(instruction, constraints, operands, [type_], has_side_effects=True))
    return [b.member(op.results[0], number) for number in range(count)]
