"""A traced program as a `Source`: what it demands of sizes, and the walk that converts it."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...dialects.array import Constant
from ...dialects.element import DTYPES
from ...dialects.graph import Value
from ...errors import Error, require
from ...runtime.demands import demand
from ...runtime.extents import Size
from ...runtime.feeds import quoted
from ..common.walk import Walk, unsupported
from ..source import Declared, named
from . import arithmetic, indexing, layers, recurrent, shaping  # noqa: F401  (They fill the table.)
from .converter import CONVERTERS, Call
from .sizes import Formulas, NotUnderstood, parsed, signed_size, symbol_name
from .structure import Graph, Name, Node, held, within

OPS = {*CONVERTERS, "python.getitem", "higher_order.cond", "higher_order.while_loop"}
_EXPORT_AGAIN = "Export it again, for the sizes that it must take."


@dataclass(frozen=True)
class Port:
    """An input or an output: its name, its node's name in the graph, and PyTorch's type for it.

    An input has the `shape` that it was traced at, where a symbolic integer has None. `formulas`
    are those of its open extents, by axis.
    """

    name: str
    node: str
    dtype: str
    shape: tuple[int, ...] | None = None
    formulas: tuple[tuple[int, str], ...] = ()

    @property
    def declared(self) -> Declared:
        shape = list[int | str | None](self.shape or ())
        for axis, formula in self.formulas if self.shape else ():
            shape[axis] = symbol_name(parsed(formula))
        return Declared(self.name, tuple(shape), _outside(self.dtype))


def _outside(dtype: str) -> str:
    return "float32" if dtype == "bfloat16" else dtype


@dataclass(frozen=True)
class Conditions:
    """What a trace assumed of its sizes. Guards name inputs by the keys of `names`, or by place."""

    guards: tuple[str, ...]
    names: Mapping[str, str]  # From the name that a guard spells to the graph's own.


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """`ranges` bound the formulas of open extents. `changes` are the inputs that it writes to."""

    label: str
    graph: Graph
    order: tuple[str, ...]  # All its arguments, those that are constants too.
    ports: tuple[Port, ...]
    results: tuple[Port, ...]
    constants: Mapping[str, Constant]
    changes: Mapping[str, Port]
    ranges: Mapping[str, tuple[int, int | None]]
    conditions: tuple[Conditions, ...]
    precision: str

    @property
    def inputs(self) -> tuple[Declared, ...]:
        return tuple(port.declared for port in self.ports)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.results)

    def _wanted(self, outputs: Sequence[str]) -> list[Port]:
        known = {n.name: Port(n.name, n.name, n.dtype) for n in self.graph.nodes}
        known |= {port.name: port for port in self.results}
        for name in outputs:
            own = f"Its own outputs are: {quoted(self.output_names)}."
            require(name in known, f'it has no tensor "{name}". {own}')
        return [known[name] for name in outputs]

    def check(self, outputs: Sequence[str]) -> None:
        with named(self.label):
            nodes = _with_subgraphs(self.graph, [Name(p.node) for p in self._wanted(outputs)])
            if refused := [(what, node.label) for node in nodes if (what := _refused(node))]:
                advice = "Write those layers with other ops, or export the part before them."
                raise Error(f"{unsupported(refused)} {advice}")

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        walk, wanted = Walk(feeds.values()), self._wanted(outputs)
        values: dict[str, Any] = {name: Value.holding(c) for name, c in self.constants.items()}
        with named(self.label):
            for port in self.ports:
                feed = feeds[port.name].astype(held(port.dtype))
                values[port.node] = feed if port.shape is not None else signed_size(walk, feed)
            self._demand(walk, values)
            results = _run(walk, self.graph, values, [Name(port.node) for port in wanted])
            return [_result(walk, port, x) for port, x in zip(wanted, results, strict=True)]

    def _demand(self, walk: Walk, values: Mapping[str, Any]) -> None:
        """The graph may be wrong at any sizes but those for which it was traced."""
        formulas = Formulas(walk, {})
        axes = [
            (port, axis, text, values[port.node].shape[axis] if port.shape else values[port.node])
            for port in self.ports
            for axis, text in port.formulas
        ]
        try:
            for port, axis, text, size in sorted(axes, key=lambda a: not symbol_name(parsed(a[2]))):
                where = f'axis {axis} of input "{port.name}"'
                _bind(formulas, parsed(text), size)
                demand(formulas.value(parsed(text)) == size, f"{where} must be {_spelled(text)}")
            for text, (least, most) in self.ranges.items():
                if (size := formulas.symbols.get(text)) is not None:
                    traced = f"the program was exported for {text} from {least} to {most or 'any'}"
                    # PyTorch gives 2 where 0 and 1 may do as well.
                    demand(least <= 2 or size >= least, f"{traced}. {_EXPORT_AGAIN}")
                    demand(most is None or size <= most, f"{traced}. {_EXPORT_AGAIN}")
            for each in self.conditions:
                inputs = {name: values.get(own) for name, own in each.names.items()}
                guards = Formulas(walk, inputs)
                for text in (text for text in each.guards if not _is_about_memory(text)):
                    guards.demand(
                        parsed(text), f"the program holds only if {text}. {_EXPORT_AGAIN}"
                    )
        except (NotUnderstood, RecursionError, TypeError, ArithmeticError):
            for port, axis, _, size in axes:
                only = "the program's conditions on its sizes are not understood, so it takes only"
                traced_size = port.shape[axis] if port.shape else None
                demand(
                    traced_size is not None and size == traced_size, f"{only} those of its example"
                )


def _spelled(text: str) -> str:
    return symbol_name(parsed(text)) or text


def _is_about_memory(guard: str) -> bool:
    return ".stride()" in guard or ".storage_offset()" in guard


def _bind(formulas: Formulas, tree: ast.expr, size: Size) -> None:
    """Solve for the one new symbol of a formula. PyTorch allows only `a * symbol + b`."""
    calls = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = {symbol_name(node) for node in ast.walk(tree) if node not in calls}
    for name in sorted(filter(None, names - formulas.symbols.keys()))[:1]:
        at = []
        for formulas.symbols[name] in 0, 1:
            at.append(formulas.value(tree))
        formulas.symbols[name] = (size - at[0]) // (at[1] - at[0])


def _with_subgraphs(graph: Graph, results: Sequence[Any]) -> Iterator[Node]:
    for node in graph.needed(results):
        yield node
        for inner in (x for x in within(node.arguments) if isinstance(x, Graph)):
            yield from _with_subgraphs(inner, inner.outputs)


def _refused(node: Node) -> str | None:
    shown = node.op if "::" in node.op or node.op.startswith("higher_order.") else f"aten.{node.op}"
    if node.op not in OPS:
        return shown.removeprefix("aten.python.")
    return None if held(node.dtype) in ("", *DTYPES) else f"{shown} of {node.dtype}"


def _result(walk: Walk, port: Port, result: Any) -> Value:
    require(isinstance(result, Value | Size | float), f'the output "{port.name}" is no tensor')
    call = Call(Node(port.name, port.name, "", (), port.dtype), walk)
    value = call.cast(result)
    return shaping.rounded(value, port.dtype).astype(_outside(port.dtype))


def _run(walk: Walk, graph: Graph, given: Mapping[str, Any], results: Sequence[Any]) -> list[Any]:
    values = dict(given)

    def resolved(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return [*map(resolved, argument)]
        return values[argument.text] if isinstance(argument, Name) else argument

    def call(inner: Graph, *arguments: Any) -> list[Any]:
        with walk.nested():
            return _run(walk, inner, dict(zip(inner.inputs, arguments, strict=True)), inner.outputs)

    def converted(node: Node) -> Any:
        match node.op, resolved(node.arguments):
            case "python.getitem", [parts, place]:
                require(parts[place] is not None, f"result {place} of that op is not supported")
                return parts[place]
            case "higher_order.cond", [test, then, otherwise, operands]:
                truth = walk.truth(test) if isinstance(test, Value) else test
                return walk.branch(truth, *(partial(call, g, *operands) for g in (then, otherwise)))
            case "higher_order.while_loop", [test, body, carried, fixed]:
                require(all(isinstance(x, Value) for x in carried), "it can carry only tensors")
                return walk.loop(
                    carried,
                    lambda own: call(test, *own, *fixed)[0],
                    lambda own: call(body, *own, *fixed),
                    {},
                )
            case op, arguments:
                return CONVERTERS[op](Call(node, walk), *arguments)

    for node in graph.needed(results):
        made = walk.node(node.label, node.op.removeprefix("python."), partial(converted, node))
        values[node.name] = made if node.has_several else made[0] if made else None
    return [*map(resolved, results)]
