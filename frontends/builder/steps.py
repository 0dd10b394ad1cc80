"""A graph as flat lists of steps, which pickle at any depth, and the graph that they make again."""

import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...dialects import graph
from ...dialects.array import Constant
from ...dialects.flow import Ending, Header
from ...dialects.graph import Definition, Value, control
from ...dialects.graph.movement import conform
from ...dialects.graph.value import DEFINITIONS, FlowNode, Node, symbols_in, with_sizes
from ...errors import Error
from ...runtime.demands import Demand, demand
from ...runtime.extents import Size, is_from_data, same, substitute
from ...runtime.sizes import refusal

# Which step, and which of its results.
Reference = tuple[int, int]


@dataclass(frozen=True)
class Step:
    """One op. `module` is where its body was written."""

    op: str
    module: str
    operands: tuple[Reference, ...]
    attributes: dict[str, Any]
    source: str

    def definition(self) -> Definition:
        if self.op not in DEFINITIONS:
            with contextlib.suppress(ImportError):  # As pickle finds a class.
                importlib.import_module(self.module)
        if self.op not in DEFINITIONS:
            raise Error(f"the model uses the op {self.op}. Import the file that defines it first.")
        return DEFINITIONS[self.op]


@dataclass(frozen=True)
class Body:
    steps: tuple["AnyStep", ...]
    results: tuple[Reference, ...]
    ending: Ending


@dataclass(frozen=True)
class Flow:
    """An op of `dialects/flow.py`, with the shapes of its results."""

    header: Header
    operands: tuple[Reference, ...]
    shapes: tuple[tuple[Size, ...], ...]
    bodies: tuple[Body, ...]


# An input goes by its name, and a region's argument by its number.
AnyStep = Step | Flow | Constant | str | int


def symbols_read(steps: Sequence[AnyStep]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Step):
            yield from symbols_in(step.attributes)
        elif isinstance(step, Flow):
            yield from step.header.reads
            for body in step.bodies:
                yield from (*body.ending.reads, *symbols_read(body.steps))


def headers(steps: Sequence[AnyStep]) -> Iterator[Header]:
    for step in steps:
        if isinstance(step, Flow):
            yield step.header
            for body in step.bodies:
                yield from headers(body.steps)


def recorded(
    values: Sequence[Value], results: Sequence[Value], arguments: Sequence[Value] = ()
) -> tuple[tuple[AnyStep, ...], tuple[Reference, ...]]:
    """The steps for values that are in order, and where the results are among them."""
    steps: list[AnyStep] = [*range(len(arguments))]
    numbers: dict[Node | Value, int] = {value: number for number, value in enumerate(arguments)}

    def reference(value: Value) -> Reference:
        return (
            (numbers[value], 0)
            if value in numbers
            else (numbers[value.node or value], value.position)
        )

    for value in values:
        node = value.node
        if node in numbers:
            continue
        numbers[value if node is None else node] = len(steps)
        operands = tuple(map(reference, node.operands if node else ()))
        if isinstance(node, FlowNode):
            bodies = tuple(
                Body(*recorded(node.inside(each), each.results, each.arguments), each.ending)
                for each in node.regions
            )
            steps.append(Flow(node.header, operands, tuple(s for s, _ in node.types), bodies))
        elif node is not None:
            name, module = node.definition.name, node.definition.body.__module__
            steps.append(Step(name, module, operands, node.attributes, node.source))
        elif value.constant is not None:
            steps.append(value.constant)
        elif value.name is not None:
            steps.append(value.name)
        elif value.ssa is None:
            raise Error("a value from inside a loop is used outside it. Carry it, or collect it.")
        else:
            raise Error("a value that a pass took from the IR cannot be compiled on its own")
    return tuple(steps), tuple(map(reference, results))


class Replay:
    """`sizes` are what the steps' symbols stand for now. `typical` has those from the data."""

    def __init__(self, sizes: Mapping[str, Size], typical: Mapping[str, int]) -> None:
        self.sizes, self._typical = dict(sizes), typical

    def values(
        self, steps: Sequence[AnyStep], given: Mapping[Any, Value], demands: Sequence[Demand]
    ) -> list[Sequence[Value]]:
        """Each step's results."""
        made, waiting = list[Sequence[Value]](), self.demand(demands)
        for step in steps:
            if isinstance(step, str | int):
                made.append([given[step]])
            elif isinstance(step, Constant):
                made.append([Value(step.shape, step.dtype, constant=step)])
            elif isinstance(step, Flow):
                with graph.source(step.header.source):
                    made.append(self._flow(step, [made[i][k] for i, k in step.operands]))
                waiting = self.demand(waiting)
            else:
                made.append(self._op(step, [made[i][k] for i, k in step.operands]))
        return made

    def demand(self, demands: Sequence[Demand]) -> list[Demand]:
        """Gives those that wait for a symbol."""
        waiting = []
        for each in demands:
            if not each.condition.symbols <= self.sizes.keys():
                waiting.append(each)
            elif (condition := each.condition.at(self.sizes)) is False:
                raise Error(refusal(each, self.sizes))
            else:
                demand(condition, each.message, each.source)
        return waiting

    def _op(self, step: Step, operands: list[Value]) -> Sequence[Value]:
        self._require_known(symbols_in(step.attributes))
        attributes = with_sizes(step.attributes, self.sizes)
        if step.op == conform.name and same(attributes["shape"], operands[0].shape):
            return operands
        with graph.source(step.source):
            return step.definition().results(*operands, **attributes)

    def _require_known(self, names: frozenset[str]) -> None:
        for name in sorted(filter(is_from_data, names - self.sizes.keys())):
            raise Error(
                f"it uses the extent {name}, which is not known there. "
                "One from inside a branch or a loop cannot be used outside it."
            )

    def _size(self, size: Size) -> Size:
        return substitute(size, self.sizes)

    def _flow(self, step: Flow, operands: list[Value]) -> Sequence[Value]:
        header = step.header
        self._require_known(header.reads)
        if header.kind == "measure":
            extents = control.measure(operands[0], [self._typical[n] for n in header.symbols])
            self.sizes.update(zip(header.symbols, extents, strict=True))
            return []
        if header.kind == "draw":
            seed, self.sizes[header.symbols[0]] = control.draw()
            return [seed]
        if header.kind == "if":
            then, otherwise = (partial(self._branch, body, operands) for body in step.bodies)
            results = control.branch(self._size(header.condition), then, otherwise)
        else:
            trips = None if header.trips is None else self._size(header.trips)
            trip = partial(self._trip, step, operands[header.carried :])
            results = control.repeat(
                operands[: header.carried], trip, self._size(header.condition), trips
            )
        self.sizes |= header.written(step.shapes, [result.shape for result in results])
        return results

    def _region(
        self, body: Body, arguments: Sequence[Value], own: Mapping[str, Size]
    ) -> tuple[list[Value], Size]:
        inner = Replay({**self.sizes, **own}, self._typical)
        made = inner.values(body.steps, dict(enumerate(arguments)), body.ending.demands)
        return [made[i][k] for i, k in body.results], inner._size(body.ending.repeats)

    def _branch(self, body: Body, arguments: Sequence[Value]) -> list[Value]:
        return self._region(body, arguments, {})[0]

    def _trip(self, step: Flow, captured: Sequence[Value], state: control.State) -> control.Trip:
        header, count = step.header, step.header.carried
        own = header.written(step.shapes[:count], [value.shape for value in state.carried])
        own[header.symbols[0]] = state.counter
        results, repeats = self._region(step.bodies[0], [*state.carried, *captured], own)
        return control.Trip(results[:count], results[count:], repeats)
