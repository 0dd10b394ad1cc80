"""What a graph rewrite needs: to look at the op behind a value, and to replace an op."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...errors import Error
from ..element import tensor_type
from ..flow import FlowOp
from .ops import ConstantOp, GraphOp, materialise
from .origin import source
from .value import Definition, Value

_hidden: ContextVar[Collection[str]] = ContextVar("hidden", default=())


@contextmanager
def hiding(names: Collection[str]) -> Iterator[None]:
    """Inside, neither a `Pattern` nor `producer` sees these ops, so that they stay as they are."""
    token = _hidden.set(names)
    try:
        yield
    finally:
        _hidden.reset(token)


def is_hidden(kind: Definition) -> bool:
    return kind.name in _hidden.get()


def operands(op: GraphOp) -> list[Value]:
    return [Value.of(operand) for operand in op.operands]


def producer(value: Value | SSAValue, *kinds: Definition, sole: bool = False) -> GraphOp | None:
    """The op that makes a value, if it is one of `kinds`; with `sole`, only if read just once."""
    ssa = value.ssa if isinstance(value, Value) else value
    if ssa is None or not isinstance(ssa.owner, GraphOp) or (sole and not ssa.has_one_use()):
        return None
    if is_hidden(ssa.owner.DEFINITION):
        return None
    return ssa.owner if not kinds or ssa.owner.DEFINITION in kinds else None


def rebuild(op: GraphOp, *inputs: Any, as_op: Definition | None = None, **changes: Any) -> Value:
    """The op again, with its source and attributes kept, on other operands or as another op.

    An attribute that the other op lacks must be at its default, so that no meaning is lost.
    """
    kind, defaults = as_op or op.DEFINITION, op.DEFINITION.defaults
    kept = {k: v for k, v in op.attrs.items() if k in kind.defaults or v != defaults[k]}
    with source(op.source.data):
        return kind(*(inputs or operands(op)), **(kept | changes))


def replace(rewriter: PatternRewriter, op: GraphOp, new: Value | Sequence[Value]) -> None:
    """Put new values in place of an op's results, and drop what is then unused."""
    values = list(new) if isinstance(new, Sequence) else [new]
    if not all(isinstance(value, Value) for value in values):
        raise Error(f"only expressions can replace {op.name}. Make one of an array with `const`.")
    types = [tensor_type(value.shape, value.dtype) for value in values]
    if types != list(op.result_types):
        old, given = (", ".join(map(str, side)) for side in (op.result_types, types))
        raise Error(f"{op.name} gives {old}, so {given} cannot replace it")
    ops, results = materialise(values, {})
    orphans = [operand.owner for operand in op.operands]
    if any(isinstance(each, FlowOp) for each in ops):
        raise Error(
            f"what replaces {op.name} holds a branch, a loop, a random number or an extent from "
            "data. A pass cannot add those: write them in the model, or in an `onnx_op`."
        )
    rewriter.replace(op, ops, results)
    while orphans:
        owner = orphans.pop()
        if not isinstance(owner, GraphOp | ConstantOp) or owner.parent is None:
            continue
        if not any(result.first_use for result in owner.results):
            orphans += [operand.owner for operand in owner.operands]
            rewriter.erase(owner)


class Pattern(RewritePattern):
    """A rewrite of graph ops: `rewrite` gives what replaces an op, or None to leave it.

    It sees only the ops in `matches`, or all if that is empty. New ops keep the old one's source.
    """

    matches: tuple[Definition, ...] = ()

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | Sequence[Value] | None:
        raise NotImplementedError

    def match_and_rewrite(self, op: Any, rewriter: PatternRewriter, /) -> None:
        is_seen = isinstance(op, GraphOp) and not is_hidden(op.DEFINITION)
        if is_seen and (not self.matches or op.DEFINITION in self.matches):
            with source(op.source.data):
                new = self.rewrite(op, *operands(op))
            if new is not None:
                replace(rewriter, op, new)
