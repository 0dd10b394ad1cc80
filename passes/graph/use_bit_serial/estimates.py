"""How to count a layer's bits on a target, and whether that beats multiplying."""

import math
from collections.abc import Iterator

from ....dialects.graph.bit_planes import CHANNELS, lookups_in_a_byte
from ....runtime.rounding import ceil_div, round_up
from ....schedules.analysis import cost
from ....schedules.integers import int8_cycles
from ....schedules.strategies.bit_planes import pipes
from ....targets import Target
from ....targets.intrinsics import popcount
from .layer import Layer, Packing

# Instructions to widen a vector of byte counters, and add it to the wide ones.
_WIDENING = 8
# Cycles to find a code, to pack one digit of it, and to start the kernels that do so.
_CODING, _PACKING, _STARTING = 0.1, 0.05, 200


def _options(layer: Layer, target: Target) -> Iterator[tuple[float, Packing]]:
    (outputs, channels), bits = layer.weight.shape[:2], layer.activations.bits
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
            cycles = vectors * digits * planes * layer.taps * work / pipes(target)
            streamed = outputs * layer.weights.bits * layer.taps * length / cost.SHARED_BANDWIDTH
            packing = layer.data.size * (_CODING + digits * _PACKING) + _STARTING
            yield cost.overlapped(cycles, streamed) + packing, Packing(method, digit, length)


def best_packing(layer: Layer, target: Target) -> tuple[float, Packing]:
    """The cycles that the layer should take on bit planes, and how."""
    plain = Packing("popcount", 1, ceil_div(layer.weight.shape[1], CHANNELS["popcount"]))
    return min(_options(layer, target), key=lambda pair: pair[0], default=(math.inf, plain))


def in_floats(layer: Layer, target: Target) -> float:
    return _multiplying(layer, 4 / target.vector_bytes / cost.PIPES, 4, target)


def in_bytes(layer: Layer, target: Target) -> float:
    return _multiplying(layer, int8_cycles(target), 1, target)


def _multiplying(layer: Layer, cycles: float, weight_bytes: int, target: Target) -> float:
    """The cycles that the layer should take, at these cycles for each product."""
    lanes, depth = target.vector_bytes // 4, layer.weight.shape[1] * layer.taps
    products = layer.rows * ceil_div(layer.weight.shape[0], lanes) * lanes * depth
    streamed = layer.weight.size * weight_bytes / cost.SHARED_BANDWIDTH
    return cost.overlapped(products * cycles, streamed)
