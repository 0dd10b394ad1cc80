"""macOS: POSIX with Darwin's numbers, and `sysctlbyname` for the CPU."""

from collections.abc import Iterator

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from .posix import Posix


class MacOS(Posix):
    FINE_CLOCK, COARSE_CLOCK = 8, 9  # CLOCK_UPTIME_RAW and CLOCK_UPTIME_RAW_APPROX
    SIG_SETMASK = 3
    FAULT_SIGNALS = (4, 5, 10, 8, 11, 12)
    HAS_SMALL_STACKS = True  # 512 KiB

    def arm_features(self) -> Iterator[SSAValue]:
        target = self.b.target
        return map(self._reports, sorted(target.features & target.system.feature_keys.keys()))

    def saves_registers(self, feature: str) -> SSAValue | None:
        """A thread gets AVX-512's state at its first use of it, and XCR0 shows it only then."""
        return self._reports(feature) if feature in self.b.target.system.feature_keys else None

    def _reports(self, feature: str) -> SSAValue:
        """A name that this release does not know leaves the value at 0."""
        b, symbol = self.b, f"stepwell.sysctl.{feature}"
        b.module.text(symbol, str(b.target.system.feature_keys[feature]))
        value, size, no_bytes = b.stack(1), b.stack(1), b.constant(0, b.word)
        b.store(0, value)
        b.store(b.module.word_bytes, size)
        b.call("sysctlbyname", i32, b.address_of(symbol), value, size, b.null(), no_bytes)
        return b.icmp("ne", b.load(value, b.word), 0)
