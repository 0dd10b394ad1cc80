"""POSIX threads and clocks. A system that has them fills in its own numbers."""

from typing import ClassVar

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ...llvm_builder import POINTER
from .services import RECORD_WORDS, STACK_BYTES, Threads


class Posix(Threads):
    FINE_CLOCK: ClassVar[int]
    COARSE_CLOCK: ClassVar[int]
    SIG_SETMASK: ClassVar[int]
    # A thread's own faults, which must reach a crash reporter: ILL, TRAP, BUS, FPE, SEGV, SYS.
    FAULT_SIGNALS: ClassVar[tuple[int, ...]]
    HAS_SMALL_STACKS: ClassVar[bool]

    def nanoseconds(self, is_coarse: bool) -> SSAValue:
        b, clock = self.b, self.COARSE_CLOCK if is_coarse else self.FINE_CLOCK
        time = b.stack(2)
        b.call("clock_gettime", i32, b.constant(clock, i32), time)
        seconds, nanoseconds = (b.cast("sext", b.read(time, i), i64) for i in range(2))
        return b.op("add", b.op("mul", seconds, 10**9), nanoseconds)

    def process(self) -> SSAValue:
        return self.b.call("getpid", i32)

    def start(self, thread: SSAValue, function: SSAValue, argument: SSAValue) -> SSAValue:
        """The thread blocks signals: those are for the program's own threads."""
        b = self.b
        attributes, blocked, own = (b.stack(RECORD_WORDS) for _ in range(3))
        self._pthread("attr_init", attributes)
        if self.HAS_SMALL_STACKS:
            self._pthread("attr_setstacksize", attributes, b.constant(STACK_BYTES, b.word))
        b.call("sigfillset", i32, blocked)
        for signal in self.FAULT_SIGNALS:
            b.call("sigdelset", i32, blocked, b.constant(signal, i32))
        set_mask = b.constant(self.SIG_SETMASK, i32)
        self._pthread("sigmask", set_mask, blocked, own)
        error = self._pthread("create", thread, attributes, function, argument)
        self._pthread("sigmask", set_mask, own, b.null())
        self._pthread("attr_destroy", attributes)
        return b.icmp("ne", error, 0)

    def join(self, thread: SSAValue) -> None:
        self._pthread("join", self.b.load(thread, POINTER), self.b.null())

    def yield_core(self) -> None:
        self.b.call("sched_yield", i32)

    def create(self, lock: SSAValue, condition: SSAValue) -> None:
        self._pthread("mutex_init", lock, self.b.null())
        self._pthread("cond_init", condition, self.b.null())

    def destroy(self, lock: SSAValue, condition: SSAValue) -> None:
        self._pthread("cond_destroy", condition)
        self._pthread("mutex_destroy", lock)

    def lock(self, lock: SSAValue) -> None:
        self._pthread("mutex_lock", lock)

    def try_lock(self, lock: SSAValue) -> SSAValue:
        return self.b.icmp("eq", self._pthread("mutex_trylock", lock), 0)

    def unlock(self, lock: SSAValue) -> None:
        self._pthread("mutex_unlock", lock)

    def wait(self, condition: SSAValue, lock: SSAValue) -> None:
        self._pthread("cond_wait", condition, lock)

    def signal(self, condition: SSAValue) -> None:
        self._pthread("cond_signal", condition)

    def _pthread(self, name: str, *arguments: SSAValue) -> SSAValue:
        return self.b.call(f"pthread_{name}", i32, *arguments)
