"""float16 as onnxruntime runs it on a CPU: results pass from node to node in float32.

    sqrt(multiply(x, x))  ->  cast(sqrt(multiply(cast(x), cast(x))), float16)

So a square may pass 65504 on its way to a mean. Converters write the types that the model declares,
and the graph that they make is then rebuilt here.
"""

from ...dialects import graph
from ...dialects.graph import Value, indexed, movement, numeric, sampling
from ...dialects.graph import elementwise as ops
from ...dialects.graph.value import Node
from .known import unseen

# These only move the elements of their first operand, and of the others that have its type.
_MOVES = {
    *(movement.reshape, movement.transpose, movement.broadcast_to, movement.slice_, movement.pad),
    *(movement.concat, movement.gather, indexed.gather_elements, indexed.gather_nd),
    sampling.repeat,
}


class HalfFloats:
    """Rebuilds the values of one model, each at most once."""

    def __init__(self) -> None:
        self._values: dict[Value, Value] = {}
        self._results: dict[Node, tuple[Value, ...]] = {}
        self._as_written: set[Node | None] = set()
        self._casts: set[Value] = set()

    def as_written(self, value: Value) -> Value:
        """Note that the op which makes this value reads and gives real float16 numbers."""
        self._as_written.add(value.node)
        return value

    def rounded(self, value: Value) -> Value:
        """A float16 as it would be stored, in a float32. Any other value as it is."""
        return self.as_written(value.astype("float32")) if value.dtype == "float16" else value

    def cast(self, value: Value, dtype: str) -> Value:
        """The model's own cast. One to float16 and back asks for rounding, and gets it."""
        if dtype == value.dtype:
            return value
        origin = value
        while origin.dtype == "float16" and origin.node and origin.node.definition in _MOVES:
            origin = origin.node.operands[0]
        result = (self.rounded(value) if origin in self._casts else value).astype(dtype)
        if dtype == "float16":
            self._casts.add(result)
        return result

    def widened(self, value: Value) -> Value:
        """The same tensor in the same type, by ops that compute in float32."""
        for each in unseen(value, self._values):
            if each.node and each.node not in self._results:
                self._results[each.node] = self._rebuild(each.node)
            results = self._results[each.node] if each.node else ()
            self._values[each] = results[each.position] if results else each
        return self._values[value]

    def _rebuild(self, node: Node) -> tuple[Value, ...]:
        """The node's new results, or none if it stays as it is."""
        op, operands = node.definition, [self._values[operand] for operand in node.operands]
        with graph.source(node.source):
            if op is ops.cast and self._widens(node, operands):
                return (_unrounded(operands[0]).astype(node.attributes["dtype"]),)
            if self._widens(node, operands):
                types = op.infer([(x.shape, x.dtype) for x in operands], node.attributes)
                results = op.results(*map(_unrounded, operands), **node.attributes)
                return tuple(x.astype(dtype) for x, (_, dtype) in zip(results, types, strict=True))
            if all(new is old for new, old in zip(operands, node.operands, strict=True)):
                return ()
            return op.results(*operands, **node.attributes)

    def _widens(self, node: Node, operands: list[Value]) -> bool:
        op = node.definition
        if node in self._as_written or op is numeric.bitcast or not op.is_built_in:
            return False
        if op in _MOVES:  # A stored table is looked up as it is.
            return any(map(_is_rounding, operands))
        return any(operand.dtype == "float16" for operand in operands)


def _is_rounding(value: Value) -> bool:
    return value.dtype == "float16" and value.node is not None and value.node.definition is ops.cast


def _unrounded(value: Value) -> Value:
    if value.node is not None and _is_rounding(value):
        return value.node.operands[0].astype("float32")
    return value.astype("float32") if value.dtype == "float16" else value
