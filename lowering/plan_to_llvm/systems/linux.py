"""Linux, with glibc or with musl. The numbers are the kernel's, the same on x86 and ARM."""

from collections.abc import Iterator

from xdsl.ir import SSAValue

from ....targets.features import AUXILIARY_KEYS, masks
from .posix import Posix


class Linux(Posix):
    FINE_CLOCK, COARSE_CLOCK = 1, 6  # CLOCK_MONOTONIC and CLOCK_MONOTONIC_COARSE
    SIG_SETMASK = 2
    FAULT_SIGNALS = (4, 5, 7, 8, 11, 31)
    HAS_SMALL_STACKS = False

    def arm_features(self) -> Iterator[SSAValue]:
        b = self.b
        for word, mask in masks(b.target).items():
            reported = b.call("getauxval", b.word, b.constant(AUXILIARY_KEYS[word], b.word))
            yield b.icmp("eq", b.op("and", reported, mask), mask)


class Musl(Linux):
    HAS_SMALL_STACKS = True  # 128 KiB
