"""Which Relay call a node of Stepwell's graph is, for imported models and the builder's values.

A call that `guesses.py` proposes is taken only if making it gives the same nodes again. Any other
node is a call of `stepwell.<op>`, which a pass can keep, move or replace like any call.
"""

import functools
import inspect
from collections.abc import Container
from contextlib import suppress
from typing import Any

from ....dialects.graph import Definition, Value, elementwise
from ....dialects.graph.value import FlowNode, Node
from ....errors import Error
from ....frontends.builder.calls import Operand, op
from ....runtime.demands import supposing
from ....runtime.extents import same
from . import replays
from .guesses import GUESSES, Guess, geometry
from .op import OPS, Op
from .replays import Reading

_LITERAL_ELEMENTS = 64


def read(value: Value) -> Reading:
    node = value.node
    assert node is not None
    if value.demands:
        return replays.demanding(value)
    if (writer := replays.writer_for(value)) is not None:
        return replays.replayed(writer, value)
    if isinstance(node, FlowNode) or node.after:
        return replays.replayed(node, value)
    for propose in GUESSES.get(node.definition.name, ()):
        with suppress(Error):  # The op refuses these operands, or an open extent leaves it unsure.
            if (guess := propose(node)) and (reading := _confirmed(guess, value)):
                return reading
    with supposing():
        types = node.definition.infer([(v.shape, v.dtype) for v in node.operands], node.attributes)
    results = [Value(*type_, node=node, position=n) for n, type_ in enumerate(types)]
    own = own_op(node.definition, len(node.operands))
    several = results if len(results) > 1 else None
    return Reading(own, node.operands, node.attributes, several, value.position)


def _confirmed(guess: Guess, value: Value) -> Reading | None:
    name, operands, attrs = guess
    if name not in OPS:
        return None
    reading = Reading(OPS[name], operands, attrs)
    given = [tuple(operands)] if reading.is_variadic else operands
    made = reading.op.lower(given, reading.op.attributes(attrs))
    first, *others = made if isinstance(made, tuple) else [made]
    if not _is_same(first, value, set(operands)):
        return None
    return Reading(reading.op, operands, attrs, [value, *others]) if others else reading


def _is_same(made: Value, old: Value, operands: Container[Value]) -> bool:
    """Whether the nodes that a call made from its operands are those that are there."""
    if made is old or made in operands or old.demands:
        return made is old
    if made.node is None or old.node is None:
        a, b = made.constant, old.constant
        is_literal = a is not None and b is not None and made.size <= _LITERAL_ELEMENTS
        return is_literal and _have_one_type(made, old) and a.digest == b.digest  # type: ignore[union-attr]
    new, own = _spelled_out(made.node), _spelled_out(old.node)
    if _meaning(new) != _meaning(own) or not _have_one_type(made, old) or own.after:
        return False
    pairs = zip(new.operands, own.operands, strict=True)
    return made.position == old.position and all(_is_same(*pair, operands) for pair in pairs)


def _have_one_type(a: Value, b: Value) -> bool:
    return a.dtype == b.dtype and same(a.shape, b.shape)


def _spelled_out(node: Node) -> Any:
    """A clip is by definition the minimum of a maximum, which is how Relay's makes it."""
    if node.definition is not elementwise.clip:
        return node
    data, low, high = node.operands
    return elementwise.minimum(elementwise.maximum(data, low), high).node


def _meaning(node: Node) -> str:
    """The op and its attributes, where each of those that has several spellings has one."""
    attributes = dict(node.attributes)
    if node.definition.name in ("conv", "max_pool", "avg_pool"):
        attributes |= geometry(node)
    rank = node.operands[0].rank if node.operands else 0
    if rank and "axis" in attributes:
        attributes["axis"] %= rank
    if rank and "axes" in attributes:
        axes = [axis % rank for axis in attributes["axes"]]
        attributes["axes"] = axes if node.definition.name == "transpose" else sorted(axes)
    return repr((node.definition.name, len(node.operands), attributes))


@functools.cache
def own_op(definition: Definition, count: int) -> Op:
    """`stepwell.<op>`, with `count` operands."""
    names = [f"operand{number}" for number in range(count)]

    def apply(**named: Any) -> Any:
        operands = [named.pop(name) for name in names]
        results = definition.results(*operands, **named)
        return results[0] if len(results) == 1 else results

    parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    operands = [parameter(name, annotation=Operand) for name in names]
    attrs = [parameter(name, default=default) for name, default in definition.defaults.items()]
    vars(apply)["__signature__"] = inspect.Signature([*operands, *attrs])
    return Op(f"stepwell.{definition.name}", op(apply))
