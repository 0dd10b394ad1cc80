"""Running the converters over a graph, its functions and its subgraphs."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from ...dialects import graph
from ...dialects.element import FLOATS
from ...dialects.graph import Value
from ...dialects.graph.branching import past_refusals
from ...dialects.graph.contractions import conv, dense, matmul
from ...dialects.graph.measuring import written
from ...dialects.graph.value import post_order
from ...errors import Error, require
from ...limits import MAX_NESTING, MAX_NODES, check_node_count, check_tensor
from ...runtime.extents import Size, is_open
from ...runtime.feeds import Array
from ..common.arranging import reshape
from ..common.known import DependsOnData, Known
from ..common.sequences import Packed
from ..common.symbolic import Datum
from ..source import NeedsValues
from . import registry
from .half_floats import HalfFloats
from .operands import Operand as Operand
from .operands import Refused, TensorList, settled
from .structure import Function, Functions, Graph, Op, Reference
from .weights import BFLOAT16, IN_FLOAT32, NARROW, Weight, code_of, type_name

_EDITS_SEQUENCE = ("SequenceInsert", "SequenceErase")
READS_SEQUENCE = (*_EDITS_SEQUENCE, "SequenceAt", "SequenceLength", "ConcatFromSequence")
MAKES_SEQUENCE = (*_EDITS_SEQUENCE, "SequenceEmpty", "SequenceConstruct", "SplitToSequence")
_TAKES_ANYTHING = (
    "Identity",
    "Loop",
    "SequenceMap",
    "Optional",
    "OptionalHasElement",
    "OptionalGetElement",
)
# A subgraph may read more than the node's operands, and onnxruntime keeps weights quantised.
_NEVER_FOLDED = ("If", "Loop", "Scan", "DequantizeLinear", "Bernoulli", "Multinomial", "Dropout")
_CHOOSES_TYPE = ("If", "Loop", "Scan", "SequenceMap")
_TYPE_ATTRIBUTES = frozenset(["to", "dtype", "output_dtype"])


class BadBranch(Exception):
    """A subgraph that may run holds ops that cannot be compiled, each for a reason."""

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
    # The ONNX types of the floats that are read by nodes that made a layer.
    layer_types: set[str] = field(default_factory=set)
    _counted: set[Value] = field(default_factory=set)

    def type_name(self, value: Value) -> str:
        return self.narrow.get(value) or type_name(code_of(value.dtype))

    def note_ops(self, inputs: Sequence[Operand], result: Operand) -> None:
        """Note new layers, and refuse the model as soon as its graph is past the limit."""
        given = result.items if isinstance(result, TensorList) else [result]
        new = post_order([root for root in given if isinstance(root, Value)], self._counted)
        self._counted.update(new)
        definitions = [value.node.definition for value in new if value.node is not None]
        self.ops += len(definitions)
        check_node_count(self.ops)
        if any(definition in (conv, dense, matmul) for definition in definitions):
            floats = (x for x in inputs if isinstance(x, Value) and x.dtype in FLOATS)
            self.layer_types.update(map(self.type_name, floats))

    def simplified(self, result: Operand) -> Operand:
        """Shape arithmetic on open sizes, as its outcome. Much of that is constant after all."""
        is_open = self.is_open or written().symbols
        if not (is_open and isinstance(result, Value) and result.dtype != "float16"):
            return result
        if result in self.narrow or not self.known.is_small_and_open(result):
            return result
        simple = self.known.simplified(widened := self.half_floats.widened(result))
        return result if simple is widened else simple

    def value_of(self, weight: Weight) -> Value:
        if weight.value is None:
            raise Error(f"tensors of {weight.type_name.lower()} are not supported")
        if weight.type_name in (*NARROW, *IN_FLOAT32):
            self.narrow[weight.value] = weight.type_name
        self.folded.add(weight.value)
        return weight.value

    def note_bfloat16s(self, op: Op, inputs: Sequence[Operand], results: Sequence[Operand]) -> None:
        """A node whose float operands are all bfloat16 gives that too, unless it names a type."""
        floats = [x for x in inputs if isinstance(x, Value) and x.dtype in FLOATS]
        if not floats or any(self.narrow.get(x) != BFLOAT16 for x in floats):
            return
        if op.type in _CHOOSES_TYPE or not _TYPE_ATTRIBUTES.isdisjoint(op.attributes):
            return
        # A norm's further results are its statistics, in float32.
        for result in results[:1] if op.type.endswith("Normalization") else results:
            if isinstance(result, Value) and result.dtype == "float32":
                self.narrow[result] = BFLOAT16

    def note_folded(self, op: Op, inputs: Sequence[Operand], results: Sequence[Operand]) -> None:
        given = [operand for operand in inputs if operand is not None]
        if (
            not op.type.startswith("Random")
            and op.type not in _NEVER_FOLDED
            and self.folded.issuperset(given)
        ):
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
        if isinstance(found, Refused):
            raise Error(found.reason)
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
        if op.kind not in ("Identity", "Loop"):
            inputs = [*map(settled, inputs)]
        converter.check_inputs(inputs)
        if op.kind not in _TAKES_ANYTHING:
            lists = [i for i, given in enumerate(inputs) if not isinstance(given, Value | None)]
            fits = lists == ([0] if op.kind in READS_SEQUENCE else [])
            require(fits, "it is given a sequence for a tensor, or a tensor for a sequence")
        for name, value in attributes.items():
            if isinstance(value, Weight):
                attributes[name] = self.conversion.value_of(value)
        returned = past_refusals(lambda: converter.body(node, *inputs, **attributes))
        results = list(returned) if isinstance(returned, Sequence) else [returned]
        results = [self.conversion.simplified(result) for result in results]
        for name, result in zip(op.outputs, results, strict=False):
            require(result is not None or not name, f'its output "{name}" is not supported')
            if isinstance(result, Value):
                check_tensor(f'its output "{name}"', result.shape, result.dtype)
            self.conversion.note_ops(inputs, result)
        self.conversion.note_bfloat16s(op, inputs, results)
        self.conversion.note_folded(op, inputs, results)
        return results


def local_function(op: Op, functions: Functions) -> Function | None:
    """The model's own definition of a node. A converter that is registered for it comes first."""
    if (op.domain, op.type) in registry.CONVERTERS:
        return None
    return functions.get((op.domain, op.type, op.overload))


def _single(value: Value) -> Value:
    require(value.size == 1, f"one number is needed, not a tensor of shape {value.shape}")
    return value if not is_open(*value.shape) else reshape(value, ())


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
        entries = self.entries(value, default)
        if isinstance(value, Value) and any(isinstance(entry, Datum) for entry in entries):
            entries = self._conversion.known.numbers(self.ready(value))
        return [int(entry) for entry in entries if not isinstance(entry, Datum)]

    def sizes(
        self, value: Value | Sequence[Size] | None, default: Sequence[Size] = ()
    ) -> list[Size]:
        """As `ints`, but nothing is pinned: what an open extent or the data decides is open.

        A call in which the data gives a negative number fails. `entries` takes any.
        """
        return self.measured(self.entries(value, default))

    def entries(
        self, value: Value | Sequence[Size] | None, default: Sequence[Size] = ()
    ) -> list[Size | Datum]:
        """As `sizes`, but what the data decides is a `Datum`, whose `scalar` is a graph value."""
        if not isinstance(value, Value):
            return list(default if value is None else value)
        require("int" in value.dtype, f"a shape or an axis must be integers, not {value.dtype}")
        many = f"{int(value.size):,} numbers are given as a shape, axes or sizes"
        require(value.size <= MAX_NODES, f"{many}, and the limit is {MAX_NODES:,}")
        return self.numbers(value)

    def numbers(self, value: Value) -> list[Any]:
        """As `entries`, for any type."""
        return self._conversion.known.entries(self.ready(value))

    def measured(self, entries: Sequence[Size | Datum | Value]) -> list[Size]:
        """These as extents. A value is a scalar that is computed from `Datum`s."""
        return self._conversion.known.measured(entries)

    def ready(self, value: Value) -> Value:
        """The value as an op of `graph.control` must be given it."""
        return self.half_floats.widened(value)

    def once(self, value: Value, make: Callable[[Value], Value]) -> Value:
        """`make(value)`, or what that gave for an earlier node."""
        return self._conversion.known.once((make, value), lambda: make(self.ready(value)))

    def item(self, value: Value) -> Any:
        """`array` as one Python number."""
        return self.array(_single(value)).item()

    def number(self, value: Value) -> Any:
        """As `item`, but a whole number that an open extent decides stays open."""
        return self._conversion.known.numbers(self.ready(_single(value)))[0]

    def size(self, value: Value) -> Any:
        """As `number`, but an integer from the data becomes an extent, as in `sizes`."""
        return self.sizes(_single(value))[0] if "int" in value.dtype else self.number(value)

    def known_size(self, value: Value) -> Any:
        """As `number`, or None where that would pin anything."""
        (entry,) = self.numbers(_single(value))
        return None if isinstance(entry, Datum) else entry

    def truth(self, condition: Value) -> Size:
        """A condition as an extent that is 1 or 0."""
        require(condition.dtype == "bool", f"a condition must be a bool, not {condition.dtype}")
        known = self._conversion.known
        (truth,) = known.measured(known.entries(self.ready(_single(condition)), demanding=False))
        return truth if is_open(truth) else int(truth)

    def is_data(self, value: Value) -> bool:
        """Whether no pin would make it a constant."""
        return self._conversion.known.is_data(self.ready(value))

    def is_constant(self, value: Value) -> bool:
        """Whether `array` can tell without any input's values or open extents."""
        return self._conversion.known.is_constant(value)

    def is_folded(self, value: Value) -> bool:
        """Whether the file's constants alone decide an operand, without any input's shape."""
        return value in self._conversion.folded

    def type_name(self, value: Value) -> str:
        """A value's ONNX type, such as "FLOAT". It is "INT4" for an int8 that stands for one."""
        return self._conversion.type_name(value)

    def declare(self, value: Value, name: str) -> Value:
        """Note that a new value stands for the narrower ONNX type of this name."""
        if name in (*NARROW, *IN_FLOAT32):
            self._conversion.narrow[value] = name
        return value

    def prepare_regions(self) -> None:
        """Make now what its subgraphs would otherwise compute again from outer tensors."""
        for name in self.op.reads:
            operand = self._scope.tensors.get(name)
            if isinstance(operand, TensorList) and len({x.rank for x in operand.items}) == 1:
                operand = operand.packed
            for tensor in (
                (operand.elements, operand.shapes) if isinstance(operand, Packed) else [operand]
            ):
                if isinstance(tensor, Value):
                    self.ready(tensor)

    def region(self) -> AbstractContextManager[None]:
        """Inside, ops are made for a region."""
        return self._conversion.known.region()

    def inline(self, branch: Graph, inputs: Sequence[Operand] = ()) -> list[Operand]:
        """The outputs of a subgraph."""
        fits = len(inputs) == len(branch.inputs)
        require(fits, f"its subgraph takes {len(branch.inputs)} inputs, not {len(inputs)}")
        if faults := self._conversion.inspect(branch, self._scope.opsets):
            raise BadBranch(faults)
        tensors = self._scope.tensors.new_child(
            {**branch.weights, **dict(zip(branch.inputs, inputs, strict=True))}
        )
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
