"""Fourier transforms, and the mel scale."""

import math

import numpy as np

from ....dialects.graph import Value, const, movement
from ....dialects.graph.reductions import normal_axis
from ....errors import require
from ....limits import check_tensor
from ...common.arranging import move_axis, pad, positions, reshape
from ...common.fourier import transform
from .. import weights
from ..conversion import Node
from ..registry import converter
from .precision import in_float32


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
        result = transform(signal, 1, length)[..., : 1 if onesided else 2] / length
    else:
        result = transform(signal, -1, half if onesided else length)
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
    return transform(frames, -1, length // 2 + 1 if onesided else length)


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
