"""Converters of elementwise ops and reductions."""

import functools
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ...dialects.element import FLOATS, SIGNED, itemsize
from ...dialects.graph import Value, special
from ...dialects.graph.subscript import greater
from ...errors import require
from .. import builder as b
from ..common import drawing, einsum, formulas
from ..common.table import Converter
from ..source import NeedsValues
from .converter import CONVERTERS, Attributes, converts, numbers, plainly


def _right_shift(x: Value, count: Value) -> Value:
    """The count is clamped to the bits that the type has."""
    return b.right_shift(x, b.clip(count, 0, 8 * itemsize(x.dtype) - 1))


_PLAIN: dict[str, Callable[..., Value]] = {
    "Abs": b.abs,
    "Acos": b.acos,
    "Acosh": b.acosh,
    "Add": b.add,
    "AddN": lambda *terms: functools.reduce(b.add, terms),
    "AddV2": b.add,
    "Asin": b.asin,
    "Asinh": b.asinh,
    "Atan": b.atan,
    "Atan2": formulas.atan2,
    "Atanh": b.atanh,
    "BitwiseAnd": b.bitwise_and,
    "BitwiseOr": b.bitwise_or,
    "BitwiseXor": b.bitwise_xor,
    "Ceil": b.ceil,
    "ClipByValue": lambda x, low, high: b.maximum(b.minimum(x, high), low),
    "Cos": b.cos,
    "Cosh": b.cosh,
    "Div": b.divide,
    "DivNoNan": lambda x, y: b.where(y == 0, 0, x / y),
    "Elu": formulas.elu,
    "Erf": b.erf,
    "Erfc": special.erfc,
    "Exp": b.exp,
    "Expm1": b.expm1,
    "Floor": b.floor,
    "FloorDiv": b.floor_divide,
    "FloorMod": b.floor_mod,
    "Greater": b.greater,
    "GreaterEqual": b.greater_equal,
    "Invert": b.bitwise_not,
    "IsFinite": b.isfinite,
    "IsInf": b.isinf,
    "IsNan": b.isnan,
    "Less": b.less,
    "LessEqual": b.less_equal,
    "Log": b.log,
    "Log1p": b.log1p,
    "LogSoftmax": b.nn.log_softmax,
    "LogicalAnd": b.logical_and,
    "LogicalNot": b.logical_not,
    "LogicalOr": b.logical_or,
    "Maximum": b.maximum,
    "Minimum": b.minimum,
    "Mod": b.mod,
    "Mul": b.multiply,
    "Neg": b.negative,
    "RealDiv": b.divide,
    "Reciprocal": lambda x: 1 / x,
    "Relu": b.nn.relu,
    "Relu6": lambda x: b.clip(x, 0, 6),
    "RightShift": _right_shift,
    "Rint": b.rint,
    "Round": lambda x: b.rint(x) if x.dtype in FLOATS else x,
    "Rsqrt": b.rsqrt,
    "SelectV2": b.where,
    "Selu": lambda x: formulas.elu(x, alpha=formulas.SELU_ALPHA) * formulas.SELU_SCALE,
    "Sigmoid": b.sigmoid,
    "Sign": b.sign,
    "Sin": b.sin,
    "Sinh": b.sinh,
    "Softmax": b.nn.softmax,
    "Softplus": formulas.softplus,
    "Softsign": formulas.softsign,
    "Sqrt": b.sqrt,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: (difference := x - y) * difference,
    "Sub": b.subtract,
    "Tan": b.tan,
    "Tanh": b.tanh,
    "TruncateDiv": b.trunc_divide,
    "TruncateMod": b.trunc_mod,
}
CONVERTERS.update({op: plainly(function) for op, function in _PLAIN.items()})


def _equality(compare: Callable[..., Value]) -> Converter:
    def convert(attribute: Attributes, x: Value, y: Value) -> Value:
        attribute.ignore("incompatible_shape_error")
        return compare(x, y)

    return convert


CONVERTERS.update(Equal=_equality(b.equal), NotEqual=_equality(b.not_equal))


@converts("LeakyRelu")
def _leaky_relu(attribute: Attributes, x: Value) -> Value:
    return b.nn.leaky_relu(x, attribute("alpha", 0.2))


@converts("Pow")
def _power(attribute: Attributes, x: Value, exponent: Value) -> Value:
    if exponent.dtype in SIGNED:
        with suppress(NeedsValues):
            least = np.min(numbers(exponent), initial=0)
            require(least >= 0, f"an integer is raised to the power {least}. Cast it to a float.")
    return b.power(x, exponent)


@converts("Cast")
def _cast(attribute: Attributes, x: Value) -> Value:
    attribute.choice("Truncate", False)
    return x.astype(attribute("DstT"))


@converts("Select")
def _select(attribute: Attributes, condition: Value, x: Value, y: Value) -> Value:
    """A condition of one axis picks whole rows."""
    require(condition.rank <= x.rank, "the condition has more axes than the values")
    return b.where(b.expand_dims(condition, -1, x.rank - condition.rank), x, y)


def _reduction(reduce: Callable[..., Value]) -> Converter:
    def convert(attribute: Attributes, x: Value, axes: Value) -> Value:
        return reduce(x, numbers(axes), attribute("keep_dims", False))

    return convert


def _search(find: Callable[..., Value], beats: Callable[..., Value], sign: int) -> Converter:
    """TensorFlow starts at position 0 with the worst finite number, which no NaN beats."""

    def convert(attribute: Attributes, x: Value, axis: Value) -> Value:
        if x.dtype in FLOATS:
            worst = -sign * float(np.finfo(x.dtype).max)
            x = b.where(beats(x, worst), x, worst)
        return find(x, numbers(axis)).astype(attribute("output_type", "int64"))

    return convert


_REDUCTIONS = {
    "All": b.all,
    "Any": b.any,
    "Max": b.max,
    "Mean": b.mean,
    "Min": b.min,
    "Prod": b.prod,
    "Sum": b.sum,
}
CONVERTERS.update({op: _reduction(reduce) for op, reduce in _REDUCTIONS.items()})
CONVERTERS.update(ArgMax=_search(b.argmax, b.greater, 1), ArgMin=_search(b.argmin, b.less, -1))


@converts("Cumsum")
def _cumsum(attribute: Attributes, x: Value, along: Value) -> Value:
    axis, exclusive = numbers(along), attribute("exclusive", False)
    if attribute("reverse", False):
        return b.reverse(b.cumsum(b.reverse(x, axis), axis, exclusive=exclusive), axis)
    return b.cumsum(x, axis, exclusive=exclusive)


@converts("TopKV2")
def _top_k(attribute: Attributes, x: Value, k: Value) -> list[Value]:
    attribute.ignore("sorted")
    (count,) = attribute.walk.sizes(k)
    require(count >= 0, f"k is {count}")
    found = b.topk(x, greater(count, 1), dtype=attribute("index_type", "int32"))
    return [part[..., :count] for part in found]


@converts("Einsum")
def _einsum(attribute: Attributes, *operands: Value) -> Value:
    return einsum.einsum(attribute("equation"), operands)


@converts("RandomUniform")
def _uniform(attribute: Attributes, shape: Value) -> Value:
    """With no more bits than 1 plus it can hold: dropout takes `floor(keep_prob + uniform)`."""
    dtype = attribute("dtype")
    require(dtype in FLOATS, f"it cannot draw {dtype}")
    steps = 2.0 ** np.finfo(dtype).nmant
    drawn = drawing.uniform(attribute.walk.sizes(shape), dtype, _seed(attribute))
    return b.floor(drawn * steps) / steps


@converts("RandomStandardNormal")
def _normal(attribute: Attributes, shape: Value) -> Value:
    return drawing.normal(attribute.walk.sizes(shape), attribute("dtype"), _seed(attribute))


def _seed(attribute: Attributes) -> float | None:
    return float(attribute("seed", 0) * 2**20 + attribute("seed2", 0)) or None
