"""No operating system: one thread, no clock, and of the C library only `memcpy` and `memset`."""

from collections.abc import Iterator

from xdsl.dialects.builtin import i8, i64
from xdsl.ir import SSAValue

from ...llvm_builder import POINTER
from .services import Services

_TIME = "stepwell.time"


class BareMetal(Services):
    def nanoseconds(self, is_coarse: bool) -> SSAValue:
        """Each reading is a second later, so a run that may be interrupted looks at every step."""
        b = self.b
        if _TIME not in b.module.symbols:
            b.module.zeros(_TIME, 8)
        b.store(time := b.op("add", b.load(b.address_of(_TIME), i64), 10**9), b.address_of(_TIME))
        return time

    def arm_features(self) -> Iterator[SSAValue]:
        """None, since only privileged code may ask."""
        return iter(())

    def move(self, to: SSAValue, source: SSAValue, size: SSAValue) -> None:
        b = self.b
        rise = b.op("sub", *(b.cast("ptrtoint", each, b.word) for each in (to, source)))
        is_rising = b.icmp("ult", rise, size)
        overlaps = b.op("or", is_rising, b.icmp("ult", b.op("sub", 0, rise), size))
        with b.if_(b.op("xor", overlaps, True)):
            b.call("memcpy", POINTER, to, source, size)
        with b.if_(overlaps), b.range(0, size) as count:
            at = b.select(is_rising, b.op("sub", b.op("sub", size, 1), count), count)
            b.store(b.load(b.offset(source, at), i8), b.offset(to, at))
