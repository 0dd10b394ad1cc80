"""The kinds of pattern, each with what it accepts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from .....errors import require
from ...ir.container import boxed
from ...ir.control import If, Let
from ...ir.expr import Call, Constant, Function, Tuple, TupleGetItem, Var, as_expr
from ...ir.node import Expr, post_order
from ...ir.op import Op
from ...ir.structural import structural_equal
from ...ir.type import TensorType, Type
from .matching import Matcher, NodeMap, Pattern
from .rewriting import match, partition


@dataclass(eq=False)
class DFPattern(Pattern):
    def __post_init__(self) -> None:
        advice = "Use `is_expr` for an expression, `is_op` for an op, or `wildcard()`."
        for part in self.parts:
            require(isinstance(part, DFPattern), f"{part!r} is not a pattern. {advice}")

    @property
    def parts(self) -> list["DFPattern"]:
        parts = []
        for field in fields(self):
            member = getattr(self, field.name)
            if field.type is DFPattern:
                parts.append(member)
            elif field.type is Patterns and member is not None:
                require(isinstance(member, Sequence), f"{field.name} must be a list of patterns")
                parts += member
        return parts

    def __call__(self, *args: Any) -> "DFPattern":
        """A call with these arguments, or for `None` with any."""
        is_any = len(args) == 1 and args[0] is None
        return CallPattern(self, None if is_any else args)

    def __or__(self, other: "DFPattern") -> "DFPattern":
        return AltPattern(self, other)

    def __add__(self, other: "DFPattern") -> "DFPattern":
        return is_op("add")(self, other)

    def __sub__(self, other: "DFPattern") -> "DFPattern":
        return is_op("subtract")(self, other)

    def __mul__(self, other: "DFPattern") -> "DFPattern":
        return is_op("multiply")(self, other)

    def __truediv__(self, other: "DFPattern") -> "DFPattern":
        return is_op("divide")(self, other)

    def has_attr(self, attrs: Mapping[str, Any]) -> "DFPattern":
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Type) -> "DFPattern":
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: str) -> "DFPattern":
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Sequence[Any]) -> "DFPattern":
        return ShapePattern(self, shape)

    def optional(self, option_constructor: Callable[["DFPattern"], "DFPattern"]) -> "DFPattern":
        return self | option_constructor(self)

    def dominates(self, parent: "DFPattern", path: "DFPattern | None" = None) -> "DFPattern":
        return DominatorPattern(parent, path or WildcardPattern(), self)

    def match(self, expr: Any) -> bool:
        return match(self, expr)

    def partition(self, expr: Any, attrs: Any = None, check: Any = None) -> Any:
        return partition(self, expr, attrs, check)


Patterns = Sequence[DFPattern] | None


@dataclass(eq=False)
class WildcardPattern(DFPattern):
    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return True


@dataclass(eq=False)
class ExprPattern(DFPattern):
    expr: Expr

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        own = as_expr(self.expr)
        return own is expr or (own.kind == expr.kind != "op" and structural_equal(own, expr))

    def inputs(self, expr: Any) -> Sequence[Expr]:
        return [] if isinstance(expr, Constant) else [expr]


@dataclass(eq=False)
class VarPattern(DFPattern):
    name: str = ""

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return isinstance(expr, Var) and self.name in ("", expr.name_hint)


@dataclass(eq=False)
class ConstantPattern(DFPattern):
    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return isinstance(expr, Constant)

    def inputs(self, expr: Any) -> Sequence[Expr]:
        return []


@dataclass(eq=False)
class CallPattern(DFPattern):
    """The operands of `add` and `multiply` match in either order."""

    op: DFPattern
    args: Patterns

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        if not isinstance(expr, Call):
            return False
        if not matcher.fits(self.op, expr.op):
            return any(matcher.fits(each, expr) for each in self._regrouped(expr))
        if matcher.all_fit(self.args, expr.args):
            return True
        commutes = _operands(self, "add") or _operands(self, "multiply")
        return bool(commutes) and matcher.all_fit(commutes[::-1], expr.args)

    def inputs(self, expr: Any) -> Sequence[Expr]:
        return [*expr.args] if self.args is None else []

    def _regrouped(self, call: Call) -> Iterator[DFPattern]:
        """`(a * b) / c` also matches `a * (b / c)`, and the other way round."""
        name = call.op.name if isinstance(call.op, Op) else None
        if name == "multiply" and (quotient := _operands(self, "divide")):
            if product := _operands(quotient[0], "multiply"):
                yield product[1] * (product[0] / quotient[1])
                yield product[0] * (product[1] / quotient[1])
        elif name == "divide" and (product := _operands(self, "multiply")):
            for first, other in product, product[::-1]:
                if quotient := _operands(first, "divide"):
                    yield (quotient[0] * other) / quotient[1]


def _operands(pattern: DFPattern, name: str) -> Sequence[DFPattern]:
    """Its two arguments, if it is a call of this op."""
    if isinstance(pattern, CallPattern) and isinstance(pattern.op, ExprPattern):
        args = pattern.args or ()
        return args if pattern.op.expr is Op.get(name) and len(args) == 2 else ()
    return ()


@dataclass(eq=False)
class FunctionPattern(DFPattern):
    params: Patterns
    body: DFPattern

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        takes = isinstance(expr, Function) and matcher.all_fit(self.params, expr.params)
        return takes and matcher.fits(self.body, expr.body)

    def encloses(self, node_map: NodeMap) -> Sequence[Expr]:
        return [node for function in node_map.get(self, ()) for node in post_order(function)]


@dataclass(eq=False)
class IfPattern(DFPattern):
    cond: DFPattern
    true_branch: DFPattern
    false_branch: DFPattern

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return isinstance(expr, If) and matcher.all_fit(self.parts, expr.parts)


@dataclass(eq=False)
class LetPattern(DFPattern):
    var: DFPattern
    value: DFPattern
    body: DFPattern

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return isinstance(expr, Let) and matcher.all_fit(self.parts, expr.parts)


@dataclass(eq=False)
class TuplePattern(DFPattern):
    fields: Patterns

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return isinstance(expr, Tuple) and matcher.all_fit(self.fields, expr.fields)

    def inputs(self, expr: Any) -> Sequence[Expr]:
        return [*expr.fields] if self.fields is None else []

    def __getitem__(self, index: int) -> DFPattern:
        return self.parts[index]


@dataclass(eq=False)
class TupleGetItemPattern(DFPattern):
    tuple_value: DFPattern
    index: int | None = None

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        is_field = isinstance(expr, TupleGetItem) and self.index in (None, -1, expr.index)
        return is_field and matcher.fits(self.tuple_value, expr.tuple_value)


@dataclass(eq=False)
class AltPattern(DFPattern):
    left: DFPattern
    right: DFPattern

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return matcher.fits(self.left, expr) or matcher.fits(self.right, expr)


@dataclass(eq=False)
class TypePattern(DFPattern):
    pattern: DFPattern
    type: Type

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        return matcher.fits(self.pattern, expr) and _type(expr) == self.type


@dataclass(eq=False)
class DataTypePattern(DFPattern):
    pattern: DFPattern
    dtype: str

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        found = matcher.fits(self.pattern, expr) and _type(expr)
        return isinstance(found, TensorType) and found == TensorType(found.shape, self.dtype)


@dataclass(eq=False)
class ShapePattern(DFPattern):
    pattern: DFPattern
    shape: Sequence[Any]

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        found = matcher.fits(self.pattern, expr) and _type(expr)
        return isinstance(found, TensorType) and found == TensorType(self.shape, found.dtype)


def _type(expr: Expr) -> Any:
    return None if isinstance(expr, Op) else expr.checked_type


@dataclass(eq=False)
class AttrPattern(DFPattern):
    """The attributes are an op's own, a call's or a function's."""

    pattern: DFPattern
    attrs: Mapping[str, Any]

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        if isinstance(expr, Op):
            own = {name: expr.get_attr(name) for name in self.attrs if expr.has_attr(name)}
        else:
            own = dict(expr.attrs or {}) if isinstance(expr, Call | Function) else {}
        agree = all(name in own and own[name] == boxed(self.attrs[name]) for name in self.attrs)
        return agree and matcher.fits(self.pattern, expr)


@dataclass(eq=False)
class DominatorPattern(DFPattern):
    """`child`, which all that reads `parent` leads to, through nodes that match `path`."""

    parent: DFPattern
    path: DFPattern
    child: DFPattern

    def accepts(self, expr: Any, matcher: Matcher) -> bool:
        if not matcher.fits(self.child, expr):
            return False
        between: dict[Expr, None] = {}
        parent, pending = None, [expr]
        while pending:
            node = pending.pop()
            for operand in node.args if isinstance(node, Call) else node.parts:
                if matcher.fits(self.parent, operand):
                    parent = operand
                    break  # As in TVM, the operands after it may be anything.
                if operand not in between:
                    if not matcher.fits_afresh(self.path, operand):
                        return False
                    between[operand] = None
                    pending.append(operand)
        return parent is not None and _leads_only_to(parent, expr, matcher)

    def encloses(self, node_map: NodeMap) -> Sequence[Expr]:
        return [*node_map.get(self.parent, ()), *node_map.get(self.path, ())]


def _leads_only_to(start: Expr, end: Expr, matcher: Matcher) -> bool:
    inside, reached = post_order(end), {start}
    for node in inside[:-1]:
        if node in reached:
            reached.update(matcher.users[node])
    return reached.issubset(inside)


def is_op(op_name: str) -> DFPattern:
    return ExprPattern(Op.get(op_name))
