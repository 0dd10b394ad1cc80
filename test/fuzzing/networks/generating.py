"""From a seed to a network. A change to any draw, here or in a block, changes what seeds give."""

from contextlib import suppress

from chance import UnsuitableError, require

from . import images, regions, styles, tokens
from .draft import Draft
from .layers import CHANNELS
from .network import Network, all_nodes

FEWEST_OPS, MOST_OPS = 10, 60
_IMAGE_STYLES = {styles.Floats: 5, styles.Bytes: 4, styles.FewBits: 2}
_TOKEN_STYLES = {
    styles.Floats: 4,
    styles.Bytes: 2,
    styles.FewBits: 1,
    styles.Packed: 5,
    styles.Dynamic: 0.7,
}


def generate(seed):
    d = Draft(seed)
    d.calls = d.weighted({1: 7, 2: 1, 3: 2})
    kind = d.weighted({"image": 12, "sound": 2, "volume": 0.5, "sequence": 5, "rows": 1})
    choices = _TOKEN_STYLES if kind in ("sequence", "rows") else _IMAGE_STYLES
    style = d.weighted(choices)(d)
    d.attempt(lambda: _grow(style, kind, choices))
    calls = [{each.name: each.arrays[call] for each in d.inputs} for call in range(d.calls)]
    return Network.of(d.model(), calls)


def _shapes(s, kind):
    """The first input's shape in each call. Any axis but the channels may vary."""
    d = s.d

    def extents(draw, chance_open):
        is_open = d.chance(chance_open)
        return [draw() for _ in range(d.calls)] if is_open else [draw()] * d.calls

    batch = extents(lambda: d.one_of(1, 1, 1, 1, 2, 3), 0.5)
    if kind in ("sequence", "rows"):
        width = [s.count(tokens.WIDTHS)] * d.calls
        length = extents(lambda: d.one_of(1, d.between(2, 12), d.between(2, 36)), 0.9)
        return [*zip(*[batch] * (kind == "sequence"), length, width, strict=True)]
    rank, longest = {"sound": (1, 90), "image": (2, d.one_of(9, 14, 24)), "volume": (3, 6)}[kind]
    channels = [d.one_of(3, s.count(CHANNELS), s.count(CHANNELS))] * d.calls
    pixels = [extents(lambda: d.between(longest // 4, longest), 0.8) for _ in range(rank)]
    return [*zip(batch, channels, *pixels, strict=True)]


def _grow(s, kind, choices):
    d = s.d
    family = tokens if kind in ("sequence", "rows") else images
    blocks = tokens.ROW_BLOCKS if kind == "rows" else family.BLOCKS
    # Half of a quantised network's ops are its quantisers.
    wanted = d.random.triangular(FEWEST_OPS, MOST_OPS, 45 if s.steps else FEWEST_OPS)
    chance_of_flow, shapes = d.one_of(0, 0, 0, 0, 0.3), _shapes(s, kind)

    def count():
        return len([*all_nodes(d.nodes)])

    def added(block, *operands):
        y = block(s, *operands)
        require(count() <= MOST_OPS and 0.02 < y.magnitude < 50)
        return y

    def step():
        if d.chance(chance_of_flow):
            return added(d.one_of(regions.branch, regions.loop), x, family.SHAPE_KEEPING)
        return added(d.weighted(blocks), x)

    x = tokens.embedded(s, shapes) if family is tokens and d.chance(0.2) else d.input(shapes)
    d.pool.append(x := s.settle(x))
    if d.chance(0.1):
        d.pool.append(s.settle(d.input(shapes)))
        x = d.op("Add", x, d.pool[-1])
    trunk = [x]
    with suppress(UnsuitableError):
        while count() < wanted:
            d.pool.append(x := d.attempt(step))
            trunk.append(x)
            if d.chance(0.07):  # A branch that ends here, as a detector's do.
                d.output(x)
                x = d.one_of(*trunk)
            if d.chance(0.04):  # As a network whose first or last layers stay in floats.
                s = d.weighted(choices)(d)
    ends = [x]
    if d.chance(0.3):
        with suppress(UnsuitableError):
            ends = [*ends[: d.between(0, 1)], d.attempt(lambda: added(family.head, x))]
    for each in ends + [each for each in d.pool if d.chance(0.04)]:
        d.output(each)
    require(Network.of(d.model(), []).op_count >= FEWEST_OPS)
