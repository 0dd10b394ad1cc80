"""Builder expressions as a `Source`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...dialects.array import Constant
from ...dialects.graph import Value
from ...dialects.graph.measuring import written
from ...dialects.graph.value import DEFINITIONS, post_order
from ...errors import Error, require
from ...runtime.demands import Demand, demand
from ...runtime.extents import Size, compare, forget_sizes, is_from_data, substitute, symbols_of
from ...runtime.sizes import OpenSizes, Symbol, declared
from ..contents import Contents, Listed, Stored
from ..opening import axis_name
from ..source import Declared
from .calls import OpenVar
from .steps import AnyStep, Flow, Reference, Replay, Step, headers, recorded, symbols_read


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[Size, ...]
    dtype: str


def bound_sizes(inputs: Sequence[Input], steps: Sequence[AnyStep], given: OpenSizes) -> OpenSizes:
    """A symbol that `given` lacks is the first axis that is nothing but it."""
    symbols = {each.name: each for each in given.symbols}
    for position, each in enumerate(inputs):
        for axis, name in enumerate(declared(each.shape)):
            if isinstance(name, str):
                symbols.setdefault(name, Symbol(name, position, axis, 1))
    used = symbols_of(extent for each in inputs for extent in each.shape).union(
        symbols_read(steps),
        *(each.condition.symbols for each in given.demands),
    )
    for name in sorted(each for each in used - symbols.keys() if not is_from_data(each)):
        raise Error(f'it uses the open size "{name}", but no input that it reads has that axis')
    return OpenSizes(tuple(symbols.values()), given.demands, given.data)


@dataclass(frozen=True, eq=False)
class Recording:
    """Its open extents are written over the symbols of `sizes`, which feeds then give values."""

    variables: tuple[Input, ...]
    steps: tuple[AnyStep, ...]
    results: dict[str, Reference]
    sizes: OpenSizes
    label: str = "the expression"
    precision: str = "float32"

    @property
    def inputs(self) -> tuple[Declared, ...]:
        def shape(each: Input) -> Iterator[int | str | None]:
            for axis, extent in enumerate(declared(each.shape)):
                yield None if extent == axis_name(each.name, axis) else extent

        return tuple(Declared(each.name, (*shape(each),), each.dtype) for each in self.variables)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.results)

    def contents(self) -> Contents:
        nodes, weights, pending = list[Listed](), list[Stored](), [self.steps]
        while pending:
            for step in pending.pop():
                if isinstance(step, Constant):
                    weights.append(Stored.of(step))
                elif isinstance(step, Step):
                    nodes.append(Listed(step.source, step.op))
                elif isinstance(step, Flow):
                    nodes.append(Listed(step.header.source, step.header.kind))
                    pending += [body.steps for body in step.bodies]
        return Contents("Stepwell graph", tuple(nodes), tuple(weights))

    def check(self, outputs: Sequence[str]) -> None:
        for name in outputs:
            known = ", ".join(self.results)
            require(name in self.results, f'{self.label} has no output "{name}". It has: {known}.')

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        replay, waiting = self._bind(feeds)
        made = replay.values(self.steps, feeds, waiting)
        return [made[i][position] for i, position in (self.results[name] for name in outputs)]

    def _bind(self, feeds: Mapping[str, Value]) -> tuple[Replay, list[Demand]]:
        """The feeds' shapes must meet the demands. Also gives those that wait for the data."""
        shapes = [feeds[each.name].shape for each in self.variables]
        values = {each.name: shapes[each.input][each.axis] for each in self.sizes.symbols}
        replay = Replay(values, self.sizes.typical)
        waiting = replay.demand(self.sizes.demands)
        for variable, shape in zip(self.variables, shapes, strict=True) if values else ():
            for axis, (own, given) in enumerate(zip(variable.shape, shape, strict=True)):
                rule = "since extents of one name are equal. Give unrelated axes other names."
                message = f'axis {axis} of input "{variable.name}" must be {own}, {rule}'
                demand(compare(given, "==", substitute(own, values)), message)
        return replay, waiting


def as_source(
    outputs: Value | Sequence[Value] | Mapping[str, Value], first: Sequence[Value] = ()
) -> Recording:
    """The inputs in `first` lead, read or not. The rest stand in the order that `var` made them.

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

    values = post_order([*first, *outputs.values()])
    demands = [each for value in values for each in value.demands]
    if writers := written().writers_of({name for d in demands for name in d.condition.symbols}):
        values = post_order([*first, *outputs.values(), *writers])
    steps, results = recorded(values, [*outputs.values()])
    inputs = [value for value in values if value.name is not None]
    for name, count in Counter(str(value.name) for value in inputs).items():
        advice = "Make it once with `var` and use it again, or give each its own name."
        require(count == 1, f'{count} different inputs are named "{name}". {advice}')
    inputs = [*first, *sorted(inputs[len(first) :], key=lambda value: value.serial)]
    variables = tuple(Input(str(value.name), value.shape, value.dtype) for value in inputs)
    for draw, count in Counter(each for each in headers(steps) if each.kind == "draw").items():
        stray = "random numbers from inside a branch or a loop are used outside it too"
        require(count == 1, f"{draw.source}: {stray}. Make them before it.")
    data = tuple(written().symbols[name] for each in headers(steps) for name in each.symbols)
    if data:
        # These extents keep their expressions alive, weights and all, so no cache may hold one.
        forget_sizes()
        for definition in [*DEFINITIONS.values()]:
            definition.forget_types()
    sizes = bound_sizes(variables, steps, OpenSizes((), tuple(demands), data))
    return Recording(variables, steps, dict(zip(outputs, results, strict=True)), sizes)
