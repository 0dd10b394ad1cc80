"""Layers that read the same tensor, as one layer whose result is cut up again."""

from collections.abc import Callable, Hashable
from typing import Any

from ...ir.expr import Function, Tuple, TupleGetItem
from ...ir.node import Expr, post_order
from ...ir.transform import Pass
from .rules import call, changed, downstream, is_static, op_name, over_functions

# From the layers and their data, what replaces each.
Combiner = Callable[[list[Any], Any], list[Any]]


def CombineParallelConv2D(min_num_branches: int = 3) -> Pass:
    return _combining("CombineParallelConv2d", "nn.conv2d", min_num_branches, _side_by_side)


def CombineParallelDense(min_num_branches: int = 3, to_batch: bool = True) -> Pass:
    """With `to_batch`, layers of one size become a `batch_matmul`."""
    combine = _batched if to_batch else _side_by_side
    return _combining("CombineParallelDense", "nn.dense", min_num_branches, combine)


def _combining(title: str, name: str, least: int, combine: Combiner) -> Pass:
    def change(function: Function) -> Any:
        nodes: list[Any] = post_order(function)
        computed = downstream(function, [name])
        # A weight that an inner scope binds may not be read outside it.
        inner = {bound for each in nodes[:-1] for bound in each.binds}
        families: dict[Hashable, list[Any]] = {}
        for layer in (each for each in nodes if op_name(each) == name):
            weight = layer.args[1]
            is_ready = weight not in computed and inner.isdisjoint(post_order(weight))
            if is_ready and (key := _family(layer, combine is _batched)):
                families.setdefault(key, []).append(layer)
        firsts = {each[0]: each for each in families.values() if len(each) >= max(least, 2)}
        new: dict[Expr, Any] = {}
        for expr in nodes:
            if expr in firsts:
                new.update(zip(firsts[expr], combine(firsts[expr], new[expr.args[0]]), strict=True))
            elif expr not in new:
                new[expr] = expr.with_parts([new[part] for part in expr.parts])
        return new[function]

    return over_functions(title, 4, change)


def _channel_axes(layer: Any) -> tuple[int, int]:
    """In its result, and in its weight."""
    if layer.op.name == "nn.dense":
        return layer.rank - 1, 0
    attrs = layer.attrs
    return (attrs.out_layout or attrs.data_layout).index("C"), attrs.kernel_layout.index("O")


def _family(layer: Any, is_batched: bool) -> Hashable:
    """What layers must share to be combined. None if it cannot be."""
    data, weight = layer.args
    if (
        layer.attrs.get("groups", 1) != 1
        or not is_static(weight)
        or (is_batched and data.rank != 2)
    ):
        return None
    shape = list(weight.shape)
    if not is_batched:
        del shape[_channel_axes(layer)[1]]
    implied = "channels", "units", "kernel_size"
    attrs = {name: value for name, value in layer.attrs.items() if name not in implied}
    return id(data), repr(attrs), weight.dtype, *shape


def _side_by_side(layers: list[Any], data: Any) -> list[Any]:
    axis, weight_axis = _channel_axes(layers[0])
    weights = call("concatenate", Tuple([each.args[1] for each in layers]), axis=weight_axis)
    count = "units" if "units" in layers[0].attrs else "channels"
    whole = changed(layers[0], [data, weights], **{count: weights.shape[weight_axis]})
    results, start = [], 0
    for layer in layers:
        end = start + layer.shape[axis]
        results.append(call("strided_slice", whole, begin=[start], end=[end], axes=[axis]))
        start = end
    return results


def _batched(layers: list[Any], data: Any) -> list[Any]:
    inputs = call("stack", Tuple([data] * len(layers)))
    weights = call("stack", Tuple([each.args[1] for each in layers]))
    whole = call("nn.batch_matmul", inputs, weights, out_dtype=layers[0].attrs.out_dtype)
    pieces = call("split", whole, indices_or_sections=len(layers))
    return [call("squeeze", TupleGetItem(pieces, n), axis=[0]) for n in range(len(layers))]
