"""Finding a pattern's matches in an expression, and replacing them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from .....dialects.graph import Value
from .....errors import Error, require
from .....walks import depth_first
from ...ir.container import Array
from ...ir.expr import Call, Constant, Function, TupleGetItem, TupleWrapper, as_expr, typed
from ...ir.module import IRModule
from ...ir.node import Expr, post_order
from ...ir.op import Op
from ...ir.outlining import outlined
from ...ir.structural import structural_equal
from .matching import Matcher, NodeMap, Pattern

_MOST_ROUNDS = 100  # TVM's limit.
_PARTITIONED = "PartitionedFromPattern"


@dataclass(frozen=True)
class _Match:
    """`members` are the nodes that it covers, in order, and `inputs` what those read."""

    node_map: NodeMap
    inputs: Sequence[Expr]
    members: Sequence[Expr]


def _inputs(patterns: Sequence[Pattern], node_map: NodeMap) -> dict[Expr, None]:
    inner = {expr for pattern in patterns for expr in pattern.encloses(node_map)}
    found = [(pattern, expr) for pattern in patterns for expr in node_map.get(pattern, ())]
    inputs = [each for pattern, expr in found for each in pattern.inputs(expr)]
    return {e: None for e in inputs if e not in inner and not isinstance(e, Op | Function)}


def _matches(pattern: Pattern, root: Expr) -> dict[Expr, _Match]:
    """By their last nodes. Of two that overlap, the later one is taken.

    One is refused if anything outside it reads a node inside it.
    """
    require(isinstance(pattern, Pattern), f"{pattern!r} is not a pattern")
    matcher, patterns = Matcher(root), depth_first([pattern], lambda each: each.parts)
    matches, taken = {}, set[Expr]()
    for expr in reversed(post_order(root, opens=lambda each: not _is_partition(each))):
        if expr in taken or _is_partition(expr):
            continue
        if (node_map := matcher.match(pattern, expr)) is None:
            continue
        inputs = _inputs(patterns, node_map)
        nodes = post_order(expr, inputs, lambda each: not isinstance(each, Function))
        members = [each for each in nodes if not isinstance(each, Op | Constant | Function)]
        inputs |= {each: None for each in members if each.kind == "var" and _is_free(each, nodes)}
        members = [each for each in members if each not in inputs]
        readers = {user for each in members if each is not expr for user in matcher.users[each]}
        if taken.isdisjoint(members) and readers <= {*members}:
            matches[expr] = _Match(node_map, [*inputs], members)
            taken.update(members)
    return matches


def _is_free(variable: Expr, nodes: Sequence[Expr]) -> bool:
    return not any(variable is bound for each in nodes for bound in each.binds)


def _is_partition(expr: Expr) -> bool:
    return isinstance(expr, Function) and _PARTITIONED in expr.attrs


def _replaced(
    pattern: Pattern, root: Expr, replace: Callable[[Expr, _Match, dict[Expr, Expr]], Expr]
) -> Any:
    """`replace` gets a match's last node, the match, and what each node so far has become."""
    matches, new = _matches(pattern, root), dict[Expr, Expr]()
    for old in post_order(root):
        new[old] = old.with_parts([new[part] for part in old.parts])
        if old in matches:
            new[old] = replace(old, matches[old], new)
    return new[root]


def match(pattern: Pattern, expr: Any) -> bool:
    root = _expression(expr)
    return Matcher(root).fits(pattern, root)


class DFPatternCallback:
    """A subclass sets `pattern`, and its `callback` gives what replaces each match."""

    pattern: Pattern
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Any, post: Any, node_map: NodeMap) -> Any:
        """`pre` is the match as it was found. `post` and `node_map` have the rewritten inputs."""
        raise Error(f"{type(self).__name__} needs the method `callback(pre, post, node_map)`")

    def rewrite(self, expr: Any) -> Any:
        return rewrite(self, expr)


def _applied(callback: DFPatternCallback, root: Expr) -> Any:
    name = type(callback).__name__

    def replace(old: Expr, found: _Match, new: dict[Expr, Expr]) -> Any:
        node_map = {
            pattern: Array(new[each] for each in exprs) for pattern, exprs in found.node_map.items()
        }
        result = callback.callback(old, new[old], node_map)
        is_expr = isinstance(result, Expr | Value | TupleWrapper)
        require(is_expr, f"{name}.callback must return an expression. `post` changes nothing.")
        return as_expr(result)

    require(hasattr(callback, "pattern"), f"{name} needs a `pattern`")
    return _replaced(callback.pattern, typed(root) if callback.require_type else root, replace)


def rewrite(callbacks: Any, expr: Any, mod: IRModule | None = None) -> Any:
    """Applies each callback in turn, until a round of them changes nothing."""
    active = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]
    for each in active:
        require(
            isinstance(each, DFPatternCallback), f"{each!r} is not a DFPatternCallback instance"
        )
    root = _expression(expr)
    for _ in range(_MOST_ROUNDS):
        start = root
        for callback in list(active):
            before, root = root, _applied(callback, root)
            if callback.rewrite_once and not _is_same(before, root):
                active.remove(callback)
        if _is_same(start, root):
            return root
    names = ", ".join(type(each).__name__ for each in active)
    raise Error(
        f"{names} still changed the expression after {_MOST_ROUNDS} rounds. "
        "If a callback's result matches its own pattern, give it `rewrite_once=True`."
    )


def _is_same(before: Expr, after: Expr) -> bool:
    return before is after or structural_equal(before, after)


def _expression(given: Any) -> Any:
    require(not isinstance(given, IRModule), 'this takes an expression, such as `mod["main"]`')
    return as_expr(given)


def partition(
    pattern: Pattern,
    expr: Any,
    attrs: Mapping[str, Any] | None = None,
    check: Callable[[Any], Any] | None = None,
) -> Any:
    """Each match that `check` allows becomes a call of a function with these attributes."""
    numbers = count()

    def replace(old: Expr, found: _Match, new: dict[Expr, Expr]) -> Any:
        if not found.members or (check is not None and not check(old)):
            return new[old]
        own = {_PARTITIONED: "".join(map(_word, found.members)), **(attrs or {})}
        function, inputs = outlined(old, found.inputs, f"FunctionVar_{next(numbers)}_", own)
        return Call(function, [new[each] for each in inputs], span=old.span)

    return _replaced(pattern, _expression(expr), replace)


def _word(member: Expr) -> str:
    """Its share of a partition's name."""
    if isinstance(member, Call):
        return f"{member.op.name}_" if isinstance(member.op, Op) else "FunctionCall_"
    if isinstance(member, TupleGetItem):
        return f"TupleGetItem{member.index}_"
    return f"{member.kind.title()}_" if member.parts else ""
