"""`bench`: how long a model takes, beside another engine and layer by layer."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .. import targets
from ..errors import Error, require
from ..runtime.columns import wrapped
from ..runtime.feeds import Array, spell_inputs
from ..runtime.files import is_stored
from ..runtime.latency import Latency, cpu_name, latencies
from ..runtime.model import Model, thread_count
from ..runtime.profile import Profile
from ..runtime.progress import progress
from ..runtime.shapes import fixed
from . import plots
from .peers import PEERS
from .subject import is_library, parted, subject_of


@dataclass(frozen=True)
class Peer:
    """Another engine, ready to run the same model on so many threads."""

    name: str
    call: Callable[[], object]
    threads: int


@dataclass(frozen=True, repr=False)
class Benchmark:
    """`seconds` is the latency of one call, and `against` that of other engines. It prints.

    `first_seconds` is the wait for the first result, compiling included. `shapes` are those of the
    inputs that the model leaves open.
    """

    model: str
    device: str | None
    cpu: str
    threads: int
    shapes: Mapping[str, tuple[int, ...]]
    seconds: float
    first_seconds: float
    against: Mapping[str, float]
    profile: Profile | None

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the time of each layer and the roofline, in a `.png`, `.svg` or `.pdf` file."""
        if self.profile is None:
            raise Error("a plot needs a profile. Call `bench` with `profile=True`.")
        plots.draw(self.profile, f"{self._heading}: {self.seconds * 1e3:.3f} ms", Path(path))

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        if self.profile is None:
            return dict(vars(self))
        fields = "name", "op", "seconds", "macs", "roofline", "limit", "strategies"
        layers = [
            {name: getattr(layer, name) for name in fields}
            | {"kernels": [*map(asdict, layer.kernels)]}
            for layer in self.profile.layers
        ]
        return vars(self) | {"profile": layers}

    @property
    def _heading(self) -> str:
        where = f"{self.device} ({self.cpu})" if self.device else self.cpu
        return f"{self.model} on {where}, {self.threads} thread{'s' * (self.threads > 1)}"

    def __repr__(self) -> str:
        lines = [self._heading]
        if self.shapes:
            lines.append(spell_inputs([*self.shapes], (*self.shapes.values(),)))
        first = f"first result after {self.first_seconds:.1f} s"
        lines.append(f"stepwell     {self.seconds * 1e3:10.3f} ms   {first}")
        for name, seconds in self.against.items():
            ratio = f"stepwell is {seconds / self.seconds:.2f}x as fast"
            lines.append(f"{name:13}{seconds * 1e3:10.3f} ms   {ratio}")
        text = "\n".join(map(wrapped, lines))
        return f"{text}\n\n{self.profile}" if self.profile else text


def bench(
    model: Any,
    samples: Any = None,
    *,
    against: str | None = None,
    profile: bool = False,
    plot: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Benchmark:
    """Measure a model's latency.

    Args:
        model: Whatever `compile` takes, a `Model`, or the path of an exported library.
        samples: Whatever `read_samples` takes. The first is timed. Inputs that are left out are
            random, and of their typical shapes.
        against: "onnxruntime" or "litert", to time the same file in that engine too.
        profile: Also time each layer.
        plot: A `.png`, `.svg` or `.pdf` file to draw the profile in.
        options: Those of `compile` but for `carry` and `specialize`, of which a library takes only
            `threads` and `on`, and a `Model` none; and those of `read_samples`, such as `mean`.
    """
    (options, reading), on = parted(options), options.get("on")
    check_request(options.get("target", "host"), on, against, options.get("signature"), plot)
    subject = subject_of(model, options, may_emulate=False)
    feeds = subject.completed(subject.first_of(samples, reading))
    peer = peer_for(against, model, {**feeds, **subject.params}, options.get("threads"))
    result = timed(subject.label, subject.model, feeds, on, peer, profile or plot is not None)
    if plot is not None:
        result.plot(plot)
    return result


def check_request(
    target: Any, on: str | None, against: str | None, signature: str | None, plot: Any
) -> None:
    """Refuse, before any long work, what cannot be measured or written."""
    if on is None and target != "host":
        chosen = targets.lookup(target)
        require(not chosen.is_microcontroller, targets.UNTIMED_TEXT)
        require(
            chosen.architecture == "c" or targets.runs_on_host(chosen),
            f"this CPU can only emulate {chosen.name}. Time the model on a device, with --on HOST.",
        )
    if against is not None:
        require(against in PEERS, f"`against` may be {' or '.join(PEERS)}, not {against!r}")
        require(on is None, f"--against would time {against} here and not on {on}. Leave one out.")
        require(not signature, "--against takes a whole file, and no --signature")
    if plot is not None:
        plots.check_path(Path(plot))


def peer_for(
    against: str | None, model: Any, feeds: Mapping[str, Array], threads: int | None
) -> Peer | None:
    if against is None:
        return None
    is_file = is_stored(model) and not is_library(model)
    require(is_file, f"{against} needs the path of the model's own file")
    count = thread_count(threads)
    return Peer(against, PEERS[against](Path(model), feeds, count), count)


def timed(
    label: str,
    model: Model,
    feeds: Mapping[str, Array],
    device: str | None,
    peer: Peer | None,
    with_profile: bool,
) -> Benchmark:
    start = time.perf_counter()
    with progress(f"compiling {label}"):
        model.run(feeds)
    first = time.perf_counter() - start
    with progress("timing"):
        profile = model.profile(feeds) if with_profile else None
        if peer is None:
            ours, against = model.latency(feeds), {}
        else:
            own, theirs = latencies([lambda: model.run(feeds), peer.call])
            ours, against = Latency(own, cpu_name(), peer.threads), {peer.name: theirs}
    shapes = {spec.name: feeds[spec.name].shape for spec in model.inputs if fixed([spec]) is None}
    where = device, ours.cpu, ours.threads
    return Benchmark(label, *where, shapes, ours.seconds, first, against, profile)
