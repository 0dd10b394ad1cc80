"""Running the converters over a graph or a function, with its calls, branches and loops."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter

from ...dialects.graph import Value
from ...errors import Error, require
from ..common.walk import Walk
from . import arithmetic, layers, lists, quantising, shaping  # noqa: F401  (They fill the table.)
from .converter import CONVERTERS, Attributes, converted
from .nodes import DAMAGED, Function, Node, Port
from .simplify import number, origin

_CALLS = "PartitionedCall", "StatefulPartitionedCall"
_BRANCHES, _LOOPS = ("If", "StatelessIf"), ("While", "StatelessWhile")
OPS = {*CONVERTERS, *_CALLS, *_BRANCHES, *_LOOPS, "Switch", "Merge"}

# The conditions under which a node runs: each is what a Switch tests, and the side that it takes.
_Guards = frozenset[tuple[Port, int]]
_Results = ChainMap[str, Sequence[Value]]


def needed_by(nodes: Mapping[str, Node], ports: Iterable[Port]) -> list[Node]:
    pending, needed = [port.node for port in ports], set[str]()
    while pending:
        if (name := pending.pop()) not in needed and name in nodes:
            needed.add(name)
            pending += [port.node for port in nodes[name].inputs]
    return [node for name, node in nodes.items() if name in needed]


class Conversion:
    """Of one set of nodes. Those in a function are named after the call: `prefix`."""

    def __init__(
        self,
        nodes: dict[str, Node],
        functions: Mapping[str, Function],
        walk: Walk,
        prefix: str = "",
    ) -> None:
        self._nodes, self._functions, self._walk, self._prefix = nodes, functions, walk, prefix
        self._guards: dict[str, _Guards] = {}

    def run(self, feeds: Mapping[str, Value], ports: Sequence[Port]) -> list[Value]:
        if any(node.op == "Switch" for node in self._nodes.values()):
            for name in self._in_order(ports, {}, with_waits=True):
                self._guards[name] = self._guards_of(self._nodes[name])
        for port in ports:
            within = f'"{port}" is computed only in one branch. Ask for what follows the Merge.'
            require(port.node in self._nodes and not self._guards_at(port), within)
        results: _Results = ChainMap({name: [value] for name, value in feeds.items()})
        return self._values(ports, results, frozenset())

    def _in_order(
        self, ports: Iterable[Port], done: Mapping[str, object], *, with_waits: bool = False
    ) -> list[str]:
        """The nodes that are still needed, each after those that it reads."""
        reads: dict[str, list[str]] = {}
        pending = [port.node for port in ports]
        while pending:
            node = self._nodes.get(pending.pop())
            if node and node.name not in reads and node.name not in done:
                inputs = () if node.op == "NextIteration" else node.inputs
                reads[node.name] = [*(port.node for port in inputs), *node.after * with_waits]
                pending += reads[node.name]
        try:
            return [name for name in TopologicalSorter(reads).static_order() if name in reads]
        except CycleError as error:
            raise Error(f'node "{error.args[1][0]}" depends on itself. {DAMAGED}') from None

    def _guards_at(self, port: Port) -> _Guards:
        node, own = self._nodes[port.node], self._guards.get(port.node, frozenset())
        if node.op != "Switch" or len(node.inputs) != 2:
            return own
        return own | {(origin(self._nodes, node.inputs[1]), port.position)}

    def _guards_of(self, node: Node) -> _Guards:
        given = [*map(self._guards_at, node.inputs)]
        if node.op == "Merge" and given:
            return frozenset.intersection(*given)
        return frozenset().union(*given, *(self._guards.get(name, ()) for name in node.after))

    def _values(self, ports: Sequence[Port], results: _Results, holding: _Guards) -> list[Value]:
        """Convert what these need, but for the nodes of other branches."""
        for node in map(self._nodes.__getitem__, self._in_order(ports, results)):
            if holding.issuperset(self._guards.get(node.name, ())):
                convert = partial(self._results, node, results, holding)
                results[node.name] = self._walk.node(self._prefix + node.name, node.op, convert)
        return [self._value(port, results) for port in ports]

    def _value(self, port: Port, results: _Results) -> Value:
        require(port.node in results, f'"{port}" is computed only in another branch')
        lacks = f'"{port}" is not among the results that {self._nodes[port.node].op} gives'
        require(port.position < len(results[port.node]), lacks)
        return results[port.node][port.position]

    def _results(self, node: Node, results: _Results, holding: _Guards) -> Sequence[Value]:
        if node.op == "Merge":
            return self._merged(node, results, holding)
        walk, operands = self._walk, [self._value(port, results) for port in node.inputs]

        def call(key: str, arguments: Sequence[Value]) -> list[Value]:
            return self._called(node, self._function(node.attributes.get(key)), arguments)

        if node.op in self._functions:
            return self._called(node, self._functions[node.op], operands)
        if node.op == "Switch":
            return operands[:1] * 2
        if node.op in _CALLS:
            return call("f", operands)
        if node.op in _BRANCHES:
            sides = (partial(call, key, operands[1:]) for key in ("then_branch", "else_branch"))
            return walk.branch(walk.truth(operands[0]), *sides)
        if node.op in _LOOPS:
            body, strides = partial(call, "body"), _strides(self._function(node.attributes["body"]))
            return walk.loop(operands, lambda values: call("cond", values)[0], body, strides)
        unknown = "the op is not supported. If a flag keeps it from running, give that in `params`."
        require(node.op in CONVERTERS, unknown)
        return converted(node.op, Attributes(node.attributes, walk), operands)

    def _function(self, name: object) -> Function:
        require(name in self._functions, f'the graph has no function "{name}". {DAMAGED}')
        return self._functions[str(name)]

    def _called(self, node: Node, function: Function, arguments: Sequence[Value]) -> list[Value]:
        count = len(function.parameters)
        require(len(arguments) == count, f"its function takes {count} inputs")
        inner = Conversion(
            function.nodes, self._functions, self._walk, f"{self._prefix}{node.name}/"
        )
        with self._walk.nested():
            feeds = dict(zip(function.parameters, arguments, strict=True))
            return inner.run(feeds, function.results)

    def _merged(self, node: Node, results: _Results, holding: _Guards) -> Sequence[Value]:
        """A branch on the condition that parts its inputs. That may lead to another."""
        waiting = {port: self._guards_at(port) - holding for port in node.inputs}
        opposed = {(test, 1 - side) for test, side in holding}
        alive = {port: guards for port, guards in waiting.items() if opposed.isdisjoint(guards)}
        for port in (port for port, guards in alive.items() if not guards):
            return self._values([port], results, holding)
        tests = sorted({test for guards in alive.values() for test, _ in guards})
        ready = [test for test in tests if holding.issuperset(self._guards_at(test))]
        require(ready, "none of its inputs would be computed")
        (condition,) = self._values(ready[:1], results, holding)

        def side(taken: int) -> Sequence[Value]:
            with self._walk.nested():
                return self._merged(node, results.new_child(), holding | {(ready[0], taken)})

        return self._walk.branch(self._walk.truth(condition), partial(side, 1), partial(side, 0))


def _strides(body: Function) -> dict[int, int]:
    """What a loop's body adds to each of its values, where that is all that it does to one."""
    found = {}
    for place, (name, result) in enumerate(zip(body.parameters, body.results, strict=False)):
        node = body.nodes[origin(body.nodes, result).node]
        if node.name == name:
            found[place] = 0
        elif node.op in ("Add", "AddV2") and len(node.inputs) == 2:
            step = number(body.nodes, node.inputs[1])
            if origin(body.nodes, node.inputs[0]).node == name and type(step) is int:
                found[place] = step
    return found
