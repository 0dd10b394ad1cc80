"""Windows: threads, slim locks and clocks, all from kernel32.dll.

Here a function that gives nothing is called as if it gave a number, which is never read.
"""

from collections.abc import Iterator

from xdsl.dialects.builtin import i8, i32, i64
from xdsl.ir import SSAValue

from ...llvm_builder import POINTER, ModuleBuilder
from .services import STACK_BYTES, Threads

_INFINITE = 0xFFFFFFFF
_STACK_SIZE_IS_A_RESERVATION = 0x10000
# Reads each page of the `rax` bytes below the caller's stack, top first, and keeps all registers.
_PROBE_CODE = (
    "51"  # push rcx
    "488d8c2410f0ffff"  # lea rcx, [rsp + 16 - 4096]: the next page
    "48f7d8"  # neg rax
    "488d440410"  # lea rax, [rsp + 16 + rax]: the lowest byte
    "eb0a"  # jmp compare
    "f60100"  # again: test byte [rcx], 0
    "4881e900100000"  # sub rcx, 4096
    "4839c1"  # compare: cmp rcx, rax
    "77f1"  # ja again
    "f60000"  # test byte [rax], 0
    "48f7d8"  # neg rax
    "488d440410"  # lea rax, [rsp + 16 + rax]: the size, as it was
    "59"  # pop rcx
)


class Windows(Threads):
    @staticmethod
    def add_support(module: ModuleBuilder) -> None:
        """On x86, LLVM's code needs two symbols that MSVC has and MinGW lacks.

        A stack grows a page at a time, so a large frame begins by calling `__chkstk`. `_fltused`
        only marks code that uses floats.
        """
        if module.target.architecture == "x86_64":
            module.machine_code("__chkstk", [], _PROBE_CODE)
            module.common("_fltused")

    def nanoseconds(self, is_coarse: bool) -> SSAValue:
        b = self.b
        if is_coarse:
            return b.op("mul", b.call("GetTickCount64", i64), 10**6)
        ticks, rate = map(self._query, ("QueryPerformanceCounter", "QueryPerformanceFrequency"))
        # Whole seconds apart from the rest, since the ticks times a billion would overflow.
        whole, rest = (b.op("mul", b.op(part, ticks, rate), 10**9) for part in ("udiv", "urem"))
        return b.op("add", whole, b.op("udiv", rest, rate))

    def _query(self, function: str) -> SSAValue:
        self.b.call(function, i32, result := self.b.stack(1))
        return self.b.load(result, i64)

    def process(self) -> SSAValue:
        return self.b.call("GetCurrentProcessId", i32)

    def start(self, thread: SSAValue, function: SSAValue, argument: SSAValue) -> SSAValue:
        b = self.b
        stack, flags = b.constant(STACK_BYTES, i64), b.constant(_STACK_SIZE_IS_A_RESERVATION, i32)
        handle = b.call("CreateThread", i64, b.null(), stack, function, argument, flags, b.null())
        b.store(handle, thread)
        return b.icmp("eq", handle, 0)

    def join(self, thread: SSAValue) -> None:
        b, handle = self.b, self.b.load(thread, POINTER)
        b.call("WaitForSingleObject", i32, handle, b.constant(_INFINITE, i32))
        b.call("CloseHandle", i32, handle)

    def yield_core(self) -> None:
        self.b.call("SwitchToThread", i32)

    def create(self, lock: SSAValue, condition: SSAValue) -> None:
        self.b.call("InitializeSRWLock", i32, lock)
        self.b.call("InitializeConditionVariable", i32, condition)

    def destroy(self, lock: SSAValue, condition: SSAValue) -> None:
        """Neither holds anything of the system's."""

    def lock(self, lock: SSAValue) -> None:
        self.b.call("AcquireSRWLockExclusive", i32, lock)

    def try_lock(self, lock: SSAValue) -> SSAValue:
        return self.b.icmp("ne", self.b.call("TryAcquireSRWLockExclusive", i8, lock), 0)

    def unlock(self, lock: SSAValue) -> None:
        self.b.call("ReleaseSRWLockExclusive", i32, lock)

    def wait(self, condition: SSAValue, lock: SSAValue) -> None:
        timeout, flags = self.b.constant(_INFINITE, i32), self.b.constant(0, i32)
        self.b.call("SleepConditionVariableSRW", i32, condition, lock, timeout, flags)

    def signal(self, condition: SSAValue) -> None:
        self.b.call("WakeConditionVariable", i32, condition)

    def arm_features(self) -> Iterator[SSAValue]:
        b, keys = self.b, self.b.target.system.feature_keys
        for key in sorted({int(keys[name]) for name in b.target.features & keys.keys()}):
            yield b.icmp("ne", b.call("IsProcessorFeaturePresent", i32, b.constant(key, i32)), 0)
