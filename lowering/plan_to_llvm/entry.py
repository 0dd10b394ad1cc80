"""The functions of the C ABI, and those by which `load` runs a model and can interrupt it."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ...dialects.plan import ALIGNMENT
from ...runtime import abi
from ...runtime.abi import MEASURE
from ...runtime.summary import Summary
from ...runtime.table import Head, Port, Slot
from ..launch_table import table_bytes
from ..llvm_builder import POINTER, Builder, ModuleBuilder
from . import streams, systems
from .arguments import allocated, check_cpu, is_misaligned, is_null, pass_on, refuse
from .cpu_check import IS_SUPPORTED, add_cpu_check
from .interpreter import EXECUTE
from .measuring import copy_table, port, tensor, write_shapes

PROGRAM = "stepwell.program"
_FOLLOW, _TALLIES = "stepwell.follow", "stepwell.tallies"
_NEVER_PAUSE = -1


def add_entry_points(
    module: ModuleBuilder, summary: Summary, refusals: Sequence[str], name: str, manifest: str
) -> None:
    systems.add_support(module)
    add_cpu_check(module)
    if summary.has_flow:
        _add_follow(module, summary, name)
    if summary.is_measured:
        _add_measured_run(module, name)
    if summary.has_fixed_memory:
        _add_run(module, summary, name)
    if summary.carried:
        streams.add_placing(module, summary)
        _add_call(module, summary, streams.CALL)
        streams.add_streams(module, summary, name)
    else:
        _add_call(module, summary, f"{name}_call")
    with module.function(f"{name}_release", [], linkage="external") as b:
        is_supported = b.icmp("ne", b.call(IS_SUPPORTED, b.word), 0)
        with b.if_(is_supported):
            b.call("stepwell.stop", b.word)
    _add_error(module, abi.status_texts(summary, refusals, module.target), name)
    module.text(abi.MANIFEST, manifest)
    with module.function(f"{name}_manifest", [], POINTER, linkage="external") as b:
        b.return_(b.address_of(abi.MANIFEST))


def add_tally(module: ModuleBuilder, name: str) -> None:
    """Add `tally(tallies)`, after which runs add to those. It goes before the entry points."""
    module.zeros(_TALLIES, module.word_bytes)
    with module.function(f"{name}_tally", [POINTER], linkage="external") as b:
        b.store(b.arguments[0], b.address_of(_TALLIES))


def _tallies(b: Builder) -> SSAValue:
    return b.load(b.address_of(_TALLIES), POINTER) if _TALLIES in b.module.symbols else b.null()


def _threads(b: Builder, wanted: SSAValue) -> SSAValue:
    return b.math("smin", b.math("smax", wanted, 1), abi.MAX_THREADS)


def _check_cpu_and_threads(b: Builder, threads: SSAValue) -> None:
    check_cpu(b)
    refuse(b, b.icmp("slt", threads, 1))


def _add_run(module: ModuleBuilder, summary: Summary, name: str) -> None:
    """Add `workspace_size`, `run`, and `resume`, which also takes the `first` of `EXECUTE`.

    With flow, the workspace begins with the call's table.
    """
    own_table = table_bytes(summary, module.target)
    with module.function(f"{name}_workspace_size", [i32], module.word, linkage="external") as b:
        threads = b.cast("sext", _threads(b, b.arguments[0]), b.word)
        scratch = b.op("mul", threads, summary.scratch_bytes)
        # Never 0, for which an allocator may give null.
        b.return_(b.op("add", scratch, own_table + max(summary.arena_bytes, ALIGNMENT)))
    types = [*[POINTER] * 3, i32]
    with module.function("stepwell.run", [*types, i32], i32) as b:
        inputs, outputs, workspace, threads, first = b.arguments
        _check_cpu_and_threads(b, threads)
        refuse(b, is_misaligned(b, workspace))
        if own_table or summary.arena_bytes or summary.scratch_bytes:
            refuse(b, is_null(b, workspace))
        for array, ports in ((inputs, summary.inputs), (outputs, summary.outputs)):
            if filled := [i for i, each in enumerate(ports) if all(each.shape)]:
                refuse(b, is_null(b, array))
            for i in filled:
                refuse(b, is_null(b, b.read(array, i, POINTER)))
        arguments = inputs, outputs, b.offset(workspace, own_table), _threads(b, threads)
        if summary.has_flow:
            copy_table(b, b.address_of(PROGRAM), workspace)
            b.return_(b.call(_FOLLOW, i32, workspace, *arguments, b.null(), b.null()))
        else:
            b.return_(b.call(EXECUTE, i32, _tallies(b), b.address_of(PROGRAM), *arguments, first))
    with module.function(f"{name}_run", types, i32, linkage="external") as b:
        b.return_(b.call("stepwell.run", i32, *b.arguments, b.constant(_NEVER_PAUSE, i32)))
    with module.function(f"{name}_resume", [*types, i32], i32, linkage="external") as b:
        b.return_(b.call("stepwell.run", i32, *b.arguments))


def _add_follow(module: ModuleBuilder, summary: Summary, name: str) -> None:
    """Add `seed`, `interrupt`, and the loop that sees to a run's pauses."""
    for state in "stepwell.seed", "stepwell.calls", "stepwell.interruptions":
        module.zeros(state, 8)

    def count(b: Builder, state: str) -> SSAValue:
        """Add 1, and give what it was."""
        with b.forever() as counted:
            old = b.load(b.address_of(state), b.word, "monotonic")
            with b.if_(b.compare_exchange(b.address_of(state), old, b.op("add", old, 1))):
                b.jump(counted)
        return old

    with module.function(f"{name}_seed", [i64, i64], linkage="external") as b:
        b.store(b.arguments[0], b.address_of("stepwell.seed"))
        b.store(b.cast("trunc", b.arguments[1], b.word), b.address_of("stepwell.calls"))
    with module.function(f"{name}_interrupt", [], linkage="external") as b:
        count(b, "stepwell.interruptions")
    with module.function(_FOLLOW, [*[POINTER] * 4, i32, POINTER, POINTER], i32) as b:
        table, *arguments, allocator, context = b.arguments
        interruptions = partial(b.load, b.address_of("stepwell.interruptions"), b.word, "monotonic")
        before, seed, first = interruptions(), b.field(table, Head.SEED), b.stack(1)
        b.store(b.load(b.address_of("stepwell.seed"), i64), seed)
        b.store(b.cast("zext", count(b, "stepwell.calls"), i64), b.offset(seed, 8))
        b.store(b.constant(0, i32), first)
        with b.forever():
            status = b.call(EXECUTE, i32, _tallies(b), table, *arguments, b.load(first, i32))
            with b.if_(b.icmp("sge", status, 0)):
                b.return_(status)
            refuse(b, b.icmp("ne", interruptions(), before), abi.interrupted_status(summary))
            b.store(b.op("sub", 0, status), first)
            with b.if_(b.icmp("ne", b.read(table, Head.WANTED_SLOT), 0)):
                slot = b.field(table, b.read(table, Head.WANTED_SLOT))
                size, kept = (b.read(table, at) for at in (Head.WANTED_BYTES, Head.KEPT_BYTES))
                memory = allocated(b, summary, allocator, context, size)
                with b.if_(b.icmp("ne", kept, 0)):
                    systems.services(b).move(memory, b.read(slot, Slot.ADDRESS, POINTER), kept)
                b.store(memory, b.field(slot, Slot.ADDRESS))
                b.store(size, b.field(slot, Slot.CAPACITY))
                b.store(0, b.field(table, Head.WANTED_SLOT))


def _add_measured_run(module: ModuleBuilder, name: str) -> None:
    """Add the halves of `call`, for a loader that vouches for their arguments."""
    with module.function(f"{name}_table_words", [], module.word, linkage="external") as b:
        b.return_(b.read(b.address_of(PROGRAM), Head.FIRST_STEP))
    with module.function(f"{name}_measure", [POINTER] * 3, i32, linkage="external") as b:
        b.return_(b.call(MEASURE, i32, b.address_of(PROGRAM), *b.arguments))
    with module.function(
        f"{name}_execute", [*[POINTER] * 4, i32, i32], i32, linkage="external"
    ) as b:
        b.return_(b.call(EXECUTE, i32, _tallies(b), *b.arguments))


def _add_call(module: ModuleBuilder, summary: Summary, symbol: str) -> None:
    """With carried values it is internal, and also takes a stream or null."""
    input_count, output_count = len(summary.inputs), len(summary.outputs)
    types = [*[POINTER] * 4, i32, *[POINTER] * bool(summary.carried)]
    linkage = "internal" if summary.carried else "external"
    with module.function(symbol, types, i32, linkage=linkage) as b:
        inputs, outputs, allocator, context, wanted, *stream = b.arguments

        def allocate(size: SSAValue, pointer: SSAValue) -> None:
            b.store(b.null(), pointer)
            with b.if_(b.icmp("sgt", size, 0)):  # It is -1 where the data decides it.
                b.store(allocated(b, summary, allocator, context, size), pointer)

        _check_cpu_and_threads(b, wanted)
        for needed in [allocator, *[inputs] * bool(input_count), *[outputs] * bool(output_count)]:
            refuse(b, is_null(b, needed))
        table = program = b.address_of(PROGRAM)
        slot, pointers = b.stack(1), b.stack(input_count + output_count + 1)
        if summary.is_measured:
            allocate(b.op("mul", b.read(program, Head.FIRST_STEP), module.word_bytes), slot)
            table = b.load(slot, POINTER)
        pass_on(b, b.call(MEASURE, i32, program, table, inputs, outputs))
        with b.range(0, input_count) as number:
            b.store(data := b.load(tensor(b, inputs, number), POINTER), b.field(pointers, number))
            is_filled = b.icmp("ne", b.read(port(b, table, number), Port.BYTES), 0)
            refuse(b, b.op("and", is_filled, is_null(b, data)))
        threads = _threads(b, wanted)
        allocate(_workspace_bytes(b, summary, table, threads), slot)
        results = b.field(pointers, input_count)
        with b.range(0, output_count) as number:
            b.store(b.null(), b.field(results, number))
        if stream:
            with b.if_(b.icmp("ne", b.cast("ptrtoint", stream[0], b.word), 0)):
                pass_on(b, b.call(streams.PLACE, i32, stream[0], table, outputs, pointers))
        with b.range(0, output_count) as number:
            size = b.read(port(b, table, b.op("add", number, input_count)), Port.BYTES)
            with b.if_(is_null(b, b.read(results, number, POINTER))):
                allocate(size, b.field(results, number))
            b.store(b.read(results, number, POINTER), tensor(b, outputs, number))
        arguments = table, pointers, results, b.load(slot, POINTER), threads
        if not summary.has_flow:
            b.return_(b.call(EXECUTE, i32, _tallies(b), *arguments, b.constant(_NEVER_PAUSE, i32)))
            return
        status = b.call(_FOLLOW, i32, *arguments, allocator, context)
        write_shapes(b, table, outputs)
        with b.range(0, output_count) as number:
            own = b.read(port(b, table, b.op("add", number, input_count)), Port.SLOT)
            with b.if_(b.icmp("ne", own, 0)):
                data = b.read(b.field(table, own), Slot.ADDRESS, POINTER)
                b.store(data, tensor(b, outputs, number))
        b.return_(status)


def _workspace_bytes(b: Builder, summary: Summary, table: SSAValue, threads: SSAValue) -> SSAValue:
    """It refuses more than a word can count."""
    fields = Head.ARENA_BYTES, Head.SCRATCH_BYTES
    arena, scratch = (b.cast("sext", b.read(table, field), i64) for field in fields)
    size = b.op("add", arena, b.op("mul", scratch, b.cast("sext", threads, i64)))
    most = 2 ** (b.target.index_bits - 1) - 1
    refuse(b, b.icmp("sgt", size, most), abi.no_memory_status(summary))
    return b.cast("trunc", size, b.word)


def _add_error(module: ModuleBuilder, statuses: Sequence[str], name: str) -> None:
    texts = [*statuses, abi.UNKNOWN_STATUS_TEXT]
    module.text("stepwell.texts", "\0".join(texts))
    starts = accumulate((len(text.encode()) + 1 for text in texts[:-1]), initial=0)
    module.table("stepwell.text_starts", list(starts))
    with module.function(f"{name}_error", [i32], POINTER, linkage="external") as b:
        status = b.cast("zext", b.math("umin", b.arguments[0], len(texts) - 1), b.word)
        start = b.read(b.address_of("stepwell.text_starts"), status)
        b.return_(b.offset(b.address_of("stepwell.texts"), start))
