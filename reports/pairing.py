"""Which tensor of one model stands for which of another: by their names, or else their values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..frontends.contents import Listed
from ..runtime.feeds import Array
from ..samples.coding import Coding
from .layouts import arranged, orders
from .wiring import DEQUANTISERS, Wiring

# What one call may return of each model. Past that, layers are left out evenly.
_MOST_BYTES = 1 << 29
# Tensors are matched by this many of their elements, which must correlate this well.
_SKETCH, _LEAST_CORRELATION = 2048, 0.5


@dataclass(frozen=True)
class Pair:
    """`node` is the first model's. `order` and `codings` make the two tensors alike."""

    node: Listed
    first: str
    second: str
    order: tuple[int, ...] | None = None
    codings: tuple[Coding | None, Coding | None] = None, None

    def values(self, firsts: Mapping[str, Array], seconds: Mapping[str, Array]) -> list[Array]:
        first, second = firsts[self.first], seconds[self.second]
        first, second = (
            coding.real(array) if coding else array
            for coding, array in zip(self.codings, (first, second), strict=True)
        )
        moved = second if self.order is None else second.transpose(self.order)
        alike = arranged(moved, first.shape)
        return [first, moved if alike is None else alike]


def by_name(first: Wiring, second: Wiring) -> list[Pair]:
    """None, unless most layers of the smaller model have a tensor of one name in both."""
    shared = [name for name in first.names if second.has(name)]
    if not shared or 2 * len(shared) < min(len(first.layers), len(second.layers)):
        return []
    others, nodes = dict[str, str](), dict[str, Listed]()
    for name in shared:
        ours, theirs = _activated(name, first, second), _activated(name, second, first)
        others.setdefault(read := first.as_read(ours), second.as_read(theirs))
        nodes.setdefault(read, first.makers.get(ours) or first.makers[first.renamed[ours]])
    our_types, their_types = first.types([*others]), second.types([*others.values()])
    our_codings, their_codings = first.codings(our_types), second.codings(their_types)
    found = []
    for ours, theirs in others.items():
        if ours in our_types and theirs in their_types:
            (size, dtype), (other_size, other_dtype) = our_types[ours], their_types[theirs]
            codings = our_codings.get(ours), their_codings.get(theirs)
            is_ours_real = "float" in dtype or codings[0] is not None
            is_theirs_real = "float" in other_dtype or codings[1] is not None
            if size == other_size and is_ours_real == is_theirs_real:
                found.append(Pair(nodes[ours], ours, theirs, None, codings))
    return found[:: _stride([our_types[pair.first][0] for pair in found])]


def _activated(name: str, own: Wiring, other: Wiring) -> str:
    """Past its activation, if the other model has dropped that and quantises in its place."""
    after, read = own.clamped(name), other.as_read(name)
    if after is None or read == name or other.clamped(read):
        return name
    is_kept = after in other.makers and other.makers[after].op not in DEQUANTISERS
    return name if is_kept else after


def _stride(sizes: Sequence[int]) -> int:
    return max(1, math.ceil(4 * sum(sizes) / _MOST_BYTES))


@dataclass(frozen=True)
class _Sketch:
    """Some of a tensor's elements, at places that depend on its shape alone."""

    name: str
    order: tuple[int, ...]
    shape: tuple[int, ...]
    values: Array


def by_value(first: Wiring, second: Wiring) -> list[Pair]:
    """The pairs of tensors that correlate best on one sample, in the order of both models."""
    ours = [own[0] for own in _sketches(first)]
    theirs = _sketches(second)
    scores, choices = np.zeros((len(ours), len(theirs))), dict[tuple[int, int], _Sketch]()
    by_shape: dict[tuple[int, ...], list[tuple[int, _Sketch]]] = {}
    for column, sketches in enumerate(theirs):
        for sketch in sketches:
            by_shape.setdefault(sketch.shape, []).append((column, sketch))
    for row, own in enumerate(ours):
        for column, sketch in by_shape.get(own.shape, []):
            correlation = float(_unit(own.values) @ _unit(sketch.values))
            if correlation > max(_LEAST_CORRELATION, scores[row, column]):
                scores[row, column], choices[row, column] = correlation, sketch
    pairs = []
    for row, column in _aligned(scores):
        own, other = ours[row], choices[row, column]
        node = first.makers[own.name]
        codings = _coding(first, own, other), _coding(second, other, own)
        pairs.append(Pair(node, own.name, other.name, other.order, codings))
    return pairs


def _sketches(wiring: Wiring) -> list[list[_Sketch]]:
    """For each layer, one in each layout. Codes that the file explains are made real."""
    names = [wiring.as_read(name) for name in wiring.layers]
    types = {n: t for n, t in (wiring.types(names) if names else {}).items() if t[0] > 1}
    kept = list(types)[:: _stride([size for size, _ in types.values()])]
    found = []
    for name, array in (wiring.subject.giving(kept).run(wiring.feeds) if kept else {}).items():
        real, own = wiring.subject.real(name, array), []
        places = np.random.default_rng(0).integers(array.size, size=_SKETCH)
        for order in orders(array.ndim):
            moved = real.transpose(order).squeeze()
            values = moved[np.unravel_index(places, moved.shape)]
            own.append(_Sketch(name, order, moved.shape, values))
        found.append(own)
    return found


def _unit(values: Array) -> Array:
    centred = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    centred -= centred.mean()
    return np.asarray(centred / (np.linalg.norm(centred) or 1))


def _coding(wiring: Wiring, own: _Sketch, other: _Sketch) -> Coding | None:
    """Codes whose scale only a node knows get the one that fits the other model's values best."""
    if own.values.dtype.kind == "f" or other.values.dtype.kind != "f":
        return wiring.subject.codings.get(own.name)
    scale, offset = np.polyfit(own.values, np.nan_to_num(other.values.astype(np.float64)), 1)
    return Coding(float(scale), float(-offset / scale))


def _aligned(scores: Array) -> list[tuple[int, int]]:
    """The cells with the greatest sum of which no two share a row or a column, or cross."""
    best = np.zeros((scores.shape[0] + 1, scores.shape[1] + 1))
    for row, own in enumerate(scores):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + own))
    (row, column), cells = scores.shape, []
    while row and column:
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            cells.append((row, column))
    return cells[::-1]
