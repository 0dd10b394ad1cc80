"""Elementwise ops and reductions. On codes, they round as the format's reference kernels do."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...dialects.element import DTYPES
from ...dialects.graph import Value, const, indexed, numeric, reductions, wrap
from ...dialects.graph import elementwise as ops
from ...dialects.graph.quantisation import centre
from ...dialects.graph.reductions import normal_axis
from ...errors import require
from ...runtime.extents import is_open, product
from .. import builder as b
from ..common import fixed_point, formulas
from ..common.arranging import along, broadcast_to, reshape
from ..common.table import Converter
from ..tensorflow.converter import numbers
from .converter import CONVERTERS, Op, activated, converts, like, on_reals, real

# Each is TensorFlow's op, with no attributes.
_PLAIN = {
    "ABS": "Abs",
    "ADD_N": "AddN",
    "ATAN2": "Atan2",
    "BITWISE_XOR": "BitwiseXor",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "FLOOR_DIV": "FloorDiv",
    "FLOOR_MOD": "FloorMod",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessEqual",
    "LOG": "Log",
    "LOGICAL_AND": "LogicalAnd",
    "LOGICAL_NOT": "LogicalNot",
    "LOGICAL_OR": "LogicalOr",
    "LOGISTIC": "Sigmoid",
    "LOG_SOFTMAX": "LogSoftmax",
    "NEG": "Neg",
    "NOT_EQUAL": "NotEqual",
    "POW": "Pow",
    "RIGHT_SHIFT": "RightShift",
    "ROUND": "Round",
    "RSQRT": "Rsqrt",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SQUARE": "Square",
    "SQUARED_DIFFERENCE": "SquaredDifference",
    "TANH": "Tanh",
}
_ON_REALS: dict[str, Converter] = {
    **{kind: like(name) for kind, name in _PLAIN.items()},
    "CUMSUM": like("Cumsum", "exclusive", "reverse"),
    "FAKE_QUANT": like("FakeQuantWithMinMaxArgs", "min", "max", "num_bits", "narrow_range"),
    "GELU": lambda op, x: formulas.gelu(x, by_tanh=op.get("approximate", False)),
    "HARD_SWISH": lambda op, x: formulas.hard_swish(x),
    "L2_NORMALIZATION": lambda op, x: x / ops.maximum(ops.sqrt(b.sum(x * x, -1, True)), 1e-6),
    "LOCAL_RESPONSE_NORMALIZATION": like("LRN", "bias", "alpha", "beta", depth_radius="radius"),
    "SOFTMAX": lambda op, x: b.nn.softmax(x if op["beta"] == 1 else x * op["beta"]),
}
CONVERTERS.update({kind: on_reals(converter) for kind, converter in _ON_REALS.items()})
CONVERTERS.update(
    ARG_MAX=like("ArgMax", "output_type"),
    ARG_MIN=like("ArgMin", "output_type"),
    MAXIMUM=like("Maximum"),
    MINIMUM=like("Minimum"),
    SELECT=like("Select"),
    SELECT_V2=like("SelectV2"),
    TOPK_V2=lambda op, x, k: op.as_tensorflow(
        "TopKV2", [x, k], index_type=op.operator.outputs[1].dtype
    ),
)


def _or_on_codes(kind: str, converter: Converter) -> Callable[[Converter], Converter]:
    """Register an op by its float form, and by the decorated one for where all is quantised."""

    def register(on_codes: Converter) -> Converter:
        def convert(op: Op, *operands: Value) -> object:
            is_quantised = op.is_on_codes(*range(len(operands)))
            return (on_codes if is_quantised else on_reals(converter))(op, *operands)

        CONVERTERS[kind] = convert
        return on_codes

    return register


def steps_of(op: Op, position: int, codes: Value) -> Value:
    """An input less its zero point."""
    grid = op.grid(position)
    assert grid is not None
    return centre(codes, wrap(grid.zero), dtype="int32")


def _factor(op: Op, times: float | np.float32 = 1) -> float:
    """From steps of the first input to those of the result, in float64 as the reference has it."""
    return float(op.scale(0)) * float(times) / float(op.scale())


def _sum(combine: Callable[..., Value], op: Op, *operands: Value) -> Value:
    """Both are brought to one fine scale first."""
    room = 15 if op.result.dtype == "int16" else 20
    common = 2 * float(max(op.scale(0), op.scale(1)))
    x, y = (
        fixed_point.scaled(steps_of(op, n, codes) << room, float(op.scale(n)) / common)
        for n, codes in enumerate(operands)
    )
    return op.codes(fixed_point.scaled(combine(x, y), common / (2**room * float(op.scale()))))


_or_on_codes("ADD", like("Add"))(partial(_sum, ops.add))
_or_on_codes("SUB", like("Sub"))(partial(_sum, ops.subtract))


@_or_on_codes("MUL", like("Mul"))
def _multiply(op: Op, x: Value, y: Value) -> Value:
    factor = _factor(op, op.scale(1))
    return op.codes(fixed_point.scaled(steps_of(op, 0, x) * steps_of(op, 1, y), factor))


@_or_on_codes("LEAKY_RELU", like("LeakyRelu", "alpha"))
def _leaky_relu(op: Op, x: Value) -> Value:
    steps, factor = steps_of(op, 0, x), _factor(op, op["alpha"])
    # The reference scales by the factor's size and then negates, which decides where ties go.
    scaled = fixed_point.scaled(steps, abs(factor))
    return _by_sign(op, steps, -scaled if factor < 0 else scaled)


@_or_on_codes("PRELU", lambda op, x, slope: formulas.prelu(x, slope))
def _prelu(op: Op, x: Value, slope: Value) -> Value:
    steps, factor = steps_of(op, 0, x), _factor(op, op.scale(1))
    return _by_sign(op, steps, fixed_point.scaled(steps * steps_of(op, 1, slope), factor))


def _by_sign(op: Op, steps: Value, negative: Value) -> Value:
    return op.codes(ops.where(steps < 0, negative, fixed_point.scaled(steps, _factor(op))))


def _requantised(op: Op, x: Value, activation: str) -> Value:
    return op.codes(fixed_point.scaled(steps_of(op, 0, x), _factor(op)), activation)


def _clamp(kind: str) -> None:
    @_or_on_codes(kind, lambda op, x: activated(x, kind))
    def on_codes(op: Op, x: Value) -> Value:
        return _requantised(op, x, kind)


for _kind in "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1":
    _clamp(_kind)


@converts("QUANTIZE")
def _quantize(op: Op, x: Value) -> Value:
    require("int32" not in (x.dtype, op.result.dtype), "codes of 32 bits are not supported")
    if op.grid(0) is None:
        require(op.result.grid, "its result has no scale")
        assert op.result.grid is not None
        return op.codes(b.round(x / wrap(op.result.grid.scale)))
    return _requantised(op, x, "NONE")


@converts("DEQUANTIZE")
def _dequantize(op: Op, x: Value) -> Value:
    grid = op.operator.inputs[0] and op.operator.inputs[0].grid
    return real(x, grid) if grid else x.astype("float32")


@converts("CAST", "BITCAST")
def _cast(op: Op, x: Value) -> Value:
    dtype = op.result.dtype
    require(dtype in DTYPES, f"tensors of {dtype} are not supported")
    return x.astype(dtype) if op.operator.kind == "CAST" else numeric.bitcast(x, dtype=dtype)


def _axes(x: Value, axes: Value) -> list[int]:
    """One may stand twice."""
    return sorted({normal_axis(axis, x.rank) for axis in numbers(reshape(axes, [axes.size]))})


def _reduction(reduce: Callable[..., Value]) -> Converter:
    return lambda op, x, axes: reduce(x, _axes(x, axes), op.get("keep_dims", False))


CONVERTERS.update(
    REDUCE_ALL=_reduction(b.all),
    REDUCE_ANY=_reduction(b.any),
    REDUCE_MAX=on_reals(_reduction(b.max)),
    REDUCE_MIN=on_reals(_reduction(b.min)),
    REDUCE_PROD=on_reals(_reduction(b.prod)),
)


@converts("MEAN", "SUM")
def _total(op: Op, x: Value, given: Value) -> Value:
    axes, is_mean = _axes(x, given), op.operator.kind == "MEAN"
    terms = product(x.shape[axis] for axis in axes)
    count = terms if is_mean else 1
    most_steps = 2**15 if x.dtype == "int16" else 255
    may_overflow = x.dtype == "int16" if is_open(terms) else terms * most_steps > 2**31
    if not op.is_on_codes(0) or is_open(count) or not count or may_overflow:
        (result,) = on_reals(_reduction(b.mean if is_mean else b.sum))(op, x, given)
        return op.stored(0, result)
    sums = reductions.sum_(steps_of(op, 0, x), axes=axes, keepdims=op.get("keep_dims", False))
    return op.codes(fixed_point.scaled(sums, _factor(op), int(count)))


@converts("BUCKETIZE")
def _bucketize(op: Op, x: Value) -> Value:
    bounds = const(op["boundaries"], "float32").astype("float64")
    return b.sum((x.astype("float64")[..., None] >= bounds).astype("int32"), -1)


@converts("SEGMENT_SUM")
def _segment_sum(op: Op, x: Value, segments: Value) -> Value:
    return _by_segments("add", op, x, segments, b.max(segments) + 1)


def _by_segments(combine: str, op: Op, x: Value, segments: Value, count: Value) -> Value:
    """A negative segment is left out."""
    (rows,) = op.walk.sizes(count)
    flat = reshape(x, [segments.size, *x.shape[segments.rank :]])
    places = reshape(segments, [segments.size]).astype("int64")
    places = ops.where(places < 0, 0, ops.where(places < rows, places + 1, rows + 1))
    ends = np.finfo(x.dtype) if "float" in x.dtype else np.iinfo(x.dtype)
    start = np.array({"add": 0, "mul": 1, "max": ends.min, "min": ends.max}[combine], x.dtype)
    blank = broadcast_to(const(start), [rows + 1, *flat.shape[1:]])
    places = broadcast_to(along(places, 0, flat), flat.shape)
    return indexed.scatter_elements(blank, places, flat, combine=combine)[1:]


for _kind, _combine in {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}.items():
    CONVERTERS[f"UNSORTED_SEGMENT_{_kind}"] = partial(_by_segments, _combine)
