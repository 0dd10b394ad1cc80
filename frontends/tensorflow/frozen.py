"""A frozen graph as a `Source`: its inputs, its outputs, and the walk that converts it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ...dialects import graph
from ...dialects.element import DTYPES
from ...dialects.graph import Value
from ...dialects.graph.branching import past_refusals
from ...errors import Error, require
from ...runtime.extents import is_open
from ..common.known import Known
from ..source import Declared, NeedsValues
from . import arithmetic, layers, shaping  # noqa: F401  (They fill the table.)
from .converter import CONVERTERS, Attributes
from .nodes import DAMAGED, Node, Port
from .simplify import drop_dead_branches, join_dilated_convolutions, truth

FREEZING = (
    "Freeze it in TensorFlow first: "
    "`frozen = convert_variables_to_constants_v2(tf.saved_model.load(folder)"
    '.signatures["serving_default"])`, from tensorflow.python.framework.convert_to_constants, then '
    '`tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)`. In TensorFlow 1, use '
    "`tf.graph_util.convert_variables_to_constants`."
)
_VARIABLES = "Variable", "VariableV2", "VarHandleOp", "ReadVariableOp"
_CALLS = "PartitionedCall", "StatefulPartitionedCall"
_NO_RESULT = "NoOp", "Assert", "SaveV2", "AssignVariableOp"


@dataclass(frozen=True, eq=False)
class FrozenGraph:
    label: str
    nodes: dict[str, Node]
    inputs: tuple[Declared, ...]
    output_names: tuple[str, ...]
    precision: str = "float32"

    @classmethod
    def of(cls, label: str, nodes: dict[str, Node]) -> "FrozenGraph":
        outputs = _find_outputs(nodes)
        nodes = join_dilated_convolutions(drop_dead_branches(nodes))
        inputs = [_declared(node) for node in nodes.values() if node.op == "Placeholder"]
        usable = tuple(declared for declared in inputs if declared.dtype in DTYPES)
        return cls(label, nodes, usable, tuple(str(port) for port in outputs if port.node in nodes))

    def check(self, outputs: Sequence[str]) -> None:
        needed = self._needed(outputs)
        refused: dict[str, list[str]] = defaultdict(list)
        for node in needed:
            dtype = node.attributes.get("dtype")
            if node.op in _VARIABLES or dtype == "resource":
                raise Error(f"{self.label}: the graph has variables. {FREEZING}")
            if node.op in ("Placeholder", "Const"):
                if dtype not in DTYPES:
                    refused[f"{node.op} of {dtype}"].append(node.name)
            elif node.op not in CONVERTERS:
                refused[node.op].append(node.name)
        if refused:
            listed = ", ".join(
                f'{op} ("{names[0]}"' + (f" and {len(names) - 1} more)" if names[1:] else ")")
                for op, names in refused.items()
            )
            advice = "Name earlier tensors in `outputs` to compile the part before them."
            advice = FREEZING if any(op in refused for op in _CALLS) else advice
            raise Error(f"{self.label}: these ops are not supported: {listed}. {advice}")
        for node in self._always_run(needed):
            if node.op == "Assert" and node.inputs and truth(self.nodes, node.inputs[0]) is False:
                raise Error(
                    f'{self.label}: node "{node.name}" (Assert): its condition is always false, '
                    "so TensorFlow stops every run. Correct the model and freeze it again."
                )

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        reads = {node.name: [port.node for port in node.inputs] for node in self._needed(outputs)}
        try:
            order = list(TopologicalSorter(reads).static_order())
        except CycleError as error:
            cycle = f'node "{error.args[1][0]}" depends on itself.'
            raise Error(f"{self.label}: {cycle} {DAMAGED}") from None
        results: dict[str, Sequence[Value]] = {}
        known = Known() if any(is_open(*feed.shape) for feed in feeds.values()) else None

        def value(port: Port) -> Value:
            if port.position >= len(results[port.node]):
                op = self.nodes[port.node].op
                raise Error(f'{self.label}: "{port}" is not among the results that {op} gives')
            return results[port.node][port.position]

        for node in map(self.nodes.__getitem__, order):
            if node.op == "Placeholder":
                results[node.name] = [feeds[node.name]]
            else:
                results[node.name] = self._convert(node, [*map(value, node.inputs)], known)
        return [value(Port.named(name)) for name in outputs]

    def _convert(
        self, node: Node, operands: Sequence[Value], known: Known | None
    ) -> Sequence[Value]:
        """`known` is for the shape arithmetic of a graph with open sizes."""
        attributes, place = Attributes(node), f'{self.label}: node "{node.name}" ({node.op})'
        try:
            with graph.source(f"{node.name} ({node.op})"):
                made = past_refusals(lambda: CONVERTERS[node.op](attributes, *operands))
                results = [made] if isinstance(made, Value) else made
                results = results if known is None else [*map(known.simplified, results)]
            unread = ", ".join(f'"{name}"' for name in sorted(attributes.unread))
            require(not unread, f"the attribute {unread} is not supported")
        except NeedsValues:
            raise
        except Error as error:
            raise Error(f"{place}: {error}") from None
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise Error(f"{place}: its inputs or attributes do not fit the op: {error}") from error
        return results

    def _needed(self, outputs: Sequence[str]) -> list[Node]:
        require(outputs, f"{self.label}: the graph has no outputs. {DAMAGED}")
        pending = [Port.named(name).node for name in outputs]
        needed = set()
        while pending:
            name = pending.pop()
            if name not in self.nodes:
                own = ", ".join(self.output_names)
                raise Error(f'{self.label} has no tensor "{name}". Its own outputs are: {own}.')
            if name not in needed:
                needed.add(name)
                pending += [port.node for port in self.nodes[name].inputs]
        return [node for name, node in self.nodes.items() if name in needed]

    def _always_run(self, needed: Sequence[Node]) -> list[Node]:
        """These nodes and all that they wait for, short of the branches that a Merge joins."""
        pending = [node.name for node in needed]
        run = set()
        while pending:
            node = self.nodes.get(pending.pop())
            if node and node.name not in run and node.op != "Merge":
                run.add(node.name)
                pending += [*node.after, *(port.node for port in node.inputs)]
        return [node for name, node in self.nodes.items() if name in run]


def _declared(node: Node) -> Declared:
    shape, dtype = node.attributes.get("shape"), node.attributes.get("dtype")
    extents = isinstance(shape, tuple) and all(e is None or type(e) is int for e in shape)
    valid = isinstance(dtype, str) and (shape is None or extents)
    require(valid, f'input "{node.name}" has no valid type. {DAMAGED}')
    return Declared(node.name, shape, str(dtype))


def _find_outputs(nodes: dict[str, Node]) -> list[Port]:
    """What nothing reads; of those, what depends on an input and is not only a side effect."""
    readers: dict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        for port in node.inputs:
            readers[port.node].append(node.name)
    fed: set[str] = set()
    pending = [node.name for node in nodes.values() if node.op == "Placeholder"]
    while pending:
        new = set(readers[pending.pop()]) - fed
        fed |= new
        pending += new
    awaited = {name for node in nodes.values() for name in node.after}
    ends = [node for name, node in nodes.items() if not readers[name] and node.op not in _NO_RESULT]
    ends = [node for node in ends if node.op != "Placeholder"] or ends
    ends = [node for node in ends if node.name in fed] or ends
    ends = [node for node in ends if node.name not in awaited] or ends
    return [Port(node.name, i) for node in ends for i in range(_result_count(node))]


def _result_count(node: Node) -> int:
    count = node.attributes.get("num_split", node.attributes.get("num"))
    if type(count) is int and 0 < count < 2**16:
        return count
    return {"TopKV2": 2, "IdentityN": len(node.inputs), "ShapeN": len(node.inputs)}.get(node.op, 1)
