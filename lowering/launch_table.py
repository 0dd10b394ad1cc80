"""The records that a model's runner reads, in LLVM or in C. Every field is one pointer-wide word.

A model is a *program*, a flat table: its head, its slots, its launches, their arguments, its ports,
and last the steps of a size program. So the code that runs it is the same for every model, and does
not grow with the number of launches. With fixed shapes, each step is just a launch.

To *measure* a call is to copy all that comes before the steps, and to run the early ones on the
copy. That is then a program for just those shapes. With flow, the late steps write to it too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate

from ..dialects.plan import aligned
from ..errors import require
from ..limits import size_limit
from ..runtime import summary as planned
from ..runtime.summary import Summary
from ..runtime.table import Head, Port, Slot
from ..targets import Target
from .size_program import Operation, Position, Result, SizeProgram, Value, Variable
from .steps import THREADS, Steps

# Even an empty tensor has an address, and a small one seldom needs to grow.
LEAST_SLOT_BYTES = 256


class Launch(IntEnum):
    TASK_FUNCTION = 0  # (buffers, begin, end) -> 0, or 1 if a check failed
    TASKS = 1
    ARGUMENT_COUNT = 2
    FIRST_ARGUMENT = 3
    PARTS = 4  # The most threads that it is worth.
    WORK = 5  # Its multiply-adds and its bytes, as far as a word holds them.
    MACS = 6  # Only where the data decides its work.


class Argument(IntEnum):
    SPACE = 0
    POSITION = 1  # A port's number, the position of sizes or of a slot, or else an offset in bytes.


class Step(IntEnum):
    OPERATION = 0
    RESULT = 1  # This and the operands are positions.
    LEFT = 2
    RIGHT = 3
    STATUS = 4


class Run(IntEnum):
    """One call of a model. The first fields are the base addresses of the spaces."""

    INPUT = 0
    OUTPUT = 1
    CONSTANT = 2
    ARENA = 3
    SCRATCH = 4
    SIZES = 5
    PROGRAM = SIZES
    SLOT = 6  # This space has no base.
    THREADS = 7
    FLOAT_MODE = 8  # The caller's, which every part of a launch runs in.


_Word = Value | str


@dataclass(frozen=True)
class Program:
    """An address is a number, or the name of a symbol. Each row has a title.

    `refusals` are the texts of the statuses that follow those of `abi.status_texts`.
    """

    rows: list[tuple[str, list[int | str]]]
    refusals: list[str]

    @property
    def words(self) -> list[int | str]:
        return [word for _, row in self.rows for word in row]


def program(
    summary: Summary,
    target: Target,
    task_functions: Mapping[str, int | str],
    weights: int | str,
    constant_offsets: Sequence[int | str],
) -> Program:
    """A model's table."""
    steps, ports = Steps(summary, target), (*summary.inputs, *summary.outputs)
    first_launch = len(Head) + len(Slot) * summary.slots
    first_argument = first_launch + len(Launch) * len(summary.launches)
    first_port = first_argument + len(Argument) * len(steps.arguments)
    first_list, lists = first_port + len(Port) * len(ports), dict[tuple[Value, ...], int]()
    listed: list[_Word] = []

    def list_position(values: tuple[Value, ...]) -> int:
        if values not in lists:
            lists[values] = first_list + len(listed)
            listed.extend(values)
        return lists[values]

    def located(position: Position) -> int:
        if position.kind == "label":
            require(position.key in steps.program.labels, f'there is no label "{position.key}"')
            return steps.program.labels[position.key]
        first, record = {
            "slot": (len(Head), Slot),
            "stride": (len(Head) + Slot.STRIDE, Slot),
            "launch": (first_launch, Launch),
            "argument": (first_argument, Argument),
        }[position.kind]
        return first + len(record) * int(position.key)

    def record(argument: planned.Argument, sizes: tuple[Value, ...]) -> list[_Word]:
        match argument.space:
            case "constant":
                return [Run.CONSTANT.value, constant_offsets[argument.position]]
            case "sizes":
                return [Run.SIZES.value, list_position(sizes)]
            case "seed":
                return [Run.SIZES.value, Head.SEED.value]
            case "slot" | "slots":
                return [Run.SLOT.value, located(Position("slot", argument.position))]
        return [Run[argument.space.upper()].value, steps.position(argument)]

    head: list[_Word] = [0] * len(Head)
    head[: Head.STEP_COUNT] = [
        *(len(summary.launches), steps.totals["arena"], steps.totals["scratch"], weights),
        *(len(summary.inputs), len(summary.outputs), first_port),
    ]
    head[Head.DATA_STATUS] = steps.first_data_status
    rows = [("The head", head), ("Slots", list[_Word]([0] * len(Slot) * summary.slots))]
    for launch, (work, first) in zip(summary.launches, steps.launches, strict=True):
        buffers = len(launch.arguments), located(Position("argument", first))
        fields = work.tasks, *buffers, work.parts, work.work, work.macs
        rows.append((launch.nodes, [task_functions[launch.kernel], *fields]))
    rows.append(("Buffers", [word for each in steps.arguments for word in record(*each)]))
    own_slots = iter(range(summary.slots - sum(port.is_late for port in ports), summary.slots))
    for port, (size, extents) in zip(ports, steps.ports, strict=True):
        slot = located(Position("slot", next(own_slots))) if port.is_late else 0
        rows.append((port.name, [size, len(extents), list_position(extents), slot]))
    rows.append(("Shapes and sizes", listed))
    finished = _with_steps(rows, steps.program, located, size_limit(target.index_bits))
    return Program(finished, list(steps.program.refusals))


def _with_steps(
    rows: Sequence[tuple[str, Sequence[_Word]]],
    sizes: SizeProgram,
    located: Callable[[Position], int],
    limit: int,
) -> list[tuple[str, list[int | str]]]:
    """A step writes to the first word that wants its result, and more steps copy that to others."""
    words, spare = [word for _, row in rows for word in row], list[int | str]()
    homes: dict[Value, int] = {Variable(THREADS): Head.THREADS.value}
    copies: dict[Value, list[int]] = {}
    for position, word in enumerate(words):
        if isinstance(word, Result) and homes.setdefault(word, position) != position:
            copies.setdefault(word, []).append(position)

    def home(value: Value) -> int:
        if value not in homes:
            homes[value] = len(words) + len(spare)
            spare.append(max(min(value, limit), -limit) if isinstance(value, int) else 0)
        return homes[value]

    # With the copies, a label's step has another number.
    counts = [1 + len(copies.get(Result(n), ())) for n, s in enumerate(sizes.steps) if s.is_late]
    starts = [0, *accumulate(counts)]

    def operand(value: Value) -> int:
        if isinstance(value, Position):
            return home(starts[located(value)] if value.kind == "label" else located(value))
        return home(value)

    early, late = list[list[int | str]](), list[list[int | str]]()
    for number, step in enumerate(sizes.steps):
        own, target = late if step.is_late else early, step.target or Result(number)
        result = located(target) if isinstance(target, Position) else home(target)
        own.append(
            [step.operation.value, result, *map(operand, (step.left, step.right)), step.status]
        )
        own += [[Operation.MAX.value, at, result, result, 0] for at in copies.get(target, ())]

    def blank(word: _Word) -> int | str:
        """An extent that the data decides is -1 until it does."""
        return word if isinstance(word, int | str) else -sizes.is_late(word)

    blanked = [(title, [*map(blank, row)]) for title, row in rows]
    head = blanked[0][1]
    head[Head.STEP_COUNT], head[Head.LATE_STEP_COUNT] = len(early), len(late)
    head[Head.FIRST_STEP] = len(words) + len(spare)
    return [*blanked, ("Operands of steps", spare), *(("", step) for step in (*early, *late))]


def table_bytes(summary: Summary, target: Target) -> int:
    """The most that a call's own copy of the table takes, with words of any width."""
    if not summary.has_flow:
        return 0
    kernels = {launch.kernel: 0 for launch in summary.launches}
    words = program(summary, target, kernels, 0, [0] * len(summary.constants)).words
    return aligned(8 * int(words[Head.FIRST_STEP]))
