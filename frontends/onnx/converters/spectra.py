"""Fourier transforms, as matrix products, and the mel scale."""

import math

import numpy as np

from ....dialects.graph import Value, const, contractions, movement
from ....dialects.graph.reductions import normal_axis
from ....errors import require
from ....limits import check_tensor
from ....runtime.extents import product
from ....runtime.feeds import Array
from ...common.arranging import move_axis, pad, positions, reshape
from .. import weights
from ..conversion import Node
from ..registry import converter
from .precision import in_float32

# A longer transform is split into two shorter ones, so that its cost is not quadratic.
_DIRECT = 256
_LARGEST_PRIME = 4096


def _turns(rows: int, columns: int, period: int, sign: int) -> tuple[Array, Array]:
    """The cosines and sines of `sign * row * column / period` of a circle."""
    angles = np.outer(np.arange(rows), np.arange(columns)) % period * (sign * 2 * np.pi / period)
    # Half a turn's sine stays inexact. Vocoders take `atan(im / re)`, even of a constant frame.
    return np.cos(angles), np.sin(angles)


def _transform(signal: Value, sign: int, bins: int) -> Value:
    """The first `bins` frequencies of (..., length, 1 or 2), as (..., bins, 2)."""
    outer, (length, parts) = signal.shape[:-2], map(int, signal.shape[-2:])
    check_tensor("the transform", [*outer, bins, 2], signal.dtype)
    rows = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _DIRECT or rows == 1:
        prime = f"its length has the prime factor {length}. Pad the signal to a rounder length."
        require(length <= _LARGEST_PRIME, prime)
        cos, sin = _turns(length, bins, length, sign)
        of_real, of_imaginary = np.stack([cos, sin], -1), np.stack([-sin, cos], -1)
        table = np.stack([of_real, of_imaginary][:parts], 1)
        matrix = const(table.reshape(length * parts, 2 * bins), signal.dtype)
        flat = reshape(signal, [product(outer), length * parts])
        return reshape(contractions.matmul(flat, matrix), [*outer, bins, 2])
    # Cooley and Tukey: transform the columns, turn each element, and transform the rows.
    columns = length // rows
    grid = reshape(signal, [product(outer), rows, columns, parts])
    half = move_axis(_transform(move_axis(grid, 1, 2), sign, rows), 2, 1)
    cos, sin = _turns(rows, columns, length, sign)
    straight, crossed = const(cos[..., None], half.dtype), np.stack([-sin, sin], -1)
    turned = half * straight + half[..., ::-1] * const(crossed, half.dtype)
    whole = move_axis(_transform(turned, sign, columns), 1, 2)
    return reshape(whole, [*outer, length, 2])[..., :bins, :]


def _fitted(signal: Value, length: int) -> Value:
    return pad(signal, {signal.rank - 2: (0, length - signal.shape[-2])})


def _check_signal(signal: Value) -> None:
    fits = signal.rank >= 2 and signal.shape[-1] in (1, 2)
    require(fits, f"the last axis of {signal.shape} must hold a real or a complex number")


@converter("DFT", since=17)
@in_float32
def dft(
    node: Node,
    data: Value,
    dft_length: Value | None = None,
    given_axis: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    _check_signal(data)
    default_axis = axis if node.version < 20 else -2
    axis = normal_axis(node.ints(given_axis, [default_axis])[0], data.rank)
    require(axis < data.rank - 1, "the last axis holds the parts of a number, and is no signal")
    signal = move_axis(data, axis, -2)
    usual = 2 * (data.shape[axis] - 1) if inverse and onesided else data.shape[axis]
    length = int(node.sizes(dft_length, [usual])[0])
    require(length > 0, f"the length of the transform is {length}")
    check_tensor("the transform", [*signal.shape[:-2], length, signal.shape[-1]], data.dtype)
    half = length // 2 + 1
    if inverse and onesided:
        # Each frequency but the first and the Nyquist stands for its mirror image too.
        counts = np.where(2 * np.arange(half) % length, 2, 1)[:, None]
        signal = _fitted(signal, half) * const(counts, signal.dtype)
    signal = _fitted(signal, length)
    if inverse:
        result = _transform(signal, 1, length)[..., : 1 if onesided else 2] / length
    else:
        result = _transform(signal, -1, half if onesided else length)
    return move_axis(result, -2, axis)


@converter("STFT")
@in_float32
def stft(
    node: Node,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    signal = signal[..., None] if signal.rank == 2 else signal  # As PyTorch exports it.
    _check_signal(signal)
    samples, step = signal.shape[1], node.item(frame_step)
    length = int(node.sizes(frame_length, [samples if window is None else window.size])[0])
    fits = step > 0 and 0 < length <= samples
    require(fits, f"frames of {length}, {step} apart, do not fit in {samples} samples")
    places = positions((samples - length) // step + 1, 1) * step + positions(length)
    frames = movement.gather(signal, places, axis=1)
    frames = frames if window is None else frames * reshape(window, [length, 1])
    return _transform(frames, -1, length // 2 + 1 if onesided else length)


@converter("MelWeightMatrix")
def mel_weight_matrix(
    node: Node,
    bands: Value,
    dft_length: Value,
    sample_rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    count, length = node.item(bands), node.item(dft_length)
    require(min(count, length) >= 0, f"there cannot be {count} bands over a length of {length}")
    check_tensor("the result", [length // 2 + 1, count], "float64")
    low, high = (math.log1p(node.item(hertz) / 700) for hertz in (lowest, highest))
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    edges = (length + 1) * hertz // node.item(sample_rate)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slope = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return const(np.maximum(1 - abs(bins - peak) / slope, 0), weights.dtype_of(output_datatype))
