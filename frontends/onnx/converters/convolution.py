"""Convolutions."""

from collections.abc import Sequence

from ....dialects.graph import Value, contractions
from ....errors import require
from ..conversion import Node
from ..registry import converter
from .arranging import along


def padding(auto_pad: str, pads: Sequence[int]) -> Sequence[int] | str:
    """ONNX's two attributes as the graph's one."""
    if auto_pad in ("NOTSET", ""):
        return pads
    require(auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER"), f'"{auto_pad}" is no auto_pad')
    require(not any(pads), f"it has both pads and auto_pad={auto_pad}. Remove one.")
    return () if auto_pad == "VALID" else auto_pad.lower()


def check_kernel(weight: Value, kernel_shape: Sequence[int]) -> None:
    fits = not kernel_shape or tuple(kernel_shape) == weight.shape[2:]
    require(fits, f"kernel_shape is {tuple(kernel_shape)}, but the weight is {weight.shape}")


def add_bias(result: Value, bias: Value | None) -> Value:
    return result if bias is None else result + along(bias, 1, result)


@converter("Conv")
def conv(
    node: Node,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    check_kernel(weight, kernel_shape)
    result = contractions.conv(
        data,
        weight,
        strides=strides,
        dilations=dilations,
        pads=padding(auto_pad, pads),
        groups=group,
    )
    return add_bias(result, bias)
