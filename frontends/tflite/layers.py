"""Convolutions, matrix products, pools and resizing: in floats, on codes, or dynamic-range."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...dialects.element import FLOATS
from ...dialects.graph import Value, const, contractions, reductions, wrap
from ...dialects.graph import elementwise as ops
from ...dialects.graph.quantisation import centre, requantise
from ...errors import Error, require
from ...runtime.demands import demand
from ...runtime.extents import maximum
from .. import builder as b
from ..common import fixed_point
from ..common.arranging import along, move_axis, reshape, transpose
from ..common.table import Converter
from ..tensorflow.layers import transposed_conv
from .converter import CONVERTERS, Op, activated, as_signed, converts, like, on_reals
from .structure import Grid


@dataclass(frozen=True)
class _Layer:
    """`multiply(data, weight, out_dtype)`, whose result has its channels along `axis`.

    `places` are those of the data, the weight and the bias among the operator's inputs. In a
    dynamic-range layer, the data's `sample_axes` share a range, which may be `asymmetric`.
    """

    multiply: Callable[[Value, Value, str], Value]
    axis: int = -1
    places: tuple[int, int, int] = (0, 1, 2)
    sample_axes: tuple[int, ...] = (-1,)
    asymmetric: bool = True
    rounds_twice: bool = True

    def __call__(self, op: Op, data: Value, weight: Value, bias: Value | None) -> Value:
        own, theirs = op.grid(self.places[0]), op.grid(self.places[1])
        if own and theirs and op.is_on_codes():
            return self._on_codes(op, data, own, weight, theirs, bias)
        require(own is None and data.dtype in FLOATS, "it is only partly quantised")
        if theirs is None:
            y = self.multiply(data, weight.astype(data.dtype), "")
        else:
            y = self._dynamic(data, *as_signed(weight, theirs))
        y = y if bias is None else y + along(bias.astype(y.dtype), self.axis, y)
        return activated(y, op.activation)

    def _by_channel(self, numbers: np.ndarray, like: Value) -> np.ndarray:
        count = like.shape[self.axis]
        require(numbers.size in (1, count), f"its weight needs a scale for each of {count} outputs")
        trailing = like.rank - 1 - self.axis % like.rank
        return np.asarray(numbers).reshape([-1] + [1] * trailing if numbers.size > 1 else [])

    def _on_codes(
        self, op: Op, data: Value, own: Grid, weight: Value, theirs: Grid, bias: Value | None
    ) -> Value:
        scale, steps = op.scale(self.places[0]), centre(weight, wrap(theirs.zero))
        factor = theirs.scale.astype(np.float64) * scale / op.scale()
        is_wide = data.dtype == "int16" and (bias is None or bias.dtype == "int64")
        if data.dtype == "int16":
            sums = self._wide_sums(data, own, steps).astype("int64" if is_wide else "int32")
        else:
            sums = self.multiply(centre(data, wrap(own.zero)), steps, "int32")
        sums = sums if bias is None else sums + along(bias, self.axis, sums)
        factor = self._by_channel(factor, sums)
        if not is_wide:
            return op.codes(fixed_point.scaled(sums, factor, twice=self.rounds_twice))
        if self.rounds_twice:
            return op.codes(fixed_point.scaled_wide(sums, factor))
        return op.codes(b.round(sums.astype("float64") * wrap(factor)))

    def _wide_sums(self, data: Value, own: Grid, steps: Value) -> Value:
        """Sums of 16-bit data could overflow int32, so its two bytes are summed apart."""
        require(not own.zero.any(), "16-bit codes must have a zero point of 0")
        if not steps.is_constant:
            return self.multiply(data, steps, "int64")
        high, low = (data >> 8).astype("int8"), data.astype("uint8")
        parts = (self.multiply(x, steps, "int32").astype("int64") for x in (high, low))
        return next(parts) * 256 + next(parts)

    def _dynamic(self, data: Value, weight: Value, theirs: Grid) -> Value:
        """Each sample is rounded to 8 bits by its own range."""
        over = {"axes": self.sample_axes, "keepdims": True}
        if self.asymmetric:
            least = ops.minimum(reductions.min_(data, **over), 0)
            span = ops.maximum(reductions.max_(data, **over), 0) - least
            scale = ops.where(span == 0, 1, span / 255)
            zero = b.round(ops.clip(-128 - least / scale, -128, 127)).astype("int8")
            codes = requantise(data * (1 / scale), zero)
        else:
            span = reductions.max_(abs(data), **over)
            scale, zero = ops.where(span == 0, 1, span / 127), const(0, "int8")
            codes = requantise(data * (1 / scale), zero, low=-127, high=127)
        sums = self.multiply(centre(codes, zero), centre(weight, wrap(theirs.zero)), "int32")
        return sums.astype("float32") * scale * wrap(self._by_channel(theirs.scale, sums))


def _window(op: Op, rank: int = 2) -> dict[str, object]:
    letters = "dhw"[-rank:]
    require(op["padding"] in ("SAME", "VALID"), f"{op['padding']} is not a kind of padding")
    return {
        "strides": [op[f"stride_{letter}"] for letter in letters],
        "dilations": [op.get(f"dilation_{letter}_factor", 1) for letter in letters],
        "pads": "same_upper" if op["padding"] == "SAME" else (),
    }


@converts("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _convolution(op: Op, x: Value, weight: Value, bias: Value | None = None) -> Value:
    order = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}
    axes, grid = order[op.operator.kind], op.grid(1)
    require(x.rank == weight.rank == len(axes), f"it needs {len(axes)} axes, not {x!r}, {weight!r}")
    groups, window = int(x.shape[-1]) // max(int(weight.shape[axes[1]]), 1), _window(op, x.rank - 2)

    def multiply(data: Value, filters: Value, dtype: str) -> Value:
        filters = transpose(filters, axes)
        return contractions.conv(data, filters, groups=max(groups, 1), out_dtype=dtype, **window)

    # LiteRT rounds float data symmetrically only here. Equal scales count as one.
    has_one_scale = grid is not None and not np.ptp(grid.scale)
    is_plain = has_one_scale and groups <= 1 and op.operator.kind == "CONV_2D"
    layer = _Layer(multiply, 1, sample_axes=(*range(1, x.rank),), asymmetric=not is_plain)
    return move_axis(layer(op, move_axis(x, -1, 1), weight, bias), 1, -1)


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed(op: Op, shape: Value, weight: Value, x: Value, bias: Value | None = None) -> Value:
    """As in LiteRT, the batch is the input's own, whatever `shape` says."""
    rank, sizes = x.rank - 2, op.walk.sizes(shape)[1:-1]
    window = _window(op, rank)
    axes = (3, 0, 1, 2) if op.operator.kind != "CONV_3D_TRANSPOSE" else (4, 3, 0, 1, 2)

    def multiply(data: Value, filters: Value, dtype: str) -> Value:
        data, filters = (v.astype(dtype or v.dtype) for v in (data, transpose(filters, axes)))
        return transposed_conv(data, filters, sizes, groups=1, **window)

    layer = _Layer(multiply, 1, (2, 1, 3), (*range(1, x.rank),))
    return move_axis(layer(op, move_axis(x, -1, 1), weight, bias), 1, -1)


@converts("FULLY_CONNECTED")
def _fully_connected(op: Op, x: Value, weight: Value, bias: Value | None = None) -> Value:
    require(not op.get("weights_format"), "its weights are shuffled for one kernel of LiteRT's")
    require(weight.rank == 2, f"its weight must be a matrix, not {weight!r}")
    if not op.get("keep_num_dims"):
        depth = weight.shape[1]
        demand(x.size % maximum(depth, 1) == 0, f"{x!r} does not split into rows of {depth}")
        x = reshape(x, [x.size // maximum(depth, 1), depth])
    layer = _Layer(
        lambda data, matrix, dtype: contractions.dense(data, matrix, out_dtype=dtype),
        asymmetric=bool(op.get("asymmetric_quantize_inputs")),
        rounds_twice=False,
    )
    return layer(op, x, weight, bias)


@converts("BATCH_MATMUL")
def _batch_matmul(op: Op, x: Value, y: Value) -> Value:
    def multiply(data: Value, other: Value, dtype: str) -> Value:
        return b.nn.matmul(data, other, out_dtype=dtype, transpose_b=bool(op.get("adj_y")))

    x = move_axis(x, -1, -2) if op.get("adj_x") else x
    if op.result.dtype == "int32" and (own := op.grid(0)) and (theirs := op.grid(1)):
        return multiply(centre(x, wrap(own.zero)), centre(y, wrap(theirs.zero)), "int32")
    return _Layer(multiply, asymmetric=bool(op.get("asymmetric_quantize_inputs")))(op, x, y, None)


def _pool(pool: Callable[..., Value], op: Op, x: Value) -> Value:
    size, strides = (op["filter_height"], op["filter_width"]), (op["stride_h"], op["stride_w"])
    return pool(x, size, strides, padding=op["padding"], layout="NHWC")


@converts("MAX_POOL_2D")
def _max_pool(op: Op, x: Value) -> Value:
    y = _pool(b.nn.max_pool2d, op, x)
    if op.activation == "NONE" or not op.is_on_codes():
        return activated(y, op.activation)
    return ops.clip(y, *op.code_bounds(op.activation))


@converts("AVERAGE_POOL_2D")
def _average_pool(op: Op, x: Value) -> Value:
    """Codes are averaged as they are."""
    if not op.is_on_codes(0):
        return activated(_pool(b.nn.avg_pool2d, op, x), op.activation)
    mean = _pool(b.nn.avg_pool2d, op, x.astype("float64" if x.dtype == "int16" else "float32"))
    return _nearest_codes(op, mean)


def _nearest_codes(op: Op, x: Value) -> Value:
    low, high = op.code_bounds(op.activation)
    return requantise(b.round(x).astype("float32"), const(0, op.result.dtype), low=low, high=high)


@converts("RESIZE_BILINEAR")
def _resize_bilinear(op: Op, x: Value, size: Value) -> Value:
    y: Value = _resize("ResizeBilinear")(op, x, size)[0]
    if x.dtype in FLOATS:
        return y.astype(x.dtype)
    if op.result.grid is None:
        raise Error(f"it cannot interpolate {x.dtype}")
    return _nearest_codes(op, y)


def _resize(name: str) -> Converter:
    return like(name, "align_corners", "half_pixel_centers")


CONVERTERS.update(
    L2_POOL_2D=on_reals(lambda op, x: ops.sqrt(_pool(b.nn.avg_pool2d, op, x * x))),
    RESIZE_NEAREST_NEIGHBOR=_resize("ResizeNearestNeighbor"),
)
