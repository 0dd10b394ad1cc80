"""Converting a model node by node: errors that name the node, limits, branches and loops."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ...dialects import graph
from ...dialects.graph import Value, const, control
from ...dialects.graph.branching import past_refusals
from ...dialects.graph.measuring import written
from ...dialects.graph.value import from_sizes, post_order
from ...errors import Error, require
from ...limits import MAX_NESTING, MAX_NODES, check_node_count, check_tensor
from ...runtime.extents import Size, is_open
from ..source import NeedsValues
from .arranging import reshape
from .known import Known

Build = Callable[[], Sequence[Value]]
Body = Callable[[list[Value]], Sequence[Value]]


def unsupported(nodes: Iterable[tuple[str, str]]) -> str:
    """One sentence for these pairs of an op and a node's name."""
    names: dict[str, list[str]] = {}
    for op, name in nodes:
        names.setdefault(op, []).append(name)
    listed = ", ".join(
        f'{op} ("{first}"' + (f" and {len(others)} more)" if others else ")")
        for op, (first, *others) in names.items()
    )
    return f"these ops are not supported: {listed}."


class Walk:
    """One conversion of a model, from these feeds."""

    def __init__(self, feeds: Iterable[Value]) -> None:
        self.known, self._is_open = Known(), any(is_open(*feed.shape) for feed in feeds)
        self._nodes, self._depth, self._made = 0, 0, set[Value]()

    def node(self, name: str, op: str, convert: Callable[[], Any]) -> list[Any]:
        """The results that `convert` gives. Its ops, and any error, name the node."""
        place = f'node "{name}" ({op})'
        self._nodes += 1
        check_node_count(max(self._nodes, len(self._made) // 2))
        try:
            with graph.source(f"{name} ({op})"):
                made = past_refusals(convert)
                return [*map(self._checked, made if isinstance(made, list | tuple) else [made])]
        except NeedsValues:
            raise
        except Error as error:
            raise Error(f"{place}: {error}") from None
        except (TypeError, ValueError, LookupError, ArithmeticError, MemoryError) as error:
            raise Error(f"{place}: its inputs or attributes do not fit the op: {error}") from error

    def _checked(self, result: Any) -> Any:
        if not isinstance(result, Value):
            return result
        check_tensor("its result", result.shape, result.dtype)
        self._made.update(post_order([result], self._made))
        return self.known.simplified(result) if self._is_open or written().symbols else result

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Inside, a function or a subgraph is converted."""
        deep = f"functions and branches nest more than {MAX_NESTING // 2} deep, or call themselves"
        require(self._depth < MAX_NESTING // 2, deep)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def entries(self, value: Value) -> list[Any]:
        """The elements of a shape or of bounds: numbers, open extents, or `Datum`s."""
        require(value.size <= MAX_NODES, f"{value!r} is too long for a shape or for bounds")
        return self.known.entries(value)

    def sizes(self, value: Value) -> list[Size]:
        """As `entries`, all as extents. A call in which the data gives a negative one fails."""
        require("int" in value.dtype, f"sizes must be integers, not {value.dtype}")
        return self.known.measured(self.entries(value))

    def truth(self, condition: Value) -> Size:
        """A single element as an extent that is 1, or 0 if the element is."""
        require(condition.size == 1, f"a condition must be one element, not {condition!r}")
        single = reshape(condition, ()).astype("bool")
        (truth,) = self.known.measured(self.known.entries(single, demanding=False))
        return truth if is_open(truth) else int(truth)

    def branch(self, truth: Size, then: Build, otherwise: Build) -> list[Value]:
        def region(build: Build) -> Build:
            return lambda: self._in_region(build)

        return control.branch(truth, region(then), region(otherwise))

    def _in_region(self, build: Build) -> Sequence[Value]:
        with self.known.region():
            return build()

    def loop(
        self,
        initial: Sequence[Value],
        goes_on: Callable[[list[Value]], Value],
        body: Body,
        strides: Mapping[int, int],
    ) -> list[Value]:
        """`while goes_on(values): values = body(values)`.

        `strides` has what a trip adds to each value that it changes in no other way. Those follow
        from the loop's counter, so that a slice at one is a view of a known size.
        """
        kept = [number for number in range(len(initial)) if number not in strides]

        def values(carried: Sequence[Value], trips: Value) -> list[Value]:
            found = dict(zip(kept, carried, strict=False))
            for number, stride in strides.items():
                first = initial[number]
                found[number] = first + trips.astype(first.dtype) * stride if stride else first
            return [found[number] for number in range(len(initial))]

        def step(state: control.State) -> control.Trip:
            with self.known.region():
                results = body(values(state.carried, from_sizes(state.counter)))
                require(len(results) == len(initial), "its body takes and gives different values")
                carried, trips = [results[n] for n in kept], from_sizes(state.counter + 1)
                repeats = self.truth(goes_on(values(carried, trips)))
                return control.Trip([*carried, trips], (), repeats)

        first = [*(initial[number] for number in kept), const(0, "int64")]
        *last, trips = control.repeat(first, step, self.truth(goes_on([*initial])))
        return values(last, trips)
