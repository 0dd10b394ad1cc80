"""A transposed convolution as an ordinary one, whose channels are then woven into pixels."""

import math
from collections.abc import Sequence

from ...dialects.graph import Value, contractions
from ...dialects.graph.subscript import Span, greater, lesser, sliced
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import is_open
from ...runtime.rounding import ceil_div
from .arranging import pad, reshape, select, transpose, unsqueeze


def phased_conv(
    data: Value,
    weight: Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    kept: Sequence[Span],
) -> Value:
    """The `kept` positions of a transposed convolution, with no zeros put between the inputs.

    Position `j * stride + phase` reads only the taps `q * stride + phase`, at input `j - q`. So
    each phase is an ordinary convolution; they run as one, stacked in its output channels.
    """
    batch, channels, *image = data.shape
    inputs, width, *_ = map(int, weight.shape)
    rank = len(kept)
    require(channels == inputs, f"the input has {channels} channels, but the weight takes {inputs}")
    splits = groups > 0 and inputs % groups == 0
    require(splits, f"{inputs} channels do not split into {groups} groups")
    split, gaps, before, after, crop = [], [], [], [], {}
    spatial_axes = zip(image, strides, dilations, kept, strict=True)
    for axis, (extent, stride, gap, wanted) in enumerate(spatial_axes, 2):
        if is_open(extent):
            demand(extent > 0, "the input is empty")
        if stride > 1 and gap > 1:
            weight, gap = _dilated(weight, axis, gap), 1
        weight = pad(weight, {axis: (0, -weight.shape[axis] % stride)})
        taps = weight.shape[axis] // stride
        reach = (taps - 1) * gap
        first = lesser(wanted.start // stride, reach)
        last = greater(ceil_div(wanted.start + wanted.count, stride), greater(extent, first + 1))
        split += [taps, stride]
        gaps.append(gap)
        before.append(reach - first)
        after.append(last - extent)
        crop[axis] = Span(wanted.start - first * stride, wanted.count)
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    weight = reshape(weight, [groups, inputs // groups, width, *split])
    weight = select(weight, {axis: sliced(weight.shape[axis], None, None, -1) for axis in tap_axes})
    weight = transpose(weight, [0, *phase_axes, 2, 1, *tap_axes])
    weight = reshape(weight, [groups * math.prod(strides) * width, inputs // groups, *split[::2]])
    stacked = contractions.conv(data, weight, dilations=gaps, pads=before + after, groups=groups)
    coarse = stacked.shape[2:]
    phases = reshape(stacked, [batch, groups, *strides, width, *coarse])
    woven = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    fine = [extent * stride for extent, stride in zip(coarse, strides, strict=True)]
    whole = reshape(transpose(phases, [0, 1, 2 + rank, *woven]), [batch, groups * width, *fine])
    return select(whole, crop)


def _dilated(weight: Value, axis: int, gap: int) -> Value:
    spaced = pad(unsqueeze(weight, [axis + 1]), {axis + 1: (0, gap - 1)})
    length = weight.shape[axis] * gap
    flat = reshape(spaced, [*weight.shape[:axis], length, *weight.shape[axis + 1 :]])
    return select(flat, {axis: Span(0, length - gap + 1)})
