"""The code that runs a program's late steps, and the door into each kernel."""

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ...limits import size_limit
from ...runtime.abi import FIRST_LAUNCH_STATUS
from ...runtime.table import Head, Slot, Tally
from ..launch_table import LEAST_SLOT_BYTES, Argument, Launch, Run, Step
from ..llvm_builder import POINTER, Builder, ModuleBuilder
from ..size_program import Operation
from . import float_mode, pool, systems
from .measuring import run_step

EXECUTE, _ADDRESS = "stepwell.execute", "stepwell.address"
# Short enough that Ctrl-C feels prompt, and long against the microseconds that a pause costs.
PAUSE_NANOSECONDS = 100_000_000


def add_task_function(
    module: ModuleBuilder, kernel: str, buffer_count: int, linkage: str = "internal"
) -> str:
    """Give a kernel the signature that all share, (buffers, begin, end). Returns its new name."""
    name, word = f"{kernel}.task", module.word
    with module.function(name, [POINTER, word, word], word, linkage=linkage) as b:
        table, begin, end = b.arguments
        buffers = [b.read(table, i, POINTER) for i in range(buffer_count)]
        b.return_(b.call(kernel, word, *buffers, begin, end))
    return name


def add_interpreter(
    module: ModuleBuilder, linkage: str = "internal", *, has_flow: bool = True
) -> None:
    """Add the pool, and `EXECUTE`.

    `EXECUTE(tallies, program, inputs, outputs, workspace, threads, first)` gives a status. Unless
    `tallies` is null, it adds to the `Tally` of each launch.

    With a negative `first` it runs the whole program. With 0 it may pause, for a slot's memory or
    so that the caller can see to signals. It then gives minus the `first` that goes on from there.
    """
    pool.add_clock(module)
    _add_address(module)
    _add_run_part(module)
    pool.add_pool(module)
    _add_steps(module, has_flow)
    word = module.word
    with module.function(EXECUTE, [*[POINTER] * 5, i32, i32], i32, linkage=linkage) as b:
        tallies, program, inputs, outputs, workspace, *numbers = b.arguments
        wanted, first = (b.cast("sext", number, word) for number in numbers)
        run, threads = b.stack(len(Run)), b.call("stepwell.acquire", word, wanted)
        fields = {
            Run.INPUT: inputs,
            Run.OUTPUT: outputs,
            Run.CONSTANT: b.read(program, Head.WEIGHTS, POINTER),
            Run.ARENA: workspace,
            Run.SCRATCH: b.offset(workspace, b.read(program, Head.ARENA_BYTES)),
            Run.PROGRAM: program,
            Run.THREADS: threads,
        }
        for at, value in fields.items():
            b.store(value, b.field(run, at))
        float_mode.save(b, b.field(run, Run.FLOAT_MODE))
        status = b.call("stepwell.steps", word, run, tallies, first, wanted)
        with b.if_(b.icmp("sgt", threads, 1)):
            pool.let_go(b)
        b.return_(b.cast("trunc", status, i32))


def _add_steps(module: ModuleBuilder, has_flow: bool) -> None:
    word = module.word
    with module.function("stepwell.steps", [POINTER, POINTER, word, word], word) as b:
        run, tallies, first, wanted = b.arguments
        table, next_step = b.read(run, Run.PROGRAM, POINTER), b.stack(1)
        is_copy = b.icmp("ne", b.read(table, Head.ORIGINAL), 0)
        original = b.select(is_copy, b.read(table, Head.ORIGINAL, POINTER), table)
        early = b.op("mul", b.read(table, Head.STEP_COUNT), len(Step))
        steps = b.field(original, b.op("add", b.read(table, Head.FIRST_STEP), early))
        deadline = b.op("add", pool.now(b, is_coarse=True), PAUSE_NANOSECONDS)
        b.store(b.math("smax", b.op("sub", first, 1), 0), next_step)
        b.store(0, may_pause := b.stack(1))
        with b.forever():
            number = b.load(next_step, word)
            with b.if_(b.icmp("sge", number, b.read(table, Head.LATE_STEP_COUNT))):
                b.return_(0)
            # Only after a launch or a jump, so that each time some work is done.
            with (
                b.if_(b.icmp("ne", b.load(may_pause, word), 0)),
                b.if_(b.icmp("sgt", pool.now(b, is_coarse=True), deadline)),
            ):
                b.return_(b.op("sub", -1, number))
            b.store(b.op("add", number, 1), next_step)
            step = b.field(steps, b.op("mul", number, len(Step)))
            code = b.read(step, Step.OPERATION)
            is_long = b.op("and", b.icmp("sge", first, 0), b.icmp("sge", code, Operation.JUMP))
            b.store(b.select(is_long, 1, 0), may_pause)
            with b.if_(b.icmp("eq", code, Operation.LAUNCH)):
                _launch(b, run, step, tallies)
            if has_flow:
                with b.if_(b.icmp("ne", code, Operation.LAUNCH)):
                    b.store(wanted, b.field(table, Head.THREADS))
                    _act(b, run, step, next_step)


def _launch(b: Builder, run: SSAValue, step: SSAValue, tallies: SSAValue) -> None:
    launch = b.field(b.read(run, Run.PROGRAM, POINTER), b.read(step, Step.RESULT))
    status, is_timed = (
        b.read(step, Step.STATUS),
        b.icmp("ne", b.cast("ptrtoint", tallies, b.word), 0),
    )

    def add(field: Tally, amount: SSAValue) -> None:
        row = b.op("mul", b.op("sub", status, FIRST_LAUNCH_STATUS), len(Tally))
        total = b.offset(tallies, b.op("add", row, field), i64)
        b.store(b.op("add", b.load(total, i64), b.cast("sext", amount, i64)), total)

    with b.if_(is_timed):
        add(Tally.RUNS, b.constant(1, i64))
        add(Tally.WORK, b.read(launch, Launch.WORK))
        add(Tally.MACS, b.read(launch, Launch.MACS))
        add(Tally.NANOSECONDS, b.op("sub", 0, pool.now(b)))
    parts = b.math("smin", b.read(run, Run.THREADS), b.read(launch, Launch.PARTS))
    with b.if_(b.icmp("ne", b.call("stepwell.parallel", b.word, run, launch, parts), 0)):
        b.return_(status)
    with b.if_(is_timed):
        add(Tally.NANOSECONDS, pool.now(b))


def _act(b: Builder, run: SSAValue, step: SSAValue, next_step: SSAValue) -> None:
    """Any late step but a launch."""
    table, code = b.read(run, Run.PROGRAM, POINTER), b.read(step, Step.OPERATION)
    left, right = (b.read(table, b.read(step, at)) for at in (Step.LEFT, Step.RIGHT))
    record = b.field(table, position := b.read(step, Step.RESULT))

    def address(argument: SSAValue) -> SSAValue:
        return b.call(_ADDRESS, POINTER, run, argument, b.constant(0, b.word))

    def element() -> SSAValue:
        return b.offset(address(b.field(table, left)), right, i64)

    run_step(b, step, table, Operation.READ, element, b.word)
    with b.if_(b.op("and", b.icmp("eq", code, Operation.JUMP), b.icmp("sgt", left, 0))):
        b.store(right, next_step)
    with b.if_(b.op("and", b.icmp("eq", code, Operation.COPY), b.icmp("sgt", left, 0))):
        whole = address(b.field(record, len(Argument)))
        systems.services(b).move(b.offset(whole, right), address(record), left)
    with b.if_(b.icmp("eq", code, Operation.RESERVE)):
        capacity, size = b.read(record, Slot.CAPACITY), b.math("smax", left, LEAST_SLOT_BYTES)
        with b.if_(b.icmp("sgt", size, capacity)):
            doubled = b.op("mul", b.math("smin", capacity, size_limit(b.target.index_bits) // 2), 2)
            b.store(position, b.field(table, Head.WANTED_SLOT))
            b.store(b.math("smax", size, doubled), b.field(table, Head.WANTED_BYTES))
            b.store(b.math("smin", right, capacity), b.field(table, Head.KEPT_BYTES))
            b.return_(b.op("sub", -1, b.load(next_step, b.word)))


def _add_run_part(module: ModuleBuilder) -> None:
    """run_part(run, launch, part, parts): call the kernel on its share of the tasks."""
    word = module.word
    with module.function("stepwell.run_part", [POINTER, POINTER, word, word], word) as b:
        run, launch, part, parts = b.arguments
        tasks = b.read(launch, Launch.TASKS)
        share, spare = b.op("udiv", tasks, parts), b.op("urem", tasks, parts)
        begin, end = (
            b.op("add", b.op("mul", edge, share), b.math("smin", edge, spare))
            for edge in (part, b.op("add", part, 1))
        )
        function = b.read(launch, Launch.TASK_FUNCTION, POINTER)
        b.return_(b.call(function, word, _buffers(b, run, launch, part), begin, end))


def _buffers(b: Builder, run: SSAValue, launch: SSAValue, part: SSAValue) -> SSAValue:
    """An array of the addresses of a launch's buffers."""
    program, count = b.read(run, Run.PROGRAM, POINTER), b.read(launch, Launch.ARGUMENT_COUNT)
    arguments, buffers = b.field(program, b.read(launch, Launch.FIRST_ARGUMENT)), b.stack(count)
    with b.range(0, count) as i:
        argument = b.field(arguments, b.op("mul", i, len(Argument)))
        b.store(b.call(_ADDRESS, POINTER, run, argument, part), b.field(buffers, i))
    return buffers


def _add_address(module: ModuleBuilder) -> None:
    """address(run, argument, part): where a buffer is. Each part has scratch of its own."""
    with module.function(_ADDRESS, [POINTER, POINTER, module.word], POINTER) as b:
        run, argument, part = b.arguments
        program = b.read(run, Run.PROGRAM, POINTER)
        space, position = b.read(argument, Argument.SPACE), b.read(argument, Argument.POSITION)
        with b.if_(b.icmp("eq", space, Run.SLOT)):
            slot = b.field(program, position)
            shift = b.op("mul", part, b.read(slot, Slot.STRIDE))
            b.return_(b.offset(b.read(slot, Slot.ADDRESS, POINTER), shift))
        base = b.read(run, space, POINTER)
        with b.if_(b.icmp("eq", space, Run.SIZES)):
            b.return_(b.field(base, position))
        with b.if_(b.icmp("sle", space, Run.OUTPUT)):
            b.return_(b.read(base, position, POINTER))
        own_scratch = b.op("mul", part, b.read(program, Head.SCRATCH_BYTES))
        shift = b.select(b.icmp("eq", space, Run.SCRATCH), own_scratch, 0)
        b.return_(b.offset(base, b.op("add", position, shift)))
