"""Emitted code that asks whether this CPU has every feature of the target."""

from collections import defaultdict

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ...targets.features import AUXILIARY_KEYS, FEATURES, SAVED_STATE
from ..llvm_builder import Builder, ModuleBuilder

IS_SUPPORTED = "stepwell.is_supported"
_REGISTERS = ("eax", "ebx", "ecx", "edx")
_OSXSAVE = 1 << 27


def add_cpu_check(module: ModuleBuilder) -> None:
    """Add `IS_SUPPORTED() -> 0 or 1`. It keeps a yes, as `cpuid` is slow in a virtual machine."""
    target = module.target
    masks: dict[str, int] = defaultdict(int)
    for name in sorted(target.features):
        feature = FEATURES[target.architecture][name]
        masks[feature.word] |= 1 << feature.bit
    module.zeros("stepwell.cpu_fits", module.word_bytes)
    with module.function(IS_SUPPORTED, [], module.word) as b:
        answer = b.address_of("stepwell.cpu_fits")
        with b.if_(b.icmp("eq", b.load(answer, b.word, "monotonic"), 0)):
            for word, mask in masks.items():
                _require_bits(b, _reported(b, word), mask)
            for name, mask in SAVED_STATE.items():
                if target.has(name):
                    _require_bits(b, _reported(b, "1.0.ecx"), _OSXSAVE)
                    _require_bits(b, _assembly(b, "xgetbv", "={ax},={dx},{cx}", 0)[0], mask)
            b.store_release(1, answer)
        b.return_(1)


def _require_bits(b: Builder, word: SSAValue, mask: int) -> None:
    with b.if_(b.icmp("ne", b.op("and", word, mask), mask)):
        b.return_(0)


def _reported(b: Builder, word: str) -> SSAValue:
    if word in AUXILIARY_KEYS:
        return b.call("getauxval", b.word, b.constant(AUXILIARY_KEYS[word], b.word))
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
