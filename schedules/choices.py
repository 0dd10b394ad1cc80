"""Where a pass lets measurement overrule the cost model.

    tile = choices.pick("tile", stage, best, lambda: ((label(t), t) for t in ranked_tiles()))

Every option must give the right result. The tuner finds them by watching a compile, and a tuning
log names the ones to take.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from ..dialects.element import describe
from ..dialects.te.stage import Stage
from .analysis import access

_Option = TypeVar("_Option")
# A decision, and the computation that it is about.
Key = tuple[str, str]
# Version 1 of the log counted operations, and the count moves a little when a formula does.
_DRIFTS = sorted(range(-8, 9), key=abs)


@dataclass(frozen=True)
class Subject:
    """What is being decided on. Equal layers have one `computation`, and so share a decision."""

    computation: str
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Offer:
    """A decision that was met, and the labels of the options other than the default, best first.

    `followed` is the log's entry for it, if there is one.
    """

    decision: str
    subject: Subject
    labels: tuple[str, ...]
    followed: Key | None


_chosen: ContextVar[Mapping[Key, str | None] | None] = ContextVar("chosen", default=None)
_offers: ContextVar[list[Offer] | None] = ContextVar("offers", default=None)


def pick(
    decision: str,
    subject: Stage | Subject,
    default: _Option,
    ranked: Callable[[], Iterable[tuple[str, _Option]]],
) -> _Option:
    """The default, unless tuning names one of the labelled options that `ranked` lists."""
    if not is_tuning():
        return default
    chosen, offers = _chosen.get() or {}, _offers.get()
    if isinstance(subject, Stage):
        former, subject = _names_in_version_1(subject), _subject(subject)
    else:
        former = iter(())
    keys = ((decision, name) for name in chain([subject.computation], former))
    followed = next((key for key in keys if key in chosen), None)
    label = None if followed is None else chosen[followed]
    if label is None and offers is None:
        return default
    options: dict[str, _Option] = {}
    for name, option in ranked():
        options.setdefault(name, option)
    if offers is not None:
        others = tuple(name for name, option in options.items() if option != default)
        offers.append(Offer(decision, subject, others, followed))
    return default if label is None else options.get(label, default)


def is_tuning() -> bool:
    """Whether `pick` may overrule a default, or note it."""
    return bool(_chosen.get()) or _offers.get() is not None


def scaled(size: int) -> list[tuple[str, int]]:
    """Options for a size: some multiples of it."""
    return [(f"times {factor}", max(int(size * factor), 1)) for factor in (0.25, 4, 0.5, 2, 1024)]


def switch() -> list[tuple[str, bool]]:
    return [("on", True), ("off", False)]


def _subject(stage: Stage) -> Subject:
    """As `dense float32 24x48 over 16`: the type that it sums in, its shape, and its sums' extents.

    It leaves out what passes choose: the operands' types and layouts, and what is fused with it.
    """
    sums = [reduction for reduction in stage.reductions if reduction.condition is None]
    dtype = sums[0].inits[0].dtype if sums else stage.results[0].dtype
    return Subject(_described(stage, dtype), stage.sources)


def _described(stage: Stage, dtype: str) -> str:
    usual = {axis: None for r in stage.reductions if r.condition is None for axis in r.axes}
    over = " over " + "x".join(str(axis.extent) for axis in usual) if usual else ""
    return f"{stage.name} {describe(stage.results[0].shape, dtype)}{over}"


def _names_in_version_1(stage: Stage) -> Iterator[str]:
    """What a log of version 1 may call the stage, the likeliest first."""
    operands = " ".join(["of", *sorted({node.dtype for node in access.usual_loads(stage)})])
    count = round(access.operation_count(access.assuming(stage, False)[: len(stage.bodies)]))
    stem = f"{_described(stage, stage.results[0].dtype)} {operands}"
    yield from (f"{stem} in {count + drift} ops" for drift in _DRIFTS)


@contextmanager
def following(chosen: Mapping[Key, str | None]) -> Iterator[None]:
    """Take these labels. None stands for the default, as does one that matches no option."""
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


@contextmanager
def watched() -> Iterator[list[Offer]]:
    """Collect the decisions that are met."""
    offers: list[Offer] = []
    token = _offers.set(offers)
    try:
        yield offers
    finally:
        _offers.reset(token)
