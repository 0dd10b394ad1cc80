"""A frozen graph as a `Source`: its inputs, its outputs, and the walk that converts it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...dialects.array import Constant
from ...dialects.element import DTYPES
from ...dialects.graph import Value
from ...errors import Error, require
from ..common.walk import Walk, unsupported
from ..contents import Contents, Listed, Stored
from ..source import Declared, named
from .conversion import OPS, Conversion, needed_by
from .nodes import DAMAGED, Function, Node, Port
from .simplify import outside_branches, simplified, truth

FREEZING = (
    "Freeze it in TensorFlow first: "
    "`frozen = convert_variables_to_constants_v2(tf.saved_model.load(folder)"
    '.signatures["serving_default"], lower_control_flow=False)`, '
    "from tensorflow.python.framework.convert_to_constants, then "
    '`tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)`. In TensorFlow 1, use '
    "`tf.graph_util.convert_variables_to_constants`."
)
_KEEPING_LOOPS = (
    "Freeze the model with `convert_variables_to_constants_v2(function, "
    "lower_control_flow=False)`, which keeps each loop as one While."
)
_VARIABLES = "Variable", "VariableV2", "VarHandleOp", "ReadVariableOp"
_NO_RESULT = "NoOp", "Assert", "SaveV2", "AssignVariableOp"


@dataclass(frozen=True, eq=False)
class FrozenGraph:
    label: str
    nodes: dict[str, Node]
    functions: dict[str, Function]
    inputs: tuple[Declared, ...]
    output_names: tuple[str, ...]
    precision: str = "float32"

    @classmethod
    def of(
        cls, label: str, nodes: dict[str, Node], functions: dict[str, Function]
    ) -> "FrozenGraph":
        outputs, nodes = _find_outputs(nodes, functions), simplified(nodes)
        functions = {name: replace(f, nodes=simplified(f.nodes)) for name, f in functions.items()}
        inputs = [_declared(node) for node in nodes.values() if node.op == "Placeholder"]
        usable = tuple(declared for declared in inputs if declared.dtype in DTYPES)
        names = tuple(str(port) for port in outputs if port.node in nodes)
        return cls(label, nodes, functions, usable, names)

    def contents(self) -> Contents:
        needed = {*map(id, needed_by(self.nodes, self._ports(self.output_names)))}
        inner = [node for f in self.functions.values() for node in f.nodes.values()]

        def listed(node: Node, is_main: bool) -> Listed:
            what = self._refused(node) if id(node) in needed or not is_main else None
            refusal = f"{what} is not supported" if what else ""
            if not is_main:
                return Listed(node.name, node.op, refusal)
            results = (Port(node.name, n) for n in range(_result_count(node, self.functions)))
            reads, writes = tuple(map(str, node.inputs)), tuple(map(str, results))
            return Listed(node.name, node.op, refusal, reads, writes)

        nodes = [listed(node, True) for node in self.nodes.values()]
        nodes += [listed(node, False) for node in inner if node.op != "Placeholder"]
        values = (node.attributes.get("value") for node in (*self.nodes.values(), *inner))
        weights = (Stored.of(value) for value in values if isinstance(value, Constant))
        return Contents("TensorFlow GraphDef", tuple(nodes), tuple(weights))

    def _refused(self, node: Node) -> str | None:
        """What a node is, if it cannot be compiled."""
        if node.op in ("Placeholder", "Const"):
            dtype = node.attributes.get("dtype", "float32")
            return None if dtype in DTYPES else f"{node.op} of {dtype}"
        return None if node.op in OPS or node.op in self.functions else node.op

    def check(self, outputs: Sequence[str]) -> None:
        needed, refused = needed_by(self.nodes, self._ports(outputs)), []
        for node in self._inspected(needed):
            if node.op in _VARIABLES or node.attributes.get("dtype") == "resource":
                raise Error(f"{self.label}: the graph has variables. {FREEZING}")
            if what := self._refused(node):
                refused.append((what, node.name))
        if refused:
            advice = "Name earlier tensors in `outputs` to compile the part before them."
            if any(op == "LoopCond" for op, _ in refused):
                advice = _KEEPING_LOOPS
            raise Error(f"{self.label}: {unsupported(refused)} {advice}")
        for node in self._always_run(needed):
            if node.op == "Assert" and node.inputs and truth(self.nodes, node.inputs[0]) is False:
                raise Error(
                    f'{self.label}: node "{node.name}" (Assert): its condition is always false, '
                    "so TensorFlow stops every run. Correct the model and freeze it again."
                )

    def _inspected(self, needed: Sequence[Node]) -> Iterator[Node]:
        """With those of the functions that they call. A branch may turn out not to be taken."""
        pending, called = [needed], set[str]()
        while pending:
            for node in outside_branches(pending.pop()):
                yield node
                names = (node.op, *(node.attributes.get(key) for key in ("f", "cond", "body")))
                for name in sorted(self.functions.keys() & {*map(str, names)} - called):
                    called.add(name)
                    function = self.functions[name]
                    pending.append(needed_by(function.nodes, function.results))

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        with named(self.label):
            conversion = Conversion(self.nodes, self.functions, Walk(feeds.values()))
            return conversion.run(feeds, self._ports(outputs))

    def _ports(self, outputs: Sequence[str]) -> list[Port]:
        require(outputs, f"{self.label}: the graph has no outputs. {DAMAGED}")
        ports, own = [*map(Port.named, outputs)], ", ".join(self.output_names)
        for name, _ in ports:
            lacks = f'{self.label} has no tensor "{name}". Its own outputs are: {own}.'
            require(name in self.nodes, lacks)
        return ports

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


def _find_outputs(nodes: dict[str, Node], functions: Mapping[str, Function]) -> list[Port]:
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
    return [Port(node.name, i) for node in ends for i in range(_result_count(node, functions))]


def _result_count(node: Node, functions: Mapping[str, Function]) -> int:
    if node.op in functions:
        return len(functions[node.op].results)
    if isinstance(types := node.attributes.get("Tout", node.attributes.get("T")), tuple):
        return len(types)
    count = node.attributes.get("num_split", node.attributes.get("num"))
    if type(count) is int and 0 < count < 2**16:
        return count
    each = len(node.inputs)
    return {"TopKV2": 2, "Unique": 2, "IdentityN": each, "ShapeN": each}.get(node.op, 1)
