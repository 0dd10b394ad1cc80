"""One trial: compile a whole model with other choices, check its results, and time it.

A trial changes many decisions at once, and reads each one's effect from the kernels that it
touched. So one compile tries an option for every layer, with caches as a real run leaves them.
These functions may run in another process, or on another machine.
"""

import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from ..driver import build
from ..driver.devices.channel import Lost
from ..driver.options import Options
from ..driver.tuning_log import Log, Machine, Site
from ..driver.variants import Variants
from ..errors import Error, require
from ..locks import LOCK
from ..runtime import Executable
from ..runtime.executable import shapes_of
from ..runtime.feeds import Array, blank
from ..schedules import choices

Chosen = Mapping[Site, str | None]

# Another order of summation, or Winograd, moves a result by this share of the largest at most.
_TOLERANCE = 1e-3
_LEAST_ROUNDS, _MOST_ROUNDS, _CALLS_A_TURN = 10, 200, 3
# The default, the best so far, and a candidate.
_KEPT_VARIANTS = 3


@dataclass(frozen=True)
class Job:
    token: str
    variants: Variants
    inputs: Sequence[Array]
    options: Options


@dataclass(frozen=True)
class Menu:
    """A site's options other than the default, best first, and the source ops that it affects."""

    labels: tuple[str, ...]
    sources: frozenset[str]
    followed: choices.Key | None


@dataclass(frozen=True)
class Result:
    """Times are the candidate's as a share of the incumbent's, but for `of_default`."""

    menus: Mapping[Site, Menu] = field(default_factory=dict)
    by_site: Mapping[Site, float] = field(default_factory=dict)
    whole: float = 1
    of_default: float = 1
    failure: str | None = None


@dataclass(frozen=True)
class _Variant:
    executable: Executable
    menus: Mapping[Site, Menu]
    outputs: list[Array]


_variants: OrderedDict[object, _Variant] = OrderedDict()


def survey(job: Job, log: Log) -> tuple[Machine, Mapping[Site, Menu]]:
    """The machine that runs the trials, and the decisions that the model meets on it."""
    machine = job.options.machine
    with LOCK:
        variant = _variant(job, log.chosen(machine))
        variant.executable.time_launches(job.inputs, variant.outputs)
    return machine, variant.menus


def compare(
    job: Job, machine: Machine, incumbent: Chosen, candidate: Chosen, seconds: float
) -> Result:
    """Time the default, the incumbent and the candidate in turns, for about this long."""
    here = job.options.machine
    require(here == machine, f"tuning needs workers of one kind, but has {machine}, and {here}")
    with LOCK:  # Trials in the threads of one process would disturb each other's times.
        default, old = _variant(job, {}), _variant(job, incumbent)
        try:
            new = _variant(job, candidate)
            _check(new, default)
        except Lost:  # That is no verdict on the candidate.
            raise
        except Error as error:
            return Result(failure=str(error))
        rivals = [old, new] if old is default else [default, old, new]
        *others, after = _interleaved(rivals, job.inputs, seconds)
    changed = [site for site in new.menus if candidate.get(site) != incumbent.get(site)]
    by_site = {
        site: _ratio(after[:, group.after], others[-1][:, group.before])
        for group in _groups(changed, old, new)
        for site in group.sites
    }
    whole, of_default = _whole(new, after, old, others[-1]), _whole(new, after, default, others[0])
    return Result(new.menus, by_site, whole, of_default)


def forget() -> None:
    with LOCK:
        _variants.clear()


def _variant(job: Job, chosen: Chosen) -> _Variant:
    # An entry for the default matters only where it overrules one of version 1.
    has_former = any(site.vector_bits for site in chosen)
    key = job.token, frozenset(item for item in chosen.items() if item[1] or has_former)
    variant = _variants[key] = _variants.get(key) or _compiled(job, chosen)
    _variants.move_to_end(key)
    while len(_variants) > _KEPT_VARIANTS:
        _variants.popitem(last=False)
    return variant


def _compiled(job: Job, chosen: Chosen) -> _Variant:
    options = replace(job.options, tuning=Log.of(job.options.machine, chosen))

    def built(_: object, module: ModuleOp) -> tuple[Executable, list[choices.Offer]]:
        with choices.watched() as offers:
            return build.build_afresh(module, options), offers

    executable, offers = job.variants.for_arrays(job.inputs, built)
    menus: dict[Site, Menu] = {}
    for offer in offers:
        site = Site(offer.decision, offer.subject.computation)
        first = menus.get(site, Menu(offer.labels, frozenset(), None))
        sources = first.sources.union(offer.subject.sources)
        menus[site] = Menu(first.labels, sources, first.followed or offer.followed)
    function, ports = executable.at(shapes_of(job.inputs))
    function(job.inputs, outputs := list(map(blank, ports)))
    return _Variant(executable, menus, outputs)


def _check(candidate: _Variant, default: _Variant) -> None:
    ports = default.executable.summary.outputs
    for port, given, wanted in zip(ports, candidate.outputs, default.outputs, strict=True):
        if wanted.dtype.kind == "f" and given.shape == wanted.shape:
            scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            margin = scale * max(_TOLERANCE, 4 * float(np.finfo(wanted.dtype).eps))
            agrees = np.allclose(given, wanted, rtol=0, atol=margin, equal_nan=True)
        else:
            agrees = np.array_equal(given, wanted)
        require(agrees, f'its output "{port.name}" differs from that of the default schedules')


def _interleaved(
    variants: Sequence[_Variant], inputs: Sequence[Array], seconds: float
) -> list[NDArray[Any]]:
    """For each variant, its launches' times by run. A turn's first call only warms the caches."""
    runs: list[list[list[float]]] = [[] for _ in variants]
    outputs = [np.empty_like(array) for array in variants[0].outputs]
    end = time.perf_counter() + seconds
    for number in range(_MOST_ROUNDS):
        if number >= _LEAST_ROUNDS and time.perf_counter() > end:
            break
        for variant, found in zip(variants, runs, strict=True):
            timed = variant.executable.time_launches
            found += [timed(inputs, outputs) for _ in range(_CALLS_A_TURN)][1:]
    return [np.array(found) for found in runs]


def _ratio(after: NDArray[Any], before: NDArray[Any]) -> float:
    """The worse of the two halves of the runs, by the median of each run against its rival's.

    The best times would not serve: on a busy host, one variant may meet a quiet moment alone.
    """
    new, old = after.sum(axis=1), before.sum(axis=1)
    ratios = np.divide(new, old, out=np.ones(len(old)), where=old > 0)
    return max(float(np.median(half)) for half in np.array_split(ratios, 2))


def _whole(new: _Variant, after: NDArray[Any], old: _Variant, before: NDArray[Any]) -> float:
    """A launch that did not change may count against the candidate, but its luck is no gain."""
    earlier = {launch: number for number, launch in enumerate(_launches(old))}
    credited = after.copy()
    for number, launch in enumerate(_launches(new)):
        if launch in earlier:
            credited[:, number] = before[:, earlier[launch]]
    return max(_ratio(after, before), _ratio(credited, before))


def _launches(variant: _Variant) -> list[tuple[str, tuple[str, ...]]]:
    return [(launch.kernel, launch.sources) for launch in variant.executable.summary.launches]


@dataclass(eq=False)
class _Group:
    """Sites, and the numbers of the launches that they changed, joined by their source ops."""

    sources: set[str]
    sites: list[Site] = field(default_factory=list)
    before: list[int] = field(default_factory=list)
    after: list[int] = field(default_factory=list)

    def absorb(self, other: "_Group") -> None:
        self.sources |= other.sources
        self.sites += other.sites
        self.before += other.before
        self.after += other.after


def _groups(sites: Iterable[Site], old: _Variant, new: _Variant) -> list[_Group]:
    before, after = _launches(old), _launches(new)
    same = {*before} & {*after}
    parts = [_Group({*new.menus[site].sources} or {""}, sites=[site]) for site in sites]
    for number, launch in enumerate(before):
        if launch not in same:
            parts.append(_Group({*launch[1]} or {""}, before=[number]))
    for number, launch in enumerate(after):
        if launch not in same:
            parts.append(_Group({*launch[1]} or {""}, after=[number]))
    groups: list[_Group] = []
    for part in parts:
        for other in [group for group in groups if group.sources & part.sources]:
            groups.remove(other)
            part.absorb(other)
        groups.append(part)
    return [group for group in groups if group.sites and group.before and group.after]
