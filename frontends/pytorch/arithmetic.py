"""Elementwise ops and reductions. Operands take the type that PyTorch promotes them to."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...dialects.element import FLOATS
from ...dialects.graph import Definition, Value, numeric, reductions, scans, special
from ...dialects.graph import elementwise as ops
from ...errors import require
from ...runtime.extents import Size, product
from .. import builder as b
from ..common import formulas
from ..common.arranging import reshape
from ..common.table import Converter
from .converter import Call, axis_of, convert_each, converts


def _promoting(formula: Callable[..., Value]) -> Converter:
    return lambda call, *operands: formula(*map(call.cast, operands))


def _rounding(formula: Callable[[Value], Value]) -> Converter:
    return lambda call, x: formula(x) if x.dtype in FLOATS else x


def _on_bools(logical: Definition, otherwise: Definition) -> Callable[[Value, Value], Value]:
    return lambda x, y: (logical if x.dtype == "bool" else otherwise)(x, y)


def _floor_divide(x: Value, y: Value) -> Value:
    """As in Python, `1 // 0.1` is 9: the quotient agrees with the remainder."""
    if x.dtype not in FLOATS:
        return ops.floor_divide(x, y)
    rest = ops.fmod(x, y)
    is_over = (rest != 0) & ((rest < 0) != (y < 0))
    return ops.where(y == 0, x / y, ops.round_((x - rest) / y) - is_over.astype(x.dtype))


def _past_nan(extreme: Definition) -> Callable[[Value, Value], Value]:
    return lambda x, y: extreme(ops.where(x == x, x, y), ops.where(y == y, y, x))


_UNARY = "abs acos acosh asin asinh atan atanh bitwise_not cos cosh erf exp expm1 log log10 log1p"
_UNARY += " log2 logical_not rsqrt sigmoid sin sinh sqrt tan tanh"
_add, _multiply = _on_bools(ops.bitwise_or, ops.add), _on_bools(ops.bitwise_and, ops.multiply)
_PROMOTING: dict[str, Callable[..., Value]] = {
    **{name: getattr(b, name) for name in _UNARY.split()},
    "atan2": formulas.atan2,
    "bitwise_and.Scalar bitwise_and.Tensor logical_and": ops.bitwise_and,
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": ops.left_shift,
    "bitwise_or.Scalar bitwise_or.Tensor logical_or": ops.bitwise_or,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": ops.right_shift,
    "bitwise_xor.Scalar bitwise_xor.Tensor logical_xor": ops.bitwise_xor,
    "__lshift__.Scalar __lshift__.Tensor": ops.left_shift,
    "__rshift__.Scalar __rshift__.Tensor": ops.right_shift,
    "div.Scalar div.Tensor": ops.divide,
    "erfc": special.erfc,
    "exp2": lambda x: 2**x,
    "floor_divide": _floor_divide,
    "fmax": _past_nan(ops.maximum),
    "fmin": _past_nan(ops.minimum),
    "fmod.Scalar fmod.Tensor": ops.fmod,
    "hardsigmoid": formulas.hard_sigmoid,
    "hardswish": formulas.hard_swish,
    "hypot": formulas.hypot,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "mish": formulas.mish,
    "mul.Scalar mul.Tensor": _multiply,
    "neg": ops.negative,
    "pow.Scalar pow.Tensor_Tensor": lambda x, y: x**y,
    "reciprocal": lambda x: 1 / x,
    "relu": ops.relu,
    "remainder.Scalar remainder.Scalar_Tensor remainder.Tensor": ops.floor_mod,
    "silu": lambda x: x * ops.sigmoid(x),
}
convert_each({names: _promoting(formula) for names, formula in _PROMOTING.items()})
convert_each(
    {
        "ceil": _rounding(ops.ceil),
        "floor": _rounding(ops.floor),
        "gelu": lambda call, x, kind: formulas.gelu(x, by_tanh=kind == "tanh"),
        "isinf": lambda call, x: b.isinf(x) if x.dtype in FLOATS else x != x,
        "isnan": lambda call, x: x != x,
        "leaky_relu": lambda call, x, slope: ops.leaky_relu(x, alpha=slope),
        "round": _rounding(ops.round_),
        "round.decimals": lambda call, x, places: ops.round_(x * 10.0**places) / 10.0**places,
        "sign": lambda call, x: ops.where(x == x, numeric.sign(x), 0),
        "trunc": _rounding(b.trunc),
        "where.self": lambda call, test, x, y: b.where(test, call.cast(x), call.cast(y)),
    }
)


def _comparison(compare: Definition) -> Converter:
    return lambda call, *sides: compare(*(call.stored(x, call.node.common) for x in sides))


_COMPARISONS = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
}
convert_each({f"{n}.Scalar {n}.Tensor": _comparison(op) for n, op in _COMPARISONS.items()})


def scaled(call: Call, x: Any, factor: Any) -> Value:
    is_one = isinstance(factor, int | float) and factor == 1
    return call.cast(x) if is_one else _multiply(call.cast(x), call.cast(factor))


@converts("add.Scalar add.Tensor")
def _sum(call: Call, x: Any, y: Any, alpha: Any) -> Value:
    return _add(call.cast(x), scaled(call, y, alpha))


@converts("sub.Scalar sub.Tensor")
def _difference(call: Call, x: Any, y: Any, alpha: Any) -> Value:
    return call.cast(x) - scaled(call, y, alpha)


@converts("div.Scalar_mode div.Tensor_mode")
def _quotient(call: Call, x: Any, y: Any, rounding: str | None) -> Value:
    divide = {None: b.divide, "floor": _floor_divide, "trunc": b.trunc_divide}[rounding]
    return divide(call.cast(x), call.cast(y))


@converts("pow.Tensor_Scalar")
def _power(call: Call, x: Value, exponent: Any) -> Value:
    x = call.cast(x)
    if x.dtype in FLOATS and isinstance(exponent, int | float) and exponent in (0.5, -0.5, -1, -2):
        positive = ops.sqrt(x) if abs(exponent) == 0.5 else x ** abs(exponent)
        return positive if exponent > 0 else 1 / positive
    return x ** call.cast(exponent)


@converts("clamp clamp.Tensor hardtanh")
def _clamp(call: Call, x: Value, low: Any, high: Any) -> Value:
    x = call.cast(x)
    x = x if low is None else ops.maximum(x, call.cast(low))
    return x if high is None else ops.minimum(x, call.cast(high))


@converts("elu")
def _elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    negative = ops.expm1(scaled(call, x, input_scale)) * float(alpha * scale)
    return ops.where(x < 0, negative, scaled(call, x, scale))


@converts("softplus")
def _softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    wide = scaled(call, x, beta)
    return ops.where(wide > float(threshold), x, scaled(call, formulas.softplus(wide), 1 / beta))


def _axes(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """None, and an empty list, are all of them."""
    listed = [dims] if isinstance(dims, int) else dims
    return [axis_of(x, dim) for dim in listed] if listed and x.rank else [*range(x.rank)]


def _reduction(reduce: Callable[..., Value]) -> Converter:
    def convert(call: Call, x: Value, dims: Any = None, keeps: bool = False) -> Value:
        return reduce(call.cast(x), axes=_axes(x, dims), keepdims=keeps)

    return convert


def _truths(reduce: Definition) -> Converter:
    def convert(call: Call, x: Value, dims: Any = None, keeps: bool = False) -> Value:
        axes = [] if dims == [] else _axes(x, dims)
        return call.cast(reduce(x.astype("bool"), axes=axes, keepdims=keeps))

    return convert


def _search(find: Definition) -> Converter:
    def convert(call: Call, x: Value, dim: int | None, keeps: bool) -> Value:
        if dim is not None and x.rank:
            return find(x, axis=dim, keepdims=keeps)
        return reshape(find(reshape(x, [x.size]), axis=0), [1] * x.rank * keeps)

    return convert


def _with_place(reduce: Definition, find: Definition) -> Converter:
    return lambda *given: [_reduction(reduce)(*given), _search(find)(*given)]


def _running(combine: str) -> Converter:
    def convert(call: Call, x: Value, dim: int) -> Value:
        x = call.cast(x)
        return scans.cumulative(x, axis=dim, combine=combine) if x.rank else x

    return convert


convert_each(
    {
        "all all.dim all.dims": _truths(reductions.min_),
        "amax max": _reduction(reductions.max_),
        "amin min": _reduction(reductions.min_),
        "any any.dim any.dims": _truths(reductions.max_),
        "argmax": _search(reductions.argmax),
        "argmin": _search(reductions.argmin),
        "cumprod": _running("mul"),
        "cumsum": _running("add"),
        "logcumsumexp": _running("log_add_exp"),
        "logsumexp": _reduction(formulas.log_sum_exp),
        "max.dim": _with_place(reductions.max_, reductions.argmax),
        "mean mean.dim": _reduction(reductions.mean),
        "min.dim": _with_place(reductions.min_, reductions.argmin),
        "prod prod.dim_int": _reduction(reductions.prod),
        "sum sum.dim_IntList": _reduction(reductions.sum_),
    }
)


@converts("var_mean.correction")
def _moments(call: Call, x: Value, dims: Any, correction: Any, keeps: bool) -> list[Value]:
    axes, correction = _axes(x, dims), 1 if correction is None else correction
    mean = reductions.mean(x, axes=axes, keepdims=True)
    squares = reductions.sum_((x - mean) * (x - mean), axes=axes, keepdims=keeps)
    count = call.cast(product(x.shape[axis] for axis in axes)) - call.cast(correction)
    return [squares / ops.maximum(count, 0), reshape(mean, squares.shape)]


@converts("var.correction")
def _variance(call: Call, *arguments: Any) -> Value:
    return _moments(call, *arguments)[0]


@converts("linalg_vector_norm")
def _norm(call: Call, x: Value, order: float, dims: Any, keeps: bool) -> Value:
    size, over = abs(call.cast(x)), {"axes": _axes(x, dims), "keepdims": keeps}
    if math.isinf(order):
        return (reductions.max_ if order > 0 else reductions.min_)(size, **over)
    if order == 0:
        return reductions.sum_(call.cast(size != 0), **over)
    return _power(call, reductions.sum_(_power(call, size, order), **over), 1 / order)


@converts("_cdist_forward")
def _distances(call: Call, x: Value, y: Value, order: float, *_: Any) -> Value:
    return _norm(call, x[..., None, :] - y[..., None, :, :], order, [-1], False)


def _sorted(x: Value, dim: int, descends: bool, count: Size | None = None) -> list[Value]:
    if not x.rank:
        return [each[0] for each in _sorted(x[None], 0, descends)]
    return formulas.top_k(x, x.shape[dim] if count is None else count, dim, descends)


def _insertions(call: Call, bounds: Value, x: Any, _: bool, is_right: bool, *others: Any) -> Value:
    """How many bounds lie before each element. NaN lies after them all."""
    side, sorter = others or (None, None)
    require(sorter is None, "`sorter` is not supported. Sort the sequence first.")
    x, bounds = call.stored(x, call.node.common)[..., None], call.stored(bounds, call.node.common)
    bounds = bounds[..., None, :] if bounds.rank > 1 else bounds
    is_after = x < bounds if is_right or side == "right" else x <= bounds
    return reductions.sum_(call.cast(~is_after), axes=[-1])


convert_each(
    {
        "bucketize.Tensor": lambda call, x, bounds, *rest: _insertions(call, bounds, x, *rest),
        "searchsorted.Scalar searchsorted.Tensor": _insertions,
        "sort": lambda call, x, dim, descends: _sorted(x, dim, descends),
        "sort.stable": lambda call, x, _, dim, descends: _sorted(x, dim, descends),
        "topk": lambda call, x, k, dim, largest, _: _sorted(x, dim, largest, k),
    }
)
