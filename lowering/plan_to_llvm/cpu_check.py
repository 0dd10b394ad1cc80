"""Emitted code that asks whether this CPU has every feature of the target."""

from collections.abc import Iterator

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ...targets.features import SAVED_STATE, masks
from ..llvm_builder import POINTER, Builder, ModuleBuilder
from .systems import services

IS_SUPPORTED = "stepwell.is_supported"
_REGISTERS = ("eax", "ebx", "ecx", "edx")
_OSXSAVE = 1 << 27
# It takes those four registers from an array, and puts them back. The array is given as each of
# four arguments, so that it is in rcx under the calling rules of Windows and of the others.
_CPUID = "stepwell.cpuid"
_CPUID_CODE = (
    "4989c8"  # mov r8, rcx
    "4989d9"  # mov r9, rbx
    "418b00"  # mov eax, [r8]
    "418b4808"  # mov ecx, [r8 + 8]
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "4c89cb"  # mov rbx, r9
)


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
    b.module.machine_code(_CPUID, [POINTER] * 4, _CPUID_CODE)
    for word, mask in masks(b.target).items():
        yield _has_bits(b, _cpuid(b, word), mask)
    for name, mask in SAVED_STATE.items():
        if not b.target.has(name):
            continue
        if (is_saved := services(b).saves_registers(name)) is not None:
            yield is_saved
        else:
            yield _has_bits(b, _cpuid(b, "1.0.ecx"), _OSXSAVE)
            xcr0 = b.intrinsic("llvm.x86.xgetbv", [b.constant(0, i32)], i64).results[0]
            yield _has_bits(b, xcr0, mask)


def _has_bits(b: Builder, word: SSAValue, mask: int) -> SSAValue:
    return b.icmp("eq", b.op("and", word, mask), mask)


def _cpuid(b: Builder, word: str) -> SSAValue:
    leaf, subleaf, register = word.split(".")
    last_leaf = _register(b, 0, 0, "eax")
    value = _register(b, int(leaf), int(subleaf), register)
    return b.select(b.icmp("uge", last_leaf, int(leaf)), value, 0)


def _register(b: Builder, leaf: int, subleaf: int, name: str) -> SSAValue:
    array = b.stack(2)
    places = {each: b.offset(array, number, i32) for number, each in enumerate(_REGISTERS)}
    b.store(b.constant(leaf, i32), places["eax"])
    b.store(b.constant(subleaf, i32), places["ecx"])
    b.add(llvm.CallOp(_CPUID, *[array] * 4))
    return b.load(places[name], i32)
