"""A planned model as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from .carry import Carried
from .demands import Demand
from .extents import Size, data_symbols, maximum, substitute
from .rounding import round_up
from .sizes import OpenSizes
from .system import ALIGNMENT

# What stops a run, by the name of its check, and what the user can do about it.
FAULTS = {
    "index": "an index is out of range. Check the inputs that it is computed from.",
    "division": "an integer is divided by zero. Check the inputs that the divisor comes from.",
    "nan": "a NaN reaches a low-bit layer, whose codes cannot hold it. Check the inputs.",
}


class Constant(Protocol):
    """Weights, as their kernels read them."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def digest(self) -> str: ...
    @property
    def key(self) -> str: ...
    @property
    def array(self) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[Size, ...]
    dtype: str

    @property
    def is_late(self) -> bool:
        """Whether the data decides its shape."""
        return bool(data_symbols(self.shape))


@dataclass(frozen=True)
class Argument:
    """Where a buffer is: a port or a constant by number, or workspace by offset in bytes.

    With open sizes, workspace goes by the number of its block. A buffer of sizes has `values`.
    One whose size the data decides goes by its slot, which in "slots" has a part for each thread.
    """

    space: Literal[
        "input", "output", "constant", "arena", "scratch", "sizes", "seed", "slot", "slots"
    ]
    position: int
    bytes: Size
    values: tuple[Size, ...] = ()


@dataclass(frozen=True)
class Block:
    """A buffer in a workspace of open size. It starts where the last of those `below` it ends."""

    space: Literal["arena", "scratch"]
    bytes: Size
    below: tuple[int, ...]


@dataclass(frozen=True)
class Launch:
    kernel: str
    arguments: tuple[Argument, ...]
    tasks: Size
    sources: tuple[str, ...]
    strategy: str
    macs: Size
    faults: tuple[str, ...] = ()
    intrinsics: tuple[str, ...] = ()

    @property
    def nodes(self) -> str:
        """What messages call it."""
        return ", ".join(self.sources) or f"kernel {self.kernel}"


@dataclass(frozen=True)
class Action:
    """An op of `dialects/plan_flow.py`. `launches` is how many stand before it.

    `names` are its symbols or its label, and `sizes` its other attributes, in the op's own order.
    """

    kind: str
    launches: int
    source: str
    arguments: tuple[Argument, ...] = ()
    names: tuple[str, ...] = ()
    sizes: tuple[Size, ...] = ()
    demands: tuple[Demand, ...] = ()


@dataclass(frozen=True)
class Summary:
    """All that `@main` says, as plain data for the back ends.

    With open sizes, the workspace is in `blocks`, and its bytes are known only `at` some shapes.
    A model `has_flow` if it has actions. Each output that is late has one of the last `slots`.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: tuple[Constant, ...]
    launches: tuple[Launch, ...]
    arena_bytes: int
    scratch_bytes: int
    sizes: OpenSizes = OpenSizes()  # noqa: RUF009  It is frozen.
    blocks: tuple[Block, ...] = ()
    has_flow: bool = False
    slots: int = 0
    actions: tuple[Action, ...] = ()
    carried: tuple[Carried, ...] = ()

    @property
    def is_measured(self) -> bool:
        """Whether a call needs a table of its own."""
        return self.is_open or self.has_flow

    @property
    def has_fixed_memory(self) -> bool:
        return not (self.is_open or self.slots)

    @property
    def is_open(self) -> bool:
        return bool(self.sizes.symbols)

    def at(self, shapes: Sequence[Sequence[int]]) -> "Summary":
        """The summary of one call, whose inputs have shapes that the model takes.

        What the data decides stays open.
        """
        if not self.is_open:
            return self
        values, totals = self.sizes.values(shapes), {"arena": 0, "scratch": 0}
        number = cache(lambda size: maximum(substitute(size, values), 0))
        starts, ends = list[int](), list[int]()
        for block in self.blocks:
            starts.append(max((ends[lower] for lower in block.below), default=0))
            ends.append(starts[-1] + round_up(int(number(block.bytes)), ALIGNMENT))
            totals[block.space] = max(totals[block.space], ends[-1])

        def ports(given: Sequence[Port]) -> tuple[Port, ...]:
            return tuple(replace(port, shape=tuple(map(number, port.shape))) for port in given)

        def argument(given: Argument) -> Argument:
            position = starts[given.position] if given.space in totals else given.position
            sizes = tuple(substitute(size, values) for size in given.values)
            return Argument(given.space, position, number(given.bytes), sizes)

        def launch(given: Launch) -> Launch:
            buffers, tasks = tuple(map(argument, given.arguments)), number(given.tasks)
            return replace(given, arguments=buffers, tasks=tasks, macs=number(given.macs))

        inputs, outputs = ports(self.inputs), ports(self.outputs)
        launches = tuple(map(launch, self.launches))
        return Summary(
            inputs, outputs, self.constants, launches, totals["arena"], totals["scratch"]
        )
