"""The passes that write an op as other ops."""

from typing import Any

from ...ir.expr import Tuple, TupleGetItem, as_expr, const
from ...ir.transform import Pass
from .rules import along, call, is_static, op_name, over_functions, with_rule

_FAST = {"erf": "fast_erf", "exp": "fast_exp", "tanh": "fast_tanh", "nn.softmax": "nn.fast_softmax"}


def SimplifyInference() -> Pass:
    """Normalisations become arithmetic, and dropout goes."""
    return over_functions("SimplifyInference", 0, lambda f: with_rule(f, _for_inference))


def CanonicalizeOps() -> Pass:
    """bias_add(x, b) -> x + expand_dims(b)"""

    def as_sum(expr: Any) -> Any:
        if op_name(expr) != "nn.bias_add":
            return None
        data, bias = expr.args
        return data + along(bias, expr.attrs.axis, data.rank)

    return over_functions("CanonicalizeOps", 3, lambda function: with_rule(function, as_sum))


def FastMath() -> Pass:
    """exp(x) -> fast_exp(x), and so for erf, tanh and softmax. Here those are just as exact."""

    def fast(expr: Any) -> Any:
        if (name := _FAST.get(op_name(expr))) is None:
            return None
        return call(name, *expr.args, **(expr.attrs or {}))

    return over_functions("FastMath", 4, lambda function: with_rule(function, fast))


def Legalize(legalize_map_attr_name: str = "FTVMLegalize") -> Pass:
    """Calls the function that an op has as this attribute, with `(attrs, args, types)`.

    No built-in op has one, since the compiler takes each of them on every target.
    """

    def legal(expr: Any) -> Any:
        if not op_name(expr) or not (hook := expr.op.get_attr(legalize_map_attr_name)):
            return None
        types = [each.checked_type for each in (*expr.args, expr)]
        result = hook(expr.attrs, expr.args, types)
        return None if result is None else as_expr(result)

    return over_functions("Legalize", 1, lambda function: with_rule(function, legal))


def _for_inference(expr: Any) -> Any:
    if isinstance(expr, TupleGetItem):
        whole = expr.tuple_value
        if expr.index == 0 and op_name(whole) == "nn.batch_norm":
            return _batch_norm(whole.attrs, *whole.args)
        if expr.index == 0 and op_name(whole) == "nn.dropout":
            return whole.args[0]
    if isinstance(expr, Tuple) or isinstance(expr.lowered, tuple):
        return None
    rule = _RULES.get(op_name(expr))
    return rule(expr.attrs, *expr.args) if rule else None


def _batch_norm(attrs: Any, data: Any, gamma: Any, beta: Any, mean: Any, variance: Any) -> Any:
    deviation = call("sqrt", variance + const(attrs.epsilon, data.dtype))
    scale = const(1, data.dtype) / deviation
    scale = scale * gamma if attrs.scale else scale
    shift = -mean * scale
    shift = shift + beta if attrs.center else shift
    return data * along(scale, attrs.axis, data.rank) + along(shift, attrs.axis, data.rank)


def _standardised(data: Any, axes: list[int], epsilon: float) -> Any:
    mean, variance = (call(name, data, axis=axes, keepdims=True) for name in ("mean", "variance"))
    return (data - mean) / call("sqrt", variance + const(epsilon, data.dtype))


def _affine(attrs: Any, data: Any, gamma: Any, beta: Any) -> Any:
    if attrs.scale:
        data = data * along(gamma, attrs.axis, data.rank)
    return data + along(beta, attrs.axis, data.rank) if attrs.center else data


def _layer_norm(attrs: Any, data: Any, gamma: Any, beta: Any) -> Any:
    return _affine(attrs, _standardised(data, [attrs.axis], attrs.epsilon), gamma, beta)


def _instance_norm(attrs: Any, data: Any, gamma: Any, beta: Any) -> Any:
    spatial = [axis for axis in range(1, data.rank) if axis != attrs.axis % data.rank]
    if not spatial:
        return None
    return _affine(attrs, _standardised(data, spatial, attrs.epsilon), gamma, beta)


def _group_norm(attrs: Any, data: Any, gamma: Any, beta: Any) -> Any:
    if not is_static(data) or 0 in data.shape:
        return None
    channel, shape = attrs.axis % data.rank, list(data.shape)
    shape[channel : channel + 1] = attrs.num_groups, shape[channel] // attrs.num_groups
    within = [axis for axis in range(1, len(shape)) if axis != channel]
    groups = _standardised(call("reshape", data, newshape=shape), within, attrs.epsilon)
    return _affine(attrs, call("reshape", groups, newshape=data.shape), gamma, beta)


def _l2_normalize(attrs: Any, data: Any) -> Any:
    squares = call("sum", data * data, axis=attrs.axis, keepdims=True)
    return data / call("sqrt", call("maximum", squares, const(attrs.eps, data.dtype)))


_RULES: dict[str, Any] = {
    "nn.dropout": lambda attrs, data: data,
    "nn.group_norm": _group_norm,
    "nn.instance_norm": _instance_norm,
    "nn.l2_normalize": _l2_normalize,
    "nn.layer_norm": _layer_norm,
}
