"""Ways to add a step to a random graph. To have a new op fuzzed, give it a recipe here.

An op with a jump in it, such as a comparison, takes only `exact` operands.
"""

import math

import numpy as np
from chance import UnsuitableError

from stepwell.dialects.element import DTYPES, FLOATS, INTEGERS, SIGNED, itemsize

NUMBERS = (*INTEGERS, *FLOATS)
RECIPES = {}
_SOME = range(1, 7)


def recipe(weight):
    def register(function):
        RECIPES[function] = weight
        return function

    return register


def _axis(g, x):
    return g.between(-x.rank, x.rank - 1)


def _axes(g, x):
    return g.random.sample(range(x.rank), g.between(min(x.rank, 1), x.rank))


def _positions(g, shape, extent):
    dtype = g.one_of("int64", "int32", "int16")
    return g.leaf(g.numbers.integers(-extent, max(extent, 1), shape).astype(dtype))


@recipe(10)
def arithmetic(g):
    x = g.operand(NUMBERS)
    operands = g.random.sample([x, g.partner(x)], 2)
    return g.op(g.one_of("add", "add", "subtract", "multiply", "maximum", "minimum"), *operands)


@recipe(6)
def activation(g):
    x = g.operand(NUMBERS)
    if g.chance(0.2):
        return g.op("clip", x, np.array(0, x.dtype), np.array(6, x.dtype))
    leaky = ["leaky_relu"] * (x.dtype in FLOATS)
    return g.op(g.one_of("relu", "relu", "negative", "abs", *leaky), x)


@recipe(3)
def function(g):
    x = g.operand(FLOATS)
    if g.chance(0.7):
        names = "exp expm1 erf sin cos atan sinh cosh tanh asinh sigmoid sigmoid tanh"
        return g.op(g.one_of(*names.split()), x, rounds=True)
    if g.chance(0.3):
        x = g.op("clip", x, np.array(-0.9, x.dtype), np.array(0.9, x.dtype))
        return g.op(g.one_of("tan", "asin", "acos", "atanh"), x, rounds=True)
    x = g.op("add", g.op("abs", x), np.array(2, x.dtype))
    if g.chance(0.4):
        return g.op("power", x, np.array(g.one_of(1, 2, 3, 0.5, -1), x.dtype), rounds=True)
    return g.op(g.one_of("sqrt", "log", "log1p", "acosh"), x, rounds=True)


@recipe(3)
def jump(g):
    x = g.operand(NUMBERS, exact=True)
    if x.dtype in FLOATS:
        return g.op(g.one_of("floor", "ceil", "round", "sign"), x)
    names = "divide fmod floor_mod floor_divide left_shift right_shift integer_power"
    return g.op(g.one_of(*names.split()), x, g.partner(x))


@recipe(2)
def bits(g):
    x = g.operand((*INTEGERS, "bool"))
    if g.chance(0.2):
        alike = [dtype for dtype in INTEGERS if itemsize(dtype) == itemsize(x.dtype)]
        return g.op("bitcast", x, dtype=g.one_of(*alike))
    if g.chance(0.2):
        return g.op("bitwise_not", x)
    return g.op(g.one_of("bitwise_and", "bitwise_or", "bitwise_xor"), x, g.partner(x))


@recipe(3)
def choice(g):
    x = g.operand(exact=True)
    name = g.one_of("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    truth = g.op(name, x, g.partner(x, exact=True))
    if g.chance(0.3):
        return truth
    return g.op("where", truth, g.partner(truth, x.dtype), x)


@recipe(4)
def cast(g):
    x = g.operand()
    return g.op("cast", x, dtype=g.dtype(FLOATS if x in g.shaken else DTYPES))


@recipe(6)
def reshape(g):
    x = g.operand()
    shape = list(x.shape) or [1]
    for _ in range(g.between(1, 3)):
        at, count = g.between(0, len(shape) - 1), g.one_of(1, 2, 2, 3)
        size = math.prod(shape[at : at + count])
        factor = g.one_of(*[f for f in range(1, min(size, 64) + 1) if size % f == 0] or [2])
        shape[at : at + count] = g.one_of(
            [size], [factor, size // factor], [size // factor, factor]
        )
    return g.op("reshape", x, shape=shape if len(shape) <= 6 else [x.size])


@recipe(6)
def transpose(g):
    x = g.operand(ranks=range(2, 7))
    return g.op("transpose", x, axes=g.random.sample(range(x.rank), x.rank))


@recipe(2)
def spread(g):
    x = g.operand(ranks=range(6))
    if g.chance(0.5):
        return g.op("repeat", x, repeats=[g.one_of(1, 1, 2, 3) for _ in x.shape])
    shape = [g.extent()] * g.between(0, 1) + [g.extent() if e == 1 else e for e in x.shape]
    return g.op("broadcast_to", x, shape=shape)


@recipe(5)
def slice_(g):
    x, ranges = g.operand(ranks=_SOME), []
    for extent in x.shape:
        low = g.between(0, extent // 2)
        part = range(low, g.between(min(low + 1, extent), extent))[:: g.one_of(1, 1, 2, 3, -1, -2)]
        ranges.append(range(extent) if g.chance(0.5) else part)
    starts, steps = [r.start for r in ranges], [r.step for r in ranges]
    return g.op("slice", x, starts=starts, steps=steps, shape=[*map(len, ranges)])


@recipe(5)
def pad(g):
    x = g.operand(ranks=_SOME)
    pads = [g.one_of(0, 0, 0, 0, 1, 1, 2, 5, -1 * (extent > 1)) for extent in x.shape * 2]
    return g.op("pad", x, pads=pads, value=g.one_of(0, 0, 1))


@recipe(7)
def concat(g):
    x = g.operand(ranks=_SOME)
    axis = 1 if x.rank > 2 and g.chance(0.5) else g.between(0, x.rank - 1)

    def rest(value):
        return value.dtype, value.rank, value.shape[:axis], value.shape[axis + 1 :]

    parts, others = [x], [value for value in g.pool if rest(value) == rest(x)]
    for _ in range(g.one_of(0, 1, 1, 1, 2, 4)):
        shape = [g.extent() if number == axis else e for number, e in enumerate(x.shape)]
        part = g.one_of(*others) if g.chance(0.5) else g.fresh(shape, x.dtype, 0.2)
        parts.append(g.op("maximum", part, np.zeros((), x.dtype)) if g.chance(0.4) else part)
    return g.op("concat", *g.random.sample(parts, len(parts)), axis=axis)


@recipe(6)
def reduction(g):
    x = g.operand(NUMBERS)
    name = g.one_of("sum", "sum", "mean", "max", "min", *["prod"] * (x.dtype not in FLOATS))
    rounds = name not in ("max", "min")
    return g.op(name, x, axes=_axes(g, x), keepdims=g.chance(0.5), rounds=rounds)


@recipe(2)
def search(g):
    if g.chance(0.3):
        x = g.operand(NUMBERS, [2], exact=True)
        k = g.between(0, x.shape[1])
        return g.one_of(*g.results("top_k", x, k=k, largest=g.chance(0.5)))
    x = g.operand(NUMBERS, _SOME, exact=True)
    flags = {"keepdims": g.chance(0.5), "last": g.chance(0.5)}
    return g.op(g.one_of("argmax", "argmin"), x, axis=_axis(g, x), **flags)


@recipe(1)
def thresholds(g):
    x = g.operand(NUMBERS, exact=True)
    rows = [g.one_of(1, extent) for extent in x.shape[g.between(0, x.rank) :]]
    limits = np.sort(g.data([*rows, g.one_of(1, 3, 16, 37)], x.dtype))
    return g.op("count_reached", x, g.leaf(limits, 0.8))


@recipe(1)
def trees(g):
    x, nodes = g.operand(["float32"], [2], exact=True), g.between(2, 40)
    parts, count, leaves = g.between(1, 2), g.one_of(1, 5, 16), g.between(1, 9)
    groups = parts * g.between(1, 3)

    def below(ends, *shape):
        return g.numbers.integers(0, np.maximum(ends, 1), shape, np.int32)

    links, limits = below([x.shape[1], nodes - 1], nodes, 2), g.data([nodes], x.dtype)
    ends = g.op("walk_trees", x, links, limits, below(nodes, groups, count), below(7, groups))
    values = g.data([leaves, g.extent()], "float32")
    options = {"parts": parts, "combine": g.one_of("add", "add", "min", "max"), "rounds": True}
    return g.op("combine_leaves", ends, below(leaves, nodes), values, **options)


@recipe(5)
def normalisation(g):
    x = g.operand(FLOATS, _SOME)
    name = g.one_of("softmax", "softmax", "log_softmax", "standardise", "batch_norm", "batch_norm")
    if name == "standardise":
        return g.op(name, x, axes=_axes(g, x), epsilon=0.1, rounds=True)
    if name != "batch_norm":
        return g.op(name, x, axis=_axis(g, x), rounds=True)
    axis = 1 if x.rank > 1 and g.chance(0.7) else _axis(g, x)
    *statistics, spread = g.data([4, x.shape[axis]], x.dtype)
    operands = [g.leaf(array, 0.95) for array in (*statistics, abs(spread) + 0.5)]
    return g.op(name, x, *operands, axis=axis, rounds=True)


def image(g, dtypes, ranks=(3, 4, 5), exact=False):
    rank = 4 if g.chance(0.75) else g.one_of(*ranks)
    pixels = [g.between(1, {3: 40, 4: 16, 5: 6}[rank]) for _ in range(rank - 2)]
    return g.operand(dtypes, ranks, exact, [g.one_of(1, 1, 1, 2, 3), g.extent(), *pixels])


def window(g, x):
    """A kernel's extents, and the attributes of its walk."""
    rank = x.rank - 2
    if g.chance(0.45):
        size = g.one_of(1, 3, 3, 3)
        strides = [g.one_of(1, 1, 1, 2)] * rank
        return [size] * rank, {"pads": [size // 2] * 2 * rank, "strides": strides}
    walk = {
        "strides": [g.one_of(1, 1, 1, 2, 3) for _ in range(rank)],
        "dilations": [g.one_of(1, 1, 1, 1, 2, 3) for _ in range(rank)],
        "pads": g.one_of(
            "same_upper", "same_lower", [], *[[g.between(0, 3) for _ in range(2 * rank)]] * 3
        ),
    }
    return [g.one_of(1, 2, 3, 3, 4, 5) for _ in range(rank)], walk


def conv_shape(g, x):
    """A weight's shape, and the convolution's attributes."""
    (kernel, walk), channels = window(g, x), x.shape[1]
    divisors = [count for count in range(1, channels + 1) if channels % count == 0] or [1]
    groups = g.one_of(1, 1, 1, divisors[-1], g.one_of(*divisors))
    outputs = g.extent() if groups == 1 else groups * g.one_of(1, 1, 1, 2, 4, 5, 8, 20)
    return [outputs, channels // groups, *kernel], walk | {"groups": groups}


def _weights(g, shape, dtype, depth):
    array = g.data(shape, dtype)
    if dtype in FLOATS:
        array /= math.sqrt(depth or 1)
    if g.chance(0.2):
        array *= g.numbers.random(shape) < g.one_of(0, 0.03, 0.1, 0.3)
    return g.leaf(array, 0.85)


def _wider(g, x):
    return {"out_dtype": "int32"} if x.dtype in INTEGERS and g.chance(0.6) else {}


@recipe(14)
def conv(g):
    x = image(g, NUMBERS)
    shape, attributes = conv_shape(g, x)
    weight = _weights(g, shape, x.dtype, math.prod(shape[1:]))
    attributes |= _wider(g, x) | {"pad_value": int(g.chance(0.1))}
    return g.op("conv", x, weight, rounds=True, **attributes)


@recipe(4)
def channels_last(g):
    """A layer as TFLite spells it: perhaps padded apart, and between two transposes."""
    x = g.operand(NUMBERS, [4], shape=[1, g.between(1, 12), g.between(1, 12), g.extent()])
    if g.chance(0.5):
        pads = [g.one_of(0, 1, 2) if axis % 4 in (1, 2) else g.chance(0.05) for axis in range(8)]
        x = g.op("pad", x, pads=[*map(int, pads)], value=int(g.chance(0.1)))
    x = g.op("transpose", x, axes=[0, 3, 1, 2])
    shape, attributes = conv_shape(g, x)
    weight = _weights(g, shape, x.dtype, math.prod(shape[1:]))
    return g.op("transpose", g.op("conv", x, weight, rounds=True, **attributes), axes=[0, 2, 3, 1])


@recipe(2)
def patches(g):
    x = g.op("transpose", first := image(g, NUMBERS), axes=[0, *range(2, first.rank), 1])
    kernel, walk = window(g, first)
    columns = g.op("patches", x, kernel=kernel, **walk)
    if g.chance(0.3):
        return columns
    depth = columns.shape[-1]
    return g.op("matmul", columns, _weights(g, [depth, g.extent()], x.dtype, depth), rounds=True)


@recipe(2)
def winograd(g):
    x = image(g, ["float32"], [4])
    weight = _weights(g, [g.extent(), x.shape[1], 3, 3], "float32", 9 * x.shape[1])
    weight = g.op("winograd_weight", weight, tile=g.one_of(2, 4), rounds=True)
    pads = g.one_of([1] * 4, [g.between(0, 3) for _ in range(4)])
    return g.op("winograd_conv", x, weight, pads=pads, rounds=True)


@recipe(1)
def winograd_1d(g):
    x, size = image(g, ["float32"], [3]), g.one_of(6, 8)
    kernel, channels = g.between(2, size - 1), x.shape[1]
    taps = _weights(g, [kernel, channels, g.extent()], "float32", kernel * channels)
    weight = g.op("winograd_weight_1d", taps, size=size, rounds=True)
    gains = g.leaf(np.ones(channels, "float32"), 1)
    dilation = g.one_of(1, 1, 2, 3)
    pads = g.one_of("same_upper", [g.between(0, kernel * dilation) for _ in range(2)])
    walk = {"dilations": [dilation], "pads": pads}
    return g.op("winograd_conv_1d", x, weight, taps, gains, rounds=True, **walk)


@recipe(7)
def pool(g):
    name = g.one_of("max_pool", "max_pool", "avg_pool", "avg_pool", "argmax_pool")
    x = image(g, NUMBERS, exact=name == "argmax_pool")
    kernel, walk = window(g, x)
    if name == "avg_pool":
        walk |= {"count_include_pad": g.chance(0.5), "rounds": True}
    return g.op(name, x, kernel=kernel, ceil_mode=g.chance(0.3), **walk)


@recipe(9)
def product(g):
    x = g.operand(NUMBERS, range(2, 7))
    depth, options = x.shape[-1], {"rounds": True, **_wider(g, x)}
    if g.chance(0.35):
        return g.op("dense", x, _weights(g, [g.extent(), depth], x.dtype, depth), **options)
    if g.chance(0.25):
        turned = g.op("transpose", x, axes=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return g.op("matmul", *g.random.sample([x, turned], 2), **options)
    batch = [g.one_of(1, e, e) for e in x.shape[g.between(0, x.rank - 2) : -2]]
    if g.chance(0.3):
        rows = g.fresh([*batch, g.extent(), x.shape[-2]], x.dtype)
        return g.op("matmul", rows, x, **options)
    return g.op("matmul", x, _weights(g, [*batch, depth, g.extent()], x.dtype, depth), **options)


@recipe(3)
def packed(g):
    x, bits = g.operand(["float32"], _SOME, exact=True), g.one_of(2, 2, 4, 4, 8)
    block, units = g.one_of(3, 8, 16, 32, 40, 64), g.one_of(g.extent(), g.extent(), 259)
    blocks = units, -(-x.shape[-1] // block)
    codes = g.leaf(g.numbers.integers(0, 256, (*blocks, -(-block * bits // 8)), np.uint8), 0.9)
    scales = g.leaf(g.data(blocks, "float32") / 2**bits, 0.9)
    zeros = g.leaf(g.numbers.integers(0, 2**bits, g.one_of(blocks, ()), np.uint8), 0.9)
    if g.chance(0.4):
        levels = g.data([16], "float32").tolist() if bits == 4 and g.chance(0.3) else []
        sizes = {"bits": bits, "block": block, "levels": levels}
        return g.op("packed_dense", x, codes, scales, zeros, rounds=True, **sizes)
    if not np.isfinite(g.arrays[x]).all():
        raise UnsuitableError
    rounded = g.results("round_blocks", x, bits=bits, block=block, zero_point=g.one_of(1, 8))
    return g.op("rounded_dense", *rounded, codes, scales, *[zeros][: g.between(0, 1)], rounds=True)


@recipe(3)
def attention(g):
    query = g.operand(["float32"], [4])
    batch, heads, queries, depth = query.shape
    shared = g.one_of(*(n for n in range(1, heads + 2) if heads % n == 0))
    keys = g.one_of(g.extent(), g.between(60, 140))
    key, value = (g.fresh([batch, shared, keys, n], "float32", 0.2) for n in (depth, g.extent()))
    others = {
        "spans": g.leaf(np.sort(g.numbers.integers(-3, keys + 4, (batch, queries, 2))), 0.2),
        "bias": g.fresh([g.one_of(1, n) for n in (batch, heads, queries, keys)], "float32"),
        "sinks": g.fresh([heads], "float32"),
    }
    given = [name for name in others if g.chance(0.7 if name == "spans" else 0.3)]
    options = {"scale": 0.3, "softcap": g.one_of(0.0, 2.0), "given": given}
    return g.op("attention", query, key, value, *map(others.get, given), rounds=True, **options)


@recipe(4)
def gather(g):
    x = g.operand(ranks=range(1, 5))
    axis, kind = g.between(0, x.rank - 1), g.one_of("take", "take", "along", "coordinates")
    if kind == "take":
        return g.op("gather", x, _positions(g, g.shape(g.between(0, 2)), x.shape[axis]), axis=axis)
    if kind == "along":
        shape = [g.extent() if number == axis else e for number, e in enumerate(x.shape)]
        return g.op("gather_elements", x, _positions(g, shape, x.shape[axis]), axis=axis)
    return g.op("gather_nd", x, _positions(g, [g.extent(), axis + 1], min(x.shape[: axis + 1])))


@recipe(2)
def scatter(g):
    x = g.operand(NUMBERS, range(1, 5))
    axis, combine = g.between(0, x.rank - 1), g.one_of("set", "add", "min", "max")
    options = {"combine": combine, "rounds": combine == "add"}
    if g.chance(0.5):
        indices = _positions(g, [g.between(0, 5), axis + 1], min(x.shape[: axis + 1]))
        updates = g.fresh([indices.shape[0], *x.shape[axis + 1 :]], x.dtype)
        return g.op("scatter_nd", x, indices, updates, **options)
    updates = g.one_of(x, g.fresh([g.between(min(e, 1), e) for e in x.shape], x.dtype))
    indices = _positions(g, updates.shape, x.shape[axis])
    return g.op("scatter_elements", x, indices, updates, axis=axis, **options)


@recipe(2)
def cumulative(g):
    x = g.operand(NUMBERS, _SOME)
    combine = g.one_of("add", "add", "log_add_exp" if x.dtype in FLOATS else "mul")
    return g.op("cumulative", x, axis=_axis(g, x), combine=combine, rounds=True)


@recipe(1)
def recurrent(g):
    x = g.operand(["float32"], [3])
    name, gates = g.one_of(("rnn", 1), ("gru", 3), ("lstm", 4))
    units = g.one_of(1, 3, 8, 9)
    projected = g.op("matmul", x, g.fresh([x.shape[2], gates * units], x.dtype), rounds=True)
    states = [g.fresh([x.shape[1], units], x.dtype) for _ in range(1 + (name == "lstm"))]
    weight = _weights(g, [units, gates * units], x.dtype, 4 * units)
    names = ["sigmoid", "tanh", "tanh"][: max(gates - 1, 1)]
    options = {"activations": [(name, 0.0, 0.0) for name in names], "rounds": True}
    return g.one_of(*g.results(name, projected, weight, *states, **options))


@recipe(1)
def resample(g):
    x = g.operand(FLOATS, _SOME)
    axis, shape = _axis(g, x), [g.extent(), g.one_of(1, 2, 4, 6)]
    positions = _positions(g, shape, x.shape[axis] + 2)
    return g.op("resample", x, positions, g.fresh(shape, x.dtype), axis=axis, rounds=True)


@recipe(2)
def rare(g):
    name = g.one_of("bitpack", "arange", "determinant", "sample", "roi_align", "linear_recurrence")
    if name == "bitpack":
        x = g.operand(INTEGERS, range(1, 5))
        axes = {"pack_axis": _axis(g, x), "bit_axis": g.between(0, x.rank)}
        return g.op(name, x, bits=g.between(1, 3), pack_type=g.one_of("uint8", "uint32"), **axes)
    if name == "arange":
        return g.op(name, count=g.extent(), dtype=g.dtype(NUMBERS))
    if name == "determinant":
        size = g.between(1, 4)
        matrices = g.data([g.extent(), size, size], "float32") + 3 * np.eye(size, dtype="float32")
        return g.op(name, g.input(matrices), rounds=True)
    if name == "linear_recurrence":
        x = g.operand(["float32"], [3])
        steps = [x.shape[0], g.between(1, 3)]
        rest = [g.fresh([*steps, x.shape[axis]], x.dtype) for axis in (1, 2, 1)]
        return g.op(name, x, *rest, *[g.fresh(steps, x.dtype)] * g.chance(0.5), rounds=True)
    x = image(g, ["float32"], [4])
    if name == "sample":
        shape = [x.shape[0], g.extent(), g.between(1, 2)]
        pairs = [(_positions(g, shape, e + 2), g.fresh(shape, x.dtype)) for e in x.shape[2:]]
        return g.op(name, x, *(table for pair in pairs for table in pair), rounds=True)
    regions = g.leaf(np.float32(g.numbers.integers(0, 40, (3, 4)) / 4))
    images = g.leaf(g.numbers.integers(0, max(x.shape[0], 1), 3))
    options = {"size": [2, 2], "samples": g.between(0, 2), "mode": g.one_of("avg", "max")}
    return g.op(name, x, regions, images, rounds=True, **options)


def _layer(g, x, make_weight):
    """A convolution or a dense layer whose sums are exact, since all its scales are powers of 2."""
    if x.rank == 2:
        return g.op("dense", x, make_weight([g.extent(), x.shape[1]]))
    shape, attributes = conv_shape(g, x)
    return g.op("conv", x, make_weight(shape), **attributes)


def _layer_input(g):
    if g.pool or g.chance(0.3):
        return g.operand(["float32"], [2, 4], exact=True)
    return image(g, ["float32"], [4], exact=True)


@recipe(6)
def quantised(g):
    def rounded(x, scale):
        dtype = g.one_of("int8", "uint8")
        zero = np.array(g.one_of(0, 3, 100) if dtype == "uint8" else g.one_of(0, -128, 5), dtype)
        return g.op(
            "dequantise", g.op("quantise", x, np.float32(scale), zero), np.float32(scale), zero
        )

    def weight(shape):
        each = [shape[0], *[1] * (len(shape) - 1)] if g.chance(0.5) else []
        scales = np.float32(2.0 ** g.numbers.integers(-8, -6, each))
        return g.op("dequantise", g.data(shape, "int8"), scales, np.int8(g.one_of(0, 0, 0, 2)))

    x = _layer(g, rounded(_layer_input(g), 2**-5), weight)
    return rounded(g.op("relu", x) if g.chance(0.4) else x, g.one_of(2**-4, 2**-2))


@recipe(1)
def rescale(g):
    x = g.operand(["int32"])
    shape = x.shape[-1:] if g.chance(0.5) else ()
    multiplier, shift = (
        g.leaf(g.numbers.integers(*ends, shape, np.int32), 0.8)
        for ends in [(2**30, 2**31), (0, 32)]
    )
    return g.op("rescale", x, multiplier, shift, twice=g.chance(0.7))


@recipe(3)
def low_bit(g):
    def rounded(x):
        if g.chance(0.4):
            truth = g.op("greater_equal", x, np.float32(0))
            return g.op("where", truth, np.float32(1), np.float32(-1))
        low, high = np.float32(g.one_of((0, 1), (0, 3), (-1, 1), (-2, 1)))
        return g.op("round", g.op("clip", x, low, high))

    def weight(shape):
        return np.float32(g.numbers.choice(g.one_of([-1, 1], [0, 1], [-1, 0, 1]), shape) / 2)

    shape = [1, g.one_of(32, 64, 70), *[g.between(1, 6)] * g.one_of(0, 2, 2)]
    x = g.operand(["float32"], [2, 4], exact=True, shape=shape)
    if np.isnan(g.arrays[x]).any():
        raise UnsuitableError  # Neither codes nor a sparse layer's skipped zeros pass NaN on.
    return rounded(_layer(g, rounded(x), weight))


@recipe(2)
def bit_serial(g):
    depth, bits = g.one_of(1, 7, 32, 33, 64, 130), g.between(1, 3)
    options = {"weight_bits": g.between(1, 2), "unipolar": g.chance(0.5)}
    options["out_dtype"] = g.one_of(*SIGNED[1:3])
    if g.chance(0.4):
        x = g.operand(INTEGERS, [2], shape=[g.extent(), depth])
        weight = g.fresh([g.extent(), x.shape[1]], "int16", 0.8)
        return g.op("bitserial_dense", x, weight, data_bits=bits, **options)
    x = g.operand(INTEGERS, [4], shape=[1, depth, g.between(1, 8), g.between(1, 8)])
    kernel, walk = window(g, x)
    walk.pop("dilations", None)
    weight = g.fresh([g.extent(), x.shape[1], *kernel], "int16", 0.8)
    return g.op("bitserial_conv2d", x, weight, activation_bits=bits, **walk, **options)
