"""Which tensor of one model stands for which of another: by their names, or else their values."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..driver.api import module_for
from ..driver.sources import import_model, output_types
from ..frontends.builder.recording import Recording
from ..frontends.contents import Listed
from ..locks import LOCK
from ..runtime.extents import is_open
from ..runtime.feeds import Array
from .recorded_layers import with_layers
from .sides import Coding, Side, arranged, orders

_QUANTISERS = {"QuantizeLinear", "QUANTIZE"}
_DEQUANTISERS = {"DequantizeLinear", "DEQUANTIZE"}
_ROUNDINGS = {"FakeQuantize", "Quant", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"}
# A quantiser's range can do the work of these.
_CLAMPS = {"Relu", "Clip"}
_CODES = {"int8", "uint8", "int16", "uint16"}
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


class Wiring:
    """A model's layers, which are the nodes that depend on its inputs, in the order of running."""

    def __init__(self, side: Side, feeds: Mapping[str, Array]) -> None:
        assert side.source is not None
        source, nodes = side.source, list(side.source.contents().nodes)
        if isinstance(source, Recording):
            source, nodes = with_layers(source)
        self.side, self.feeds = replace(side, source=source), feeds
        self.readers: dict[str, list[Listed]] = {}
        for node in nodes:
            for name in node.reads:
                self.readers.setdefault(name, []).append(node)
        needed, varying = _needed(nodes, side.source.output_names), set(feeds)
        self.nodes, self.makers = list[Listed](), dict[str, Listed]()
        for node in needed:
            if not varying.isdisjoint(node.reads):
                varying.update(node.writes)
                self.nodes.append(node)
                self.makers |= dict.fromkeys(filter(self._is_tensor, node.writes), node)

    def _is_tensor(self, name: str) -> bool:
        """Rather than a tuple or a sequence."""
        ops = [node.op for node in self.readers.get(name, [])]
        return not any(
            "getitem" in op or ("Sequence" in op and op != "SplitToSequence") for op in ops
        )

    @property
    def layers(self) -> list[str]:
        """The results of the nodes that do more than round."""
        rounding = _QUANTISERS | _DEQUANTISERS | _ROUNDINGS
        return [name for name, node in self.makers.items() if node.op not in rounding]

    def as_read(self, name: str) -> str:
        """The tensor that the next layer gets: this one, past any quantiser and dequantiser."""
        found, is_codes = name, False
        while readers := self.readers.get(name):
            passing = _QUANTISERS | _DEQUANTISERS | _ROUNDINGS | ({"Clip"} if is_codes else set())
            if not all(r.op in passing and r.reads[0] == name and r.writes for r in readers):
                break
            name, op = readers[0].writes[0], readers[0].op
            is_codes = op in _QUANTISERS or op == "Clip"
            found = found if is_codes or name not in self.makers else name
        return found

    def clamped(self, name: str) -> str | None:
        """The result of the activation, if that is all that reads this tensor."""
        readers = self.readers.get(name, [])
        is_clamp = len(readers) == 1 and readers[0].op in _CLAMPS
        return readers[0].writes[0] if is_clamp and readers[0].writes[0] in self.makers else None

    def named(self, node: Listed, compared: Collection[str]) -> tuple[str, str]:
        """Its name and op. An activation goes by the layer before it, if that is not compared."""
        maker = self.makers.get(node.reads[0]) if node.op in _CLAMPS else None
        if maker is None or node.reads[0] in compared or not self.clamped(node.reads[0]):
            return node.name, node.op
        if maker.op in _DEQUANTISERS | _ROUNDINGS:
            return node.name, node.op
        return maker.name, f"{maker.op}+{node.op}"

    def largest_before(self, errors: Mapping[str, float]) -> dict[str, float]:
        """For each tensor, the largest of these errors among those that it is computed from."""
        before, through = dict[str, float](), dict[str, float]()
        for node in self.nodes:
            largest = max(through.get(name, 0.0) for name in node.reads)
            for name in node.writes:
                before[name], through[name] = largest, max(largest, errors.get(name, 0.0))
        return before

    def types(self, names: Sequence[str]) -> dict[str, tuple[int, str]]:
        """The number of elements and the type of each that holds numbers, or codes for them."""
        with LOCK:
            imported = import_model(self.side.source, outputs=list(dict.fromkeys(names)))
            types = output_types(module_for(imported, self.feeds)[0])
        return {
            name: (0 if is_open(*shape) else math.prod(map(int, shape)), dtype)
            for name, (shape, dtype) in zip(imported.output_names, types, strict=True)
            if "float" in dtype or dtype in _CODES
        }


def _needed(nodes: Sequence[Listed], outputs: Sequence[str]) -> list[Listed]:
    """Those that the outputs depend on, each after those that it reads."""
    makers = {name: node for node in nodes for name in node.writes}
    # A format may name its outputs apart from its tensors.
    last = [makers[name] for name in outputs] if makers.keys() >= set(outputs) else makers.values()
    pending, seen, ordered = [(node, False) for node in reversed([*last])], set(), []
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(makers[name], False) for name in reversed(node.reads) if name in makers]
    return ordered


def by_name(first: Wiring, second: Wiring) -> list[Pair]:
    """None, unless most layers of the smaller model have a tensor of one name in both."""
    shared = [name for name in first.makers if name in second.makers]
    if not shared or 2 * len(shared) < min(len(first.layers), len(second.layers)):
        return []
    pairs: dict[tuple[str, str], Listed] = {}
    for name in shared:
        ours, theirs = _as_read(name, first, second), _as_read(name, second, first)
        pairs.setdefault((first.as_read(ours), second.as_read(theirs)), first.makers[ours])
    our_types, their_types = first.types([a for a, _ in pairs]), second.types([b for _, b in pairs])
    found = []
    for (ours, theirs), node in pairs.items():
        if ours in our_types and theirs in their_types:
            (size, dtype), (other_size, other_dtype) = our_types[ours], their_types[theirs]
            codings = first.side.codings.get(ours), second.side.codings.get(theirs)
            is_real = all(
                "float" in t or c for t, c in zip((dtype, other_dtype), codings, strict=True)
            )
            if size == other_size != 1 and (is_real or dtype == other_dtype):
                found.append(Pair(node, ours, theirs, None, codings))
    return found[:: _stride([our_types[pair.first][0] for pair in found])]


def _as_read(name: str, own: Wiring, other: Wiring) -> str:
    """Past its activation, if the other model has dropped that and quantises in its place."""
    after, read = own.clamped(name), other.as_read(name)
    is_dropped = read != name and after not in other.makers and not other.clamped(read)
    return after if after and is_dropped else name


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
    for name, array in (wiring.side.giving(kept).run(wiring.feeds) if kept else {}).items():
        real, own = wiring.side.real(name, array), []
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
        return wiring.side.codings.get(own.name)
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
