"""A schedule as a value: the loops of one stage. `schedules.primitives` edits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...runtime.rounding import ceil_div
from .layout import parse_axis_number, parse_step, spell_step

_BUSY_ACCUMULATORS = 8


class Mark(StrEnum):
    SERIAL = "serial"
    PARALLEL = "parallel"
    UNROLL = "unroll"
    VECTOR = "vector"
    TENSORIZE = "tensorize"


@dataclass(frozen=True)
class Loop:
    """A walk over what outer loops left of some axes, `step` elements at a time.

    Axes are numbered as in `Stage.all_axes`. Several axes are walked as one, in row-major order.
    A last, shorter step runs the same inner loops over a smaller constant extent.
    """

    axes: tuple[int, ...]
    step: int = 1
    mark: Mark = Mark.SERIAL

    def __str__(self) -> str:
        mark = "" if self.mark is Mark.SERIAL else f"{self.mark} "
        return mark + " * ".join(f"d{axis}" for axis in self.axes) + spell_step(self.step)


@dataclass(frozen=True)
class Schedule:
    """A stage's loops, outermost first.

    Parallel loops come first. Unrolled and vector loops over the result's axes come last, and form
    the *tile*: all of it is computed at once, so a reduction keeps a tile of accumulators. A
    reduction's loop may stand outside serial ones, and its partial results then wait in scratch.

    `at` makes the stage part of its readers' kernel: inside that many loops of the kernel's last
    stage, it computes just the region that is read there, into the thread's own scratch.
    `intrinsic` names what computes the vector loop and the tensorized loop together.
    `prefetch` fetches the next panel of a blocked operand while this one is in use. With
    `skips_padding`, a sum leaves out the steps at which a load is out of range in the whole tile.
    In a call that gives the stage a single row, what `lone` loops leave of it is one tile.

    `strategy` is what profiles call it. One that `is_fixed` is not chosen again for a region. One
    that `is_in_place` runs no loops: its stage is a concatenation whose parts are written into it.
    One that `appends` along an axis shares its result's memory with an input, and writes only the
    positions that it does not take from there.
    """

    loops: tuple[Loop, ...]
    strategy: str = ""
    intrinsic: str | None = None
    at: int | None = None
    prefetch: bool = False
    is_fixed: bool = False
    is_in_place: bool = False
    skips_padding: bool = False
    lone: int | None = None
    appends: int | None = None

    def around_tile(self, rank: int) -> tuple[Loop, ...]:
        """The loops as far as the last parallel or serial one over the result's `rank` axes."""
        ends = [
            position + 1
            for position, loop in enumerate(self.loops)
            if loop.axes[0] < rank and loop.mark in (Mark.PARALLEL, Mark.SERIAL)
        ]
        return self.loops[: max(ends, default=0)]

    def __str__(self) -> str:
        text = f"[{', '.join(map(str, self.loops))}]"
        text += "" if self.at is None else f" at {self.at}"
        return f"{text} prefetch" if self.prefetch else text


def edge_rows(rows: int, vectors: int) -> int:
    """How many rows of a tile go together at the end of an open axis.

    Few, since the last group repeats rows to fill itself; but enough to hide a sum's latency.
    """
    return min(max(ceil_div(rows, 3), ceil_div(_BUSY_ACCUMULATORS, vectors)), ceil_div(rows, 2))


def vector_width(loops: Sequence[Loop], extent: int) -> int:
    """The lanes of the vector loop, which is last: the step of the loop around it on its axes."""
    steps = [loop.step for loop in loops[:-1] if loop.axes == loops[-1].axes]
    return max(2, 1 << ((steps[-1] if steps else extent) - 1).bit_length())


@irdl_attr_definition
class ScheduleAttr(Data[Schedule]):
    """`#te.schedule<"contraction" [parallel d1 by 16, d0 by 6, d2, unroll d0, ...] at 1>`."""

    name = "te.schedule"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Schedule:
        def loop() -> Loop:
            mark = next((m for m in Mark if parser.parse_optional_keyword(m.value)), Mark.SERIAL)
            axes = [parse_axis_number(parser)]
            while parser.parse_optional_punctuation("*"):
                axes.append(parse_axis_number(parser))
            return Loop(tuple(axes), parse_step(parser), mark)

        with parser.in_angle_brackets():
            strategy = parser.parse_str_literal()
            loops = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, loop)
            at = parser.parse_integer() if parser.parse_optional_keyword("at") else None
            prefetch = parser.parse_optional_keyword("prefetch") is not None
            using = parser.parse_optional_keyword("using")
            intrinsic = parser.parse_str_literal() if using else None
            is_fixed = parser.parse_optional_keyword("fixed") is not None
            is_in_place = parser.parse_optional_keyword("in_place") is not None
            skips = parser.parse_optional_keyword("skips_padding") is not None
            lone = parser.parse_integer() if parser.parse_optional_keyword("lone") else None
            is_appending = parser.parse_optional_keyword("appends")
            appends = parse_axis_number(parser) if is_appending else None
        flags = prefetch, is_fixed, is_in_place, skips, lone, appends
        return Schedule(tuple(loops), strategy, intrinsic, at, *flags)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_string_literal(self.data.strategy)
            printer.print_string(f" {self.data}")
            if self.data.intrinsic is not None:
                printer.print_string(" using ")
                printer.print_string_literal(self.data.intrinsic)
            if self.data.is_fixed:
                printer.print_string(" fixed")
            if self.data.is_in_place:
                printer.print_string(" in_place")
            if self.data.skips_padding:
                printer.print_string(" skips_padding")
            if self.data.lone is not None:
                printer.print_string(f" lone {self.data.lone}")
            if self.data.appends is not None:
                printer.print_string(f" appends d{self.data.appends}")
