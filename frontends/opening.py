"""One graph for all sizes: a symbol for each open axis, less those that the graph determines."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ..dialects.graph.agreement import Clues, guessing
from ..dialects.graph.branching import undecided_in
from ..dialects.graph.origin import current_source
from ..dialects.signature import open_sizes, set_open_sizes
from ..errors import Error
from ..runtime.demands import Demand, demand, demanding
from ..runtime.extents import (
    Condition,
    Extent,
    Size,
    exact_quotient,
    is_from_data,
    proves,
    same,
    substitute,
    symbol,
    symbols_of,
)
from ..runtime.feeds import Shape
from ..runtime.shapes import names_that_bind
from ..runtime.sizes import OpenSizes, Symbol, typically
from .source import NeedsPins, NeedsValues

Convert = Callable[[Sequence[Sequence[Size]]], ModuleOp]
# Past this many conversions, only a symbol that is newly determined leads to another.
_MOST_ATTEMPTS = 4


def axis_name(input_name: str, axis: int) -> str:
    """The symbol of an axis that has no name of its own."""
    return f"{input_name}.shape[{axis}]"


def _chooses(condition: Condition) -> bool:
    """Whether it holds a minimum, a maximum or a broadcast."""

    def within(size: Size) -> bool:
        return isinstance(size, Extent) and any(
            factor.kind not in ("symbol", "floordiv") or any(map(within, factor.operands))
            for factor in size.factors
        )

    return within(condition.left) or within(condition.right)


def _is_early(condition: Condition) -> bool:
    """Whether the inputs' sizes decide it."""
    return not condition.data_symbols


def _is_plain_bound(condition: Condition) -> bool:
    return condition.relation == ">=" and _is_early(condition) and not _chooses(condition)


class Opening:
    """The inputs of these names and shapes, where an extent that is no number is open."""

    def __init__(
        self, names: Sequence[str], shapes: Sequence[Shape], typical: Sequence[Sequence[int]]
    ) -> None:
        self._typical_shapes = typical
        binding = names_that_bind(shapes)
        self._symbols: dict[str, Symbol] = {}
        self._shapes: list[list[Size]] = []
        namesakes: dict[str, Size] = {}
        for position, shape in enumerate(shapes):
            self._shapes.append([])
            for axis, extent in enumerate(shape):
                if isinstance(extent, int):
                    self._shapes[-1].append(extent)
                    continue
                declared = (
                    extent if extent and extent in binding and not is_from_data(extent) else None
                )
                name = declared or axis_name(names[position], axis)
                if name in self._symbols:
                    name = axis_name(names[position], axis)
                while name in self._symbols:
                    name += "'"
                self._symbols[name] = Symbol(name, position, axis, typical[position][axis])
                self._shapes[-1].append(symbol(name))
                namesakes[name] = symbol(declared or name)
        self._clues = Clues(namesakes, {name: s.typical for name, s in self._symbols.items()})
        self._solved: dict[str, Size] = {}
        self._agreements: list[Demand] = []

    def module(self, convert: Convert) -> ModuleOp:
        """Convert again for as long as what the nodes demand makes the extents simpler."""
        bounds: list[Demand] = []
        for attempt in itertools.count():
            shapes = [[substitute(size, self._solved) for size in shape] for shape in self._shapes]
            with (
                guessing(self._clues),
                typically(self._clues.typical),
                demanding(current_source) as demands,
            ):
                for each in bounds:
                    if isinstance(condition := each.condition.at(self._solved), Condition):
                        demand(condition, each.message, each.source)
                known = len([*demands])
                try:
                    module = convert(shapes)
                except NeedsValues:
                    raise
                except Error as error:
                    if self._solve(demands):
                        continue
                    self._pin(error, convert)
                    raise
            # An exporter's arithmetic may come before the node that shows its operands positive.
            bounds = [each for each in demands if _is_plain_bound(each.condition)]
            could_gain = any(map(_is_plain_bound, [d.condition for d in demands][known:])) and any(
                each.condition.relation == "==" and _chooses(each.condition) for each in demands
            )
            if not self._solve(demands) and not (could_gain and attempt < _MOST_ATTEMPTS):
                break
        symbols, data = tuple(self._symbols.values()), open_sizes(module).data
        sizes = OpenSizes(symbols, (*self._agreements, *demands), data)
        set_open_sizes(module, sizes.with_valid_typical())
        return module

    def _solve(self, demands: Iterable[Demand]) -> bool:
        """Whether any more symbols are determined."""
        before = len(self._solved)
        for each in (each for each in demands if _is_early(each.condition)):
            for tie in self._ties(each.condition.at(self._solved)):
                message = f"the shapes must agree, but {tie.left} and {tie.right} meet"
                self._settle(Demand(tie, message, each.source))
            self._settle(each)
        return len(self._solved) > before

    def _settle(self, agreement: Demand) -> None:
        condition = agreement.condition.at(self._solved)
        if isinstance(condition, Condition) and (found := self._solution(condition)):
            solved = {name: substitute(size, found) for name, size in self._solved.items()}
            self._solved = solved | found
            self._agreements.append(replace(agreement, condition=condition))

    def _ties(self, equation: bool | Condition) -> Iterator[Condition]:
        """Symbols of one declared name are equal if a node's equation between formulas says so."""
        if not isinstance(equation, Condition) or equation.relation != "==":
            return
        namesakes = self._clues.namesakes
        if self._solution(equation) and equation.at(namesakes) is True:
            return
        left, right = symbols_of([equation.left]), symbols_of([equation.right])
        names = [name for name in self._symbols if name in left | right]
        for a, b in itertools.combinations(names, 2):
            are_opposite = {a, b} & left - right and {a, b} & right - left
            if same(namesakes[a], namesakes[b]) and (
                are_opposite or equation.at(namesakes) is True
            ):
                yield Condition(symbol(a), "==", symbol(b))

    def _solution(self, condition: Condition) -> dict[str, Size]:
        """The last symbol that an equation gives in terms of the others, if there is one."""
        gap = condition.left - condition.right
        if condition.relation != "==" or not isinstance(gap, Extent):
            return {}
        counts = {factors[0].text: count for factors, count in gap.terms if len(factors) == 1}
        for name in reversed([name for name in self._symbols if name in gap.symbols]):
            own = symbol(name)
            count = counts.get(own.text, 0)
            value = exact_quotient(own * count - gap, count)
            if value is None or name in symbols_of([value]):
                continue
            if proves(value >= 0) or same(own, condition.left) or same(own, condition.right):
                return {name: value}
        return {}

    def _pin(self, error: Error, convert: Convert) -> None:
        """Raise `NeedsPins`, unless fixed sizes would not mend the error."""
        remaining = self._symbols.keys() - self._solved.keys()
        if (undecided := undecided_in(error)) is not None:
            if undecided.symbols and all(map(is_from_data, undecided.symbols)):
                return
            wanted = remaining & undecided.symbols or remaining
        else:  # Code of a user's own may take an extent for something else than a number.
            wanted = remaining
            try:
                convert(self._typical_shapes)
            except Error:
                return
        axes = {}
        for name, each in self._symbols.items():
            used = symbols_of([self._solved.get(name, symbol(name))])
            if used and used <= wanted:
                axes[each.input, each.axis] = str(error)
        if axes:
            raise NeedsPins(axes) from None
