"""A recording as a model's input: at its sample rate, in its channels, length and type."""

import math
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from ..errors import Error, require
from ..runtime.feeds import Array, spell
from ..runtime.model import TensorSpec
from .fitting import Fitted, Fitting

# A model's file does not state its rate. Most models of speech and of everyday sounds have this.
_USUAL_RATE = 16_000
_SHORT_DATA = r"data : \d+ \(should be \d+\)"
_BLOCK_FRAMES = 1 << 18
_MOST_SAMPLES = 1 << 28


def suffixes() -> set[str]:
    return {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf"}


def is_sound(path: Path) -> bool:
    try:
        with path.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False):
            return True
    except soundfile.SoundFileError:
        return False


def fit(path: Path, spec: TensorSpec, fitting: Fitting) -> Fitted:
    shape, time, channel = _axes(path, spec)
    rate, length, steps = fitting.rate or _USUAL_RATE, shape[time], list[str]()
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            own_rate, seconds = file.samplerate, file.frames / file.samplerate
            kind = {1: "mono", 2: "stereo"}.get(file.channels, f"{file.channels}-channel")
            found = f"{seconds:.2f} s of {kind} {file.format} at {own_rate} Hz"
            is_held = length or seconds * rate <= _MOST_SAMPLES
            require(is_held, f"{path} is too long for one call. Cut it, or give --shape.")
            # A second more than is kept, so that the resampler's filter sees no false end.
            wanted = math.ceil((length / rate + 1) * own_rate) if length else file.frames
            wave = _read(file, wanted)
            # For a WAV file, libsndfile puts the length right, and notes that in its log.
            if len(wave) < min(wanted, file.frames) or re.search(_SHORT_DATA, file.extra_info):
                steps.append("read as far as it goes, which is not as far as its header says")
    except soundfile.SoundFileError as error:
        raise Error(f"{path} is cut short or damaged ({error}). Save or copy it again.") from None
    require(len(wave) * rate >= own_rate, f"{path} holds no sound")
    channels = 1 if channel is None else 2
    if wave.shape[1] != channels:
        steps.append("mixed to mono" if channels == 1 else "given the same sound on both channels")
        wave = wave.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    advice = "" if fitting.rate else " (--rate sets another)"
    steps.append(f"{'kept at' if own_rate == rate else 'resampled to'} {rate} Hz{advice}")
    if own_rate != rate:
        wave = soxr.resample(wave, own_rate, rate)
    if length and len(wave) > length:
        steps.append(f"cut to its first {length / rate:.2f} s")
        wave = wave[:length]
    elif length and len(wave) < length:
        steps.append(f"padded with silence to {length / rate:.2f} s")
        wave = np.pad(wave, ((0, length - len(wave)), (0, 0)))
    shape[time] = len(wave)
    values = _values(wave, np.dtype(spec.dtype), steps)
    ordered = values.T if channel is not None and channel < time else values
    return Fitted(np.ascontiguousarray(ordered).reshape(shape), found, steps)


def _read(file: soundfile.SoundFile, frames: int) -> Array:
    """By blocks, since a header may claim far more than the file holds."""
    blocks = [np.empty((0, file.channels), np.float32)]
    while frames > 0 and len(block := file.read(min(frames, _BLOCK_FRAMES), "float32", True)):
        blocks.append(block)
        frames -= len(block)
    return np.concatenate(blocks)


def _axes(path: Path, spec: TensorSpec) -> tuple[list[int], int, int | None]:
    """The shape, with 0 for an open length; the axis of time; and any axis of two channels."""
    shape = (1, None) if spec.shape is None else spec.shape
    opened = [axis for axis, extent in enumerate(shape) if not isinstance(extent, int)]
    long = [axis for axis, extent in enumerate(shape) if isinstance(extent, int) and extent > 2]
    pairs = [axis for axis, extent in enumerate(shape) if extent == 2]
    times = long or [axis for axis in opened if "batch" not in str(shape[axis]).lower()][-1:]
    # Bands by an open number of frames is a spectrogram, as two long axes are.
    has_frames = len(shape) > 2 and long and opened and opened[-1] > 0
    dtype = np.dtype(spec.dtype)
    is_wave = dtype.kind == "f" or dtype == np.int16
    if len(times) != 1 or len(pairs) > 1 or has_frames or 0 in shape or not is_wave:
        raise Error(
            f'{path} is sound, but input "{spec.name}" is {dtype} {spell(spec.shape)}, which is no '
            "waveform of floats or int16. If the model takes features, such as a spectrogram, "
            "compute them and give a .npy file."
        )
    (time,) = times
    sizes = [e if isinstance(e, int) else int(axis != time) for axis, e in enumerate(shape)]
    return sizes, time, pairs[0] if pairs else None


def _values(wave: Array, dtype: np.dtype[np.generic], steps: list[str]) -> Array:
    if dtype.kind == "f":
        steps.append("scaled from -1 to 1")
        return wave.astype(dtype)
    steps.append("scaled from -32768 to 32767")
    return np.asarray(np.clip(np.rint(wave * 32768), -32768, 32767), dtype)
