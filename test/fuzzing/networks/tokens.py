"""Blocks on tensors whose features are last: (batch, length, width), or for some any rank."""

import numpy as np
from chance import require

from .grids import Grid
from .layers import activation, dense, merged, unit

WIDTHS = (6, 8, 12, 16, 20, 24, 32, 32, 33, 40, 48, 64, 64, 96)


def projected(s, x):
    return s.settle(activation(s, dense(s, x, s.count(WIDTHS))))


def normalised(s, x):
    d, width = s.d, x.shape[-1]
    require(width >= 4)
    kind = d.one_of("one op", "one op", "spelled", "root mean square")
    if kind == "one op":
        y = d.op("LayerNormalization", x, s.gains(width), s.offsets(width), epsilon=1e-2)
        return s.settle(y)
    if kind == "spelled":
        x = d.op("Sub", x, d.op("ReduceMean", x, [-1]))
    squares = d.op("Pow", x, 2.0) if d.chance(0.5) else d.op("Mul", x, x)
    spread = d.op("Sqrt", d.op("Add", d.op("ReduceMean", squares, [-1]), 1e-2))
    return s.settle(d.op("Mul", d.op("Div", x, spread), s.gains(width)))


def feed_forward(s, x):
    d, hidden = s.d, s.count([*WIDTHS, 128, 130, 256, 272])
    y = dense(s, x, hidden)
    kind = d.weighted({"plain": 8 if s.steps else 2, "gelu": 1, "gated": 1})
    if kind == "gelu":
        if d.chance(0.5):
            curve = d.op("Erf", d.op("Div", y, 2**0.5))
        else:
            cubic = d.op("Add", y, d.op("Mul", d.op("Pow", y, 3.0), 0.044715))
            curve = d.op("Tanh", d.op("Mul", cubic, 0.79788456))
        y = d.op("Mul", d.op("Mul", y, d.op("Add", curve, 1.0)), 0.5)
    else:
        y = activation(s, y)
    if kind == "gated":
        y = d.op("Mul", y, dense(s, x, hidden))
    return merged(s, x, dense(s, s.settle(y), x.shape[-1]))


def attention(s, x):
    d = s.d
    heads, depth = d.one_of(1, 2, 2, 3, 4), d.one_of(4, 5, 8, 16, 20, 32)
    shared = d.one_of(heads, heads, heads, 1)
    if d.chance(0.5):
        sizes = [heads * depth, shared * depth, shared * depth]
        parts = d.results("Split", 3, s.settle(dense(s, x, sum(sizes))), sizes, axis=2)
    else:
        parts = [s.settle(dense(s, x, count * depth)) for count in (heads, shared, shared)]
    query, key, value = (
        d.op("Transpose", d.op("Reshape", part, [0, 0, -1, depth]), perm=[0, 2, 1, 3])
        for part in parts
    )
    if x.shape[1] is None and not d.depth and d.chance(0.4):
        lengths = [d.between(1, 70) + call for call in range(d.calls)]
        key, value = (_appended(d, each, lengths) for each in (key, value))
    scores = d.op("MatMul", query, d.op("Transpose", key, perm=[0, 1, 3, 2]))
    scale = depth**-0.5 / max(query.magnitude * key.magnitude, 0.5)
    scores = d.op("Mul", scores, scale) if d.chance(0.5) else d.op("Div", scores, 1 / scale)
    mixed = d.op("MatMul", s.settle(d.op("Softmax", _masked(d, scores), axis=-1)), value)
    joined = d.op("Reshape", d.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, heads * depth])
    return merged(s, x, dense(s, s.settle(joined), x.shape[-1]))


def _appended(d, new, lengths):
    """A decoder's past, which a stream would carry from each call to the next."""
    shapes = [(*shape[:2], n, shape[3]) for shape, n in zip(new.shapes, lengths, strict=True)]
    past = d.input(shapes)
    present = d.op("Concat", past, new, axis=2)
    d.output(present)
    d.carried.append((present.name, past.name))
    return present


def _masked(d, scores):
    kind = d.one_of("none", "padding", "causal")
    if kind == "padding":
        kept = [d.numbers.random((shape[0], 1, 1, shape[3])) < 0.7 for shape in scores.shapes]
        for each in kept:
            each[..., 0] = True
        return d.op("Add", scores, d.given([np.float32(~each * -1e4) for each in kept], None))
    if kind == "none" or None in scores.shape[2:]:
        return scores
    seen = np.tri(*scores.shape[2:], dtype=bool)
    if d.chance(0.5):
        return d.op("Where", seen, scores, -1e9)
    return d.op("Add", scores, np.float32(~seen * -1e9))


def convolved(s, x):
    """As in a Conformer."""
    d = s.d
    y = unit(s, d.op("Transpose", x, perm=[0, 2, 1]), x.shape[-1])
    return merged(s, x, d.op("Transpose", y, perm=[0, 2, 1]))


def recurrent(s, x):
    d, units = s.d, s.d.one_of(4, 8, 9, 16, 24)
    op, gates = d.one_of(("LSTM", 4), ("GRU", 3))
    require(max(shape[1] for shape in x.shapes) <= 12)
    inward = s.normal([gates * units, x.shape[-1]]) / max(x.magnitude, 0.1)
    weights = (np.float32(each[None]) for each in (inward, s.normal([gates * units, units]) / 2))
    states = d.op(op, d.op("Transpose", x, perm=[1, 0, 2]), *weights, hidden_size=units)
    return s.settle(d.op("Transpose", d.op("Squeeze", states, [1]), perm=[1, 0, 2]))


def mixed(s, x):
    """A layer across the tokens, as in MLP-Mixer."""
    d, length = s.d, x.shape[1]
    require(length)
    if d.chance(0.5):
        return merged(s, x, d.op("MatMul", s.weight(x, [length, length]), x))
    y = dense(s, d.op("Transpose", x, perm=[0, 2, 1]), length)
    return merged(s, x, d.op("Transpose", y, perm=[0, 2, 1]))


def positioned(s, x):
    require(None not in x.shape)
    table = s.offsets(x.size) * 2
    return s.settle(s.d.op("Add", x, s.stored(table).reshape(x.shape)))


def widened(s, x):
    y = s.d.op("Concat", *s.d.random.sample([x, projected(s, x)], 2), axis=-1)
    return s.settle(y)


def embedded(s, shapes):
    d, count = s.d, s.d.one_of(5, 50, 300)
    words = d.given([d.numbers.integers(0, count, shape[:-1]) for shape in shapes], Grid(1, count))
    table = np.rint(d.numbers.standard_normal((count, shapes[0][-1])) * 32) / 32
    return d.op("Gather", np.float32(table), words)


def classes(s, x):
    d = s.d
    scores = dense(s, x, d.one_of(1, 2, 10, 10, 37, 100))
    if scores.grid and d.chance(0.3):
        d.output(d.op("ArgMax", scores, axis=-1))
        d.demand_exact(scores)
    return d.op(d.one_of("Softmax", "LogSoftmax"), scores) if d.chance(0.4) else scores


def head(s, x):
    d = s.d
    if x.rank == 3 and d.chance(0.5):
        x = d.op("Gather", x, d.one_of(0, -1), axis=1)
    elif x.rank == 3 and d.chance(0.5):
        x = s.settle(d.op("ReduceMean", x, [1], keepdims=0))
    return classes(s, x)


# How often each is drawn: for rows with no length, and for sequences.
ROW_BLOCKS = {projected: 4, normalised: 2, feed_forward: 4, widened: 1}
BLOCKS = ROW_BLOCKS | {attention: 8, convolved: 1.5, recurrent: 1, mixed: 1.5, positioned: 1.5}
SHAPE_KEEPING = feed_forward, feed_forward, normalised
