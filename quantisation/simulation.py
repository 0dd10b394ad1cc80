"""The model with each site's rounding and weights as inputs, so one compile tries every plan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto

from ..runtime.feeds import Array
from .layers import Site
from .network import Edit, Network
from .plans import Plan, Range


@dataclass(frozen=True)
class _Inputs:
    """The names of a site's inputs. `rounding` is empty if only weights are tried."""

    rounding: Sequence[str]
    weights: Sequence[str]


class Simulation:
    def __init__(self, network: Network, sites: Iterable[Site], rounds_data: bool) -> None:
        self._edit = Edit(network)
        self._inputs = {site: self._opened(site, rounds_data) for site in sites}

    def model(self, outputs: Sequence[str]) -> ModelProto:
        return self._edit.model(outputs)

    def feeds(self, plans: Mapping[Site, Plan]) -> dict[str, Array]:
        """With no plan, a site is as in the float model."""
        feeds: dict[str, Array] = {}
        for site, inputs in self._inputs.items():
            plan = plans.get(site)
            weights = plan.weights() if plan else (layer.weight for layer in site.layers)
            feeds.update(zip(inputs.weights, weights, strict=True))
            rounding = _rounding(site, plan.range if plan else None)
            feeds.update(zip(inputs.rounding, rounding, strict=False))
        return feeds

    def _opened(self, site: Site, rounds_data: bool) -> _Inputs:
        edit, data, rounding = self._edit, site.tensor, []
        if rounds_data:
            first, stem = site.layers[0].index, site.layers[0].name
            rounding = [edit.input(stem, like) for like in _rounding(site, None)]
            is_rounded, factors, steps, low, high = rounding
            for op, operands in [
                ("Mul", [factors]),
                ("Round", []),
                ("Clip", [low, high]),
                ("Mul", [steps]),
            ]:
                data = edit.add(first, op, [data, *operands], stem)
            data = edit.add(first, "Where", [is_rounded, data, site.tensor], stem)
        weights = [edit.input(layer.name, layer.weight) for layer in site.layers]
        for layer, weight in zip(site.layers, weights, strict=True):
            edit.keep(layer.index, data, weight)
        return _Inputs(rounding, weights)


def _rounding(site: Site, given: Range | None) -> list[Array]:
    range_ = given or Range(np.ones(site.channels, np.float32), 0)
    steps = site.along_channels(range_.steps)
    ends = (np.array(code - range_.zero_point, np.float32) for code in (0, 255))
    return [np.array(given is not None), 1 / steps, steps, *ends]
