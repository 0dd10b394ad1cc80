"""Loops that a user writes out, as statements over te's tensors, indices and expressions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ...dialects.foreign import CFunction
from ...dialects.index import Index, IndexLike, Var
from ...dialects.te import expression as e
from ...dialects.te.schedule import Mark
from ...dialects.te.stage import Tensor
from ...dialects.te.traversal import Rewriter
from ...errors import require
from ...runtime.extents import Size
from ...schedules.analysis.regions import Box, Span

_MARKS = Mark.SERIAL, Mark.PARALLEL, Mark.UNROLL, Mark.VECTOR


class Statement:
    body: Sequence["Statement"] = ()

    @property
    def reads(self) -> Sequence[e.Expr]:
        """The expressions that it evaluates itself."""
        return ()

    @property
    def places(self) -> Sequence[tuple[Tensor, Sequence[Index]]]:
        """The elements that it may write itself."""
        return ()

    def rewritten(self, rewrite: Rewriter) -> Self:
        raise NotImplementedError


def substituted(body: Sequence[Statement], values: Mapping[Var, Index]) -> list[Statement]:
    rewrite = Rewriter(values)
    return [each.rewritten(rewrite) for each in body]


def nested(body: Sequence[Statement]) -> Iterator[Statement]:
    """The statements, and those in them at any depth."""
    for each in body:
        yield each
        yield from nested(each.body)


@dataclass(frozen=True, eq=False)
class For(Statement):
    """The body, for each value of the variable. `mark` may be "parallel", "unroll" or "vector".

    A mark promises that steps with other elements to write do not depend on each other.
    """

    variable: Var
    body: Sequence[Statement]
    mark: Mark | str = Mark.SERIAL

    def __post_init__(self) -> None:
        require(self.mark in _MARKS, f"a loop is {', '.join(_MARKS)}; not {self.mark!r}")

    def rewritten(self, rewrite: Rewriter) -> Self:
        return replace(self, body=[each.rewritten(rewrite) for each in self.body])


@dataclass(frozen=True, eq=False)
class Let(Statement):
    """The body, with the variable at this index. It is skipped if that is outside its extent."""

    variable: Var
    index: IndexLike
    body: Sequence[Statement]

    @property
    def reads(self) -> Sequence[e.Expr]:
        return [e.index_value(self.index)]


@dataclass(frozen=True, eq=False)
class Guard(Statement):
    """What is left of a `Let` once its index stands for its variable: each condition is >= 0."""

    conditions: Sequence[Index]
    body: Sequence[Statement]

    @property
    def reads(self) -> Sequence[e.Expr]:
        return [*map(e.index_value, self.conditions)]

    def rewritten(self, rewrite: Rewriter) -> Self:
        conditions = [*map(rewrite.index, self.conditions)]
        return replace(self, conditions=conditions, body=[s.rewritten(rewrite) for s in self.body])


@dataclass(frozen=True, eq=False)
class Allocate(Statement):
    """A tensor for the statements after this one. It holds anything until they write it.

    Inside loops it gets memory only for the `region` that they touch, which is worked out.
    """

    name: str
    tensor: Tensor
    region: Box = ()

    def rewritten(self, rewrite: Rewriter) -> Self:
        spans = (Span(rewrite.index(span.start), span.extent) for span in self.region)
        return replace(self, region=tuple(spans))


@dataclass(frozen=True, eq=False)
class Store(Statement):
    """`tensors[n][indices] = values[n]`, for all at once."""

    tensors: tuple[Tensor, ...]
    indices: tuple[Index, ...]
    values: tuple[e.Expr, ...]

    @classmethod
    def of(cls, tensor: Any, indices: Sequence[IndexLike], value: Any) -> Self:
        """Of one tensor and its value, or of a list of each."""
        is_one = isinstance(tensor, Tensor)
        tensors, given = ((tensor,), [value]) if is_one else (tuple(tensor), list(value))
        require(len(tensors) == len(given), "a store takes a value for each tensor")
        values = tuple(e.lift(v, t.dtype) for t, v in zip(tensors, given, strict=True))
        for own, each in zip(tensors, values, strict=True):
            require(own.dtype == each.dtype, f"a {own} tensor cannot be given a {each.dtype}")
        return cls(tensors, tuple(map(Index.of, indices)), values)

    @property
    def reads(self) -> Sequence[e.Expr]:
        return self.values

    @property
    def places(self) -> Sequence[tuple[Tensor, Sequence[Index]]]:
        return [(tensor, self.indices) for tensor in self.tensors]

    def rewritten(self, rewrite: Rewriter) -> Self:
        indices, values = map(rewrite.index, self.indices), map(rewrite, self.values)
        return replace(self, indices=tuple(indices), values=tuple(values))


@dataclass(frozen=True, eq=False)
class Window:
    """The part of a tensor that a C function may touch. It is passed as a pointer to its start.

    In `strides`, a number is what that axis's stride must be, and a variable is given the stride,
    for the call's other arguments. `offset` moves the pointer by so many elements.
    """

    tensor: Tensor
    starts: Sequence[IndexLike]
    shape: Sequence[Size]
    strides: Sequence[Size | Var | None] = ()
    offset: IndexLike = 0

    @property
    def corners(self) -> list[list[Index]]:
        first = [*map(Index.of, self.starts)]
        return [first, [start + (n - 1) for start, n in zip(first, self.shape, strict=True)]]


@dataclass(frozen=True, eq=False)
class Call(Statement):
    """A C function, on windows and numbers. `source` heads its errors."""

    function: CFunction
    arguments: Sequence[Window | e.Expr]
    source: str = ""

    @property
    def windows(self) -> list[Window]:
        return [each for each in self.arguments if isinstance(each, Window)]

    @property
    def reads(self) -> Sequence[e.Expr]:
        offsets = [e.index_value(each.offset) for each in self.windows]
        return [*offsets, *(each for each in self.arguments if isinstance(each, e.Expr))]

    @property
    def places(self) -> Sequence[tuple[Tensor, Sequence[Index]]]:
        return [(each.tensor, corner) for each in self.windows for corner in each.corners]

    def rewritten(self, rewrite: Rewriter) -> Self:
        def argument(old: Window | e.Expr) -> Window | e.Expr:
            if isinstance(old, e.Expr):
                return rewrite(old)
            *starts, offset = (rewrite.index(Index.of(i)) for i in (*old.starts, old.offset))
            return replace(old, starts=starts, offset=offset)

        return replace(self, arguments=[*map(argument, self.arguments)])
