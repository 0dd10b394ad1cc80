"""The windows of an image, each as a vector."""

import math
from collections.abc import Sequence

from ...errors import require
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define
from .window import counts, sources, windows


@define
def patches(
    data: Tensor,
    *,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
) -> Tensor:
    """(batch, ..., channels) as (batch, ..., taps * channels), padded with zeros."""
    require(data.rank >= 3, "the input needs a batch, an image and channels")
    batch, *image, channels = data.shape
    geometry = windows(image, kernel, strides, dilations, pads)

    def element(n: Index, *i: Index) -> Expr:
        *taps, c = te.unravel(i[-1], [*kernel, channels])
        return data.padded([n, *sources(geometry, i[:-1], taps), c])

    return te.compute([batch, *counts(geometry), math.prod(kernel) * channels], element)
