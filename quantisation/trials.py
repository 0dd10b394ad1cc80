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


class Trials:
    """A quarter of the distinct samples are held out, with the float model's results for them."""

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
        self._shapes = {name: _common([feeds[name] for feeds in chosen]) for name in chosen[0]}
        self._outputs = outputs
        self.float_model = self.compiled(model)
        self._expected = [_run(self.float_model, feeds) for feeds in self.held_out]
        self.outputs = list(self._expected[0])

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
        """Each output's, on at most so many of the samples that are held out."""
        distances = {name: Distance() for name in self.outputs}
        for feeds, expected in zip(self.held_out[:most], self._expected, strict=False):
            results = _run(model, {**feeds, **(more or {})})
            for name, distance in distances.items():
                distance.add(expected[name], results[name])
        return {name: distance.error for name, distance in distances.items()}


def _run(model: Model, feeds: Feeds) -> Feeds:
    model.seed(0)  # Models with random ops all make the same draws.
    return model.run(feeds)


def _distinct(samples: Samples) -> Iterator[Feeds]:
    """In a seeded order, since those of a folder or a file are often sorted by their class."""
    seen = set()
    for index in np.random.default_rng(0).permutation(len(samples))[:MOST_SAMPLES].tolist():
        feeds, digest = samples[index], hashlib.sha256()
        for name, array in feeds.items():
            has_nan = array.dtype.kind == "f" and np.isnan(array).any()
            require(not has_nan, f'{samples.label(index)}: input "{name}" holds NaN. Leave it out.')
            digest.update(array.tobytes())
        if digest.digest() not in seen:
            seen.add(digest.digest())
            yield feeds


def _common(arrays: Sequence[Array]) -> list[int | None]:
    """Their shape, which is open where they differ."""
    axes = zip(*(array.shape for array in arrays), strict=False)
    return [extents[0] if len({*extents}) == 1 else None for extents in axes]
