"""Builder expressions as a `Source`: a flat list of steps, which pickles at any depth."""

import contextlib
import importlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...dialects import graph
from ...dialects.array import Constant
from ...dialects.graph import Definition, Value
from ...dialects.graph.movement import conform
from ...dialects.graph.value import DEFINITIONS, Node, post_order, symbols_in, with_sizes
from ...errors import Error, require
from ...runtime.demands import Demand, demand
from ...runtime.extents import Size, compare, same, substitute, symbols_of
from ...runtime.sizes import OpenSizes, Symbol, declared, refusal
from ..opening import axis_name
from ..source import Declared, Source
from .calls import OpenVar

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
class Input:
    name: str
    shape: tuple[Size, ...]
    dtype: str


def bound_sizes(inputs: Sequence[Input], steps: Iterable[object], given: OpenSizes) -> OpenSizes:
    """A symbol that `given` lacks is the first axis that is nothing but it."""
    symbols = {each.name: each for each in given.symbols}
    for position, each in enumerate(inputs):
        for axis, name in enumerate(declared(each.shape)):
            if isinstance(name, str):
                symbols.setdefault(name, Symbol(name, position, axis, 1))
    used = symbols_of(extent for each in inputs for extent in each.shape).union(
        *(symbols_in(step.attributes) for step in steps if isinstance(step, Step)),
        *(each.condition.symbols for each in given.demands),
    )
    for name in sorted(used - symbols.keys()):
        raise Error(f'it uses the open size "{name}", but no input that it reads has that axis')
    return OpenSizes(tuple(symbols.values()), given.demands)


@dataclass(frozen=True, eq=False)
class Recording:
    """Its open extents are written over the symbols of `sizes`, which feeds then give values."""

    variables: tuple[Input, ...]
    steps: tuple[Step | Constant | str, ...]
    results: dict[str, Reference]
    sizes: OpenSizes
    label: str = "the expression"

    @property
    def inputs(self) -> tuple[Declared, ...]:
        def shape(each: Input) -> Iterator[int | str | None]:
            for axis, extent in enumerate(declared(each.shape)):
                yield None if extent == axis_name(each.name, axis) else extent

        return tuple(Declared(each.name, (*shape(each),), each.dtype) for each in self.variables)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.results)

    def check(self, outputs: Sequence[str]) -> None:
        for name in outputs:
            known = ", ".join(self.results)
            require(name in self.results, f'{self.label} has no output "{name}". It has: {known}.')

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        values = self._bind(feeds)
        made: list[Sequence[Value]] = []
        for step in self.steps:
            if isinstance(step, str):
                made.append([feeds[step]])
            elif isinstance(step, Constant):
                made.append([Value(step.shape, step.dtype, constant=step)])
            else:
                operands = [made[i][position] for i, position in step.operands]
                attributes = with_sizes(step.attributes, values)
                if step.op == conform.name and same(attributes["shape"], operands[0].shape):
                    made.append(operands)
                    continue
                with graph.source(step.source):
                    made.append(step.definition().results(*operands, **attributes))
        return [made[i][position] for i, position in (self.results[name] for name in outputs)]

    def _bind(self, feeds: Mapping[str, Value]) -> dict[str, Size]:
        """What each symbol stands for. The feeds' shapes must meet the demands."""
        shapes = [feeds[each.name].shape for each in self.variables]
        values = {each.name: shapes[each.input][each.axis] for each in self.sizes.symbols}
        for each in self.sizes.demands:
            if (condition := each.condition.at(values)) is False:
                raise Error(refusal(each, values))
            demand(condition, each.message, each.source)
        for variable, shape in zip(self.variables, shapes, strict=True) if values else ():
            for axis, (own, given) in enumerate(zip(variable.shape, shape, strict=True)):
                rule = "since extents of one name are equal. Give unrelated axes other names."
                message = f'axis {axis} of input "{variable.name}" must be {own}, {rule}'
                demand(compare(given, "==", substitute(own, values)), message)
        return values


def as_source(outputs: Value | Sequence[Value] | Mapping[str, Value]) -> Source:
    """Inputs stand in the order in which `var` made them.

    Outputs are `output0`, `output1` and so on, unless a mapping names them.
    """
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, Sequence) else [outputs]
        outputs = {f"output{i}": value for i, value in enumerate(listed)}
    require(outputs, "there are no expressions to compile")
    for name, given in outputs.items():
        require(isinstance(name, str), f"an output's name must be text, not {name!r}")
        kind = "an input with no shape" if isinstance(given, OpenVar) else type(given).__name__
        require(isinstance(given, Value), f"{name} must be an expression, not {kind}")

    steps: list[Step | Constant | str] = []
    numbers: dict[Node | Value, int] = {}
    inputs, demands = [], list[Demand]()

    def reference(value: Value) -> Reference:
        return (numbers[value], 0) if value.node is None else (numbers[value.node], value.position)

    for value in post_order(outputs.values()):
        node = value.node
        demands += value.demands
        if node in numbers:
            continue
        numbers[value if node is None else node] = len(steps)
        if node is not None:
            name, module = node.definition.name, node.definition.body.__module__
            operands = tuple(map(reference, node.operands))
            steps.append(Step(name, module, operands, node.attributes, node.source))
        elif value.constant is not None:
            steps.append(value.constant)
        elif value.name is not None:
            steps.append(value.name)
            inputs.append(value)
        else:
            raise Error("a value that a pass took from the IR cannot be compiled on its own")

    for name, count in Counter(str(value.name) for value in inputs).items():
        advice = "Make it once with `var` and use it again, or give each its own name."
        require(count == 1, f'{count} different inputs are named "{name}". {advice}')
    inputs.sort(key=lambda value: value.serial)
    variables = tuple(Input(str(value.name), value.shape, value.dtype) for value in inputs)
    sizes = bound_sizes(variables, steps, OpenSizes((), tuple(demands)))
    return Recording(variables, tuple(steps), {n: reference(v) for n, v in outputs.items()}, sizes)
