"""The thread pool, on the threads of the target's system.

A launch is split in equal parts. The caller runs part 0, and offers part `i` in the mailbox of
worker `i`, so that each thread keeps to its own rows from layer to layer. Whoever turns a mailbox
from OPEN to TAKEN runs that part. The caller takes every part that is still open when it has
finished its own, so a worker that sleeps, or misses a wake-up, costs speed and never progress.

Only two hand-overs order memory: the release of OPEN with the exchange that takes it, and the
release of DONE with the caller's load of it.
"""

from enum import IntEnum

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ...runtime.abi import MAX_THREADS
from ..launch_table import Run
from ..llvm_builder import POINTER, Builder, ModuleBuilder, Operand
from . import float_mode, systems

# A thread that waits polls for this long before it lets others have its core between polls.
EAGER_NANOSECONDS = 50_000
# A worker sleeps after this long: past the gaps within a run, and between back-to-back calls.
SPIN_NANOSECONDS = 1_000_000
_POLLS_BETWEEN_CLOCKS = 64
_CLOCKS = {False: "stepwell.now", True: "stepwell.coarse_now"}
_PAUSES = {"x86_64": "llvm.x86.sse2.pause", "aarch64": "llvm.aarch64.hint", "arm": "llvm.arm.hint"}

DONE, OPEN, TAKEN, STOP = range(4)


class Pool(IntEnum):
    """The pool's own fields. They stand in place of worker 0, which is the caller."""

    HOLDER = 0  # The process id while a run uses the pool. One left by a parent counts as free.
    PROCESS = 1  # The process whose workers these are: `fork` copies no threads.
    WORKERS = 2


class Worker(IntEnum):
    """A mailbox, then on other cache lines what is seldom written."""

    STATE = 0
    RUN = 1
    LAUNCH = 2
    PARTS = 3
    FAILED = 4
    ASLEEP = 32
    NUMBER = 33
    THREAD = 34
    MUTEX = 64  # Each has the room of a system's record.
    CONDITION = 96


_WORKER_WORDS = 128


def add_clock(module: ModuleBuilder) -> None:
    for is_coarse, name in _CLOCKS.items():
        with module.function(name, [], i64) as b:
            b.return_(systems.services(b).nanoseconds(is_coarse))


def now(b: Builder, *, is_coarse: bool = False) -> SSAValue:
    """The time in nanoseconds. The coarse clock moves every few milliseconds, and costs less."""
    return b.call(_CLOCKS[is_coarse], i64)


def add_pool(module: ModuleBuilder) -> None:
    """Add `stepwell.acquire`, `.parallel` and `.stop`. They run parts by `stepwell.run_part`."""
    if not systems.has_threads(module):
        _add_lone_caller(module)
        return
    module.zeros("stepwell.pool", MAX_THREADS * _WORKER_WORDS * module.word_bytes)
    _add_await(module)
    _add_take(module)
    _add_worker(module)
    _add_hold(module)
    _add_acquire(module)
    _add_parallel(module)
    _add_stop(module)


def let_go(b: Builder) -> None:
    """End the hold that `stepwell.acquire` took."""
    if systems.has_threads(b.module):
        b.store_release(0, b.field(_worker(b, 0), Pool.HOLDER))


def _add_lone_caller(module: ModuleBuilder) -> None:
    """The same three functions, where the caller runs each launch as one part."""
    word = module.word
    with module.function("stepwell.acquire", [word], word) as b:
        b.return_(1)
    with module.function("stepwell.parallel", [POINTER, POINTER, word], word) as b:
        run, launch, _ = b.arguments
        b.return_(
            b.call("stepwell.run_part", word, run, launch, *(b.constant(n, word) for n in (0, 1)))
        )
    with module.function("stepwell.stop", [], word) as b:
        b.return_(0)


def _worker(b: Builder, number: Operand) -> SSAValue:
    return b.field(b.address_of("stepwell.pool"), b.op("mul", number, _WORKER_WORDS))


def _peek(b: Builder, record: SSAValue, index: int) -> SSAValue:
    """Read a field that another thread may be writing."""
    return b.load(b.field(record, index), b.word, "monotonic")


def _mutex(b: Builder, worker: SSAValue) -> SSAValue:
    return b.field(worker, Worker.MUTEX)


def _condition(b: Builder, worker: SSAValue) -> SSAValue:
    return b.field(worker, Worker.CONDITION)


def _is_called(b: Builder, state: SSAValue) -> SSAValue:
    return b.op("or", b.icmp("eq", state, OPEN), b.icmp("eq", state, STOP))


def _wake(b: Builder, worker: SSAValue) -> None:
    """Wake a worker whose mutex is held, and unlock it."""
    b.store_release(0, b.field(worker, Worker.ASLEEP))
    systems.threads(b).unlock(_mutex(b, worker))
    systems.threads(b).signal(_condition(b, worker))


def _add_await(module: ModuleBuilder) -> None:
    """await(worker, states): spin until the state is in that bit set (1), or time is up (0)."""
    with module.function("stepwell.await", [POINTER, module.word], module.word) as b:
        worker, states = b.arguments

        def poll() -> None:
            with b.range(0, _POLLS_BETWEEN_CLOCKS):
                state = b.load(b.field(worker, Worker.STATE), b.word, "acquire")
                with b.if_(b.icmp("ne", b.op("and", b.op("lshr", states, state), 1), 0)):
                    b.return_(1)
                hint = [] if b.target.architecture == "x86_64" else [b.constant(1, i32)]
                b.intrinsic(_PAUSES[b.target.architecture], hint, None)

        poll()
        start = now(b)
        with b.forever():
            poll()
            waited = b.op("sub", now(b), start)
            with b.if_(b.icmp("sgt", waited, SPIN_NANOSECONDS)):
                b.return_(0)
            with b.if_(b.icmp("sgt", waited, EAGER_NANOSECONDS)):
                systems.threads(b).yield_core()


def _await(b: Builder, worker: SSAValue, *states: int) -> SSAValue:
    wanted = b.constant(sum(1 << state for state in states), b.word)
    return b.icmp("ne", b.call("stepwell.await", b.word, worker, wanted), 0)


def _add_take(module: ModuleBuilder) -> None:
    """take(part): run the part unless another thread has. Gives its launch's parts, or 0."""
    with module.function("stepwell.take", [module.word], module.word) as b:
        (part,) = b.arguments
        worker = _worker(b, part)
        state = b.field(worker, Worker.STATE)
        with b.if_(b.compare_exchange(state, OPEN, TAKEN)):
            run, launch = (b.read(worker, at, POINTER) for at in (Worker.RUN, Worker.LAUNCH))
            parts = b.read(worker, Worker.PARTS)
            float_mode.adopt(b, b.field(run, Run.FLOAT_MODE))
            failed = b.call("stepwell.run_part", b.word, run, launch, part, parts)
            b.store(failed, b.field(worker, Worker.FAILED))
            b.store_release(DONE, state)
            b.return_(parts)
        b.return_(0)


def _take_if_open(b: Builder, part: SSAValue) -> None:
    with b.if_(b.icmp("eq", _peek(b, _worker(b, part), Worker.STATE), OPEN)):
        b.call("stepwell.take", b.word, part)


def _sleep(b: Builder, worker: SSAValue) -> None:
    systems.threads(b).lock(_mutex(b, worker))
    b.store_release(1, b.field(worker, Worker.ASLEEP))
    with b.forever() as awake:
        is_woken = b.icmp("eq", _peek(b, worker, Worker.ASLEEP), 0)
        with b.if_(b.op("or", is_woken, _is_called(b, _peek(b, worker, Worker.STATE)))):
            b.jump(awake)
        systems.threads(b).wait(_condition(b, worker), _mutex(b, worker))
    b.store_release(0, b.field(worker, Worker.ASLEEP))
    systems.threads(b).unlock(_mutex(b, worker))


def _add_worker(module: ModuleBuilder) -> None:
    with module.function("stepwell.worker", [POINTER], POINTER) as b:
        (worker,) = b.arguments
        number = b.read(worker, Worker.NUMBER)
        with b.forever():
            with b.if_(b.op("xor", _await(b, worker, OPEN, STOP), True)):
                _sleep(b, worker)
            with b.if_(b.icmp("eq", _peek(b, worker, Worker.STATE), STOP)):
                b.return_(b.null())
            parts = b.call("stepwell.take", b.word, number)
            # Help with later parts, unless the next launch has begun and has one for this thread.
            with b.range(b.op("add", number, 1), parts) as part:
                is_free = b.icmp("eq", _peek(b, worker, Worker.STATE), DONE)
                with b.if_(is_free):
                    _take_if_open(b, part)


def _add_hold(module: ModuleBuilder) -> None:
    """hold(): 1 if this thread now has the pool to itself, or 0 if another has."""
    with module.function("stepwell.hold", [], module.word) as b:
        pool, process = _worker(b, 0), b.cast("sext", systems.threads(b).process(), b.word)
        holder = _peek(b, pool, Pool.HOLDER)
        with b.if_(b.icmp("ne", holder, process)):
            has_won = b.compare_exchange(b.field(pool, Pool.HOLDER), holder, process)
            with b.if_(has_won):
                with b.if_(b.icmp("ne", b.read(pool, Pool.PROCESS), process)):
                    b.store(process, b.field(pool, Pool.PROCESS))
                    b.store(0, b.field(pool, Pool.WORKERS))
                b.return_(1)
        b.return_(0)


def _add_acquire(module: ModuleBuilder) -> None:
    """acquire(threads): how many threads a run may use. If more than 1, the pool is held."""
    with module.function("stepwell.acquire", [module.word], module.word) as b:
        (threads,) = b.arguments
        with b.if_(b.icmp("sle", threads, 1)):
            b.return_(1)
        with b.if_(b.icmp("eq", b.call("stepwell.hold", b.word), 0)):
            b.return_(1)
        workers = b.field(_worker(b, 0), Pool.WORKERS)
        with b.range(b.op("add", b.load(workers, b.word), 1), threads) as number:
            worker = _worker(b, number)
            b.store(DONE, b.field(worker, Worker.STATE))
            b.store(0, b.field(worker, Worker.ASLEEP))
            b.store(number, b.field(worker, Worker.NUMBER))
            systems.threads(b).create(_mutex(b, worker), _condition(b, worker))
            thread, function = b.field(worker, Worker.THREAD), b.address_of("stepwell.worker")
            has_failed = systems.threads(b).start(thread, function, worker)
            with b.if_(has_failed):  # Make do with the threads that there are.
                with b.if_(b.icmp("eq", number, 1)):
                    let_go(b)
                b.return_(number)
            b.store(number, workers)
        b.return_(threads)


def _add_parallel(module: ModuleBuilder) -> None:
    """parallel(run, launch, parts): run all the parts. Gives 1 if a check failed in any."""
    with module.function("stepwell.parallel", [POINTER, POINTER, module.word], module.word) as b:
        run, launch, parts = b.arguments
        with b.range(1, parts) as part:
            worker = _worker(b, part)
            for at, value in ((Worker.RUN, run), (Worker.LAUNCH, launch), (Worker.PARTS, parts)):
                b.store(value, b.field(worker, at))
            b.store_release(OPEN, b.field(worker, Worker.STATE))
            with b.if_(b.icmp("ne", _peek(b, worker, Worker.ASLEEP), 0)):
                is_locked = systems.threads(b).try_lock(_mutex(b, worker))
                with b.if_(is_locked):
                    _wake(b, worker)
        failed, first = b.stack(1), b.constant(0, b.word)
        b.store(b.call("stepwell.run_part", b.word, run, launch, first, parts), failed)
        with b.range(1, parts) as part:
            _take_if_open(b, part)
        with b.range(1, parts) as part:
            worker = _worker(b, part)
            with b.forever() as done, b.if_(_await(b, worker, DONE)):
                b.jump(done)
            b.store(b.op("or", b.load(failed, b.word), b.read(worker, Worker.FAILED)), failed)
        b.return_(b.load(failed, b.word))


def _add_stop(module: ModuleBuilder) -> None:
    """stop(): wait for any run that uses the pool, then join the workers."""
    with module.function("stepwell.stop", [], module.word) as b:
        with b.forever() as held:
            with b.if_(b.icmp("ne", b.call("stepwell.hold", b.word), 0)):
                b.jump(held)
            systems.threads(b).yield_core()
        workers = b.field(_worker(b, 0), Pool.WORKERS)
        with b.range(1, b.op("add", b.load(workers, b.word), 1)) as number:
            worker = _worker(b, number)
            systems.threads(b).lock(_mutex(b, worker))
            b.store_release(STOP, b.field(worker, Worker.STATE))
            _wake(b, worker)
            systems.threads(b).join(b.field(worker, Worker.THREAD))
            systems.threads(b).destroy(_mutex(b, worker), _condition(b, worker))
        b.store(0, workers)
        let_go(b)
        b.return_(0)
