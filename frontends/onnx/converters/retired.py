"""Experimental ops that ONNX has dropped. Early converters from Caffe and Core ML wrote them."""

from collections.abc import Sequence

from ....dialects.graph import Value, const, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.subscript import Span
from ....errors import require
from ....runtime.demands import demand
from ....runtime.extents import Size
from ...common import formulas
from ...common.arranging import broadcast_to, reshape, select
from ...common.quantisation import per_axis
from .. import weights
from ..conversion import Node
from ..registry import converter
from .normalisation import mean_variance_normalization
from .precision import in_float32
from .shapes import slice_

converter("DynamicSlice")(slice_)


@converter("Affine")
@in_float32
def affine(node: Node, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@converter("Scale")
@in_float32
def scaled(node: Node, x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@converter("ScaledTanh")
@in_float32
def scaled_tanh(node: Node, x: Value, *, alpha: float, beta: float) -> Value:
    return ops.tanh(x * beta) * alpha


@converter("ParametricSoftplus")
@in_float32
def parametric_softplus(node: Node, x: Value, *, alpha: float, beta: float) -> Value:
    return formulas.softplus(x * beta) * alpha


@converter("ImageScaler")
@in_float32
def image_scaler(node: Node, x: Value, *, bias: Sequence[float] = (), scale: float = 1.0) -> Value:
    return x * scale + per_axis(const(bias or 0.0, x.dtype), 1, x)


@converter("Crop")
def crop(node: Node, image: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """`border` is left, top, right and bottom. A height and a width in `scale` take priority."""
    require(image.rank == 4, f"it needs an NCHW image, not the shape {image.shape}")
    fits = len(border) == 4 and len(scale) in (0, 2) and min(*border, *scale) >= 0
    require(fits, "it needs 4 borders, and a scale of 2 sizes or none, all from 0 up")
    left, top, right, bottom = border
    spans = {}
    for axis, before, after in (2, top, bottom), (3, left, right):
        count = scale[axis - 2] if scale else image.shape[axis] - before - after
        for condition in count >= 0, before + count <= image.shape[axis]:
            demand(condition, f"the part that it keeps is not inside an image of {image.shape}")
        spans[axis] = Span(before, count)
    return select(image, spans)


@converter("MeanVarianceNormalization")
def mean_variance_normalization_1(
    node: Node, data: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = [axis for axis in range(data.rank) if across_channels or axis != 1]
    if normalize_variance:
        return mean_variance_normalization(node, data, axes=axes)
    return data - reductions.mean(data, axes=axes, keepdims=True)


def _filled_shape(
    node: Node, like: Value | None, shape: Sequence[int], extra: Sequence[int], is_shape: int
) -> list[Size]:
    if like is None:
        return [*shape]
    return [*(node.sizes(like) if is_shape else like.shape), *extra]


@converter("ConstantFill")
def constant_fill(
    node: Node,
    like: Value | None = None,
    *,
    dtype: int = 1,
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    shape: Sequence[int] = (),
    value: float = 0.0,
) -> Value:
    extents = _filled_shape(node, like, shape, extra_shape, input_as_shape)
    return broadcast_to(const(value, "float32").astype(weights.dtype_of(dtype)), extents)


@converter("GivenTensorFill")
def given_tensor_fill(
    node: Node,
    like: Value | None = None,
    *,
    values: Sequence[float],
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    shape: Sequence[int] = (),
) -> Value:
    extents = _filled_shape(node, like, shape, extra_shape, input_as_shape)
    return reshape(const(values, "float32"), extents)
