"""How to count a layer's bits on a target, and whether that beats multiplying."""

import math
from collections.abc import Iterator

from ....dialects.graph.bit_planes import CHANNELS, lookups_in_a_byte
from ....runtime.rounding import ceil_div, round_up
from ....runtime.sizes import hint
from ....schedules.analysis import cost
from ....schedules.analysis.integers import Form
from ....targets import Target
from ....targets.intrinsics import popcount
from .layer import Layer, Packing

# Instructions to widen a vector of byte counters, and add it to the wide ones.
_WIDENING = 8


def _options(layer: Layer, target: Target) -> Iterator[tuple[float, Packing]]:
    (outputs, channels), bits = layer.filters[:2], layer.activations.bits
    for method, family in popcount.METHODS.items():
        for intrinsic in family:
            if not intrinsic.available(target) or (method == "ternary" and not layer.is_ternary):
                continue
            length = ceil_div(channels, CHANNELS[method])
            if method == "lookup":
                digit = min(bits, 2)
                runs = ceil_div(length, lookups_in_a_byte(digit))
                length = round_up(length, runs) if length % 16 else length
                work = length * intrinsic.cost + runs * _WIDENING
            else:
                digit, length = 1, round_up(length, intrinsic.depth)
                work = length / intrinsic.depth * intrinsic.cost
            digits, planes = ceil_div(bits, digit), 1 if method == "ternary" else layer.weights.bits
            vectors = layer.rows * ceil_div(outputs, intrinsic.lanes)
            instructions = vectors * digits * planes * layer.taps * work
            streamed = outputs * layer.weights.bits * layer.taps * length
            cycles = cost.bit_serial_layer(
                instructions, streamed, hint(layer.data.size), digits, target
            )
            yield cycles, Packing(method, digit, length)


def best_packing(layer: Layer, target: Target) -> tuple[float, Packing]:
    """The cycles that the layer should take on bit planes, and how."""
    plain = Packing("popcount", 1, ceil_div(layer.filters[1], CHANNELS["popcount"]))
    return min(_options(layer, target), key=lambda pair: pair[0], default=(math.inf, plain))


def multiplying(layer: Layer, form: Form | None, target: Target) -> float:
    """The cycles that the layer should take in a form of 8-bit products, or else in float32."""
    outputs, channels = layer.filters[:2]
    return cost.multiplying_layer(layer.rows, outputs, channels * layer.taps, form, target)
