"""Blocks on images of one to three axes, with channels first. Each gives another such image."""

import itertools

import numpy as np
from chance import require
from onnx import helper

from . import peer, tokens
from .layers import CHANNELS, activation, batch_norm, conv, dense, merged, pool, unit

_END = 2**62


def plain(s, x):
    return unit(s, x, keeps_size=False)


def stack(s, x):
    """As in VGG, whose layers suit Winograd's algorithm."""
    for _ in range(s.d.between(1, 2)):
        x = unit(s, x, s.count(CHANNELS[8:]), size=3, groups=1)
    return x


def separable(s, x):
    channels = x.shape[1]
    x = unit(s, x, channels * s.d.one_of(1, 1, 1, 2), groups=channels, keeps_size=False)
    return unit(s, x, size=1, groups=1)


def residual(s, x):
    y = x
    for _ in range(s.d.between(0, 2)):
        y = unit(s, y)
    return merged(s, x, unit(s, y, x.shape[1], is_linear=True))


def projected(s, x):
    y = unit(s, x, keeps_size=False)
    shortcut = unit(s, x, y.shape[1], size=1, keeps_size=y.shapes[0][2:] == x.shapes[0][2:])
    require(shortcut.shapes == y.shapes)
    return merged(s, shortcut, y)


def inverted(s, x):
    """As in MobileNet."""
    d, wide = s.d, min(x.shape[1] * s.d.one_of(2, 3, 4, 6), s.d.one_of(96, 100, 128))
    y = unit(s, unit(s, x, wide, size=1, groups=1), wide, groups=wide, keeps_size=d.chance(0.6))
    if d.chance(0.2):
        y = excited(s, y)
    y = unit(s, y, x.shape[1] if d.chance(0.7) else None, size=1, groups=1, is_linear=True)
    return merged(s, x, y) if y.shapes == x.shapes else y


def excited(s, x):
    d = s.d
    squeezed = unit(s, s.settle(d.op("GlobalAveragePool", x)), size=1, groups=1)
    gate = d.op(d.one_of("Sigmoid", "HardSigmoid"), conv(s, squeezed, x.shape[1], size=1))
    return s.settle(d.op("Mul", x, s.settle(gate)))


def highlighted(s, x):
    """A gate for each pixel, from the mean and the greatest of its channels."""
    d = s.d
    both = _concatenated(s, [d.op(op, x, [1]) for op in ("ReduceMean", "ReduceMax")])
    return s.settle(d.op("Mul", x, d.op("Sigmoid", conv(s, both, 1))))


def tied(s, x):
    """A second layer with an earlier one's weights. It may even read the same tensor."""
    d = s.d
    layers = [node for node in d.nodes if node.op_type == "Conv"]
    require(layers)
    layer = d.one_of(*layers)
    data, *weights = (d.tensors[name] for name in layer.input)
    if data.shapes != x.shapes:
        require(d.chance(0.3))
        d.output(x)
    walk = {each.name: helper.get_attribute_value(each) for each in layer.attribute}
    y = d.op("Conv", x if data.shapes == x.shapes else data, *weights, **walk)
    return s.settle(activation(s, batch_norm(s, y) if d.chance(0.6) else y))


def _concatenated(s, parts, axis=1):
    whole = s.d.op("Concat", *parts, axis=axis)
    return s.settle(whole) if s.d.chance(0.7) else whole


def inception(s, x):
    d = s.d
    branches = [
        lambda: x,
        lambda: unit(s, x),
        lambda: unit(s, x),
        lambda: unit(s, unit(s, x, size=1)),
        lambda: unit(s, pool(s, x, keeps_size=True), size=1),
    ]
    return _concatenated(s, [d.one_of(*branches)() for _ in range(d.between(2, 4))])


def densely_connected(s, x):
    d, parts, growth = s.d, [x], s.d.one_of(3, 4, 8, 12, 16)
    is_nested = d.chance(0.5)
    for _ in range(d.between(2, 3)):
        parts.append(unit(s, activation(s, x) if d.chance(0.3) else x, growth))
        x = _concatenated(s, [x, parts[-1]] if is_nested else parts)
    return x


def pyramid(s, x):
    parts = [x]
    for _ in range(s.d.between(1, 3)):
        parts.append(pool(s, parts[-1], keeps_size=True))
    return _concatenated(s, parts)


def shuffled(s, x):
    """As in ShuffleNet and CSP networks: a part of the channels passes by."""
    d, channels = s.d, x.shape[1]
    require(channels > 1)
    first = d.one_of(channels // 2, d.between(1, channels - 1))
    kept, changed = d.results("Split", 2, x, [first, channels - first], axis=1)
    y = _concatenated(s, [kept, unit(s, changed, first)])
    if None in y.shape[2:] or d.chance(0.3):
        return y
    groups = d.op("Reshape", y, [0, 2, first, *y.shape[2:]])
    turned = d.op("Transpose", groups, perm=[0, 2, 1, *range(3, groups.rank)])
    return d.op("Reshape", turned, [0, *y.shape[1:]])


def enlarged(s, x):
    d, rank = s.d, x.rank - 2
    if rank == 2 and x.shape[1] % 4 == 0 and d.chance(0.3):
        return d.op("DepthToSpace", x, blocksize=2, mode=d.one_of("DCR", "CRD"))
    if rank < 3 and d.chance(0.5):
        mode, scales = d.one_of("nearest", "linear"), np.float32([1, 1, *[2] * rank])
        return s.settle(d.op("Resize", x, None, scales, mode=mode))
    size, pad, extra = d.one_of((2, 0, 0), (4, 1, 0), (3, 1, 1))
    weight = s.weight(x, [d.one_of(*CHANNELS[:14]), x.shape[1], *[size] * rank], 1)
    walk = {"strides": [2] * rank, "pads": [pad] * 2 * rank, "output_padding": [extra] * rank}
    return s.settle(activation(s, d.op("ConvTranspose", x, weight, **walk)))


def hourglass(s, x):
    """As in U-Net. Where an odd extent was halved, the result is cropped to fit."""
    d, rank = s.d, x.rank - 2
    walk = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank}
    y = enlarged(s, unit(s, d.op("MaxPool", x, **walk)))
    if [shape[2:] for shape in y.shapes] != [shape[2:] for shape in x.shapes]:
        ends = d.op("Shape", x, start=2) if None in x.shape[2:] else [*x.shape[2:]]
        y = d.op("Slice", y, [0] * rank, ends, [*range(2, x.rank)])
    return _concatenated(s, d.random.sample([x, y], 2))


def skip(s, x):
    """A link from any earlier tensor of these pixels."""
    d = s.d

    def pixels(tensor):
        return [(shape[0], *shape[2:]) for shape in tensor.shapes]

    earlier = [y for y in d.pool if y is not x and pixels(y) == pixels(x) and y.shape[1]]
    require(earlier)
    y = d.one_of(*earlier)
    return merged(s, x, y) if y.shapes == x.shapes else _concatenated(s, d.random.sample([x, y], 2))


def rearranged(s, x):
    d, axis = s.d, s.d.between(2, x.rank - 1)
    kind = d.one_of("crop", "flip", "pad", "join", "turn", "focus", "channels")
    if kind == "crop":
        return d.op("Slice", x, [d.between(0, 2)], [d.one_of(-1, _END)], [axis], [d.one_of(1, 2)])
    if kind == "flip":
        return d.op("Slice", x, [-1], [-_END], [axis], [-1])
    if kind == "channels":
        return d.op("Gather", x, d.numbers.integers(0, x.shape[1], d.one_of(*CHANNELS)), axis=1)
    if kind == "pad":
        return d.op("Pad", x, [d.between(0, 2) * (n % x.rank > 0) for n in range(2 * x.rank)])
    if kind == "join":
        return _concatenated(s, [x, unit(s, x, x.shape[1])], d.one_of(0, axis, axis))
    require(x.rank == 4)
    if kind == "turn":
        return d.op("Transpose", x, perm=[0, 1, 3, 2])
    return d.op("SpaceToDepth", x, blocksize=2)


def normalised(s, x):
    d, channels = s.d, x.shape[1]
    require(np.prod(x.least[2:]) >= 4)
    if d.chance(0.3):
        return s.settle(d.op("Softmax", x, axis=1))
    groups = d.one_of(*(count for count in (1, 2, 4, channels) if channels % count == 0))
    grouped = x if groups == channels else d.op("Reshape", x, [0, groups, -1])
    y = d.op("InstanceNormalization", grouped, s.gains(groups), s.offsets(groups), epsilon=1e-2)
    return s.settle(activation(s, y if grouped is x else d.op("Reshape", y, d.op("Shape", x))))


def channels_last(s, x):
    """As in ConvNeXt, or in a model that came from TensorFlow."""
    d = s.d
    y = d.op("Transpose", unit(s, x), perm=[0, *range(2, x.rank), 1])
    kind = d.one_of("dense", "dense", "bias", "pad", "windows")
    if kind == "dense":
        y = d.one_of(tokens.feed_forward, tokens.normalised, tokens.projected)(s, y)
    elif kind == "bias":
        y = s.settle(activation(s, d.op("Add", y, s.offsets(y.shape[-1]))))
    elif kind == "pad":
        y = d.op("Pad", y, [0, *[1] * (x.rank - 2), 0] * 2)
    else:
        y = s.settle(dense(s, _windows(d, y), d.one_of(*CHANNELS)))
    return unit(s, d.op("Transpose", y, perm=[0, x.rank - 1, *range(1, x.rank - 1)]))


def _windows(d, x):
    """FINN's Im2Col, with a definition in plain ONNX for onnxruntime."""
    require(x.rank == 4)
    nodes, parts = [], []

    def listed(*numbers):
        name = f"numbers{len(nodes)}"
        nodes.append(helper.make_node("Constant", [], [name], value_ints=numbers))
        return name

    for row, column in itertools.product(range(2), repeat=2):
        ranges = listed(row, column), listed(row - 1 or _END, column - 1 or _END), listed(1, 2)
        parts.append(f"part{len(parts)}")
        nodes.append(helper.make_node("Slice", ["x", *ranges], parts[-1:]))
    nodes.append(helper.make_node("Concat", parts, ["y"], axis=3))
    walk = {"kernel_size": [2, 2], "stride": [1, 1]}
    function = helper.make_function(peer.FINN, "Im2Col", ["x"], ["y"], nodes, peer.OPSETS, [*walk])
    d.functions[:] = [function]
    return d.op("Im2Col", x, domain=peer.FINN, **walk)


def attended(s, x):
    """The pixels as tokens, and back."""
    d = s.d
    flat = d.op("Transpose", d.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    mixed = d.op("Transpose", tokens.attention(s, flat), perm=[0, 2, 1])
    return d.op("Reshape", mixed, d.op("Shape", x))


def head(s, x):
    d = s.d
    if None in x.shape[1:] or d.chance(0.7):
        x = s.settle(d.op(d.one_of("GlobalAveragePool", "GlobalMaxPool"), x))
    return tokens.classes(s, d.op("Flatten", x))


# How often each is drawn.
BLOCKS = {
    plain: 8, stack: 5, separable: 4, residual: 5, projected: 2, inverted: 4, excited: 1,
    highlighted: 0.7, tied: 2, inception: 4, densely_connected: 2, pyramid: 0.7, shuffled: 2,
    pool: 4, enlarged: 1, hourglass: 2, skip: 4, rearranged: 3, normalised: 1, channels_last: 2.5,
    attended: 0.5, tokens.positioned: 0.5,
}  # fmt: skip
SHAPE_KEEPING = residual, residual, excited, lambda s, x: unit(s, x, x.shape[1])
