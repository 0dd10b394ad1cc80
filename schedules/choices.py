"""Where a pass lets measurement overrule the cost model.

    tile = choices.pick("tile", stage, best, lambda: ((label(t), t) for t in ranked_tiles()))

Every option must give the right result. The tuner finds them by watching a compile, and a tuning
log names the ones to take.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from ..dialects.element import describe
from ..dialects.te.stage import Stage
from .analysis import access

_Option = TypeVar("_Option")
# A kernel's description ends in its count of operations, which moves a little when a formula does.
_COUNT = re.compile(r"(.*) in (\d{1,20}) ops")
_MOST_DRIFT = 8


@dataclass(frozen=True)
class Subject:
    """What is being decided on. Equal layers have one `kernel`, and so share a decision."""

    kernel: str
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Offer:
    """A decision that was met, and the labels of the options other than the default, best first."""

    decision: str
    subject: Subject
    labels: tuple[str, ...]


_chosen: ContextVar[Mapping[Any, str | None] | None] = ContextVar("chosen", default=None)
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
    subject = _subject(subject) if isinstance(subject, Stage) else subject
    label = label_for(decision, subject.kernel, chosen)
    if label is None and offers is None:
        return default
    options: dict[str, _Option] = {}
    for name, option in ranked():
        options.setdefault(name, option)
    if offers is not None:
        others = tuple(name for name, option in options.items() if option != default)
        offers.append(Offer(decision, subject, others))
    return default if label is None else options.get(label, default)


def is_tuning() -> bool:
    """Whether `pick` may overrule a default, or note it."""
    return bool(_chosen.get()) or _offers.get() is not None


def label_for(decision: str, kernel: str, chosen: Mapping[Any, str | None]) -> str | None:
    """The kernel's own label; or if it has no entry, that of the same layer with the nearest count.

    A log thus outlives a release that adds an operation to `sigmoid`. None stands for the default.
    """
    if (decision, kernel) not in chosen and (found := _COUNT.fullmatch(kernel)):
        for drift in sorted(range(-_MOST_DRIFT, _MOST_DRIFT + 1), key=abs):
            if (site := (decision, f"{found[1]} in {int(found[2]) + drift} ops")) in chosen:
                return chosen[site]
    return chosen.get((decision, kernel))


def scaled(size: int) -> list[tuple[str, int]]:
    """Options for a size: some multiples of it."""
    return [(f"times {factor}", max(int(size * factor), 1)) for factor in (0.25, 4, 0.5, 2, 1024)]


def switch() -> list[tuple[str, bool]]:
    return [("on", True), ("off", False)]


def _subject(stage: Stage) -> Subject:
    """It omits rare reductions, and is the same before and after the operands are packed."""
    rank, result = len(stage.axes), stage.results[0]
    rare = {axis for r in stage.reductions if r.condition is not None for axis in r.axes}
    sums = "x".join(str(axis.extent) for axis in stage.all_axes[rank:] if axis not in rare)
    words = [stage.name, describe(result.shape, result.dtype), *["over", sums] * bool(sums)]
    words += ["of", *sorted({node.dtype for node in access.usual_loads(stage)})]
    usual_bodies = access.assuming(stage, False)[: len(stage.bodies)]
    words.append(f"in {access.operation_count(usual_bodies):.0f} ops")
    return Subject(" ".join(words), stage.sources)


@contextmanager
def following(chosen: Mapping[Any, str | None]) -> Iterator[None]:
    """Take these labels, by decision and kernel. Those that match no option are ignored."""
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
