"""The records that a model's runner reads, in LLVM or in C. Every field is one pointer-wide word.

A model is a *program*, a flat table: its head, its launches, their arguments, then its ports. So
the code that runs it is the same for every model, and does not grow with the number of launches.

With open sizes, the table ends in the steps of a size program. To *measure* a call is to copy all
that comes before them, and to run them on the copy. That is then a program for just those shapes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from .. import limits
from ..dialects.element import itemsize
from ..dialects.plan import ALIGNMENT
from ..runtime import abi
from ..runtime import summary as planned
from ..runtime.sizes import refusal
from ..runtime.summary import Summary
from ..targets import Target
from .size_program import Operation, Result, SizeProgram, Value


class Head(IntEnum):
    """A field that is named FIRST is a position, in words from the start of the program."""

    LAUNCH_COUNT = 0
    ARENA_BYTES = abi.ARENA_WORD
    SCRATCH_BYTES = abi.SCRATCH_WORD
    WEIGHTS = 3  # The address that the positions of constants count from.
    INPUT_COUNT = 4
    OUTPUT_COUNT = 5
    FIRST_PORT = 6
    STEP_COUNT = 7
    FIRST_STEP = abi.LENGTH_WORD


class Launch(IntEnum):
    TASK_FUNCTION = 0  # (buffers, begin, end) -> 0, or 1 if a check failed
    TASKS = 1
    ARGUMENT_COUNT = 2
    FIRST_ARGUMENT = 3
    PARTS = 4  # The most threads that it is worth.
    WORK = 5  # Its multiply-adds and its bytes, as far as a word holds them.


class Argument(IntEnum):
    SPACE = 0
    POSITION = 1  # A port's number, the position of sizes, or else an offset in bytes.


class Port(IntEnum):
    BYTES = 0
    RANK = 1
    FIRST_EXTENT = 2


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
    THREADS = 6
    FLOAT_MODE = 7  # The caller's, which every part of a launch runs in.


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


def size_limit(target: Target) -> int:
    return limits.MAX_TENSOR_BYTES if target.index_bits == 64 else limits.MAX_BYTES_ON_32_BITS


def program(
    summary: Summary,
    target: Target,
    task_functions: Mapping[str, int | str],
    weights: int | str,
    constant_offsets: Sequence[int | str],
) -> Program:
    """A model's table."""
    sizes, ports = _Sizes(summary, target), (*summary.inputs, *summary.outputs)
    first_argument = len(Head) + len(Launch) * len(summary.launches)
    argument_count = sum(len(launch.arguments) for launch in summary.launches)
    first_port = first_argument + len(Argument) * argument_count
    first_list, lists = first_port + len(Port) * len(ports), dict[tuple[Value, ...], int]()
    listed: list[_Word] = []

    def list_position(values: tuple[Value, ...]) -> int:
        if values not in lists:
            lists[values] = first_list + len(listed)
            listed.extend(values)
        return lists[values]

    def position(argument: planned.Argument) -> _Word:
        if argument.space == "constant":
            return constant_offsets[argument.position]
        if argument.space == "sizes":
            return list_position(tuple(map(sizes.program.value, argument.values)))
        return sizes.position(argument)

    head: list[_Word] = [len(summary.launches), sizes.totals["arena"], sizes.totals["scratch"]]
    head += weights, len(summary.inputs), len(summary.outputs), first_port, 0, 0
    launches, arguments = list[tuple[str, list[_Word]]](), list[tuple[str, list[_Word]]]()
    for number, launch in enumerate(summary.launches):
        (tasks, parts, work), count = sizes.launches[number], len(launch.arguments)
        fields = [task_functions[launch.kernel], tasks, count, first_argument, parts, work]
        launches.append((launch.nodes, fields))
        pairs = [(Run[each.space.upper()].value, position(each)) for each in launch.arguments]
        arguments.append((f"Buffers of launch {number}", [word for pair in pairs for word in pair]))
        first_argument += len(Argument) * count
    rows = [("The head", head), *launches, *arguments]
    for port, (size, extents) in zip(ports, sizes.ports, strict=True):
        rows.append((port.name, [size, len(extents), list_position(extents)]))
    rows.append(("Shapes and sizes", listed))
    return Program(_with_steps(rows, sizes.program, target), list(sizes.program.refusals))


def _with_steps(
    rows: list[tuple[str, list[_Word]]], sizes: SizeProgram, target: Target
) -> list[tuple[str, list[int | str]]]:
    """A step writes to the first word that wants its result, and more steps copy that to others."""
    words, limit = [word for _, row in rows for word in row], size_limit(target)
    homes, spare = dict[Value, int](), list[int | str]()
    for position, word in enumerate(words):
        if isinstance(word, Result):
            homes.setdefault(word, position)

    def home(value: Value) -> int:
        if value not in homes:
            homes[value] = len(words) + len(spare)
            spare.append(max(min(value, limit), -limit) if isinstance(value, int) else 0)
        return homes[value]

    steps: list[list[int | str]] = [
        [step.operation.value, home(Result(number)), home(step.left), home(step.right), step.status]
        for number, step in enumerate(sizes.steps)
    ]
    for position, word in enumerate(words):
        if isinstance(word, Result) and homes[word] != position:
            steps.append([Operation.MAX.value, position, homes[word], homes[word], 0])
    blanked = [(title, [0 if isinstance(w, Result) else w for w in row]) for title, row in rows]
    head = blanked[0][1]
    head[Head.STEP_COUNT], head[Head.FIRST_STEP] = len(steps), len(words) + len(spare)
    return [*blanked, ("Operands of steps", spare), *(("", step) for step in steps)]


class _Sizes:
    """Each number of the table that a call may decide, and the steps that compute them all."""

    def __init__(self, summary: Summary, target: Target) -> None:
        self._summary, self._target = summary, target
        first = abi.first_input_status(summary)
        self.program = SizeProgram(first + len(summary.inputs))
        for symbol in summary.sizes.symbols:
            self.program.bind(symbol, first + symbol.input)
        for demand in summary.sizes.demands:
            self._blame(demand.source or "the model")
            self.program.check(demand.condition, refusal(demand))
        self.ports = list(self._ports("input", summary.inputs))
        self.launches = [self._launch(launch) for launch in summary.launches]
        self.ports += self._ports("output", summary.outputs)
        self._blame("the workspace")
        self._offsets: list[Value] = []
        self.totals = self._stack()

    def _blame(self, what: str) -> None:
        self.program.refusal = f"{what}: {abi.TOO_LARGE_TEXT}"

    def _ports(
        self, kind: str, ports: Sequence[planned.Port]
    ) -> Iterator[tuple[Value, tuple[Value, ...]]]:
        for port in ports:
            self._blame(f'{kind} "{port.name}"')
            extents = tuple(map(self.program.natural, port.shape))
            yield self.program.fold(Operation.MULTIPLY, [*extents, itemsize(port.dtype)]), extents

    def _launch(self, launch: planned.Launch) -> tuple[Value, Value, Value]:
        """Its tasks, parts and work."""
        program, target = self.program, self._target
        self._blame(launch.nodes)
        sizes = [program.natural(argument.bytes) for argument in launch.arguments]
        for argument in launch.arguments:
            for size in argument.values:
                program.value(size)
        tasks = program.value(launch.tasks)
        program.refusal = None
        # Those that are fixed come first, and so are added up here.
        amounts = sorted([*sizes, program.natural(launch.macs)], key=lambda n: type(n) is Result)
        work = program.fold(Operation.ADD, amounts)
        if isinstance(work, int):  # Its schedule has judged whether threads are worth it.
            return tasks, tasks, min(work, limits.MAX_BYTES_ON_32_BITS)
        # In a cycle, a core does about as many multiply-adds as it moves bytes.
        least_share = max(target.least_threaded_cycles * target.shared_bandwidth // 2, 1)
        shares = program.apply(Operation.FLOORDIV, work, least_share)
        parts = program.apply(Operation.MIN, program.apply(Operation.MAX, shares, 1), tasks)
        return tasks, parts, work

    def _stack(self) -> dict[str, Value]:
        """Place the blocks, as `Summary.at` does. Gives the bytes of each space."""
        program, summary, ends = self.program, self._summary, list[Value]()
        if not summary.is_open:
            return {"arena": summary.arena_bytes, "scratch": summary.scratch_bytes}
        for block in summary.blocks:
            lower = dict.fromkeys(ends[number] for number in block.below)
            self._offsets.append(program.fold(Operation.MAX, lower or [0]))
            size = program.round_up(program.natural(block.bytes), ALIGNMENT)
            ends.append(program.apply(Operation.ADD, self._offsets[-1], size))
        covered = {number for block in summary.blocks for number in block.below}
        totals: dict[str, Value] = {"arena": 0, "scratch": 0}
        for number, block in enumerate(summary.blocks):
            if number not in covered:
                totals[block.space] = program.apply(
                    Operation.MAX, totals[block.space], ends[number]
                )
        return totals

    def position(self, argument: planned.Argument) -> Value:
        is_block = self._summary.is_open and argument.space in self.totals
        return self._offsets[argument.position] if is_block else argument.position
