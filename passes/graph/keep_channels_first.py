"""keep-channels-first: the ops between convolutions take their order of axes, and their padding.

A transpose costs nothing once compiled, but it hides one layer from the next, and so from the
passes that choose for runs of layers. Models with channels last have two around each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.graph import GraphOp, Value, movement, reductions, sampling
from ...dialects.graph.contractions import conv
from ...dialects.graph.elementwise import ELEMENTWISE
from ...dialects.graph.movement import pad, reshape, transpose
from ...dialects.graph.pooling import avg_pool, max_pool
from ...dialects.graph.quantisation import centre
from ...dialects.graph.window import windows
from ...runtime.extents import is_open, same
from ...targets import Target
from .codes import number_of
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass
from .simplify import DropIdentityViews, MergeViews, merge_equal_ops

_ALONG_AXES = (movement.concat, pad, sampling.repeat, sampling.resample, reductions.mean)
# How many ops back a convolution is looked for.
_FARTHEST = 32


def _image_behind(value: Value) -> Value | None:
    """What this is with its channels moved last, if that comes from a convolution or a pool."""
    op = graph.producer(value, transpose)
    if op is None or value.rank < 4 or op.attrs["axes"] != (0, *range(2, value.rank), 1):
        return None
    image = each = graph.operands(op)[0]
    for _ in range(_FARTHEST):
        if graph.producer(each, conv, max_pool, avg_pool):
            return image
        if (maker := graph.producer(each, *ELEMENTWISE, *_ALONG_AXES)) is None:
            break
        each = max(graph.operands(maker), key=lambda x: (x.constant is None, x.rank))
    return None


class SinkTranspose(graph.Pattern):
    """op(transpose(image), y) -> transpose(op(image, transpose(y)))."""

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        kind = op.DEFINITION
        if kind not in ELEMENTWISE and kind not in _ALONG_AXES:
            return None
        moved = inputs[:1] if kind is sampling.resample else inputs
        images = [*map(_image_behind, moved)]
        rank = max((image.rank for image in images if image is not None), default=0)
        if not rank or len(op.results) > 1 or Value.of(op.results[0]).rank != rank:
            return None
        first, last = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]

        def reordered(x: Value, image: Value | None) -> Value:
            if image is not None and image.rank == rank:
                return image
            whole = reshape(x, shape=[*[1] * (rank - x.rank), *x.shape])
            return transpose(whole, axes=first) if x.rank else x

        changes: dict[str, Any] = {}
        for name, given in op.attrs.items() if kind in _ALONG_AXES else ():
            if name in ("axis", "axes"):
                changes[name] = last[given] if name == "axis" else [last[axis] for axis in given]
            elif name in ("pads", "repeats"):
                starts = range(0, len(given), rank)
                changes[name] = [given[start + axis] for start in starts for axis in first]
        operands = *map(reordered, moved, images), *inputs[len(moved) :]
        return transpose(graph.rebuild(op, *operands, **changes), axes=last)


class FoldPadIntoConv(graph.Pattern):
    """conv(pad(x, 0), w) -> conv(x, w) with larger padding, through transposes or `centre`."""

    matches = (conv,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), between, fill = inputs, list[GraphOp](), op.attrs["pad_value"]
        order = [*range(data.rank)]
        while (view := graph.producer(data, transpose, centre)) is not None:
            data, *zero = graph.operands(view)
            if not zero:
                order = [view.attrs["axes"][axis] for axis in order]
            elif (origin := number_of(zero[0])) is None:
                return None
            else:
                fill += origin
            between.append(view)
        padding = graph.producer(data, pad)
        if padding is None or padding.attrs["value"] != fill or is_open(*padding.attrs["pads"]):
            return None
        pads, rank = padding.attrs["pads"], data.rank
        before, after = ([side[axis] for axis in order] for side in (pads[:rank], pads[rank:]))
        own = op.attrs["strides"], op.attrs["dilations"], op.attrs["pads"]
        geometry = windows(inputs[0].shape[2:], weight.shape[2:], *own)
        amounts = [w.before + n for w, n in zip(geometry, before[2:], strict=True)]
        amounts += [w.after + n for w, n in zip(geometry, after[2:], strict=True)]
        if any(before[:2] + after[:2]) or min(pads) < 0 or is_open(*amounts):
            return None
        (data,) = graph.operands(padding)
        for view in reversed(between):
            data = graph.rebuild(view, data, *graph.operands(view)[1:])
        result = graph.rebuild(op, data, weight, pads=amounts)
        return result if same(result.shape, Value.of(op.results[0]).shape) else None


@dataclass(frozen=True)
class KeepChannelsFirst(GraphPass):
    name = "keep-channels-first"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        views = DropIdentityViews(), MergeViews()
        return [*views, FoldConstantOp(), SinkTranspose(), FoldPadIntoConv()]

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(each, conv.op) for each in module.walk()):
            super().rewrite(module)
            merge_equal_ops(module)
