"""Python's `if` on open extents. Where one way only ends in an error, the other is demanded.

So `require(rows == depth, ...)` in a formula or an importer serves fixed and open shapes alike.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

from ...errors import Error
from ...runtime.demands import demand, supposing
from ...runtime.extents import Condition, Undecided, compare, proves

_Result = TypeVar("_Result")
# More than any formula asks. It ends a loop such as `while extent > 1`.
_MOST_BRANCHES = 64


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def undecided_in(error: BaseException) -> Undecided | None:
    """The `Undecided` that this error is, or that it was raised for."""
    return next((cause for cause in _causes(error) if isinstance(cause, Undecided)), None)


def past_refusals(run: Callable[[], _Result]) -> _Result:
    """The result of `run`, which may be called several times, for the sizes that it accepts."""
    for _ in range(_MOST_BRANCHES):
        try:
            return run()
        except Error as error:
            undecided = undecided_in(error)
            if undecided is None or undecided.condition is None:
                raise
            # Code further out would try the same in vain.
            failure, condition, undecided.condition = error, undecided.condition, None
        holds, fails = _both_ways(condition)
        if (message := _refusal(run, fails)) is not None:
            demand(holds, message)
        elif (message := _refusal(run, holds)) is not None:
            demand(fails, message)
        else:
            break
    raise failure


def _both_ways(condition: Condition) -> tuple[bool | Condition, bool | Condition]:
    """The condition and its opposite, as bounds where they can be: proofs make more of those."""
    left, right = condition.left, condition.right
    if condition.relation == ">=":
        return condition, compare(right - 1, ">=", left)
    differs = compare(left, "!=", right)
    for low, high in (left, right), (right, left):
        if proves(high >= low):
            differs = compare(high, ">=", low + 1)
    equals = compare(left, "==", right)
    return (differs, equals) if condition.relation == "!=" else (equals, differs)


def _refusal(run: Callable[[], object], condition: bool | Condition) -> str | None:
    """What `run` says of sizes where the condition holds, if it refuses them all."""
    with supposing():
        demand(condition, "")
        try:
            run()
        except Exception as error:
            if all(map(_is_about_sizes, _causes(error))):
                return str(error)
    return None


def _is_about_sizes(error: BaseException) -> bool:
    """Not so an error that asks its caller for something, or that an extent's type may cause."""
    return type(error) in (Error, ValueError, AssertionError, ZeroDivisionError)
