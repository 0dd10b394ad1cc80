"""The small pieces that blocks share. Each takes a style, and a tensor."""

import math

import numpy as np
from chance import require

from .styles import along

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 20, 24, 32, 32, 32, 33, 40, 48, 64, 64, 72)
# The evaluator's time follows this.
MOST_PRODUCTS = 1_500_000


def activation(s, x):
    d = s.d
    exact = {"none": 3, "Relu": 8, "relu6": 3}
    rounded = {"LeakyRelu": 1, "HardSwish": 1, "Sigmoid": 0.3, "Tanh": 0.5, "Gelu": 0.5, "silu": 1}
    kind = d.weighted(exact if s.steps and d.chance(0.8) else exact | rounded | {"PRelu": 0.5})
    if kind == "relu6":
        return d.op("Clip", x, 0.0, d.one_of(6.0, 2.0))
    if kind == "silu":
        return d.op("Mul", x, d.op("Sigmoid", x))
    if kind == "PRelu":
        axis = -1 if x.shape[1] is None or x.rank == 3 else 1
        return d.op(kind, x, along(x, s.offsets(x.shape[axis] or 1), axis))
    return x if kind == "none" else d.op(kind, x)


def batch_norm(s, x):
    """As one op, or as the product and the sum that keep exact numbers exact."""
    d, count = s.d, x.shape[1]
    if d.chance(0.85 if s.steps else 0.2):
        scaled = d.op("Mul", x, along(x, s.gains(count), 1))
        return d.op("Add", scaled, along(x, s.offsets(count), 1))
    statistics = s.offsets(count), np.abs(s.gains(count))
    return d.op("BatchNormalization", x, s.gains(count), s.offsets(count), *statistics)


def window(d, rank, keeps_size):
    """The attributes of a convolution's or a pool's walk."""
    size = d.weighted({1: 5, 3: 10, 5: 1.5, 7: 0.5} if rank > 1 else {1: 2, 3: 3, 5: 2, 7: 2})
    kernel, strides, dilations = [size] * rank, [1] * rank, [1] * rank
    if d.chance(0.12):
        kernel = [d.one_of(1, 1, 2, 3, 4, 7 if rank < 3 else 2) for _ in range(rank)]
    if d.chance(0.12):
        dilations = [d.one_of(2, 2, 3, 6, 9)] * rank
    spans = [(k - 1) * dilation for k, dilation in zip(kernel, dilations, strict=True)]
    pads = [span // 2 for span in spans] + [span - span // 2 for span in spans]
    if not keeps_size and d.chance(0.35):
        strides = [2] * rank if d.chance(0.8) else [d.between(1, 3) for _ in range(rank)]
    if not keeps_size and d.chance(0.25):
        pads = [0] * 2 * rank if d.chance(0.5) else [d.between(0, span) for span in spans * 2]
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


def require_fit(x, walk):
    """Engines differ on a window that is wider than the padded image."""
    rank = x.rank - 2
    for axis, extent in enumerate(x.least[2:]):
        span = (walk["kernel_shape"][axis] - 1) * walk["dilations"][axis]
        require(span < extent + sum(walk["pads"][axis::rank]))


def conv(s, x, outputs=None, *, groups=None, size=None, keeps_size=True):
    d, channels, rank = s.d, x.shape[1], x.rank - 2
    walk = window(d, rank, keeps_size)
    while size and walk["kernel_shape"] != [size] * rank:
        walk = window(d, rank, keeps_size)
    require_fit(x, walk)
    if groups is None:
        common = math.gcd(channels, outputs or channels)
        divisors = [count for count in range(1, common + 1) if common % count == 0]
        groups = d.one_of(common, d.one_of(*divisors)) if d.chance(0.25) else 1
    outputs = outputs or (s.count(CHANNELS) if groups == 1 else groups * d.one_of(1, 1, 2, 3, 8))
    shape = [outputs, channels // groups, *walk["kernel_shape"]]
    require(x.size // channels * math.prod(shape) <= MOST_PRODUCTS * math.prod(walk["strides"]))
    if any(walk["pads"]) and d.chance(0.08):
        pads, walk["pads"] = walk["pads"], [0] * 2 * rank
        mode = (
            "constant" if max(pads) >= min(x.least[2:]) else d.one_of("constant", "reflect", "edge")
        )
        x = d.op("Pad", x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], mode=mode)
    elif {*walk["dilations"]} == {1} and d.chance(0.08):
        walk |= {"pads": None, "auto_pad": d.one_of("SAME_UPPER", "SAME_LOWER")}
    bias = [s.bias(outputs)] if d.chance(0.7) else []
    return d.op("Conv", x, s.weight(x, shape), *bias, group=groups, **walk)


def unit(s, x, outputs=None, *, is_linear=False, **options):
    """A convolution, with all that follows it."""
    d, y = s.d, conv(s, x, outputs, **options)
    if not d.depth and d.chance(0.02):
        d.output(y)
    if d.chance(0.2):
        y = batch_norm(s, y)
    d.pool.append(s.settle(y if is_linear else activation(s, y)))
    return d.pool[-1]


def pool(s, x, keeps_size=False):
    d, rank = s.d, x.rank - 2
    size, stride = (d.one_of(3, 3, 5), 1) if keeps_size else d.one_of((2, 2), (3, 2), (3, 1))
    pad = size // 2 if keeps_size else d.one_of(0, (size - 1) // 2)
    walk = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    require_fit(x, walk | {"dilations": [1] * rank})
    walk["ceil_mode"] = int(not pad and d.chance(0.3))
    if d.chance(0.8 if s.steps else 0.6):
        y = d.op("MaxPool", x, **walk)
        return s.settle(y) if d.chance(0.3) else y
    counts_padding = int(not walk["ceil_mode"] and d.chance(0.5))
    return s.settle(d.op("AveragePool", x, count_include_pad=counts_padding, **walk))


def dense(s, x, units):
    require(x.size * units <= MOST_PRODUCTS)
    return s.dense(x, units)


def merged(s, x, y):
    """The end of a residual block."""
    d = s.d
    total = d.op(d.weighted({"Add": 12, "Sub": 1, "Max": 1}), *d.random.sample([x, y], 2))
    return s.settle(d.op("Relu", total) if d.chance(0.4) else total)
