"""Moving layers to other layouts.

A call that moves is followed by a transform back. An op that reads such a transform, and works
in any layout, moves too and reads past it. So only the transforms at the edges are still read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .....errors import require
from ...ir.expr import Call, Tuple, TupleGetItem
from ...ir.node import Expr
from ...ir.op_kinds import BROADCASTING, UNARY
from ...ir.transform import Pass
from .rules import call, changed, op_name, over_functions, with_rule

_ELEMENTWISE = {*UNARY.split(), *BROADCASTING.split(), "nn.dropout"}
_ELEMENTWISE |= {"qnn.add", "qnn.mul", "qnn.subtract"}
_REDUCTIONS = "all", "any", "max", "mean", "min", "prod", "std", "sum", "variance"
# These treat one axis of their first operand apart, and the others alike.
_WITH_AXIS = {
    "concatenate", "nn.batch_norm", "nn.bias_add", "nn.log_softmax", "nn.lrn", "nn.prelu",
    "nn.softmax", "qnn.concatenate", "qnn.dequantize", "qnn.quantize", "qnn.requantize", "split",
}  # fmt: skip


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """For each op's name: its data's layout and, for a convolution, its kernel's or "default"."""
    example = 'as in {"nn.conv2d": ["NHWC", "default"]}'
    require(isinstance(desired_layouts, Mapping), f"ConvertLayout takes layouts by op, {example}")
    for name, layouts in desired_layouts.items():
        is_list = isinstance(layouts, list | tuple) and len(layouts) > 0
        is_valid = is_list and all(isinstance(each, str) for each in layouts)
        require(is_valid, f"ConvertLayout: {name} needs a list of layouts, {example}")

    def convert(function: Expr) -> Any:
        return with_rule(function, _Conversion(desired_layouts).converted)

    return over_functions("ConvertLayout", 3, convert, ["InferType", "CanonicalizeOps"])


def AlterOpLayout() -> Pass:
    """It changes nothing, as TVM's does without a target. Each build chooses its own layouts."""
    return over_functions("AlterOpLayout", 3, lambda function: function)


@dataclass(frozen=True)
class _Move:
    old: str
    new: str

    @property
    def order(self) -> tuple[int, ...]:
        """The old place of each new axis."""
        return tuple(map(self.old.index, self.new))

    def axis(self, old: int) -> int:
        return self.new.index(self.old[old])


def _checked_move(name: str, old: str, new: str) -> _Move:
    said = f"ConvertLayout: the layout of {name} must be the letters {old} in some order"
    require(sorted(old) == sorted(new), f"{said}, not {new!r}. A build blocks channels itself.")
    return _Move(old, new)


def _default_kernel(conv: Any, layout: str) -> str:
    spatial = "".join(letter for letter in "DHW" if letter in layout)
    if not layout.endswith("C"):
        return f"IO{spatial}" if "transpose" in conv.op.name else f"OI{spatial}"
    channels = conv.args[0].shape[conv.attrs.data_layout.index("C")]
    is_depthwise = conv.op.name.endswith("conv2d") and 1 < conv.attrs.groups == channels
    return f"{spatial}OI" if is_depthwise else f"{spatial}IO"


def _true_kernel(name: str, layout: str) -> str:
    """Two ops write "OI" first for a kernel that has its input's channels first."""
    is_swapped = name in ("nn.conv1d_transpose", "nn.conv3d_transpose")
    return f"IO{layout[2:]}" if is_swapped and layout in ("OIW", "OIDHW") else layout


class _Conversion:
    def __init__(self, desired: Mapping[str, Sequence[str]]) -> None:
        self._desired = desired
        self._moves: dict[Expr, _Move] = {}  # For each transform back, the move that it undoes.
        self._moved: dict[tuple[int, tuple[int, ...]], tuple[Expr, Expr]] = {}
        self._results: set[Expr] = set()  # The tuples that stand for calls with several results.

    def converted(self, expr: Any) -> Any:
        if isinstance(expr, TupleGetItem) and expr.tuple_value in self._results:
            return expr.tuple_value[expr.index]
        if not (name := op_name(expr)):
            return None
        attrs = expr.attrs or {}
        if name in self._desired and "kernel_layout" in attrs and "out_layout" in attrs:
            return self._convolution(expr, *self._desired[name][:2])
        if name in self._desired and "layout" in attrs:
            return self._layer(expr, _checked_move(name, attrs["layout"], self._desired[name][0]))
        first = expr.args[0] if expr.args else ()
        data = expr.args if name in _ELEMENTWISE else first if isinstance(first, tuple) else [first]
        move = next((self._moves[each] for each in data if each in self._moves), None)
        return None if move is None else self._following(expr, move)

    def _to(self, data: Any, move: _Move) -> Any:
        if isinstance(data, Tuple):
            return Tuple([self._to(each, move) for each in data])
        if move.old == move.new or not data.rank:
            return data
        if data in self._moves and self._moves[data].order == move.order:
            return data.args[0]
        key = id(data), move.order
        if key not in self._moved:
            missing = len(move.old) - data.rank
            whole = call("expand_dims", data, axis=0, num_newaxis=missing) if missing else data
            moved = call("layout_transform", whole, src_layout=move.old, dst_layout=move.new)
            self._moved[key] = data, moved
        return self._moved[key][1]

    def _back(self, result: Any, move: _Move) -> Any:
        if isinstance(result.lowered, tuple):
            fields = [TupleGetItem(result, index) for index in range(len(result.lowered))]
            whole = Tuple([self._back(each, move) for each in fields])
            self._results.add(whole)
            return whole
        if move.old == move.new or result.rank != len(move.new):
            return result
        back = call("layout_transform", result, src_layout=move.new, dst_layout=move.old)
        self._moves[back] = move
        return back

    def _convolution(self, conv: Any, layout: str, kernel: str = "default") -> Any:
        name, attrs = conv.op.name, conv.attrs
        move = _checked_move(name, attrs.data_layout, layout)
        kernel = _default_kernel(conv, layout) if kernel == "default" else kernel
        kernels = (_true_kernel(name, each) for each in (attrs.kernel_layout, kernel))
        data, weight, *others = conv.args
        args = self._to(data, move), self._to(weight, _checked_move(name, *kernels)), *others
        result = changed(conv, args, data_layout=layout, kernel_layout=kernel, out_layout="")
        return self._back(result, _Move(attrs.out_layout or move.old, layout))

    def _layer(self, layer: Any, move: _Move) -> Any:
        """A pool, or another op that is told its data's layout."""
        if not _takes_any_layout(layer):
            return None
        attrs = {"out_layout": ""} if "out_layout" in layer.attrs else {}
        args = self._to(layer.args[0], move), *layer.args[1:]
        result = changed(layer, args, layout=move.new, **attrs)
        return self._back(result, _Move(layer.attrs.get("out_layout") or move.old, move.new))

    def _following(self, expr: Any, move: _Move) -> Any:
        """The call in the layout that an operand has moved to, if it can be."""
        name, attrs, rank = expr.op.name, expr.attrs, len(move.old)
        if name in _ELEMENTWISE:
            is_per_axis = name.startswith("qnn.") and any(each.rank for each in expr.args[2:])
            if is_per_axis or any(each.rank > rank for each in expr.args):
                return None
            return self._back(changed(expr, [self._to(each, move) for each in expr.args]), move)
        if _takes_any_layout(expr):
            new = "".join(attrs.layout[axis] for axis in move.order)
            return self._layer(expr, _Move(attrs.layout, new))
        args = self._to(expr.args[0], move), *expr.args[1:]
        if name in _WITH_AXIS and -rank <= attrs.axis < rank:
            return self._back(changed(expr, args, axis=move.axis(attrs.axis)), move)
        if name in ("nn.pad", "nn.mirror_pad") and len(attrs.pad_width) == rank:
            widths = [attrs.pad_width[axis] for axis in move.order]
            return self._back(changed(expr, args, pad_width=widths), move)
        if name in _REDUCTIONS and attrs.axis:
            return self._reduction(expr, args, move)
        return None

    def _reduction(self, expr: Any, args: Sequence[Expr], move: _Move) -> Any:
        named = {move.old[axis] for axis in expr.attrs.axis}
        gone = set(move.old) - named if expr.attrs.exclude else named
        result = changed(expr, args, axis=[move.axis(axis) for axis in expr.attrs.axis])
        if expr.attrs.keepdims:
            return self._back(result, move)
        old, new = ("".join(x for x in each if x not in gone) for each in (move.old, move.new))
        return self._back(result, _Move(old, new))


def _takes_any_layout(layer: Call) -> bool:
    name = layer.op.name
    is_known = any(word in name for word in ("pool", "resize", "upsampling", "depth"))
    return is_known and name.startswith(("nn.", "qnn.", "image.")) and "layout" in layer.attrs
