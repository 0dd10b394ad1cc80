"""A traced program as a `Source`: what it demands of sizes, and the walk that converts it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...dialects.array import Constant
from ...dialects.element import DTYPES
from ...dialects.graph import Value
from ...dialects.graph.agreement import as_named
from ...dialects.graph.movement import conform
from ...errors import Error, require
from ...runtime.extents import Size, same
from ...runtime.feeds import quoted
from ..common.walk import Walk, unsupported
from ..contents import Contents, Listed, Stored
from ..source import Declared, named
from . import arithmetic, indexing, layers, recurrent, shaping  # noqa: F401  (They fill the table.)
from .conditions import Conditions, symbol_name
from .converter import CONVERTERS, Call
from .sizes import signed_size
from .structure import Graph, Name, Node, Port, held, within

OPS = {*CONVERTERS, "python.getitem", "higher_order.cond", "higher_order.while_loop"}


def _outside(dtype: str) -> str:
    return "float32" if dtype == "bfloat16" else dtype


def _declared(port: Port) -> Declared:
    shape = list[int | str | None](port.shape or ())
    for axis, formula in port.formulas if port.shape else ():
        shape[axis] = symbol_name(formula)
    return Declared(port.name, tuple(shape), _outside(port.dtype))


def _with_symbols(x: Value) -> Value:
    """With one extent for all the axes that PyTorch has one symbol for, as its graph assumes."""
    shape = [*map(as_named, x.shape)]
    return x if same(shape, x.shape) else conform(x, shape=shape)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """`changes` are the inputs that it writes to."""

    label: str
    graph: Graph
    order: tuple[str, ...]  # All its arguments, those that are constants too.
    ports: tuple[Port, ...]
    results: tuple[Port, ...]
    constants: Mapping[str, Constant]
    changes: Mapping[str, Port]
    conditions: Conditions
    precision: str

    @property
    def inputs(self) -> tuple[Declared, ...]:
        return tuple(map(_declared, self.ports))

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

    def contents(self) -> Contents:
        main = set(self.graph.nodes)

        def listed(node: Node) -> Listed:
            op, what = node.op.removeprefix("python."), _refused(node)
            refusal = f"{what} is not supported" if what else ""
            if node not in main:
                return Listed(node.label, op, refusal)
            reads = tuple(x.text for x in within(node.arguments) if isinstance(x, Name))
            return Listed(node.label, op, refusal, reads, (node.name,))

        nodes = _with_subgraphs(self.graph, [Name(port.node) for port in self.results])
        weights = map(Stored.of, self.constants.values())
        return Contents("PyTorch", tuple(map(listed, nodes)), tuple(weights))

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
            self.conditions.demand(walk, self.ports, values)
            values |= {p.node: _with_symbols(values[p.node]) for p in self.ports if p.shape}
            results = _run(walk, self.graph, values, [Name(port.node) for port in wanted])
            return [_result(walk, port, x) for port, x in zip(wanted, results, strict=True)]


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
    return call.stored(result).astype(_outside(port.dtype))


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
