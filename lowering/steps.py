"""Each number of a launch table that a call may decide, and the steps that compute and use them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..dialects.element import itemsize
from ..dialects.plan import ALIGNMENT
from ..errors import Error
from ..limits import MAX_BYTES_ON_32_BITS, size_limit
from ..runtime import abi
from ..runtime.extents import Condition, compare
from ..runtime.sizes import refusal
from ..runtime.summary import Action, Argument, Launch, Port, Summary
from ..targets import Target
from .size_program import Operation, Position, Result, SizeProgram, Value, Variable

# The variable that a run begins by writing.
THREADS = "?threads"
_NO_EXTENT = (
    "an extent that it computes from the data is negative, or past the limit on a tensor. "
    "Check the inputs that it comes from."
)


@dataclass(frozen=True)
class Work:
    """The fields of a launch's record that a call may decide."""

    tasks: Value
    parts: Value
    work: Value
    macs: Value


class Steps:
    """`arguments` are the buffers of each launch and action, with the sizes that any holds."""

    def __init__(self, summary: Summary, target: Target) -> None:
        self._summary, self._target = summary, target
        self.arguments: list[tuple[Argument, tuple[Value, ...]]] = []
        self.launches: list[tuple[Work, int]] = []  # Each with the number of its first argument.
        self._reserved: set[Argument] = set()
        first = abi.first_input_status(summary)
        writing = [each for each in summary.actions if each.kind in ("read", "assign")]
        variables = {name for action in writing for name in action.names}
        limit = size_limit(target.index_bits)
        self.program = SizeProgram(first + len(summary.inputs), limit, variables)
        for symbol in summary.sizes.symbols:
            self.program.bind(symbol, first + symbol.input)
        for demand in summary.sizes.demands:
            self._blame(demand.source or "the model")
            self.program.check(demand.condition, refusal(demand))
        self.ports = [self._port("input", port) for port in summary.inputs]
        for demand in (demand for action in summary.actions for demand in action.demands):
            if not demand.condition.data_symbols:
                self.program.refusal = refusal(demand)
                self.program.status()
        self.first_data_status = first + len(summary.inputs) + len(self.program.refusals)
        self.program.is_running = True
        for action in summary.actions:
            self._launch_until(action.launches)
            self._act(action)
        self._launch_until(len(summary.launches))
        self.ports += [self._port("output", port) for port in summary.outputs]
        self._blame("the workspace")
        self._offsets: list[Value] = []
        self.totals = self._stack()

    def _blame(self, what: str) -> None:
        self.program.refusal = f"{what}: {abi.TOO_LARGE_TEXT}"

    def _port(self, kind: str, port: Port) -> tuple[Value, tuple[Value, ...]]:
        self._blame(f'{kind} "{port.name}"')
        extents = tuple(map(self.program.natural, port.shape))
        return self.program.fold(Operation.MULTIPLY, [*extents, itemsize(port.dtype)]), extents

    def _add_arguments(self, arguments: Sequence[Argument]) -> int:
        first = len(self.arguments)
        self.arguments += [(a, tuple(map(self.program.value, a.values))) for a in arguments]
        return first

    def _launch_until(self, end: int) -> None:
        for number in range(len(self.launches), end):
            launch = self._summary.launches[number]
            self._blame(launch.nodes)
            sizes = [self.program.natural(argument.bytes) for argument in launch.arguments]
            first, tasks = self._add_arguments(launch.arguments), self.program.value(launch.tasks)
            for argument, size in zip(launch.arguments, sizes, strict=True):
                self._reserve(argument, size)
            self.launches.append((self._work(launch, tasks, sizes), first))
            status = abi.FIRST_LAUNCH_STATUS + number
            self.program.act(Operation.LAUNCH, Position("launch", number), status=status)

    def _reserve(self, argument: Argument, size: Value) -> None:
        """A slot that is large enough stays as it is, so a reader may ask again."""
        program, slot = self.program, argument.position
        if argument.space == "slots":
            stride = program.round_up(size, ALIGNMENT)
            program.act(Operation.MAX, Position("stride", slot), stride, stride)
            size = program.apply(Operation.MULTIPLY, stride, Variable(THREADS))
        elif argument.space != "slot" or argument in self._reserved:
            return
        self._reserved.add(argument)
        program.act(Operation.RESERVE, Position("slot", slot), size)

    def _work(self, launch: Launch, tasks: Value, sizes: Sequence[Value]) -> Work:
        program, target = self.program, self._target
        program.refusal = None
        macs = program.natural(launch.macs)
        # Those that are fixed come first, and so are added up here.
        work = program.fold(Operation.ADD, sorted([*sizes, macs], key=lambda n: type(n) is Result))
        if isinstance(work, int):  # Its schedule has judged whether threads are worth it.
            return Work(tasks, tasks, min(work, MAX_BYTES_ON_32_BITS), 0)
        # In a cycle, a core does about as many multiply-adds as it moves bytes.
        least_share = max(target.least_threaded_cycles * target.shared_bandwidth // 2, 1)
        shares = program.apply(Operation.FLOORDIV, work, least_share)
        parts = program.apply(Operation.MIN, program.apply(Operation.MAX, shares, 1), tasks)
        return Work(tasks, parts, work, macs if program.is_late(work) else 0)

    def _act(self, action: Action) -> None:
        program, source = self.program, action.source or "the model"
        self._blame(source)
        first = Position("argument", self._add_arguments(action.arguments))
        match action.kind:
            case "read":
                program.refusal = f"{source}: {_NO_EXTENT}"
                for element, name in enumerate(action.names):
                    program.act(Operation.READ, Variable(name), first, element, program.status())
            case "assign":
                program.assign(dict(zip(action.names, action.sizes, strict=True)))
            case "demand":
                for demand in action.demands:
                    self._blame(demand.source or "the model")
                    program.check(demand.condition, refusal(demand, data=self._summary.sizes.data))
            case "copy":
                self._copy(action, first)
            case "label":
                program.label(*action.names)
            case "jump":
                label = Position("label", *action.names)
                program.act(Operation.JUMP, None, program.value(*action.sizes), label)
        if action.kind in ("assign", "label"):
            self._reserved.clear()

    def _copy(self, action: Action, buffers: Position) -> None:
        program, (_, whole) = self.program, action.arguments
        size, offset = map(program.natural, action.sizes)
        if whole.space == "slot":
            end = program.apply(Operation.ADD, offset, size)
            program.act(Operation.RESERVE, Position("slot", whole.position), end, offset)
        elif (fits := compare(whole.bytes, ">=", sum(action.sizes))) is not True:
            if not isinstance(fits, Condition):
                raise Error("a plan.copy writes past the end of its buffer")
            program.check(fits, f"{action.source}: it collects more than its result can hold.")
        program.act(Operation.COPY, buffers, size, offset)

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

    def position(self, argument: Argument) -> Value:
        """Of a port, or in the workspace."""
        is_block = self._summary.is_open and argument.space in self.totals
        return self._offsets[argument.position] if is_block else argument.position
