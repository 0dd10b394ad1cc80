"""Running the converters over a graph, its functions and the branches that it takes."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...dialects import graph
from ...dialects.graph import Value
from ...dialects.graph.branching import past_refusals
from ...dialects.graph.value import post_order
from ...errors import Error, require
from ...limits import MAX_NESTING, MAX_NODES, check_node_count, check_tensor
from ...runtime.extents import Size
from ...runtime.feeds import Array
from ..common.known import DependsOnData, Known
from ..source import NeedsValues
from . import registry
from .half_floats import HalfFloats
from .structure import Function, Functions, Graph, Op, Reference
from .weights import NARROW, Weight, code_of, type_name


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence."""

    items: tuple[Value, ...]


Operand = Value | TensorList | None
_EDITS_SEQUENCE = ("SequenceInsert", "SequenceErase")
READS_SEQUENCE = (*_EDITS_SEQUENCE, "SequenceAt", "SequenceLength", "ConcatFromSequence")
MAKES_SEQUENCE = (*_EDITS_SEQUENCE, "SequenceEmpty", "SequenceConstruct", "SplitToSequence")
# A branch may read more than the node's operands, and onnxruntime keeps weights quantised.
_NEVER_FOLDED = ("If", "DequantizeLinear")


class BadBranch(Exception):
    """The branch that an `If` takes holds ops that cannot be compiled, each for a reason."""

    def __init__(self, faults: list[tuple[Op, str]]) -> None:
        self.faults = faults


@dataclass
class Conversion:
    """What is shared by all the nodes of one model, at one set of shapes."""

    functions: Functions
    inspect: Callable[[Graph, Mapping[str, int]], list[tuple[Op, str]]]
    is_open: bool = False
    known: Known = field(default_factory=Known)
    narrow: dict[Value, str] = field(default_factory=dict)
    half_floats: HalfFloats = field(default_factory=HalfFloats)
    # What the file's own constants decide, and no input's shape or value: onnxruntime folds it.
    folded: set[Value] = field(default_factory=set)
    nodes: int = 0
    ops: int = 0  # Graph ops, of which one node may make any number.
    _counted: set[Value] = field(default_factory=set)

    def count_ops(self, result: Operand) -> None:
        """Refuse the model as soon as its graph is past the limit."""
        given = result.items if isinstance(result, TensorList) else [result]
        new = post_order([root for root in given if isinstance(root, Value)], self._counted)
        self._counted.update(new)
        self.ops += sum(value.node is not None for value in new)
        check_node_count(self.ops)

    def simplified(self, result: Operand) -> Operand:
        """Shape arithmetic on open sizes, as its outcome. Much of that is constant after all."""
        if not (self.is_open and isinstance(result, Value) and result.dtype != "float16"):
            return result
        if result in self.narrow or not self.known.is_small_and_open(result):
            return result
        simple = self.known.simplified(widened := self.half_floats.widened(result))
        return result if simple is widened else simple

    def value_of(self, weight: Weight) -> Value:
        if weight.value is None:
            raise Error(f"tensors of {weight.type_name.lower()} are not supported")
        if weight.type_name in NARROW:
            self.narrow[weight.value] = weight.type_name
        self.folded.add(weight.value)
        return weight.value

    def note_folded(self, op: Op, inputs: Sequence[Operand], results: Sequence[Operand]) -> None:
        given = [operand for operand in inputs if operand is not None]
        if op.type not in _NEVER_FOLDED and self.folded.issuperset(given):
            self.folded.update(result for result in results if isinstance(result, Value))


@dataclass(frozen=True)
class Scope:
    """The tensors that a node can name. `label`, if any, stands for every node in the scope."""

    conversion: Conversion
    tensors: ChainMap[str, Operand | Weight]
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    depth: int = 0

    def __getitem__(self, name: str) -> Operand:
        require(not name or name in self.tensors, f'nothing defines the tensor "{name}"')
        found = self.tensors[name] if name else None
        return self.conversion.value_of(found) if isinstance(found, Weight) else found

    def run(self, body: Graph, outputs: Sequence[str]) -> list[Operand]:
        deep = f"functions and branches nest more than {MAX_NESTING} deep"
        require(self.depth <= MAX_NESTING, deep)
        for op in body.needed(outputs):
            self.convert(op)
        return [self[name] for name in outputs]

    def convert(self, op: Op) -> None:
        """Add a node's results to the scope. An error names the node."""
        try:
            with graph.source(self.label or f"{op.name} ({op.type})"):
                results = self._results(op)
            for position, name in enumerate(op.outputs):
                if name:
                    require(position < len(results), f"its output {position} is not supported")
                    self.tensors[name] = results[position]
        except (NeedsValues, DependsOnData):
            raise
        except (Error, TypeError, ValueError, LookupError, ArithmeticError, MemoryError) as error:
            where = "" if self.label else f'node "{op.name}" ({op.kind}): '
            what = error if isinstance(error, Error) else f"its operands do not fit ({error})"
            raise Error(f"{where}{what}") from (error.__cause__ if what is error else error)

    def _results(self, op: Op) -> Sequence[Operand]:
        self.conversion.nodes += 1
        check_node_count(self.conversion.nodes)
        inputs = [self[name] for name in op.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {
            name: self.arguments.get(value.name) if isinstance(value, Reference) else value
            for name, value in op.attributes.items()
        }
        attributes = {name: value for name, value in attributes.items() if value is not None}
        node = Node(op, self)
        if function := local_function(op, self.conversion.functions):
            return node.call(function, inputs, attributes, label=self.label)
        converter = registry.find(op, self.opsets, attributes)
        converter.check_inputs(inputs)
        if op.kind != "Identity":
            lists = [i for i, given in enumerate(inputs) if isinstance(given, TensorList)]
            fits = lists == ([0] if op.kind in READS_SEQUENCE else [])
            require(fits, "it is given a sequence for a tensor, or a tensor for a sequence")
        for name, value in attributes.items():
            if isinstance(value, Weight):
                attributes[name] = self.conversion.value_of(value)
        returned = past_refusals(lambda: converter.body(node, *inputs, **attributes))
        results = list(returned) if isinstance(returned, Sequence) else [returned]
        results = [self.conversion.simplified(result) for result in results]
        for name, result in zip(op.outputs, results, strict=False):
            given = isinstance(result, Value | TensorList)
            require(given or not name, f'its output "{name}" is not supported')
            if isinstance(result, Value):
                check_tensor(f'its output "{name}"', result.shape, result.dtype)
            self.conversion.count_ops(result)
        self.conversion.note_folded(op, inputs, results)
        return results


def local_function(op: Op, functions: Functions) -> Function | None:
    """The model's own definition of a node. A converter that is registered for it comes first."""
    if (op.domain, op.type) in registry.CONVERTERS:
        return None
    return functions.get((op.domain, op.type, op.overload))


class Node:
    """The node that a converter is converting."""

    def __init__(self, op: Op, scope: Scope) -> None:
        self.op, self._scope, self._conversion = op, scope, scope.conversion

    @property
    def version(self) -> int:
        """The model's opset of the node's domain."""
        return self._scope.opsets[self.op.domain]

    def wants(self, position: int) -> bool:
        """Whether the node names this optional output."""
        return any(self.op.outputs[position : position + 1])

    @property
    def half_floats(self) -> HalfFloats:
        return self._conversion.half_floats

    def expect_ops(self, count: int) -> None:
        """Refuse now if this many more graph ops would pass the limit."""
        check_node_count(self._conversion.ops + count)

    def array(self, value: Value) -> Array:
        """The elements of a value that decides a shape. The model is specialised on them."""
        return self._conversion.known.array(self.half_floats.widened(value))

    def ints(self, value: Value | Sequence[int] | None, default: Sequence[int] = ()) -> list[int]:
        """`array` as a list of integers, or `default` for None. A list passes through."""
        return [int(size) for size in self.sizes(value, default)]

    def sizes(
        self, value: Value | Sequence[Size] | None, default: Sequence[Size] = ()
    ) -> list[Size]:
        """As `ints`, but what an open extent decides stays open, and so pins nothing."""
        if not isinstance(value, Value):
            return list(default if value is None else value)
        require("int" in value.dtype, f"a shape or an axis must be integers, not {value.dtype}")
        many = f"{int(value.size):,} numbers are given as a shape, axes or sizes"
        require(value.size <= MAX_NODES, f"{many}, and the limit is {MAX_NODES:,}")
        return self._conversion.known.numbers(self.half_floats.widened(value))

    def item(self, value: Value) -> Any:
        """`array` as one Python number."""
        require(value.size == 1, f"one number is needed, not a tensor of shape {value.shape}")
        return self.array(value).item()

    def size(self, value: Value) -> Any:
        """As `item`, but a whole number that an open extent decides stays open."""
        require(value.size == 1, f"one number is needed, not a tensor of shape {value.shape}")
        return self._conversion.known.numbers(self.half_floats.widened(value))[0]

    def is_constant(self, value: Value) -> bool:
        """Whether `array` can tell without any input's values or open extents."""
        return self._conversion.known.is_constant(value)

    def is_folded(self, value: Value) -> bool:
        """Whether the file's constants alone decide an operand, without any input's shape."""
        return value in self._conversion.folded

    def type_name(self, value: Value) -> str:
        """A value's ONNX type, such as "FLOAT". It is "INT4" for an int8 that stands for one."""
        return self._conversion.narrow.get(value) or type_name(code_of(value.dtype))

    def declare(self, value: Value, name: str) -> Value:
        """Note that a new int8 or uint8 value stands for the narrower ONNX type of this name."""
        if name in NARROW:
            self._conversion.narrow[value] = name
        return value

    def inline(self, branch: Graph) -> list[Operand]:
        """The outputs of a subgraph that has no inputs."""
        if faults := self._conversion.inspect(branch, self._scope.opsets):
            raise BadBranch(faults)
        tensors = self._scope.tensors.new_child(dict(branch.weights))
        scope = replace(self._scope, tensors=tensors, depth=self._scope.depth + 1)
        return scope.run(branch, branch.outputs)

    def call(
        self,
        function: Function,
        inputs: Sequence[Operand],
        attributes: Mapping[str, Any],
        label: str,
    ) -> list[Operand]:
        """The outputs of a function that stands for this node."""
        names = function.graph.inputs
        require(len(inputs) <= len(names), f"it has {len(inputs)} inputs, but takes {len(names)}")
        for name in attributes:
            require(name in function.defaults, f'its function has no attribute "{name}"')
        tensors: dict[str, Operand | Weight] = dict.fromkeys(names)
        tensors.update(zip(names, inputs, strict=False))
        scope = Scope(
            self._conversion,
            ChainMap(tensors),
            {**self._scope.opsets, **function.opsets},
            {**function.defaults, **attributes},
            label,
            self._scope.depth + 1,
        )
        pairs = zip(function.graph.outputs, self.op.outputs, strict=False)
        return scope.run(function.graph, [inner if outer else "" for inner, outer in pairs])
