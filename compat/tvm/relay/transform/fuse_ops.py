"""Grouping ops into functions marked `Primitive`, as TVM would compile them.

A node joins its post-dominator, the first node that all its readers lead to, together with all
that lies between them, if the kinds of their ops allow it. A build does its own fusion after it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...ir.expr import Call, Constant, Function
from ...ir.node import Expr, post_order, rewritten, users_in
from ...ir.op_kinds import OpPattern
from ...ir.outlining import outlined
from ...ir.transform import Pass, PassContext
from .rules import op_name, over_functions

_MOST_OPS = 256  # TVM's default for "relay.FuseOps.max_depth".


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """At level 0 each op has a function of its own. -1 takes the context's level."""

    def fuse(function: Function) -> Any:
        context = PassContext.current()
        level = context.opt_level if fuse_opt_level == -1 else fuse_opt_level
        most = context.config.get("relay.FuseOps.max_depth", _MOST_OPS)
        return _fused(function, most if level > 0 else 1)

    return over_functions("FuseOps", 0, fuse)


def DefuseOps() -> Pass:
    """Each call of a function that is written in place becomes that function's body."""

    def opened(expr: Expr) -> Any:
        if isinstance(expr, Call) and isinstance(expr.op, Function):
            return expr.op.applied(expr.args)
        return None

    return over_functions("DefuseOps", 3, lambda function: rewritten(function, opened))


@dataclass(eq=False)
class _Node:
    """`route` is the hardest kind of reading on the way to its `dominator`."""

    expr: Any
    kind: OpPattern
    readers: list["_Node"]
    dominator: "_Node | None" = None
    route: OpPattern = OpPattern.ELEMWISE
    depth: int = 0
    group: "_Group" = field(init=False)

    def __post_init__(self) -> None:
        self.group = _Group(self, self.kind, [self])


@dataclass(eq=False)
class _Group:
    last: _Node
    kind: OpPattern
    members: list[_Node]


def _kind(expr: Any) -> OpPattern | None:
    """None for what stays outside every group."""
    if name := op_name(expr):
        return None if name.startswith("qnn.") else OpPattern(expr.op.get_attr("TOpPattern"))
    if expr.lowered is None or not expr.parts:
        return None
    return {"tuple": OpPattern.TUPLE, "tuple_getitem": OpPattern.INJECTIVE}.get(expr.kind)


def _reading(operand: Any, reader: _Node) -> OpPattern:
    if reader.kind == OpPattern.TUPLE:
        return OpPattern.OPAQUE if isinstance(operand.lowered, tuple) else OpPattern.INJECTIVE
    if reader.kind == OpPattern.BROADCAST:
        is_whole = operand.checked_type.shape == reader.expr.checked_type.shape
        return OpPattern.ELEMWISE if is_whole else OpPattern.BROADCAST
    return reader.kind


def _graph(function: Function, order: list[Expr]) -> dict[Expr, _Node]:
    users, nodes = users_in(function), dict[Expr, _Node]()
    for expr in reversed(order):
        if (kind := _kind(expr)) is None:
            continue
        readers = [nodes[user] for user in users[expr] if user in nodes]
        node = nodes[expr] = _Node(expr, kind, readers)
        if len(readers) == len(users[expr]):
            node.route = max(_reading(expr, reader) for reader in readers)
            _find_dominator(node)
    return dict(reversed(nodes.items()))


def _find_dominator(node: _Node) -> None:
    """The nearest ancestor that its readers share in the tree of post-dominators."""
    front = set(node.readers)
    while len(front) > 1:
        deepest = max(front, key=lambda each: each.depth)
        if deepest.dominator is None:
            return
        node.route = max(node.route, deepest.route)
        front = front - {deepest} | {deepest.dominator}
    node.dominator = front.pop()
    node.depth = node.dominator.depth + 1


def _between(node: _Node) -> Iterator[_Node]:
    """What lies between it and its dominator."""
    seen, pending = {node.dominator}, list(node.readers)
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            pending += each.readers
            yield each


def _limits(node: _Node, end: _Node, phase: int) -> tuple[OpPattern, OpPattern] | None:
    """The hardest kinds of group that may lie on its way and at its end, if it may join now.

    Layers take what follows them first. Then injective ops join, and last the fields of tuples.
    """
    kind = node.group.kind if node.group.last is node else node.kind
    injective = OpPattern.INJECTIVE, OpPattern.INJECTIVE
    if end.kind == OpPattern.TUPLE:
        return injective if phase == 2 and kind <= OpPattern.INJECTIVE else None
    if kind == OpPattern.OUT_ELEMWISE_FUSABLE:
        is_elementwise = phase == 0 and node.route == OpPattern.ELEMWISE
        return (OpPattern.BROADCAST, OpPattern.BROADCAST) if is_elementwise else None
    if kind <= OpPattern.BROADCAST and phase < 2 and node.route <= OpPattern.COMM_REDUCE:
        return OpPattern.INJECTIVE, OpPattern.OUT_ELEMWISE_FUSABLE
    return injective if kind in (OpPattern.INJECTIVE, OpPattern.TUPLE) and phase == 1 else None


def _join(node: _Node, phase: int, most: int) -> None:
    end = node.dominator
    if end is None or end.group is node.group or not (limits := _limits(node, end, phase)):
        return
    target, on_the_way = end.group, [each.group for each in _between(node)]
    if target.kind > limits[1] or any(group.kind > limits[0] for group in on_the_way):
        return
    joining = {node.group, *on_the_way} - {target}
    if sum(len(group.members) for group in (target, *joining)) > most:
        return
    for group in joining:
        if group.kind == OpPattern.OUT_ELEMWISE_FUSABLE:
            target.kind = group.kind
        target.members += group.members
        for member in group.members:
            member.group = target


def _is_open(expr: Expr) -> bool:
    return not (isinstance(expr, Function) and expr.attrs.get("Primitive"))


def _fused(function: Function, most: int) -> Any:
    order = post_order(function, opens=_is_open)
    nodes = _graph(function, order)
    for phase in range(3):
        for node in nodes.values():
            _join(node, phase, most)

    new: dict[Expr, Expr] = {}
    for expr in order:
        group = nodes[expr].group if expr in nodes else None
        if group and group.last.expr is not expr:
            continue
        members = {member.expr for member in group.members} if group else set()
        if any(isinstance(member, Call) for member in members):
            reached = post_order(expr, opens=members.__contains__)
            inputs = [each for each in reached if each not in members and _is_input(each)]
            primitive, inputs = outlined(expr, inputs, "p", {"Primitive": 1})
            new[expr] = Call(primitive, [new[each] for each in inputs], span=expr.span)
        elif members:
            outside = post_order(expr, opens=members.__contains__)
            new[expr] = rewritten(expr, known={e: new[e] for e in outside if e not in members})
        else:
            new[expr] = expr.with_parts([new[p] for p in expr.parts]) if _is_open(expr) else expr
    return new[function]


def _is_input(expr: Any) -> bool:
    is_scalar = isinstance(expr, Constant) and not expr.constant.shape
    return expr.kind != "op" and not is_scalar
