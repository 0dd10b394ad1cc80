"""Emitted code that reads and sets a thread's float mode: its rounding, and flush-to-zero.

The C library's `fegetenv` and `fesetenv` also move the x87's state, which is slow.
"""

from xdsl.ir import SSAValue

from ..llvm_builder import Builder

_ARM_REGISTERS = {
    "aarch64": "llvm.aarch64.{}.fpcr",
    "arm": "llvm.arm.{}.fpscr",
    "cortex-m": "llvm.arm.{}.fpscr",
}


def save(b: Builder, word: SSAValue) -> None:
    """Write this thread's mode into the word at this address."""
    if register := _ARM_REGISTERS.get(b.target.architecture):
        b.store(b.intrinsic(register.format("get"), [], b.word).results[0], word)
    else:
        b.intrinsic("llvm.x86.sse.stmxcsr", [word], None)


def adopt(b: Builder, word: SSAValue) -> None:
    """Give this thread the mode that `save` wrote there."""
    if register := _ARM_REGISTERS.get(b.target.architecture):
        b.intrinsic(register.format("set"), [b.load(word, b.word)], None)
    else:
        b.intrinsic("llvm.x86.sse.ldmxcsr", [word], None)
