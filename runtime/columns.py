"""Tables and sentences that fit the terminal. A model's names may hold any character."""

import shutil
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_PIPED_WIDTH, _LEAST_END = 100, 32
_GAP, _CUT = "  ", "..."


@dataclass(frozen=True)
class Column:
    """Where a table is too wide, cells are shortened, though to no fewer than `least` places.

    If that is not enough, columns that are optional are left out, from the right.
    """

    title: str
    is_number: bool = False
    least: int | None = None
    is_optional: bool = False


def terminal_width() -> int:
    """`COLUMNS` if it is set, or else the width of standard output."""
    return shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns


def printable(text: str) -> str:
    """With control characters as escapes, so that a terminal shows them and does not obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(text: str, width: int) -> str:
    """The end is kept, and if there is room the start: the names of layers start alike."""
    if _places(text) <= width:
        return text
    room = max(width - len(_CUT), 0)
    start = _first(text, max(room - _LEAST_END, 0) // 2)
    return start + _CUT + _first(text[::-1], room - _places(start))[::-1]


def wrapped(text: str, indent: str = "") -> str:
    """A sentence in lines that fit, of which all but the first start with `indent`."""
    width = max(terminal_width(), len(indent) + 1)
    return textwrap.fill(printable(text), width, subsequent_indent=indent, break_on_hyphens=False)


def table(
    columns: Sequence[Column], rows: Iterable[Sequence[str]], width: int | None = None
) -> str:
    """A line of titles and one for each row. A column with nothing in it is left out."""
    lines = [[column.title for column in columns], *([*map(printable, row)] for row in rows)]
    natural = {
        index: max(map(_places, cells))
        for index, cells in enumerate(zip(*lines, strict=True))
        if any(cells[1:]) or len(lines) == 1
    }
    widths = _fitted(columns, natural, width or terminal_width())
    return "\n".join(
        _GAP.join(_cell(line[index], columns[index], widths[index]) for index in widths).rstrip()
        for line in lines
    )


def _fitted(columns: Sequence[Column], natural: dict[int, int], width: int) -> dict[int, int]:
    """The width of each column that is shown."""

    def excess(widths: dict[int, int]) -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - width

    least = {index: min(own, columns[index].least or own) for index, own in natural.items()}
    optional = [index for index in least if columns[index].is_optional]
    while optional and excess(least) > 0:
        del least[optional.pop()]
    widths = {index: natural[index] for index in least}
    for _ in range(excess(widths)):
        if shrinkable := [index for index in widths if widths[index] > least[index]]:
            widths[max(shrinkable, key=lambda index: widths[index] / least[index])] -= 1
    return widths


def _cell(text: str, column: Column, width: int) -> str:
    text = shortened(text, width)
    padding = " " * (width - _places(text))
    return padding + text if column.is_number else text + padding


def _places(text: str) -> int:
    """A Chinese character takes two places, and a combining accent none."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def _first(text: str, places: int) -> str:
    text = text[:places]
    while _places(text) > places:
        text = text[:-1]
    return text
