"""conv(pad(x), w) -> conv(x, w) with larger padding, and so for pools."""

from typing import Any

import numpy as np

from .....dialects.element import FLOATS, limits
from ...ir.transform import Pass
from .rules import CONVOLUTIONS, array_of, changed, op_name, over_functions, with_rule

_POOLS = [f"nn.{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)]


def FoldExplicitPadding() -> Pass:
    return over_functions("FoldExplicitPadding", 0, lambda function: with_rule(function, _folded))


def _folded(layer: Any) -> Any:
    name = op_name(layer)
    if name not in (*CONVOLUTIONS, "qnn.conv2d", *_POOLS) or op_name(layer.args[0]) != "nn.pad":
        return None
    pad, attrs = layer.args[0], layer.attrs
    value = array_of(pad.args[1]) if len(pad.args) > 1 else np.zeros(())
    if value is None or pad.attrs.pad_mode != "constant" or isinstance(attrs.padding, str):
        return None
    layout = attrs.layout if name in _POOLS else attrs.data_layout
    widths = dict(zip(layout, pad.attrs.pad_width, strict=True))
    added = [widths[letter][end] for end in (0, 1) for letter in "DHW" if letter in widths]
    only_grows = all(isinstance(width, int) and width >= 0 for width in added)
    if not only_grows or widths["N"] != (0, 0) or widths["C"] != (0, 0):
        return None
    padding = [own + more for own, more in zip(attrs.padding, added, strict=True)]
    if not _pads_alike(layer, value, padding):
        return None
    counting = {"count_include_pad": True} if "avg" in name else {}
    return changed(layer, [pad.args[0], *layer.args[1:]], padding=padding, **counting)


def _pads_alike(layer: Any, value: Any, padding: list[int]) -> bool:
    """Whether the layer's own padding acts as this value does."""
    name, attrs = layer.op.name, layer.attrs
    if name == "qnn.conv2d":
        zero_point = array_of(layer.args[2])
        return zero_point is not None and bool((zero_point == value).all())
    if name in CONVOLUTIONS:
        return bool(value == 0)
    # A window that holds no data has a value of its own.
    is_narrow = all(width < size for width, size in zip(padding, attrs.pool_size * 2, strict=True))
    if not is_narrow or attrs.ceil_mode or set(attrs.dilation) != {1}:
        return False
    if "avg" in name:
        return bool(value == 0) and (attrs.count_include_pad or not any(attrs.padding))
    least = np.finfo(layer.dtype).min if layer.dtype in FLOATS else limits(layer.dtype)[0]
    return bool(value == least or value == -np.inf)
