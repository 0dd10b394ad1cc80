"""From statements as a user gives them to those that are lowered: checked, with no `Let` left,
and with a region for each allocation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ...dialects.index import Index, Var
from ...dialects.te import expression as e
from ...dialects.te.stage import Tensor
from ...dialects.te.traversal import loads
from ...errors import Error, require
from ...runtime.extents import Size, may, proves, same
from ...schedules.analysis.regions import Box, Span, reach_of, union
from .statements import Allocate, Call, For, Guard, Let, Statement, Store, nested, substituted


@dataclass(frozen=True)
class Scope:
    """What a statement may name."""

    names: Mapping[Tensor, str]
    inputs: frozenset[Tensor]
    variables: frozenset[Var] = frozenset()

    @property
    def is_idle(self) -> bool:
        return any(same(each.extent, 0) for each in self.variables)

    def within(self, variable: Var) -> "Scope":
        require(isinstance(variable, Var), f"a loop needs a `Var`, not {variable!r}")
        require(variable not in self.variables, f"{variable} is bound again inside its own loop")
        return replace(self, variables=self.variables | {variable})


def check(body: Sequence[Statement], scope: Scope) -> None:
    """Each access must be in range. What only open sizes decide is demanded of them."""
    for each in body:
        require(isinstance(each, Statement), f"{each!r} is not a statement")
        _check_own(each, scope)
        if isinstance(each, Allocate):
            require(each.tensor not in scope.names, f'"{each.name}" is allocated already')
            scope = replace(scope, names={**scope.names, each.tensor: each.name})
        check(each.body, scope.within(each.variable) if isinstance(each, For | Let) else scope)


def _check_own(statement: Statement, scope: Scope) -> None:
    positions = [e.index_value(index) for _, indices in statement.places for index in indices]
    windows = statement.windows if isinstance(statement, Call) else []
    strides = [stride for each in windows for stride in each.strides]
    known = scope.variables | {each for each in strides if isinstance(each, Var)}
    for variable in (v for each in (*statement.reads, *positions) for v in each.variables):
        require(variable in known, f"{variable} is used outside its loop")
    read = loads([*statement.reads, *positions])
    for tensor in [*(node.tensor for node in read), *(tensor for tensor, _ in statement.places)]:
        require(tensor in scope.names, f"a {tensor} tensor is no input or output, nor allocated")
    plain = [(node.tensor, node.indices) for node in read if node.fill is None]
    for tensor, indices in (*plain, *statement.places):
        try:
            require(not same(tensor.size, 0) or scope.is_idle, "it has no elements")
            tensor[indices]
        except Error as error:
            raise Error(f'"{scope.names[tensor]}": {error}') from None
    if isinstance(statement, Store):
        for tensor in scope.inputs.intersection(statement.tensors):
            raise Error(f'"{scope.names[tensor]}" is an input, and cannot be written')
    else:  # These values are kept while the statements after them run.
        for tensor in (node.tensor for node in read if node.tensor not in scope.inputs):
            raise Error(f'only a store may load from "{scope.names[tensor]}", which is no input')


def without_lets(body: Sequence[Statement]) -> list[Statement]:
    """Loops of one step go too, and those of none."""
    done: list[Statement] = []
    for each in body:
        if isinstance(each, Let):
            index, extent = Index.of(each.index), each.variable.extent
            inner = substituted(without_lets(each.body), {each.variable: index})
            conditions = [c for c in (index, extent - 1 - index) if may(c.low < 0)]
            done += [Guard(conditions, inner)] if conditions else inner
        elif not isinstance(each, For):
            done.append(each)
        elif same(each.variable.extent, 1):
            done += without_lets(each.body)
        elif not same(each.variable.extent, 0):
            done.append(replace(each, body=without_lets(each.body)))
    return done


def accesses(body: Sequence[Statement]) -> Iterator[tuple[Tensor, Sequence[Index]]]:
    for each in nested(body):
        positions = [e.index_value(index) for _, indices in each.places for index in indices]
        yield from ((node.tensor, node.indices) for node in loads([*each.reads, *positions]))
        yield from each.places


def region_of(
    shape: Sequence[Size], touched: Sequence[Sequence[Index]], outer: frozenset[Any]
) -> Box:
    """A box that holds these elements as all variables run but the outer ones."""
    spans = []
    for axis, extent in enumerate(shape):
        indices = dict.fromkeys(each[axis] for each in touched)
        reached = [reach_of(index, set(index.variables - outer)) for index in indices]
        span = reduce(union, reached) if reached else Span(Index.of(0), 0)
        spans.append(Span(Index.of(0), extent) if proves(span.extent >= extent) else span)
    return tuple(spans)


def with_regions(body: Sequence[Statement], outer: frozenset[Var]) -> list[Statement]:
    """An allocation outside all loops is whole, since several kernels may use it."""
    done: list[Statement] = []
    for position, each in enumerate(body):
        if isinstance(each, Allocate):
            shape = each.tensor.shape
            touched = [at for tensor, at in accesses(body[position:]) if tensor is each.tensor]
            everything = [[Index.of(0)] * len(shape), [Index.of(n - 1) for n in shape]]
            each = replace(each, region=region_of(shape, touched if outer else everything, outer))
        elif isinstance(each, For | Guard):
            inner = outer | {each.variable} if isinstance(each, For) else outer
            each = replace(each, body=with_regions(each.body, inner))
        done.append(each)
    return done
