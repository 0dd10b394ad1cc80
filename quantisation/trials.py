"""Running models on the samples: to calibrate, and to measure errors on those held out."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..driver import api
from ..errors import Error, require
from ..runtime.accuracy import Distance
from ..runtime.feeds import Array
from ..runtime.model import Model
from ..runtime.progress import report
from ..samples.reading import Feeds, Samples
from .calibration import Statistics
from .layers import Site
from .network import Edit, Network

FEWEST_SAMPLES, ENOUGH_SAMPLES, MOST_SAMPLES = 4, 32, 256
_MOST_HELD_OUT = 48
# Those that calibrated are checked too, up to these totals: a few held-out ones can be lucky.
_MOST_CHECKED, _MOST_CHECKED_BYTES = 64, 1 << 29


class Trials:
    """A quarter of the distinct samples are held out of calibration."""

    def __init__(
        self, model: Any, samples: Samples, outputs: Sequence[str] | None, threads: int | None
    ) -> None:
        chosen, self._threads = list(_distinct(samples)), threads
        if len(chosen) < FEWEST_SAMPLES:
            raise Error(
                f"too few samples: {len(chosen)} distinct. It takes {FEWEST_SAMPLES} to calibrate "
                f"and to measure the error, and {ENOUGH_SAMPLES} or more to trust it."
            )
        count = min(max(len(chosen) // 4, 2), _MOST_HELD_OUT)
        self.held_out, self.calibrating = chosen[:count], chosen[count:]
        # The sample to time is of middling size, since the gain depends on the size.
        self.typical = sorted(chosen, key=_size)[len(chosen) // 2]
        self._shapes = {name: _common_shape(name, chosen) for name in chosen[0]}
        self._outputs = outputs
        self.float_model = self.compiled(model)
        self._checks, held_bytes = list[tuple[Feeds, Feeds]](), 0
        for feeds in chosen[:_MOST_CHECKED]:
            if len(self._checks) >= count and held_bytes > _MOST_CHECKED_BYTES:
                break
            self._checks.append((feeds, expected := _run(self.float_model, feeds)))
            held_bytes += _size(expected)
        self.outputs = list(expected)

    def require_varied_outputs(self) -> None:
        """Outputs that ignore the samples would show no error, however much harm was done."""
        first, *others = (expected for _, expected in self._checks)
        require(
            any(own[name].tobytes() != first[name].tobytes() for own in others for name in first),
            "every sample gives the same outputs, so they cannot show an error. Give samples that "
            "it responds to, or name earlier tensors to measure, with --tensor or `outputs`.",
        )

    def compiled(self, model: Any, outputs: Sequence[str] | None = None) -> Model:
        outputs = outputs or self._outputs
        return api.compile(model, shapes=self._shapes, outputs=outputs, threads=self._threads)

    def calibrate(self, network: Network, sites: Sequence[Site]) -> list[Statistics]:
        tensors = list(dict.fromkeys(site.tensor for site in sites))
        model = self.compiled(Edit(network).model(tensors), tensors)
        found, random = [Statistics(site) for site in sites], np.random.default_rng(0)
        for number, feeds in enumerate(self.calibrating, 1):
            results = _run(model, feeds)
            report(f"calibrating, sample {number} of {len(self.calibrating)}")
            for statistics in found:
                statistics.add(results[statistics.site.tensor], random)
        return found

    def errors(
        self, model: Model, more: Mapping[str, Array] | None = None, most: int | None = None
    ) -> dict[str, float]:
        """Each output's: on the held-out samples, or on all that are checked if that is more."""
        distances, held_out = {name: Distance() for name in self.outputs}, dict[str, float]()
        for number, (feeds, expected) in enumerate(self._checks[:most], 1):
            results = _run(model, {**feeds, **(more or {})})
            for name, distance in distances.items():
                distance.add(expected[name], results[name])
                if number == len(self.held_out) and most is None:
                    held_out[name] = distance.error
        return {name: max(own.error, held_out.get(name, 0)) for name, own in distances.items()}


def _run(model: Model, feeds: Feeds) -> Feeds:
    model.seed(0)  # Models with random ops all make the same draws.
    return model.run(feeds)


def _distinct(samples: Samples) -> Iterator[Feeds]:
    """In a seeded order, since those of a folder or a file are often sorted by their class."""
    order = np.random.default_rng(0).permutation(len(samples))[:MOST_SAMPLES].tolist()
    # They are read in their own order, so that a file of several is read, and held, once.
    loaded, seen = {index: samples[index] for index in sorted(order)}, set()
    for index in order:
        feeds, digest = loaded[index], hashlib.sha256()
        for name, array in feeds.items():
            has_nan = array.dtype.kind == "f" and np.isnan(array).any()
            require(not has_nan, f'{samples.label(index)}: input "{name}" holds NaN. Leave it out.')
            digest.update(array.tobytes())
        if digest.digest() not in seen:
            seen.add(digest.digest())
            yield feeds


def _size(feeds: Feeds) -> int:
    return sum(array.nbytes for array in feeds.values())


def _common_shape(name: str, samples: Sequence[Feeds]) -> list[int | None]:
    """That of an input, which is open where the samples differ."""
    shapes = {feeds[name].shape for feeds in samples}
    ranks = sorted({len(shape) for shape in shapes})
    problem = f'the samples of input "{name}" have from {ranks[0]} to {ranks[-1]} axes'
    require(len(ranks) == 1, f"{problem}. Give them all the same number.")
    axes = zip(*shapes, strict=True)
    return [extents[0] if len(set(extents)) == 1 else None for extents in axes]
