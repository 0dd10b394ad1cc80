"""QONNX's quantisers, as Brevitas writes them. Each becomes its formula in elementwise ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ew
from ....errors import Error, require
from ..conversion import Node
from ..registry import UNDECLARED_DOMAINS, converter

DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")


def _by_size(rounding: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """The same rounding on both sides of zero."""

    def mirrored(x: Value) -> Value:
        size = rounding(abs(x))
        return ew.where(x < 0, -size, size)

    return mirrored


_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "ROUND": ew.round_,
    "HALF_EVEN": ew.round_,
    "FLOOR": ew.floor,
    "CEIL": ew.ceil,
    "UP": _by_size(ew.ceil),
    "DOWN": _by_size(ew.floor),
    "ROUND_TO_ZERO": _by_size(ew.floor),
    "HALF_UP": _by_size(lambda size: ew.floor(size + 0.5)),
    "HALF_DOWN": _by_size(lambda size: ew.ceil(size - 0.5)),
}


def _rounded(x: Value, mode: str) -> Value:
    if mode.upper() not in _ROUNDINGS:
        raise Error(f'its rounding_mode "{mode}" is not one of {", ".join(_ROUNDINGS)}')
    return _ROUNDINGS[mode.upper()](x)


def _bits(node: Node, width: Value) -> NDArray[np.float64]:
    bits = node.array(width).astype(np.float64)
    require(np.all((bits >= 1) & (bits <= 64)), f"its bit width must be from 1 to 64, not {bits}")
    return bits


def _clipped(x: Value, bits: NDArray[np.float64], signed: int, narrow: int) -> Value:
    half, spare = 2 ** (bits - 1), int(bool(narrow))
    low, high = (spare - half, half - 1) if signed else (0 * half, 2 * half - 1 - spare)
    return ew.clip(x, const(low, x.dtype), const(high, x.dtype))


def _sign(x: Value) -> Value:
    return ew.where(x >= 0, const(1, x.dtype), const(-1, x.dtype))


def bipolar_quant(node: Node, x: Value, scale: Value) -> Value:
    return _sign(x) * scale.astype(x.dtype)


def quant(
    node: Node,
    x: Value,
    scale: Value,
    zero_point: Value,
    bit_width: Value,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "ROUND",
) -> Value:
    """One signed bit means -1 or +1."""
    bits = _bits(node, bit_width)
    scale, zero_point = scale.astype(x.dtype), zero_point.astype(x.dtype)
    steps = x / scale + zero_point
    if signed and np.all(bits == 1):
        return (_sign(steps) - zero_point) * scale
    return (_rounded(_clipped(steps, bits, signed, narrow), rounding_mode) - zero_point) * scale


def trunc(
    node: Node,
    x: Value,
    scale: Value,
    zero_point: Value,
    input_bit_width: Value,
    fifth: Value,
    sixth: Value | None = None,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "FLOOR",
) -> Value:
    """Version 1 ends with the output's bit width, and version 2 with its scale and bit width.

    The count of inputs tells them apart, since files do not always declare their version.
    """
    scale, zero_point = scale.astype(x.dtype), zero_point.astype(x.dtype)
    steps = ew.round_(x / scale + zero_point)
    if sixth is None:
        dropped = const(2 ** (_bits(node, input_bit_width) - _bits(node, fifth)), x.dtype)
        return (_rounded(steps / dropped, rounding_mode) - zero_point) * scale
    new_scale = fifth.astype(x.dtype)
    dropped = ew.power(2, ew.round_(ew.log(new_scale / scale) / float(np.log(2))))
    kept = _clipped(steps / dropped, _bits(node, sixth), signed, narrow)
    return (_rounded(kept, rounding_mode) - zero_point / dropped) * new_scale


_BODIES: dict[str, Callable[..., Any]] = {
    "BipolarQuant": bipolar_quant,
    "IntQuant": quant,
    "Quant": quant,
    "Trunc": trunc,
}
UNDECLARED_DOMAINS.update(DOMAINS)
for _domain in DOMAINS:
    for _op, _body in _BODIES.items():
        converter(_op, domain=_domain)(_body)
