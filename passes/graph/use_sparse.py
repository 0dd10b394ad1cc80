"""use-sparse: layers with pruned constant weights skip their zeros, where that should be faster.

Sparse layers keep pixels innermost and dense ones channels, so a change between the two costs a
transposition. Layers are therefore chosen in runs. A depthwise convolution, or another cheap layer
with no zeros, joins a run as a sparse layer too where that saves more than it costs.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import graph, te
from ...dialects.array import Constant
from ...dialects.element import dtype_of, shape_of
from ...dialects.graph import Definition, GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import conv, matmul
from ...dialects.graph.rewriting import is_hidden
from ...dialects.graph.sparse import as_words, sparse_conv2d, sparse_dense, word_length
from ...dialects.plan import main_function
from ...dialects.scalar import WORD_PRODUCTS
from ...locks import cached_property
from ...runtime.sizes import hint
from ...schedules.analysis import cost
from ...schedules.analysis.integers import forms
from ...schedules.strategies import sparse
from ...schedules.strategy import Request
from ...targets import Target
from ...targets.intrinsics import words
from .codes import LAYERS, Codes, holds, is_plain_3x3, output_axes
from .graph_pass import GraphPass

# A run needs a layer with at least this share of zeros, so that a dense model stays as it is.
_PRUNED = 0.4
# Against Winograd's form, whose estimate is rougher, a sparse layer must gain this much.
_WINOGRAD_MARGIN = 1.15
_CODES = "uint8", "int8", "int16"
_BLOCK_HEIGHTS = (1, 2, 4, 8, 16)
# Blocks with fewer weights than this share are mostly chance, and not worth their zeros.
_LEAST_FILL = 0.6


@dataclass(eq=False)
class _Layer:
    """A layer that could be sparse, in blocks of `height` rows, and would save `gain` cycles."""

    op: GraphOp
    weight: Constant
    words: str
    height: int = 1
    gain: float = -math.inf

    @cached_property
    def is_pruned(self) -> bool:
        most = (1 - _PRUNED) * math.prod(self.weight.shape)
        counts = (int(np.count_nonzero(slab != 0)) for slab in self.weight.slabs())
        return all(count <= most for count in itertools.accumulate(counts))

    @property
    def matrix(self) -> NDArray[Any]:
        """A row for each output. With `words`, an element holds the weights of a few channels."""
        array = self.weight.array.T if self.op.DEFINITION is matmul else self.weight.array
        if self.words:
            array = np.moveaxis(as_words(np.moveaxis(array, 1, -1), self.words), -1, 1)
        return array.reshape(len(array), -1)


@dataclass(frozen=True)
class _End:
    """A writer or a reader of `size` elements. A layer wants pixels innermost if it is sparse."""

    size: int
    layer: _Layer | None = None
    wants_pixels: bool = False


@dataclass(eq=False)
class _Zone:
    """Tensors that hand their layout on to each other, and what writes and reads them."""

    writers: list[_End] = field(default_factory=list)
    readers: list[_End] = field(default_factory=list)

    @property
    def layers(self) -> list[_Layer]:
        return [end.layer for end in self.writers + self.readers if end.layer is not None]

    def cycles(self, chosen: set[_Layer]) -> float:
        """The zone takes one writer's layout, and every end that wants the other transposes."""

        def layout(end: _End) -> bool:
            return end.wants_pixels or end.layer in chosen

        moved = [
            sum(end.size for end in self.writers + self.readers if layout(end) != taken)
            for taken in set(map(layout, self.writers))
        ]
        return cost.TRANSPOSITION * max(moved, default=0)


def _as_layer(op: GraphOp, target: Target) -> _Layer | None:
    if op.DEFINITION not in LAYERS or is_hidden(op.DEFINITION):
        return None
    data, weight = graph.operands(op)
    known, result = weight.constant, dtype_of(op.results[0].type)
    if known is None or not known.is_loaded or not _size(op.results[0]) or not weight.size:
        return None
    if weight.rank != (4 if op.DEFINITION is conv else 2):
        return None
    if weight.dtype == result == "float32" and data.dtype in ("float32", *_CODES):
        return _Layer(op, known, "")
    if result == "int32" and {data.dtype, weight.dtype} <= {*_CODES}:
        return _Layer(op, known, _words(op, target))
    return None


def _words(op: GraphOp, target: Target) -> str:
    """The product of words that takes the most channels at once, if the target has any."""
    data, weight = graph.operands(op)
    channels, codes = weight.shape[0 if op.DEFINITION is matmul else 1], Codes.of(weight)
    for name in sorted(WORD_PRODUCTS, key=word_length, reverse=True):
        data_type, weight_type = WORD_PRODUCTS[name]
        fits = np.can_cast(data.dtype, data_type) and holds(weight_type, codes.low, codes.high)
        if fits and channels % word_length(name) == 0 and words.instruction(target, name):
            return name
    return ""


def _size(value: SSAValue) -> int:
    return math.prod(_typical_shape(value))


def _typical_shape(value: SSAValue) -> tuple[int, ...]:
    return tuple(map(hint, shape_of(value.type)))


def _sparse_form(layer: _Layer) -> tuple[Definition, dict[str, Any]]:
    """The op that replaces the layer's, and all its attributes."""
    op, attributes = layer.op, {**layer.op.attrs, "words": layer.words}
    if op.DEFINITION is not conv:
        return sparse_dense, attributes
    return sparse_conv2d, {**attributes, "kernel": layer.weight.shape[2:]}


def _dense_cycles(layer: _Layer, target: Target) -> float:
    """The better of the direct and Winograd's forms."""
    op, shape, result = layer.op, layer.weight.shape, layer.op.results[0]
    outputs = shape[output_axes(op)[0]]
    rows, depth = _size(result) // outputs, math.prod(shape) // outputs
    if dtype_of(result.type) == "int32":
        return cost.multiplying_layer(rows, outputs, depth, forms(target)[0], target)
    is_depthwise = op.DEFINITION is conv and shape[1] == 1
    options = [cost.dense_layer(rows, outputs, depth, is_depthwise, target)]
    if is_plain_3x3(op):
        estimate = cost.Conv3x3(_typical_shape(result), depth // 9, target)
        options += [estimate.in_floats(tile) / _WINOGRAD_MARGIN for tile in (2, 4)]
    return min(options)


def _estimate(layer: _Layer, target: Target) -> None:
    """Find the best height of blocks. A block stays within a group, which shares its inputs."""
    (definition, attributes), matrix = _sparse_form(layer), layer.matrix
    data = te.Tensor(shape_of(type_ := layer.op.operands[0].type), dtype_of(type_))
    occupied, before = matrix != 0, _dense_cycles(layer, target)
    entries = np.count_nonzero(occupied)
    for height in _BLOCK_HEIGHTS:
        if len(matrix) // attributes.get("groups", 1) % height:
            break
        occupied = occupied[::2] | occupied[1::2] if height > 1 else occupied
        count = max(int(np.count_nonzero(occupied)), 1)
        if height > 1 and count * height * _LEAST_FILL > entries:
            break
        shapes = [(count, height, 1), (count,), (len(occupied) + 1,)]
        arrays = map(te.Tensor, shapes, [matrix.dtype.name, "int32", "int32"])
        (result,) = definition.expand([data, *arrays], definition.bind(attributes))
        assert result.stage is not None
        if (strategy := sparse.match(result.stage, target)) is None:
            continue
        gain = before - strategy.cycles(Request.of(result.stage))
        if gain > layer.gain:
            layer.height, layer.gain = height, gain


def _zones(module: ModuleOp, layers: dict[GraphOp, _Layer]) -> list[_Zone]:
    """Any op but a contraction keeps its input's layout. Only elementwise ones like either."""
    zones: dict[SSAValue, _Zone] = {}

    def has_layout(value: SSAValue) -> bool:
        return sum(extent > 1 for extent in _typical_shape(value)) > 1

    def port(value: SSAValue) -> _End:
        """The caller's images have their pixels innermost, as a sparse convolution's do."""
        return _End(_size(value), wants_pixels=len(shape_of(value.type)) == 4)

    def merged(parts: Sequence[_Zone]) -> _Zone:
        first, *others = dict.fromkeys(parts or [_Zone()])
        for other in others:
            first.writers += other.writers
            first.readers += other.readers
            zones.update({value: first for value, zone in zones.items() if zone is other})
        return first

    block = main_function(module).body.block
    for value in filter(has_layout, block.args):
        zones[value] = _Zone([port(value)])
    for op in block.ops:
        inputs = [value for value in op.operands if value in zones]
        if not isinstance(op, GraphOp):
            for value in inputs:
                zones[value].readers.append(port(value))
            continue
        for value in () if op.DEFINITION in ew.ELEMENTWISE else inputs:
            zones[value].readers.append(_End(_size(value), layers.get(op)))
        for result in filter(has_layout, op.results):
            if op.DEFINITION in LAYERS:
                zones[result] = _Zone([_End(_size(result), layers.get(op))])
            else:
                zones[result] = merged([zones[value] for value in inputs])
    return list(dict.fromkeys(zones.values()))


def _choose(layers: Sequence[_Layer], zones: Sequence[_Zone]) -> set[_Layer]:
    """Start with all layers sparse, and turn one at a time for as long as that gains."""
    around: dict[_Layer, dict[_Zone, None]] = {layer: {} for layer in layers}
    for zone in zones:
        for layer in zone.layers:
            around[layer][zone] = None

    def saved(part: set[_Layer], others: set[_Layer]) -> float:
        near, both = {zone: None for layer in part for zone in around[layer]}, part | others
        changes = math.fsum(zone.cycles(both) - zone.cycles(others) for zone in near)
        return math.fsum(layer.gain for layer in part) - changes

    chosen, settled = set(layers), set[_Layer]()
    while chosen != settled:
        settled = set(chosen)
        for layer in layers:
            chosen.discard(layer)
            if saved({layer}, chosen) > 0:
                chosen.add(layer)
    for layer in layers:
        run, grown = set[_Layer](), {layer} & settled
        while grown:
            run |= grown
            grown = {other for own in grown for zone in around[own] for other in zone.layers}
            grown = (grown & settled) - run
        settled -= run
        if not any(own.is_pruned for own in run) or saved(run, chosen - run) <= 0:
            chosen -= run
    return chosen


@dataclass
class LayerToSparse(graph.Pattern):
    """conv(x, w) -> sparse_conv2d(x, data, indices, indptr), and dense or matmul likewise."""

    layers: dict[GraphOp, _Layer]

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        if (layer := self.layers.get(op)) is None:
            return None
        matrix = layer.matrix
        blocks = matrix.reshape(-1, layer.height, matrix.shape[1])
        rows, columns = np.nonzero((blocks != 0).any(axis=1))
        values = blocks[rows, :, columns]
        indptr = np.searchsorted(rows, np.arange(len(blocks) + 1))
        definition, attributes = _sparse_form(layer)
        return definition(
            inputs[0],
            values[:, 0] if layer.height == 1 else values[:, :, None],
            columns.astype(np.int32),
            indptr.astype(np.int32),
            **attributes,
        )


@dataclass(frozen=True)
class UseSparse(GraphPass):
    name = "use-sparse"
    spends_memory = True

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        ops = [op for op in main_function(module).body.block.ops if isinstance(op, GraphOp)]
        layers = {op: layer for op in ops if (layer := _as_layer(op, target))}
        if not any(layer.is_pruned for layer in layers.values()):
            return []
        for layer in layers.values():
            _estimate(layer, target)
        chosen = _choose(list(layers.values()), _zones(module, layers))
        return [LayerToSparse({layer.op: layer for layer in chosen})]
