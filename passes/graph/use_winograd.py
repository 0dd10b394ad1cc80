"""use-winograd: 3x3 and 1-D convolutions by Winograd's algorithm, where a gain is expected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.element import describe, dtype_of, shape_of
from ...dialects.graph import GraphOp, Value
from ...dialects.graph.contractions import conv
from ...dialects.graph.movement import transpose
from ...dialects.graph.winograd import winograd_conv, winograd_weight
from ...dialects.graph.winograd_1d import SIZES, winograd_conv_1d, winograd_weight_1d
from ...runtime.sizes import hint
from ...schedules import choices
from ...schedules.analysis import cost
from ...schedules.choices import Subject
from ...targets import Target
from .codes import array_of, is_plain_3x3
from .error_tolerance import intolerant
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass

# Even in a channel with no weights, the guard must see a value that would overflow the transform.
_LEAST_GAIN = np.float32(2**-50)
# The share of the direct time that a 1-D layer must get under, to be worth its longer compile.
_WORTHWHILE_1D = 0.8


def _is_one_tower(weight: NDArray[np.float32]) -> bool:
    """Whether weights link all the channels in use. The guard weighs those against each other."""
    if weight.all():
        return True
    links = np.asarray(weight.reshape(*weight.shape[:2], -1).any(axis=2))
    used = links.any(axis=0)
    reached = used & (used.cumsum() == 1)
    while ((wider := links[links @ reached].any(axis=0)) != reached).any():
        reached = wider
    return bool((reached == used).all())


@dataclass
class ConvToWinograd(graph.Pattern):
    """conv(x, w) -> winograd_conv(x, winograd_weight(w)), for constant float32 3x3 weights."""

    target: Target
    intolerant: set[SSAValue]
    matches = (conv,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), attrs, (result,) = inputs, op.attrs, op.results
        floats = data.dtype == weight.dtype == dtype_of(result.type) == "float32"
        if not (floats and is_plain_3x3(op) and attrs["pad_value"] == 0):
            return None
        if weight.constant is None or result in self.intolerant:
            return None
        array = array_of(weight)
        if array is not None and not (np.isfinite(array).all() and _is_one_tower(array)):
            return None
        shape = tuple(map(hint, shape_of(result.type)))
        estimate = cost.Conv3x3(shape, hint(data.shape[1]), self.target)
        cycles = {tile: estimate.in_floats(tile) for tile in (1, 2, 4)}
        tile = min(cycles, key=cycles.__getitem__)
        tile = tile if cycles[tile] < 0.9 * cycles[1] else 1
        near = [t for t in sorted(cycles, key=cycles.__getitem__) if cycles[t] < 2 * cycles[tile]]
        layer = f"conv {describe(shape, data.dtype)} of {data.shape[1]} channels"
        labelled = [(f"F({t},3)" if t > 1 else "direct", t) for t in near]
        tile = choices.pick("winograd", Subject(layer, (op.source.data,)), tile, lambda: labelled)
        if tile == 1:
            return None
        return winograd_conv(data, winograd_weight(weight, tile=tile), pads=attrs["pads"])


@dataclass
class Conv1dToWinograd(graph.Pattern):
    """conv(x, w) -> winograd_conv_1d(x, winograd_weight_1d(w), ...), along one axis."""

    target: Target
    intolerant: set[SSAValue]
    matches = (conv,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), attrs, (result,) = inputs, op.attrs, op.results
        floats = data.dtype == weight.dtype == dtype_of(result.type) == "float32"
        is_plain = {*attrs["strides"], attrs["groups"]} == {1} and attrs["pad_value"] == 0
        if not (floats and is_plain and data.rank == 3) or result in self.intolerant:
            return None
        array = array_of(weight)
        if array is None or not array.size or (size := self.best_size(op, array.shape)) is None:
            return None
        if not (np.isfinite(array).all() and _is_one_tower(array)):
            return None
        taps = transpose(weight, axes=[2, 1, 0])
        gains = graph.wrap(np.maximum(abs(array).max(axis=(0, 2)), _LEAST_GAIN))
        window = {name: attrs[name] for name in ("dilations", "pads")}
        return winograd_conv_1d(data, winograd_weight_1d(taps, size=size), taps, gains, **window)

    def best_size(self, op: GraphOp, weight: Sequence[int]) -> int | None:
        """How many products a tile should take, or None if the direct formula is as good."""
        (_, channels, kernel), (dilation,) = weight, op.attrs["dilations"] or (1,)
        shape = tuple(map(hint, shape_of(op.results[0].type)))
        estimate = cost.Conv1d(shape, channels, kernel, dilation, self.target)
        cycles: dict[int | None, float] = {None: _WORTHWHILE_1D * estimate.direct()}
        cycles |= {size: estimate.by_tiles(size) for size in SIZES if 1 < kernel < size}
        ranked = sorted(cycles, key=cycles.__getitem__)
        near = [size for size in ranked if cycles[size] < 2 * cycles[ranked[0]]]
        if near == [None]:
            return None
        layer = f"conv {describe(shape, 'float32')} of {channels} channels, dilated by {dilation}"
        labelled = [(f"F({n - kernel + 1},{kernel})" if n else "direct", n) for n in near]
        subject = Subject(f"{layer}, of {kernel} taps", (op.source.data,))
        return choices.pick("winograd", subject, ranked[0], lambda: labelled)


class WeighChannels(graph.Pattern):
    """winograd_conv(x, w) -> winograd_conv(x, w, the largest weight of each input channel)."""

    matches = (winograd_conv,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        array = array_of(inputs[1])
        if len(inputs) > 2 or array is None or not array.size:
            return None
        by_channel = array.reshape(-1, *array.shape[2:])
        largest = np.maximum(by_channel.max(axis=0), -by_channel.min(axis=0)).max(axis=1)
        return graph.rebuild(op, *inputs, graph.wrap(np.maximum(largest, _LEAST_GAIN)))


@dataclass(frozen=True)
class UseWinograd(GraphPass):
    name = "use-winograd"
    spends_memory = True

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        # `intolerant` reads the weights of other layers too, which may be gigabytes.
        has_convolutions = any(isinstance(op, conv.op) for op in module.walk())
        exact = intolerant(module) if has_convolutions else set()
        layers = [ConvToWinograd(target, exact), Conv1dToWinograd(target, exact)]
        return [*layers, FoldConstantOp(), WeighChannels()]
