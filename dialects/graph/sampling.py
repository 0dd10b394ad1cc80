"""Ops that read an image at other places than its own grid: resizing, warping and regions."""

import functools
import operator
from collections.abc import Callable, Sequence

from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, is_open, is_positive, product
from .. import te
from ..element import limits
from ..te import Expr, Index, Tensor
from .definition import define
from .indexed import clamped_index
from .pooling import pool_windows
from .reductions import normal_axis
from .window import counts, sources

# A region with more samples than this along one side of a bin is an error of the run.
_MOST_SAMPLES = 1024


@define
def repeat(data: Tensor, *, repeats: Sequence[Size]) -> Tensor:
    """Each element several times in a row, along each axis."""
    fits = len(repeats) == data.rank and all(count > 0 for count in repeats)
    require(fits, f"repeats must be {data.rank} positive whole numbers, not {tuple(repeats)}")
    return te.compute(
        [extent * count for extent, count in zip(data.shape, repeats, strict=True)],
        lambda *i: data[[j // count for j, count in zip(i, repeats, strict=True)]],
    )


@define
def resample(data: Tensor, positions: Tensor, weights: Tensor, *, axis: int) -> Tensor:
    """Weighted sums along one axis. Both tables are (outputs, taps); positions are clamped."""
    axis = normal_axis(axis, data.rank)
    fits = positions.rank == 2 and positions.shape == weights.shape
    require(fits, "the tables must be two matrices of one shape")
    outputs, taps = positions.shape
    demand(data.shape[axis] >= is_positive(outputs), "an empty tensor cannot be enlarged")

    def element(*i: Index) -> Expr:
        def term(tap: Index | int) -> Expr:
            source = clamped_index(positions[i[axis], tap], data.shape[axis])
            return data[*i[:axis], source, *i[axis + 1 :]] * weights[i[axis], tap]

        # The few taps of linear and cubic filters fuse better spelled out than as a reduction.
        if isinstance(taps, int) and 0 < taps <= 4:
            return functools.reduce(operator.add, map(term, range(taps)))
        return te.sum(taps, term)

    return te.compute([*data.shape[:axis], outputs, *data.shape[axis + 1 :]], element)


@define
def sample(data: Tensor, *tables: Tensor) -> Tensor:
    """(batch, channels, points) from (batch, channels, ...), by a separable filter at each point.

    Each spatial axis has two tables of (batch, points, taps): positions, then weights. A position
    outside the image reads 0.
    """
    batch, channels, *image = data.shape
    fits = (
        image and len(tables) == 2 * len(image) and all(t.shape == tables[0].shape for t in tables)
    )
    require(fits and tables[0].shape[0] == batch, "each spatial axis needs two tables of one shape")
    _, points, taps = tables[0].shape

    def element(n: Index, c: Index, p: Index) -> Expr:
        def term(*tap: Index) -> Expr:
            place = [
                clamped_index(te.minimum(positions[n, p, t], extent) + 1, extent + 2) - 1
                for positions, t, extent in zip(tables[::2], tap, image, strict=True)
            ]
            factors = [weights[n, p, t] for weights, t in zip(tables[1::2], tap, strict=True)]
            return data.padded([n, c, *place]) * functools.reduce(operator.mul, factors)

        return te.sum([taps] * len(image), term)

    return te.compute([batch, channels, points], element)


@define
def roi_align(
    data: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    size: Sequence[int],
    samples: int = 0,
    mode: str = "avg",
) -> Tensor:
    """Pool each region of an image into bins, from bilinear samples.

    `regions` are rows of top, left, height and width, and `images` says which each lies in. With
    `samples=0`, a bin takes about one for each pixel. "max" takes the greatest weighted corner.
    """
    fits = data.rank == 4 and images.rank == 1 and regions.shape == (images.size, 4)
    require(fits, "it needs images of four axes, and four numbers and an index for each region")
    require(mode in ("avg", "max"), f'the mode is {mode!r}, not "avg" or "max"')
    too_many = f"a bin takes 0 to {_MOST_SAMPLES} samples along a side, not {samples}"
    require(0 <= samples <= _MOST_SAMPLES, too_many)
    for extent in filter(is_open, data.shape[2:]):
        demand(extent > 0, "the images are empty")
    combiner = "add" if mode == "avg" else "max"

    def element(r: Index, c: Index, *cell: Index) -> Expr:
        n = te.as_index(images[r], data.shape[0])
        bins = [regions[r, 2 + axis] / size[axis] for axis in (0, 1)]
        grid = [
            te.const(samples, data.dtype) if samples else te.maximum(te.apply("ceil", b), 0)
            for b in bins
        ]

        def taps(axis: int, step: Index) -> list[tuple[Index, Expr]]:
            extent, within = data.shape[2 + axis], te.index_value(step, data.dtype) + 0.5
            at = regions[r, axis] + bins[axis] * cell[axis] + within * bins[axis] / grid[axis]
            inside = ((at >= -1) & (at <= extent)).astype(data.dtype)
            at = te.clip(at, 0, extent - 1)
            low, part = at.astype("int32"), at - te.apply("floor", at)
            pairs = (low, 1 - part), (low + 1, part)
            return [(clamped_index(place, extent), weight * inside) for place, weight in pairs]

        def point(down: Index, across: Index) -> Expr:
            corners = [
                data[n, c, y, x] * (u * v) for y, u in taps(0, down) for x, v in taps(1, across)
            ]
            return functools.reduce(functools.partial(te.apply, combiner), corners)

        if samples:
            total = te.reduce(combiner, [samples] * 2, point)
        else:
            rows, columns = (te.as_index(g.astype("int32"), _MOST_SAMPLES + 1) for g in grid)
            total = te.reduce(
                combiner,
                _MOST_SAMPLES,
                lambda down: te.reduce(
                    combiner, _MOST_SAMPLES, lambda across: point(down, across), bounds=(0, columns)
                ),
                bounds=(0, rows),
            )
        count = grid[0] * grid[1]
        return te.select(count > 0, total / count if mode == "avg" else total, 0)

    return te.compute([images.size, data.shape[1], *size], element)


@define
def roi_pool(data: Tensor, regions: Tensor, images: Tensor, *, size: Sequence[int]) -> Tensor:
    """The greatest pixel in each bin of each region, or 0 for a bin that lies outside the image.

    `regions` are as for `roi_align`, but are whole numbers, in float32.
    """
    fits = data.rank == 4 and images.rank == 1 and regions.shape == (images.size, 4)
    require(fits, "it needs images of four axes, and four numbers and an index for each region")

    def element(r: Index, c: Index, *cell: Index) -> Expr:
        n, spans = te.as_index(images[r], data.shape[0]), []
        for axis, extent in enumerate(data.shape[2:]):
            step = regions[r, 2 + axis] / size[axis]
            edges = te.apply("floor", step * cell[axis]), te.apply("ceil", step * (cell[axis] + 1))
            spans.append(
                [te.clip((x + regions[r, axis]).astype("int64"), 0, extent) for x in edges]
            )

        def along(axis: int, term: Callable[[Index], Expr]) -> Expr:
            extent = data.shape[2 + axis]
            low, high = (te.as_index(edge, extent + 1, checked=False) for edge in spans[axis])
            return te.max(extent, term, bounds=(low, high))

        greatest = along(0, lambda y: along(1, lambda x: data[n, c, y, x]))
        return te.select((spans[0][0] < spans[0][1]) & (spans[1][0] < spans[1][1]), greatest, 0)

    return te.compute([images.size, data.shape[1], *size], element)


@define
def argmax_pool(
    data: Tensor,
    *,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    ceil_mode: bool = False,
    column_major: bool = False,
) -> Tensor:
    """Where `max_pool` finds each result: the first of equals, as a position in the flat input."""
    image = data.shape[2:]
    geometry = pool_windows(data, kernel, strides, dilations, pads, ceil_mode)
    order = -1 if column_major else 1

    def element(n: Index, c: Index, *pixel: Index) -> Expr:
        def step(best: Sequence[Expr], *taps: Index) -> list[Expr]:
            place = sources(geometry, pixel, taps)
            value = data.padded([n, c, *place])
            is_first_nan = ~te.equal(value, value) & te.equal(best[0], best[0])
            better = (best[1] < 0) | (value > best[0]) | is_first_nan
            for index, extent in zip(place, image, strict=True):
                better &= (index >= 0) & (index < extent)
            plane = (n * data.shape[1] + c) * product(image)
            at = plane + te.ravel(place[::order], image[::order])
            return [te.select(better, value, best[0]), te.select(better, at, best[1])]

        return te.fold(kernel, [te.const(limits(data.dtype)[0], data.dtype), -1], step)[1]

    return te.compute([*data.shape[:2], *counts(geometry)], element)
