"""Graphs that decide as they run: extents from data, branches and loops.

A region is built by a Python function, on values from anywhere. Those that it did not make become
the op's operands, but for constants, of which it gets its own.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from ...errors import Error, require
from ...runtime.demands import demand, follows, supposing
from ...runtime.extents import Size, data_symbols, is_open, proves, same, symbol
from ..element import describe
from ..flow import DRAWN, Ending, Header
from .measuring import one_region, written
from .movement import broadcast_to, concat
from .origin import current_source
from .subscript import greater
from .value import Definition, FlowNode, Region, Type, Value, const, next_serial, post_order

# For an extent of which nothing is known, and for the trips of a loop.
USUAL_EXTENT, _USUAL_TRIPS = 128, 16
_DEFINITIONS = {kind: Definition(kind, lambda: ()) for kind in ("measure", "draw", "if", "loop")}

_Place = tuple[int, int]  # Which tensor, and which of its axes.


def measure(sizes: Value, typical: Sequence[int] = ()) -> list[Size]:
    """The elements of an int64 tensor, as extents. A call in which one is negative fails."""
    guesses = typical or [USUAL_EXTENT] * int(sizes.size)
    names = tuple(written().new_symbol(guess, current_source()) for guess in guesses)
    _op(Header("measure", names, current_source()), [sizes], [])
    return [*map(symbol, names)]


def draw() -> tuple[Value, Size]:
    """The model's seed with the call's number, and how many draws the call has made so far."""
    name = written().new_symbol(1, current_source())
    return _op(Header("draw", (name,), current_source()), [], [DRAWN])[0], symbol(name)


def branch(
    condition: Size, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    """What `then` builds if the condition is positive, or else what `otherwise` does."""
    if follows(condition > 0) or follows(condition <= 0):
        return [*(then if follows(condition > 0) else otherwise)()]
    start = next_serial()
    first, second = (_traced(lambda: Trip(build())) for build in (then, otherwise))  # noqa: B023
    _require_alike(first.results, second.results, "one branch gives", "the other")
    names: dict[str, str] = {}

    def joined(a: Size, b: Size) -> Size:
        if not same(a, b) and repr((a, b)) not in names:
            guess = max(map(written().hint, (a, b)))
            names[repr((a, b))] = written().new_symbol(guess, current_source())
        return a if same(a, b) else symbol(names[repr((a, b))])

    pairs = zip(first.results, second.results, strict=True)
    types = [(tuple(map(joined, a.shape, b.shape)), a.dtype) for a, b in pairs]
    header = Header("if", (*names.values(),), current_source(), condition)
    return _op(header, [], types, [first, second], start)


@dataclass(frozen=True)
class Trip:
    """What one trip of a loop gives. The loop goes on if `repeats` is positive."""

    carried: Sequence[Value]
    appended: Sequence[Value] = ()
    repeats: Size = 1


@dataclass(frozen=True)
class State:
    """What one trip of a loop is given. `counter` is how many went before it."""

    counter: Size
    carried: list[Value]
    first_symbol: str

    def is_steady(self, *sizes: Size) -> bool:
        """Whether these are known before the loop, and so are the same in every trip."""
        return all(written().is_before(name, self.first_symbol) for name in data_symbols(sizes))


def repeat(
    initial: Sequence[Value],
    step: Callable[[State], Trip],
    condition: Size = 1,
    trips: Size | None = None,
) -> list[Value]:
    """The last carried values, and then all that was appended, joined along its first axis.

    `step` is called again for as long as more of the carried extents turn out to change. In
    `changing`, those that are equal in every trip so far have the same key.
    """
    # An empty tensor is there to grow, and a trip that saw it empty would show nothing of it.
    changing: dict[_Place, Hashable] = {
        (n, 0): n for n, value in enumerate(initial) if same(value.shape[:1], [0])
    }
    while True:
        start, source = next_serial(), current_source()
        counter = written().new_symbol(_USUAL_TRIPS, source)
        names = {key: written().new_symbol(_USUAL_TRIPS, source) for key in changing.values()}
        carried = [
            Value(_shape(n, value, {p: names[key] for p, key in changing.items()}), value.dtype)
            for n, value in enumerate(initial)
        ]
        state = State(symbol(counter), carried, counter)
        within = None if trips is None else state.counter < trips
        body = _traced(lambda: step(state), carried, within)  # noqa: B023
        _require_alike(carried, body.results[: len(carried)], "it carries", "a trip gives")
        found = _changing(initial, body, changing)
        if found.keys() == changing.keys() and len({*found.values()}) == len(names):
            break
        changing = found
    if proves(condition <= 0) or (trips is not None and proves(trips <= 0)):
        return [*initial, *(_no_rows(part, state) for part in body.results[len(carried) :])]
    header = Header("loop", (counter, *names.values()), source, condition, trips, len(carried))
    return _loop(header, initial, body, state, start)


def _row_shape(part: Value, state: State) -> tuple[Size, ...]:
    steady = part.rank and state.is_steady(*part.shape[1:])
    require(steady, f"it collects tensors of a shape that changes: {part.shape}")
    return part.shape[1:]


def _no_rows(part: Value, state: State) -> Value:
    return broadcast_to(const(0, part.dtype), shape=[0, *_row_shape(part, state)])


def _shape(number: int, value: Value, names: dict[_Place, str]) -> tuple[Size, ...]:
    return tuple(
        symbol(names[number, axis]) if (number, axis) in names else extent
        for axis, extent in enumerate(value.shape)
    )


def _changing(
    initial: Sequence[Value], body: Region, before: dict[_Place, Hashable]
) -> dict[_Place, Hashable]:
    found: dict[_Place, Hashable] = {}
    for number, (first, own) in enumerate(zip(initial, body.arguments, strict=True)):
        for axis, extent in enumerate(body.results[number].shape):
            if (number, axis) in before or not same(extent, own.shape[axis]):
                found[number, axis] = before.get((number, axis)), repr((first.shape[axis], extent))
    return found


def _loop(
    header: Header, initial: Sequence[Value], body: Region, state: State, start: int
) -> list[Value]:
    """A carried value that is only added to is appended instead, which copies none of it."""
    count = header.carried
    added = _only_added_to(body, state)
    kept = [number for number in range(count) if number not in added]
    appended = [*body.results[count:], *added.values()]
    carried = tuple(body.arguments[number] for number in kept)
    body = replace(body, arguments=carried, results=(*(body.results[n] for n in kept), *appended))
    types = [(value.shape, value.dtype) for value in carried]
    is_counted = proves(header.condition > 0) and proves(body.ending.repeats > 0)
    names = [header.symbols[0], *(header.name_of(e) for shape, _ in types for e in shape)]
    for part in appended:
        row = _row_shape(part, state)
        if header.trips is not None and is_counted and state.is_steady(part.shape[0]):
            total = greater(header.trips, 0) * part.shape[0]
        else:
            guess = _USUAL_TRIPS * written().hint(part.shape[0])
            names.append(written().new_symbol(guess, header.source))
            total = symbol(str(names[-1]))
        types.append(((total, *row), part.dtype))
    header = replace(header, symbols=(*dict.fromkeys(filter(None, names)),), carried=len(kept))
    results = _op(header, [initial[number] for number in kept], types, [body], start)
    found = dict(zip([*kept, *range(count, len(types)), *added], results, strict=True))
    for number in added:
        if not same(initial[number].shape[0], 0):
            found[number] = concat(initial[number], found[number], axis=0)
    return [found[number] for number in sorted(found)]


def _added_rows(own: Value, following: Value, state: State) -> Value | None:
    """What a trip joins to the end of a carried value."""
    node = following.node
    if node is None or node.definition is not concat or node.attributes["axis"] % own.rank:
        return None
    head, *rest = node.operands
    if head is not own or len(rest) != 1 or not is_open(own.shape[0]):
        return None
    is_alike = state.is_steady(*own.shape[1:]) and same(own.shape[1:], rest[0].shape[1:])
    return rest[0] if is_alike else None


def _only_added_to(body: Region, state: State) -> dict[int, Value]:
    """The rows for each carried value that a trip does nothing else with, nor with its length."""
    owns = body.arguments
    found = {n: _added_rows(own, body.results[n], state) for n, own in enumerate(owns)}
    added = {number: rows for number, rows in found.items() if rows is not None}
    while added:
        roots = [added.get(number, value) for number, value in enumerate(body.results)]
        roots += [own for number, own in enumerate(owns) if number not in added]
        used = post_order([*roots, *body.writers], _Older(owns[0].serial))
        symbols = body.ending.reads.union(
            *(data_symbols(value.shape) for value in used),
            *(value.node.reads for value in used if value.node),
        )
        needed = [n for n in added if not symbols.isdisjoint(data_symbols(owns[n].shape[:1]))]
        needed += [n for n in added if any(value is owns[n] for value in used)]
        if not needed:
            break
        added = {number: rows for number, rows in added.items() if number not in needed}
    return added


def _require_alike(some: Sequence[Value], others: Sequence[Value], first: str, second: str) -> None:
    if [(v.rank, v.dtype) for v in some] != [(v.rank, v.dtype) for v in others]:
        a, b = (", ".join(describe(v.shape, v.dtype) for v in side) for side in (some, others))
        raise Error(
            f"{first} {a or 'nothing'}, but {second} {b or 'nothing'}. Only extents may differ."
        )


def _traced(
    build: Callable[[], Trip], arguments: Sequence[Value] = (), supposed: object = None
) -> Region:
    with supposing() as demands, one_region():
        if supposed is not None and supposed is not False:
            demand(supposed, "")
        known = len([*demands])
        trip = build()
    ending = Ending((*[*demands][known:],), trip.repeats)
    writers = (*written().writers_of(ending.reads),)
    return Region((*arguments,), (*trip.carried, *trip.appended), ending, writers)


@dataclass(frozen=True)
class _Older:
    """The values that a region takes from outside, if it was begun at this serial number."""

    start: int

    def __contains__(self, value: object) -> bool:
        assert isinstance(value, Value)
        is_input = value.name is not None or value.ssa is not None
        return is_input or (value.serial < self.start and not value.is_constant)


def _op(
    header: Header,
    operands: Sequence[Value],
    types: Sequence[Type],
    bodies: Sequence[Region] = (),
    start: int = 0,
) -> list[Value]:
    outside, used = _Older(start), written().writers_of(header.reads)
    for body in bodies:
        inner = post_order(body.roots, outside)
        read = (each for value in inner if value.node for each in value.node.needs)
        used += [value for value in (*body.roots, *read) if value in outside]
    captured = [value for value in dict.fromkeys(used) if not value.is_writer]
    after = tuple(value for value in dict.fromkeys(used) if value.is_writer)
    regions = tuple(replace(body, arguments=(*body.arguments, *captured)) for body in bodies)
    node = FlowNode(
        _DEFINITIONS[header.kind],
        (*operands, *captured),
        {},
        header.source,
        after,
        header=header,
        regions=regions,
        types=(*types,),
    )
    written().note_writer(header.symbols, node.writer)
    return [Value(*type_, node=node, position=number) for number, type_ in enumerate(types)]
