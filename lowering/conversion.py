"""The frame of a conversion: patterns, and the one forward walk that drives them.

As in MLIR's dialect conversion, a pattern does not edit the op that it matches. It builds new IR,
and tells the rewriter what stands for the op's results, which later patterns look up. So a value
can become something of another type, or many values, with no casts in between.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ..errors import Error

_Value = TypeVar("_Value")


class Rewriter(PatternRewriter, Generic[_Value]):
    """What the patterns share while they convert one function. `values` holds the replacements."""

    # The ops that end a block. What they give goes to the pattern of the op that holds the block.
    terminators: ClassVar[tuple[type[Operation], ...]] = (func.ReturnOp,)

    def __init__(self, patterns: Iterable["Pattern[Any]"], function: Operation) -> None:
        super().__init__(function)
        self.values: dict[SSAValue, _Value] = {}
        self._patterns = list(patterns)
        self._by_kind: dict[type[Operation], list[Pattern[Any]]] = {}

    def operands(self, op: Operation) -> list[_Value]:
        """What stands for the op's operands."""
        try:
            return [self.values[operand] for operand in op.operands]
        except KeyError:
            raise Error(f"an operand of {op.name} is used before it is defined") from None

    def convert(self, op: Operation) -> None:
        """By the first pattern that takes the op. None may be left."""
        kind = type(op)
        if kind not in self._by_kind:
            self._by_kind[kind] = [p for p in self._patterns if issubclass(kind, p.matches)]
        for pattern in self._by_kind[kind]:
            pattern.match_and_rewrite(op, self)
            if self.has_done_action:
                return
        raise Error(f"{op.name} is left: no pattern of this conversion lowers it")

    def convert_block(self, block: Block, arguments: Sequence[_Value]) -> list[_Value]:
        """Convert a block's ops in order. Gives what stands for the values that it yields."""
        self.values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            if isinstance(op, self.terminators):
                return self.operands(op)
            self.convert(op)
        return []


_Rewriter = TypeVar("_Rewriter", bound=Rewriter[Any])


class Pattern(RewritePattern, Generic[_Rewriter]):
    """Lowers the ops in `matches`."""

    matches: tuple[type[Operation], ...]

    def rewrite(self, op: Any, rewriter: _Rewriter) -> Sequence[Any] | None:
        """What stands for each of the op's results, or None to leave it to a later pattern."""
        raise NotImplementedError

    def match_and_rewrite(self, op: Operation, rewriter: Any, /) -> None:
        results = self.rewrite(op, rewriter) if isinstance(op, self.matches) else None
        rewriter.has_done_action = results is not None
        if results is not None:
            rewriter.values.update(zip(op.results, results, strict=True))
