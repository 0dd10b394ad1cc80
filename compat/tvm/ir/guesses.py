"""For each of the graph's ops, the Relay calls that a node of it may be, the likeliest first.

A guess may be wrong, since `readings.py` checks each. It only has to say what to try.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ....dialects.graph import Value, const
from ....dialects.graph.value import Node
from ....dialects.graph.window import windows
from ....errors import require
from ....runtime.extents import is_open, same

Guess = tuple[str, Sequence[Value], dict[str, Any]]
Propose = Callable[[Node], Guess | None]

_ALIKE = (
    "abs acos acosh add asin asinh atan atanh bitwise_xor broadcast_to cast ceil "
    "cos cosh divide equal erf exp floor floor_divide floor_mod greater greater_equal left_shift "
    "less less_equal log maximum minimum multiply negative not_equal power right_shift sigmoid "
    "sign sin sinh sqrt subtract tan tanh transpose where"
)
_RENAMED = {
    "bitcast": "reinterpret",
    "concat": "concatenate",
    "fmod": "mod",
    "integer_power": "power",
    "round": "rint",
    **{
        name: f"nn.{name}"
        for name in ("batch_norm", "leaky_relu", "log_softmax", "relu", "softmax")
    },
}


def _as(name: str) -> Propose:
    """The same operands and attributes."""
    return lambda node: (name, node.operands, node.attributes)


def _made_by(value: Value, op: str) -> Node:
    node = value.node
    require(node is not None and node.definition.name == op, "another op made it")
    assert node is not None
    return node


def _number(value: Value) -> Any:
    require(value.constant is not None and not value.shape, "it is no number")
    assert value.constant is not None
    return value.constant.array.item()


def geometry(node: Node) -> dict[str, Any]:
    """A window's strides, dilations and pads as numbers, unless open sizes decide the pads."""
    given, sizes = node.attributes, node.operands[0].shape[2:]
    kernel = given.get("kernel") or node.operands[1].shape[2:]
    axes = windows(sizes, kernel, given["strides"], given["dilations"], given["pads"])
    pads = (*(axis.before for axis in axes), *(axis.after for axis in axes))
    return {
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
        "pads": given["pads"] if is_open(*pads) else pads,
    }


def _window(node: Node) -> dict[str, Any]:
    strides, dilations, pads = geometry(node).values()
    require(isinstance(pads, str) or not is_open(*pads), "the padding is open")
    padding = "SAME" if isinstance(pads, str) else pads
    return {"strides": strides, "dilation": dilations, "padding": padding}


def _conv(node: Node) -> Guess:
    channels, _, *kernel = map(int, node.operands[1].shape)
    attrs = {name: node.attributes[name] for name in ("groups", "out_dtype")}
    attrs |= {"channels": channels, "kernel_size": kernel, **_window(node)}
    return f"nn.conv{len(kernel)}d", node.operands, attrs


def _pool(node: Node) -> Guess:
    given = node.attributes
    attrs = {n: each for n, each in given.items() if n in ("ceil_mode", "count_include_pad")}
    attrs |= {"pool_size": given["kernel"], **_window(node)}
    return f"nn.{node.definition.name}{len(given['kernel'])}d", node.operands, attrs


def _global_pool(node: Node) -> Guess:
    kind = "avg" if node.definition.name == "mean" else "max"
    require(node.operands[0].rank == 4, "it is no image")
    return f"nn.global_{kind}_pool2d", node.operands, {}


def _reduction(node: Node) -> Guess:
    attrs = {"axis": node.attributes["axes"], "keepdims": node.attributes["keepdims"]}
    return node.definition.name, node.operands, attrs


def _dense(node: Node) -> Guess:
    return "nn.dense", node.operands, {"units": int(node.operands[1].shape[0]), **node.attributes}


def _matmul(node: Node) -> Guess:
    is_batched = all(each.rank >= 3 for each in node.operands)
    name = "nn.batch_matmul" if is_batched else "nn.matmul"
    return name, node.operands, {"transpose_b": False, **node.attributes}


def _bias_add(node: Node) -> Guess:
    data, bias = node.operands
    require(bias.rank > 1, "a vector along the last axis is a plain `add`")
    (vector,) = _made_by(bias, "reshape").operands
    return "nn.bias_add", [data, vector], {"axis": data.rank - bias.rank}


def _layer_norm(node: Node) -> Guess:
    scaled, beta = node.operands
    standard, gamma = _made_by(scaled, "multiply").operands
    inner = _made_by(standard, "standardise")
    return "nn.layer_norm", [*inner.operands, gamma, beta], {"epsilon": inner.attributes["epsilon"]}


def _clip(node: Node) -> Guess:
    data, *bounds = node.operands
    if len(bounds) == 1:
        data, low = _made_by(data, "maximum").operands
        bounds.insert(0, low)
    return "clip", [data], {"a_min": _number(bounds[0]), "a_max": _number(bounds[1])}


def _flatten(node: Node) -> Guess:
    require(node.operands[0].rank == 4, "it is no image")
    return "nn.batch_flatten", node.operands, {}


def _reshape(node: Node) -> Guess:
    """Open extents are written as 0 or -1 where that says the same."""
    before, shape = node.operands[0].shape, list(node.attributes["shape"])
    if any(same(extent, 0) for extent in shape):
        return "reshape", node.operands, {"newshape": shape, "allowzero": True}
    if sum(map(is_open, shape)) == 1:
        return "reshape", node.operands, {"newshape": [-1 if is_open(n) else n for n in shape]}
    for axis, (old, new) in enumerate(zip(before, shape, strict=False)):
        if is_open(new) and same(old, new):
            shape[axis] = 0
    return "reshape", node.operands, {"newshape": shape}


def _slice(node: Node) -> Guess:
    """It names only the axes that it cuts, so it holds when a pass changes the batch."""
    attrs: dict[str, list[int]] = {"begin": [], "end": [], "strides": [], "axes": []}
    spans = (node.attributes[name] for name in ("starts", "steps", "shape"))
    for axis, (start, step, count) in enumerate(zip(*spans, strict=True)):
        extent = node.operands[0].shape[axis]
        if same(start, 0) and same(step, 1) and same(count, extent):
            continue
        last = int(start) + (int(count) - 1) * int(step)
        end = last + 1 if step > 0 else last - 1 - int(extent)  # -1 would be the far end.
        for name, number in zip(attrs, (start, end, step, axis), strict=True):
            attrs[name].append(int(number))
    return "strided_slice", node.operands, attrs


def _pad(node: Node) -> Guess:
    (data,), pads = node.operands, [*map(int, node.attributes["pads"])]
    fill = const(node.attributes["value"], data.dtype)
    widths = list(zip(pads[: data.rank], pads[data.rank :], strict=True))
    return "nn.pad", [data, fill], {"pad_width": widths}


def _take(node: Node) -> Guess:
    return "take", node.operands, {"axis": node.attributes["axis"], "mode": "fast"}


GUESSES: dict[str, list[Propose]] = {
    **{name: [_as(name)] for name in _ALIKE.split()},
    **{name: [_as(relays)] for name, relays in _RENAMED.items()},
    **{name: [_reduction] for name in ("sum", "prod", "min")},
    "add": [_bias_add, _layer_norm, _as("add")],
    "avg_pool": [_pool],
    "bitwise_and": [_as("logical_and"), _as("bitwise_and")],
    "bitwise_not": [_as("logical_not"), _as("bitwise_not")],
    "bitwise_or": [_as("logical_or"), _as("bitwise_or")],
    "clip": [_clip],
    "conv": [_conv],
    "dense": [_dense],
    "gather": [_take],
    "matmul": [_matmul],
    "max": [_global_pool, _reduction],
    "max_pool": [_pool],
    "mean": [_global_pool, _reduction],
    "minimum": [_clip, _as("minimum")],
    "pad": [_pad],
    "reshape": [_flatten, _reshape],
    "slice": [_slice],
}
