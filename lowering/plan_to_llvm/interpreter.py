"""The code that runs a program's launches in order, and the door into each kernel."""

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ...runtime.abi import FIRST_LAUNCH_STATUS
from ..launch_table import Argument, Head, Launch, Run
from ..llvm_builder import POINTER, Builder, ModuleBuilder
from . import float_mode, pool

EXECUTE = "stepwell.execute"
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


def add_interpreter(module: ModuleBuilder, linkage: str = "internal") -> None:
    """Add the pool, and `EXECUTE`.

    `EXECUTE(clock, program, inputs, outputs, workspace, threads, first)` gives a status. Unless
    `clock` is null, that gets the time in nanoseconds before each launch and after the last.

    With a negative `first` it runs the whole program. Otherwise it begins at that launch, and once
    it has run for a while it may pause, so that the caller can see to signals. It then gives minus
    the number of the next launch.
    """
    pool.add_clock(module)
    _add_run_part(module)
    pool.add_pool(module)
    _add_launches(module)
    word = module.word
    with module.function(EXECUTE, [*[POINTER] * 5, i32, i32], i32, linkage=linkage) as b:
        clock, program, inputs, outputs, workspace, *numbers = b.arguments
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
        status = b.call("stepwell.launches", word, run, clock, first)
        with b.if_(b.icmp("sgt", threads, 1)):
            pool.let_go(b)
        b.return_(b.cast("trunc", status, i32))


def _add_launches(module: ModuleBuilder) -> None:
    with module.function("stepwell.launches", [POINTER, POINTER, module.word], module.word) as b:
        run, clock, first = b.arguments

        def note_time(number: SSAValue) -> None:
            with b.if_(b.icmp("ne", b.cast("ptrtoint", clock, b.word), 0)):
                b.store(pool.now(b), b.offset(clock, number, i64))

        program, threads = b.read(run, Run.PROGRAM, POINTER), b.read(run, Run.THREADS)
        count = b.read(program, Head.LAUNCH_COUNT)
        deadline = b.op("add", pool.now(b, pool.COARSE_CLOCK), PAUSE_NANOSECONDS)
        with b.range(b.math("smax", first, 0), count) as number:
            may_pause = b.op("and", b.icmp("sge", first, 0), b.icmp("sgt", number, first))
            with b.if_(may_pause), b.if_(b.icmp("sgt", pool.now(b, pool.COARSE_CLOCK), deadline)):
                b.return_(b.op("sub", 0, number))
            note_time(number)
            launch = b.field(program, b.op("add", b.op("mul", number, len(Launch)), len(Head)))
            parts = b.math("smin", threads, b.read(launch, Launch.PARTS))
            with b.if_(b.icmp("ne", b.call("stepwell.parallel", b.word, run, launch, parts), 0)):
                b.return_(b.op("add", number, FIRST_LAUNCH_STATUS))
        note_time(count)
        b.return_(0)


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
    """An array of the addresses of a launch's buffers. Each part has scratch of its own."""
    program, count = b.read(run, Run.PROGRAM, POINTER), b.read(launch, Launch.ARGUMENT_COUNT)
    arguments = b.field(program, b.read(launch, Launch.FIRST_ARGUMENT))
    own_scratch = b.op("mul", part, b.read(program, Head.SCRATCH_BYTES))
    buffers = b.stack(count)
    with b.range(0, count) as i:
        argument = b.field(arguments, b.op("mul", i, len(Argument)))
        space, position = b.read(argument, Argument.SPACE), b.read(argument, Argument.POSITION)
        base = b.read(run, space, POINTER)
        shift = b.select(b.icmp("eq", space, Run.SCRATCH), own_scratch, 0)
        b.store(b.offset(base, b.op("add", position, shift)), b.field(buffers, i))
        with b.if_(b.icmp("eq", space, Run.SIZES)):
            b.store(b.field(base, position), b.field(buffers, i))
        with b.if_(b.icmp("sle", space, Run.OUTPUT)):
            b.store(b.read(base, position, POINTER), b.field(buffers, i))
    return buffers
