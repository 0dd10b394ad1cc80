"""`tune`: try the options that the cost model ranks next, and keep those that prove faster."""

import copy
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import ArrayLike
from xdsl.passes import ModulePass

from .. import targets
from ..driver.api import InputShapes
from ..driver.options import Options
from ..driver.sources import import_model, read
from ..driver.tuning_log import Entry, Log, Site
from ..driver.variants import Variants
from ..errors import require
from ..locks import LOCK
from ..runtime.feeds import dense, require_names
from ..runtime.shapes import FIXED_IN_FILE, narrow
from ..runtime.typical import checked_typical
from . import trials
from .trials import Job, Menu, Result

# Those that reshape kernels come first, since they change what the later ones are about.
_ORDER = ("winograd", "fusion", "sparse", "depth", "tile", "unroll", "chunk", "prefetch")
_MOST_OPTIONS = 6
# A kernel must gain this much to be proposed, and the whole model this much for it to be kept.
_PROMISING, _FASTER = 0.97, 0.997
_FAILED = 9.0
_TRIAL_SECONDS, _CONFIRM_SECONDS = 1.0, 3.0

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Outcome:
    """`speedup` is over the default schedules, as last measured on the whole model."""

    speedup: float
    trials: int
    choices: int
    is_exhausted: bool

    def __str__(self) -> str:
        gain = f"{self.speedup:.2f}x as fast as the default, by {self.choices} choices"
        found = gain if self.choices else "Nothing proved faster than the default"
        rest = "Every option has been tried." if self.is_exhausted else "Run it again to go on."
        return f"{found}, after {self.trials} trials. {rest}"


def tune(
    model: Any,
    log: str | os.PathLike[str],
    *,
    budget: float = 120,
    executor: futures.Executor | None = None,
    progress: Callable[[str], object] | None = None,
    feeds: Mapping[str, ArrayLike] | None = None,
    shapes: InputShapes | None = None,
    typical: InputShapes | None = None,
    params: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    carry: Mapping[str, str] | None = None,
    target: str | targets.Target = "host",
    threads: int | None = None,
    opt_level: int = 3,
    passes: Sequence[ModulePass] = (),
    precision: str | None = None,
    on: str | None = None,
    disabled_passes: Sequence[str] = (),
    signature: str | None = None,
) -> Outcome:
    """Search for faster schedules, and write them to a log for `compile(model, tuning=log)`.

    The log is saved after each trial, and a log that exists is continued. Searches that run at
    the same time may share one.

    Args:
        budget: Seconds. No trial starts that is expected to end later.
        executor: Runs the trials, on workers of one kind. By default they run in this thread.
        progress: Is given a line of text after each trial.
        feeds: Inputs to check and time with. Those that are left out are random, and of
            their typical shapes.

    The other arguments are those of `compile`.
    """
    is_time = isinstance(budget, int | float) and 0 < budget < math.inf
    require(is_time, f"the budget must be a number of seconds above 0, not {budget!r}")
    require(isinstance(log, str | os.PathLike), f"the log must be a path, not {log!r}")
    deadline, path = time.monotonic() + budget, Path(log)
    options = Options(
        target,
        threads,
        opt_level,
        passes,
        precision=precision,
        on=on,
        disabled_passes=disabled_passes,
    )
    require(not targets.lookup(target).is_microcontroller, targets.UNTIMED_TEXT)
    can_time = executor is not None or on or targets.runs_on_host(targets.lookup(target))
    require(can_time, "this CPU cannot time code for that target. Name a device with --on.")
    stored = Log.resume(path)
    with LOCK:
        imported = import_model(read(model, signature, target), params, outputs, carry)
    specs = narrow(imported.inputs, shapes or {}, FIXED_IN_FILE)
    dtypes: dict[str, Any] = {spec.name: spec.dtype for spec in specs}
    require_names("feeds", feeds or {}, "input", dtypes)
    given = {name: dense(name, value, dtypes[name]) for name, value in (feeds or {}).items()}
    variants = Variants(imported, specs, checked_typical(specs, typical))
    with LOCK:
        job = Job(uuid.uuid4().hex, variants, [*variants.completed(given).values()], options)
    stored.merge_into(path, stored)  # A log that cannot be written is refused before the search.
    try:
        return _Search(job, stored, path, deadline, executor, progress).run()
    finally:
        trials.forget()


class _Search:
    def __init__(
        self,
        job: Job,
        log: Log,
        path: Path,
        deadline: float,
        executor: futures.Executor | None,
        progress: Callable[[str], object] | None,
    ) -> None:
        self.job, self.log, self.path, self.deadline = job, log, path, deadline
        self.executor, self.progress = executor, progress or (lambda line: None)
        self.saved, start = copy.deepcopy(log), time.monotonic()
        self.machine, menus = self.call(trials.survey, job, log)
        self.entries = log.entries.setdefault(self.machine, {})
        self.meet(menus)
        self.trials, self.of_default, self.trial_seconds = 0, 1.0, time.monotonic() - start

    def call(self, function: Callable[..., _Value], *arguments: Any) -> _Value:
        if self.executor is None:
            return function(*arguments)
        return self.executor.submit(function, *arguments).result()

    def meet(self, menus: Mapping[Site, Menu]) -> None:
        """Each site gets an entry, which starts as that of version 1 if the site followed one."""
        self.menus, known = menus, {site[:2]: entry for site, entry in self.entries.items()}
        for site, menu in menus.items():
            start = Entry() if menu.followed is None else known[menu.followed]
            self.entries.setdefault(site, copy.deepcopy(start))

    @property
    def incumbent(self) -> dict[Site, str | None]:
        return self.log.chosen(self.machine)

    @property
    def applied(self) -> list[Site]:
        """The log may also hold choices for other models, and labels that are offered no more."""
        chosen = self.incumbent.items()
        return [s for s, label in chosen if s in self.menus and label in self.menus[s].labels]

    def has_time(self, trial_count: float) -> bool:
        return time.monotonic() + trial_count * self.trial_seconds < self.deadline

    def run(self) -> Outcome:
        self.progress(f"tuning {self.job.variants.imported.label} for {self.machine}")
        self.review()
        while True:
            before = self.trials
            decisions = dict.fromkeys([*_ORDER, *(site.decision for site in self.menus)])
            for decision in decisions:
                self.explore(decision)
                self.confirm(decision)
                self.confirm(decision)  # Those that won twice, without those that did not.
            if self.trials == before:
                break
        is_exhausted = not any(self.untried(d) or self.promising(d) for d in decisions)
        return Outcome(1 / self.of_default, self.trials, len(self.applied), is_exhausted)

    def review(self) -> None:
        """Drop what the log already chooses, if it makes this model slower."""
        if self.applied:
            result = self.call(
                trials.compare, self.job, self.machine, {}, self.incumbent, _CONFIRM_SECONDS
            )
            if result.failure is None and result.of_default < 1 / _PROMISING:
                self.of_default = result.of_default
                return
            for site in self.applied:
                self.entries[site] = Entry()
            self.meet(self.call(trials.survey, self.job, self.log)[1])
            self.record("the log's choices did not help this model, and were dropped")

    def untried(self, decision: str) -> dict[Site, list[str]]:
        found = {}
        for site, menu in self.menus.items():
            tried = self.entries[site].tried
            labels = [label for label in menu.labels[:_MOST_OPTIONS] if label not in tried]
            if site.decision == decision and labels:
                found[site] = labels
        return found

    def promising(self, decision: str) -> dict[Site, str]:
        found = {}
        for site, entry in self.entries.items():
            if site.decision == decision and site in self.menus and entry.tried:
                label = min(entry.tried, key=entry.tried.__getitem__)
                if entry.tried[label] < _PROMISING and label != entry.choice:
                    found[site] = label
        return found

    def explore(self, decision: str) -> None:
        """Trial n gives every site its nth untried option."""
        untried = self.untried(decision).items()
        batch = [
            {site: labels[n] for site, labels in untried if n < len(labels)}
            for n in range(2 if self.executor is None else _MOST_OPTIONS)
        ]
        for changes, result in self.results([*filter(None, batch)]):
            for site, label in changes.items():
                ratio = _FAILED if result.failure else result.by_site.get(site, 1)
                self.entries[site].tried[label] = round(ratio, 3)
            faster = sum(ratio < _PROMISING for ratio in result.by_site.values())
            found = f"rejected, as {result.failure}" if result.failure else f"{faster} look faster"
            self.record(f"{decision}: tried {len(changes)} options, {found}")

    def results(self, batch: Sequence[dict[Site, str]]) -> Iterator[tuple[dict[Site, str], Result]]:
        """Those that end while there is still time to confirm them."""
        incumbent, start = self.incumbent, time.monotonic()

        def arguments(changes: Mapping[Site, str]) -> tuple[Any, ...]:
            return self.job, self.machine, incumbent, {**incumbent, **changes}, _TRIAL_SECONDS

        if self.executor is None:
            for changes in batch:
                if self.has_time(2):
                    start, result = time.monotonic(), trials.compare(*arguments(changes))
                    self.trial_seconds = time.monotonic() - start
                    yield changes, result
        elif self.has_time(2):
            pending = {self.executor.submit(trials.compare, *arguments(c)): c for c in batch}
            try:
                for done in futures.as_completed(
                    pending, self.deadline - self.trial_seconds - start
                ):
                    yield pending[done], done.result()
            except TimeoutError:
                return
            finally:
                for future in pending:
                    future.cancel()

    def confirm(self, decision: str) -> None:
        """Keep the promising options, if together they beat both the incumbent and the default."""
        changes, incumbent = self.promising(decision), self.incumbent
        if not changes or not self.has_time(0.5):
            return
        arguments = self.job, self.machine, incumbent, incumbent | changes, _CONFIRM_SECONDS
        result = self.call(trials.compare, *arguments)
        ratios = [result.by_site.get(site, 1) for site in changes]
        held = [ratio for ratio in ratios if ratio < _PROMISING]
        # Noise alone can favour the whole model, so each option must also win a second time.
        is_kept = bool(held) and max(ratios) < 1 and max(result.whole, result.of_default) < _FASTER
        for (site, label), ratio in zip(changes.items(), ratios, strict=True):
            entry = self.entries[site]
            entry.tried[label] = round(ratio, 3)
            if is_kept:
                # The other options were measured against what this one replaces.
                entry.choice = label
                entry.tried = {k: v if k == label else max(v, 1) for k, v in entry.tried.items()}
            elif len(held) == len(changes):  # Otherwise those that held get another chance.
                entry.tried[label] = 1
        if is_kept:
            self.of_default = result.of_default
            self.meet(result.menus)
        verdict = f"kept, at {1 / result.of_default:.2f}x the default" if is_kept else "not kept"
        self.record(f"{decision}: {len(changes)} choices {verdict}")

    def record(self, line: str) -> None:
        self.trials += 1
        self.log.merge_into(self.path, self.saved)
        self.saved = copy.deepcopy(self.log)
        self.progress(f"[{max(self.deadline - time.monotonic(), 0):4.0f} s left] {line}")
