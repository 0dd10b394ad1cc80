"""A box of points, and indices and loads over it.

Each axis has an array dimension, counted from the right. A value has extent 1 along the dimensions
that it does not depend on. A reduction's axes go on the left, so outer values broadcast unchanged.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..dialects.index import Index, Var
from .primitives import Array

_SPARSEST_PADDING = 8  # Pad a region only if it is at most this many times the points read.


class Span(NamedTuple):
    """The values that an axis takes in one box, along the `place`-th dimension from the right."""

    start: int
    length: int
    place: int

    @property
    def slice(self) -> slice:
        return slice(self.start, self.start + self.length)

    def values(self) -> Array:
        steps = np.arange(self.start, self.start + self.length, dtype=np.int64)
        return steps.reshape(-1, *[1] * self.place) if self.length > 1 else steps.reshape(())


Bindings = Mapping[Any, Span | Array]


def boxes(
    axes: Sequence[Var], limit: int, first_place: int = 0, ranges: Mapping[Var, range] | None = None
) -> Iterator[dict[Var, Span]]:
    """Cover the axes, or these `ranges` of them, in row-major order by at most `limit` points."""
    choices = []
    for place, axis in enumerate(reversed(axes), first_place):
        part = (ranges or {}).get(axis, range(axis.extent))
        step = max(min(limit, len(part)), 1)
        limit //= max(len(part), 1)
        choices.append([Span(start, min(step, part.stop - start), place) for start in part[::step]])
    for spans in itertools.product(*reversed(choices)):
        yield dict(zip(axes, spans, strict=True))


def is_strided(index: Index, bindings: Bindings) -> bool:
    return all(isinstance(bindings.get(atom), Span) for atom, _ in index.terms)


def strided(
    array: Array, indices: Sequence[Index], bindings: Bindings, fill: Array | None
) -> Array | None:
    """A view for a load whose indices are all strided; None if padding would cost too much."""
    terms = [[(_span(bindings[atom]), f) for atom, f in index.terms] for index in indices]
    firsts, lows, highs = [], [], []
    for index, parts in zip(indices, terms, strict=True):
        first = index.constant + sum(span.start * factor for span, factor in parts)
        reaches = [(span.length - 1) * factor for span, factor in parts]
        firsts.append(first)
        lows.append(first + sum(reach for reach in reaches if reach < 0))
        highs.append(first + sum(reach for reach in reaches if reach > 0) + 1)
    lengths = {span.place: span.length for parts in terms for span, _ in parts if span.length > 1}
    shape = [lengths.get(place, 1) for place in reversed(range(max(lengths, default=-1) + 1))]

    if min(lows, default=0) < 0 or any(map(int.__gt__, highs, array.shape)):
        assert fill is not None, "a load with no guard is out of range"
        if math.prod(map(int.__sub__, highs, lows)) > _SPARSEST_PADDING * math.prod(shape):
            return None
        array = _padded(array, lows, highs, fill)
        firsts = [first - low for first, low in zip(firsts, lows, strict=True)]

    strides = [0] * len(shape)
    for parts, stride in zip(terms, array.strides, strict=True):
        for span, factor in parts:
            if span.length > 1:
                strides[-1 - span.place] += factor * stride
    corner = array[tuple(slice(first, None) for first in firsts)]
    return as_strided(corner, shape, strides, writeable=False)


def _span(binding: Span | Array) -> Span:
    assert isinstance(binding, Span)
    return binding


def _padded(array: Array, lows: Sequence[int], highs: Sequence[int], fill: Array) -> Array:
    """The region from `lows` up to `highs`, with `fill` wherever it leaves the array."""
    region = np.full([high - low for low, high in zip(lows, highs, strict=True)], fill)
    source, target = [], []
    for low, high, extent in zip(lows, highs, array.shape, strict=True):
        start, stop = max(low, 0), min(high, extent)
        if start >= stop:
            return region
        source.append(slice(start, stop))
        target.append(slice(start - low, stop - low))
    region[tuple(target)] = array[tuple(source)]
    return region


def gathered(array: Array, positions: Sequence[Array], fill: Array | None) -> Array:
    """A load through arrays of indices."""
    if fill is None:
        return np.asarray(array[tuple(positions)])
    clipped, inside = [], np.asarray(True)
    for position, extent in zip(positions, array.shape, strict=True):
        clipped.append(np.clip(position, 0, extent - 1))
        if not (same := clipped[-1] == position).all():
            inside = inside & same
    return np.where(inside, array[tuple(clipped)], fill)
