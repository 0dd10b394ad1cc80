"""Relay's ways to write a window's layout and padding."""

from collections.abc import Sequence

from ....errors import require
from ....runtime.extents import Size, same
from ..calls import Numbers, sizes_of, whole_numbers

Padding = Numbers | str


def spatial_letters(rank: int) -> str:
    return "DHW"[-rank:]


def both_ends(padding: Numbers, rank: int) -> tuple[Size, ...]:
    """All the starts and then all the ends, from one number, one for each axis, or just that."""
    numbers = sizes_of(padding, "padding")
    fits = len(numbers) in (1, rank, 2 * rank)
    require(fits, f"padding is one number, one for each axis, or two for each; not {numbers}")
    return numbers * (2 * rank // len(numbers))


def pads(padding: Padding, rank: int) -> Sequence[Size] | str:
    """As graph ops take them. All zeros are their default, and so are left unsaid."""
    if isinstance(padding, str):
        require(padding.upper() in ("SAME", "VALID"), f"{padding!r} is not a kind of padding")
        return "same_upper" if padding.upper() == "SAME" else ()
    numbers = both_ends(padding, rank)
    return () if same(numbers, [0] * len(numbers)) else numbers


def steps(given: Numbers, name: str, rank: int) -> Sequence[int]:
    """Strides or dilations. All ones are the graph ops' default, and so are left unsaid."""
    numbers = whole_numbers(given, name, rank)
    return () if set(numbers) == {1} else numbers
