"""QONNX's quantisers, as Brevitas writes them. Each becomes its formula in elementwise ops."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ew
from ....errors import Error, require
from ...common.small_floats import with_mantissa
from ..conversion import Node
from ..registry import UNDECLARED_DOMAINS, converter

DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas", "finn")
UNDECLARED_DOMAINS.update(DOMAINS)

_Body = TypeVar("_Body", bound=Callable[..., Any])


def general(op: str) -> Callable[[_Body], _Body]:
    """Register a converter under each name that QONNX's general domain has had."""

    def register(body: _Body) -> _Body:
        for domain in DOMAINS:
            converter(op, domain=domain)(body)
        return body

    return register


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


@general("BipolarQuant")
def bipolar_quant(node: Node, x: Value, scale: Value) -> Value:
    return _sign(x) * scale.astype(x.dtype)


@general("Quant")
@general("IntQuant")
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


@general("Trunc")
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


@general("FloatQuant")
def float_quant(
    node: Node,
    x: Value,
    scale: Value,
    exponent_width: Value,
    mantissa_width: Value,
    exponent_bias: Value,
    max_value: Value,
    *,
    has_inf: int = 0,
    has_infinity: int = 0,
    has_nan: int = 0,
    has_subnormal: int = 1,
    rounding_mode: str = "ROUND",
    saturation: int = 1,
) -> Value:
    """As in qonnx, it has subnormal numbers whatever `has_subnormal` says."""
    is_infinite = has_inf or has_infinity
    require(saturation or is_infinite or has_nan, "it needs saturation, has_inf or has_nan")
    exponent, mantissa, bias, stated = (
        node.array(given).astype(np.float64)
        for given in (exponent_width, mantissa_width, exponent_bias, max_value)
    )
    fits = np.all((exponent >= 0) & (exponent <= 8) & (mantissa >= 0) & (mantissa <= 23))
    require(fits and np.all(abs(bias) <= 256), "its format must fit in a float32")
    largest = np.minimum((2 - 2**-mantissa) * 2 ** (2**exponent - 1 - bias), stated)
    limit = const(np.minimum(largest, np.finfo(np.float32).max), "float32")
    steps = (x / scale.astype(x.dtype)).astype("float32")
    near = with_mantissa(steps, mantissa, bias, lambda y: _rounded(y, rounding_mode))
    if saturation:
        kept = ew.clip(near, -limit, limit)
    else:
        kept = ew.where(abs(near) > limit, near * (np.inf if is_infinite else np.nan), near)
    return kept.astype(x.dtype) * scale.astype(x.dtype)
