"""Calls for what decides as a model runs: branches, loops, and whatever names an extent from data.

In the graph, nothing but a symbol's name ties its readers to the op that writes it, and making that
op again gives new names. So as a call, the op has one more result, its *sizes*: a tensor that is
never computed, whose shape is the symbols. Each reader takes that as an operand.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ....dialects.graph import Value, movement
from ....dialects.graph.measuring import written
from ....dialects.graph.value import FlowNode, Node
from ....errors import require
from ....frontends.builder.calls import Operand, op
from ....frontends.builder.steps import Replay, headers, recorded
from ....runtime.demands import supposing
from ....runtime.extents import Size, is_from_data, symbol
from .op import Op
from .type import type_of


@dataclass(frozen=True)
class Reading:
    """A call of `op`. If it gives a tuple, that is `results`, and the value is at `position`."""

    op: Op
    operands: Sequence[Value]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    results: Sequence[Value] | None = None
    position: int = 0

    @property
    def is_variadic(self) -> bool:
        """Whether the op takes its operands as one tuple."""
        return any(each.annotation is not Operand for each in self.op.operands)


def _symbols(node: FlowNode) -> Sequence[str]:
    """Those that are known after it, which a loop's counter is not."""
    return node.header.symbols[node.header.kind == "loop" :]


def _tensor_of(sizes: Iterable[Size]) -> Value:
    return movement.broadcast_to(False, shape=list(sizes))


def _sizes_of(writer: Value) -> Value:
    node = writer.node
    assert isinstance(node, FlowNode)
    if "sizes" not in vars(node):
        with supposing():
            sizes = vars(node)["sizes"] = _tensor_of(map(symbol, _symbols(node)))
        vars(sizes)["sizes_of"] = node
    found: Value = vars(node)["sizes"]
    return found


def writer_for(value: Value) -> FlowNode | None:
    """The op whose sizes these are."""
    return vars(value).get("sizes_of")


def _reading(
    name: str,
    operands: Sequence[Value],
    writers: Sequence[Value],
    symbols: Iterable[str],
    build: Callable[[dict[str, Size], Sequence[Value]], Any],
) -> Reading:
    """`build` gets what each of the `symbols` stands for by then, and the operands."""
    known = [_sizes_of(each) for each in writers]
    names = [[*map(str, _symbols(each.node))] for each in writers]  # type: ignore[arg-type]
    of_inputs: dict[str, Size] = {name: symbol(name) for name in symbols if not is_from_data(name)}
    count = len(operands)

    def apply(values: Sequence[Operand]) -> Any:
        sizes = dict(of_inputs)
        for own, tensor in zip(names, values[count:], strict=True):
            sizes.update(zip(own, tensor.shape, strict=True))
        return build(sizes, values[:count])

    return Reading(Op(f"stepwell.{name}", op(apply)), [*operands, *known])


def replayed(node: Node, value: Value) -> Reading:
    """`value` is one of the node's results, or its sizes."""
    if isinstance(node, FlowNode):
        types, own = node.types, [*map(str, _symbols(node))]
    else:
        with supposing():
            given = [(each.shape, each.dtype) for each in node.operands]
            types, own = node.definition.infer(given, node.attributes), []
    results = [Value(*type_, node=node, position=n) for n, type_ in enumerate(types)]
    steps, _ = recorded([Value((), "bool", node=node)], [], node.operands)
    names = [name for header in headers(steps) for name in header.symbols]
    typical = {str(name): written().symbols[name].typical for name in names}

    def build(sizes: dict[str, Size], operands: Sequence[Value]) -> Any:
        for old, new in zip(map(type_of, node.operands), map(type_of, operands), strict=True):
            advice = "Import or build the model with the new type."
            require(old.takes(new), f"it was made for {old}, and cannot take {new}. {advice}")
        replay = Replay(sizes, typical)
        made = [*replay.values(steps, dict(enumerate(operands)), ())[-1]]
        made += [_tensor_of(replay.sizes[name] for name in own)] if own else []
        return made[0] if len(made) == 1 else tuple(made)

    reading = _reading(node.definition.name, node.operands, node.after, node.reads, build)
    position = len(results) if writer_for(value) else value.position
    results += [_sizes_of(node.writer)] if isinstance(node, FlowNode) and own else []
    return replace(reading, results=results, position=position) if len(results) > 1 else reading


def demanding(value: Value) -> Reading:
    """A call that gives its operand, and keeps what the value demands of open sizes."""
    demands = tuple(value.demands)
    symbols = {name for each in demands for name in each.condition.symbols}

    def build(sizes: dict[str, Size], operands: Sequence[Value]) -> Value:
        Replay(sizes, {}).demand(demands)
        return movement.reshape(operands[0], shape=operands[0].shape)

    plain = Value(value.shape, value.dtype, node=value.node, position=value.position)
    return _reading("demand", [plain], written().writers_of(symbols), symbols, build)
