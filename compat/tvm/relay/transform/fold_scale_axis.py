"""Moving a factor for each channel into the weights of the layer before it, or after it."""

from dataclasses import dataclass
from typing import Any

from .....dialects.element import FLOATS
from .....runtime.extents import same
from ...ir.expr import Function
from ...ir.node import Expr, post_order, users_in
from ...ir.transform import Pass, Sequential
from .fold_constant import FoldConstant
from .rules import CONVOLUTIONS, along, array_of, call, changed, downstream, op_name, over_functions

_LAYERS = *CONVOLUTIONS, "nn.dense"
_RECTIFIERS = "nn.relu", "nn.leaky_relu"
_SUMS = "add", "subtract", "nn.bias_add"


def FoldScaleAxis() -> Pass:
    passes = BackwardFoldScaleAxis(), ForwardFoldScaleAxis(), FoldConstant()
    return Sequential(passes, name="FoldScaleAxis")


def BackwardFoldScaleAxis() -> Pass:
    """(conv(x, w) + b) * s -> conv(x, w * s) + b * s"""
    return over_functions("BackwardFoldScaleAxis", 3, _backward)


def ForwardFoldScaleAxis() -> Pass:
    """conv(relu(x * s), w) -> conv(relu(x), w * s)"""
    return over_functions("ForwardFoldScaleAxis", 3, _forward)


@dataclass(frozen=True)
class _Offer:
    """A tensor can hand a layer a factor along this axis."""

    axis: int
    must_be_positive: bool = False

    def takes(self, factor: Any, product: Any) -> bool:
        if not _is_per_channel(factor, product, self.axis):
            return False
        array = array_of(factor)
        return not self.must_be_positive or (array is not None and bool((array > 0).all()))


def _joined(offers: list[_Offer | None]) -> _Offer | None:
    made = [each for each in offers if each is not None]
    if len(made) < len(offers) or len({each.axis for each in made}) != 1:
        return None
    return _Offer(made[0].axis, any(each.must_be_positive for each in made))


def _is_per_channel(operand: Any, result: Any, axis: int) -> bool:
    shape = [1] * (result.rank - operand.rank) + list(operand.shape)
    wanted = [extent if place == axis else 1 for place, extent in enumerate(result.shape)]
    are_known = all(isinstance(extent, int) for extent in shape + wanted)
    return are_known and operand.rank > 0 and shape == wanted and operand.dtype == result.dtype


def _keeps_shape(operand: Any, result: Any) -> bool:
    return same(operand.shape, result.shape)


def _axes(layer: Any, is_input: bool) -> tuple[int, int] | None:
    """The axis of its input's or its output's channels, and that of its weight for them."""
    if op_name(layer) not in _LAYERS:
        return None
    data, weight = layer.args
    if not (data.dtype == weight.dtype == layer.dtype and layer.dtype in FLOATS):
        return None
    if layer.op.name == "nn.dense":
        axes = (data.rank - 1, 1) if is_input else (layer.rank - 1, 0)
    else:
        attrs = layer.attrs
        layout = attrs.data_layout if is_input else attrs.out_layout or attrs.data_layout
        letter = "I" if is_input and attrs.groups == 1 else "O"
        axes = layout.index("C"), attrs.kernel_layout.index(letter)
        if is_input and attrs.groups > 1 and attrs.groups != data.shape[axes[0]]:
            return None
    channels = (data if is_input else layer).shape[axes[0]]
    return axes if isinstance(channels, int) and channels == weight.shape[axes[1]] else None


def _scaled_layer(layer: Any, args: list[Any], factor: Any, is_input: bool) -> Any:
    (data, weight), axes = args, _axes(layer, is_input)
    assert axes is not None
    return changed(layer, [data, weight * along(_vector(factor), axes[1], weight.rank)])


def _vector(factor: Any) -> Any:
    longest = factor.shape.index(max(factor.shape))
    others = [axis for axis in range(factor.rank) if axis != longest]
    return call("squeeze", factor, axis=others) if others else factor


def _bias_place(expr: Any, axis: int) -> int | None:
    """Which operand of a sum has one number for each channel."""
    if expr.op.name == "nn.bias_add":
        return 1 if expr.attrs.axis % expr.rank == axis else None
    for place in 1, 0:
        bias, data = expr.args[place], expr.args[1 - place]
        if _is_per_channel(bias, expr, axis) and _keeps_shape(data, expr):
            return place
    return None


def _like_bias(factor: Any, expr: Any) -> Any:
    return _vector(factor) if expr.op.name == "nn.bias_add" else factor


def _backward(function: Function) -> Any:
    nodes: list[Any] = post_order(function)
    users, computed = users_in(function), downstream(function, _LAYERS)
    offers: dict[Expr, _Offer] = {}
    carriers: dict[Expr, list[int]] = {}  # The operands that pass the factor on to a layer.
    for expr in nodes:
        if len(users[expr]) == 1 and (found := _backward_offer(expr, offers)):
            offers[expr], carriers[expr] = found

    factors: dict[Expr, Any] = {}
    absorbed: dict[Expr, Expr] = {}
    for expr in reversed(nodes):
        if expr in factors:
            factors |= {expr.args[place]: factors[expr] for place in carriers[expr]}
        elif op_name(expr) == "multiply":
            for data, factor in expr.args, expr.args[::-1]:
                can_move = data in offers and factor not in computed and _keeps_shape(data, expr)
                if can_move and offers[data].takes(factor, expr):
                    factors[data], absorbed[expr] = factor, data

    new: dict[Expr, Any] = {}
    for expr in nodes:
        parts = [new[part] for part in expr.parts]
        if expr in absorbed:
            new[expr] = new[absorbed[expr]]
        elif expr not in factors:
            new[expr] = expr.with_parts(parts)
        elif op_name(expr) in _LAYERS:
            new[expr] = _scaled_layer(expr, parts[1:], factors[expr], is_input=False)
        else:
            args = [
                each if place in carriers[expr] else each * _like_bias(factors[expr], expr)
                for place, each in enumerate(parts[1:])
            ]
            new[expr] = changed(expr, args)
    return new[function]


def _backward_offer(expr: Any, offers: dict[Expr, _Offer]) -> tuple[_Offer, list[int]] | None:
    name = op_name(expr)
    if axes := _axes(expr, is_input=False):
        return _Offer(axes[0]), []
    if name in _RECTIFIERS and expr.args[0] in offers:
        return _Offer(offers[expr.args[0]].axis, must_be_positive=True), [0]
    if name not in _SUMS:
        return None
    given = [offers.get(each) if _keeps_shape(each, expr) else None for each in expr.args]
    if name != "nn.bias_add" and (both := _joined(given)):
        return both, [0, 1]
    for place, offer in enumerate(given):
        if offer and _bias_place(expr, offer.axis) == 1 - place:
            return offer, [place]
    return None


def _forward(function: Function) -> Any:
    nodes: list[Any] = post_order(function)
    users, computed = users_in(function), downstream(function, _LAYERS)
    offers: dict[Expr, _Offer | None] = {}
    for expr in reversed(nodes):
        offers[expr] = _joined([_forward_offer(expr, user, offers[user]) for user in users[expr]])

    new: dict[Expr, Any] = {}
    owed: dict[Expr, Any] = {}  # The factor that what it became still lacks.
    for expr in nodes:
        parts = [new[part] for part in expr.parts]
        owing = [place for place, part in enumerate(expr.parts[1:]) if part in owed]
        offer = offers[expr]
        if owing:
            factor = owed[expr.args[owing[0]]]
            if op_name(expr) in _LAYERS:
                new[expr] = _scaled_layer(expr, parts[1:], factor, is_input=True)
                continue
            args = [
                each if place in owing else each / _like_bias(factor, expr)
                for place, each in enumerate(parts[1:])
            ]
            new[expr], owed[expr] = changed(expr, args), factor
        elif offer and op_name(expr) == "multiply":
            for data, factor in expr.args, expr.args[::-1]:
                if (
                    factor not in computed
                    and _keeps_shape(data, expr)
                    and offer.takes(factor, expr)
                ):
                    new[expr], owed[expr] = new[data], new[factor]
                    break
        if expr not in new:
            new[expr] = expr.with_parts(parts)
    return new[function]


def _forward_offer(expr: Expr, user: Any, onward: _Offer | None) -> _Offer | None:
    """A bias is divided by the factor, which therefore may not be 0."""
    if axes := _axes(user, is_input=True):
        return None if user.args[1] is expr else _Offer(axes[0])
    if onward is None:
        return None
    if op_name(user) in _SUMS:
        place = _bias_place(user, onward.axis)
        passes = place is not None and user.args[place] is not expr
    else:
        passes = op_name(user) in _RECTIFIERS
    return _Offer(onward.axis, must_be_positive=True) if passes else None
