"""float16 as onnxruntime runs it on a CPU: results pass from node to node in float32.

    sqrt(multiply(x, x))  ->  cast(sqrt(multiply(cast(x), cast(x))), float16)

So a square may pass 65504 on its way to a mean. Converters write the types that the model declares,
and the graph that they make is then rebuilt here.
"""

from ...dialects import graph
from ...dialects.element import FLOATS
from ...dialects.graph import Value, indexed, movement, numeric, sampling
from ...dialects.graph import elementwise as ops
from ...dialects.graph.value import FlowNode, Node, post_order
from ..common.formulas import widen

# These only move the elements of their first operand, and of the others that have its type.
_MOVES = {
    *(movement.reshape, movement.transpose, movement.broadcast_to, movement.slice_, movement.pad),
    *(movement.concat, movement.gather, indexed.gather_elements, indexed.gather_nd),
    *(movement.conform, sampling.repeat),
}


def rounded_to_bfloat16(value: Value) -> Value:
    """The nearest bfloat16 to a float32, as a float32."""
    return numeric.from_bfloat16(numeric.to_bfloat16(value))


class HalfFloats:
    """Rebuilds the values of one model, each at most once."""

    def __init__(self) -> None:
        self._values: dict[Value, Value] = {}
        self._results: dict[Node, tuple[Value, ...]] = {}
        self._as_written: set[Node | None] = set()
        self._stored: set[Value] = set()
        self._casts_down: set[Value] = set()
        self._casts_up: dict[Value, Value] = {}  # From each result to its float16 operand.

    def as_written(self, value: Value) -> Value:
        """Note that the op which makes this value reads and gives real float16 numbers."""
        self._as_written.add(value.node)
        return value

    def rounded(self, value: Value) -> Value:
        """A float16 as it would be stored, in a float32. Any other value as it is."""
        return self.as_written(value.astype("float32")) if value.dtype == "float16" else value

    def stored(self, value: Value) -> Value:
        """A tensor as real float16 numbers, which its readers see as they see a weight's."""
        result = value.astype("float16")
        self._stored.add(result)
        return result

    def cast(self, value: Value, dtype: str) -> Value:
        """The model's own cast. One to float16 and back rounds. One from it and back is dropped."""
        if dtype == value.dtype:
            return value
        if dtype == "float16" and value in self._casts_up:
            return self._casts_up[value]
        if value.dtype == "float16" and self._comes_from_cast(value):
            return self.rounded(value).astype(dtype)
        result = value.astype(dtype)
        if dtype == "float16":
            self._casts_down.add(result)
        elif value.dtype == "float16" and dtype in FLOATS:
            self._casts_up[result] = value
        return result

    def _comes_from_cast(self, value: Value) -> bool:
        """Whether any of its elements are those of a cast to float16, at most moved since."""
        pending, seen = [value], {value}
        while pending:
            node = pending.pop().node
            if node and node.definition in _MOVES:
                new = {operand for operand in node.operands if operand.dtype == "float16"} - seen
                seen |= new
                pending += new
        return not seen.isdisjoint(self._casts_down)

    def widened(self, value: Value) -> Value:
        """The same tensor in the same type, by ops that compute in float32."""
        for each in post_order([value], self._values):
            if each.node and each.node not in self._results:
                self._results[each.node] = self._rebuild(each.node)
            results = self._results[each.node] if each.node else ()
            self._values[each] = results[each.position] if results else each
            if each in self._stored:
                self._stored.add(self._values[each])
        return self._values[value]

    def _rebuild(self, node: Node) -> tuple[Value, ...]:
        """The node's new results, or none if it stays as it is."""
        if isinstance(node, FlowNode):  # It was given values that were widened already.
            return ()
        op, operands = node.definition, [self._values[operand] for operand in node.operands]
        with graph.source(node.source):
            if op is ops.cast and self._widens(node, operands):
                return (self._unrounded(operands[0]).astype(node.attributes["dtype"]),)
            if self._widens(node, operands):
                types = op.infer([(x.shape, x.dtype) for x in operands], node.attributes)
                results = op.results(*map(self._unrounded, operands), **node.attributes)
                return tuple(x.astype(dtype) for x, (_, dtype) in zip(results, types, strict=True))
            if all(new is old for new, old in zip(operands, node.operands, strict=True)):
                return ()
            return op.results(*operands, **node.attributes)

    def _widens(self, node: Node, operands: list[Value]) -> bool:
        op = node.definition
        if node in self._as_written or op is numeric.bitcast or not op.is_built_in:
            return False
        if op in _MOVES:  # A stored table is looked up as it is.
            return any(map(self._is_rounding, operands))
        return any(operand.dtype == "float16" for operand in operands)

    def _is_rounding(self, value: Value) -> bool:
        is_cast = value.node is not None and value.node.definition is ops.cast
        return is_cast and value.dtype == "float16" and value not in self._stored

    def _unrounded(self, value: Value) -> Value:
        if value.node is not None and self._is_rounding(value):
            return value.node.operands[0].astype("float32")
        return widen(value)
