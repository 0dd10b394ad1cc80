"""A photograph as a model's input: upright, in its colours, size, layout and type."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import Error, require
from ..runtime.feeds import Array, Shape, spell
from ..runtime.model import TensorSpec
from .coding import CodedSpec
from .fitting import Fitted, Fitting

# Pillow knows these by sight, but decodes them with another program or not at all.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_DAMAGE = OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, struct.error
_MODES = {"1": "black-and-white", "L": "grey", "LA": "grey", "P": "palette", "F": "float grey"}
_MOST_PIXELS = 1 << 28


@dataclass(frozen=True)
class _Frame:
    """What an input's axes mean. An open height or width is None."""

    axes: str  # Such as "nchw" or "hw".
    batch: int
    channels: int
    height: int | None
    width: int | None


def suffixes() -> set[str]:
    return {suffix for suffix, name in Image.registered_extensions().items() if name in _formats()}


def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


def is_photograph(path: Path) -> bool:
    with _reporting(path):
        try:
            with Image.open(path, formats=_formats()):
                return True
        except UnidentifiedImageError:
            return False


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of odd metadata, and of mere size.
            yield
    except Error:
        raise
    except (Image.DecompressionBombError, MemoryError):
        raise Error(f"{path} has too many pixels to decode. Save a smaller copy.") from None
    except _DAMAGE as error:
        raise Error(f"{path} is cut short or damaged ({error}). Save or copy it again.") from None


def fit(path: Path, spec: TensorSpec, fitting: Fitting) -> Fitted:
    frame, steps = _frame(path, spec, fitting.layout), list[str]()
    with _reporting(path), Image.open(path, formats=_formats()) as image:
        mode = "16-bit grey" if image.mode.startswith("I") else _MODES.get(image.mode, image.mode)
        found = f"{image.width}x{image.height} {mode} {image.format}"
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9):
            ImageOps.exif_transpose(image, in_place=True)
            steps.append("turned upright")
        plain, white = _plain(path, image, frame.channels, steps)
        pixels = np.atleast_3d(np.asarray(_resized(path, plain, frame, fitting.resize, steps)))
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], frame.channels))
    if fitting.bgr and frame.channels == 3:
        pixels = pixels[..., ::-1]
        steps.append("in BGR order")
    values = _values(pixels, white, spec, fitting, steps)
    if frame.batch > 1:
        steps.append(f"repeated for a batch of {frame.batch}")
    batch = np.broadcast_to(values, (frame.batch, *values.shape))
    kept = batch[tuple(slice(None) if axis in frame.axes else 0 for axis in "nhwc")]
    order = [axis for axis in "nhwc" if axis in frame.axes]
    array = np.array(kept.transpose([order.index(axis) for axis in frame.axes]), order="C")
    return Fitted(array, found, [*steps, f"laid out as {frame.axes.upper()}"])


def _frame(path: Path, spec: TensorSpec, layout: str | None) -> _Frame:
    shape: Shape = (None,) * 4 if spec.shape is None else spec.shape
    about = f'{path} is a photograph, but input "{spec.name}" is {spec.dtype} {spell(spec.shape)}'
    by_rank = {2: ["hw"], 3: ["chw", "hwc", "nhw"], 4: ["nchw", "nhwc"]}
    ranked: dict[int, list[_Frame]] = {}
    for axes in by_rank.get(len(shape), []):
        if layout and "c" in axes and axes not in layout:
            continue
        fixed = {axis: e for axis, e in zip(axes, shape, strict=True) if isinstance(e, int)}
        channels = fixed.get("c", 3 if "c" in axes else 1)
        frame = _Frame(axes, fixed.get("n", 1), channels, fixed.get("h"), fixed.get("w"))
        # Without a channel axis, a side of 1 is a vector's, an open height may be a batch of
        # vectors, and a larger batch may be channels.
        is_grey_plane = frame.height not in (1, None) and frame.width != 1 and frame.batch == 1
        if channels in (1, 3) and 0 not in shape and ("c" in axes or is_grey_plane):
            certainty = 2 if "c" in fixed else 1 if "c" not in axes else 0
            ranked.setdefault(certainty, []).append(frame)
    dtype = np.dtype(spec.dtype)
    if not ranked or dtype.kind == "b":
        order = f" in the order {layout.upper()}" if layout else ""
        needs = f"a height, a width and 1 or 3 channels of numbers{order}"
        is_open = not all(isinstance(extent, int) for extent in shape)
        remedy = "a .npy file" + ", or the input's --shape" * is_open
        raise Error(f"{about}. A photograph needs {needs}. Give {remedy}.")
    frame, *others = ranked[max(ranked)]
    advice = "Give --layout nchw if they come first, or --layout nhwc if last."
    require(not others, f"{about}, which does not show where the channels are. {advice}")
    return frame


def _plain(
    path: Path, image: Image.Image, channels: int, steps: list[str]
) -> tuple[Image.Image, int]:
    """In mode RGB, L or F, with the value of white. Pillow's `convert` would clip deep pixels."""
    if image.mode == "F" or image.mode.startswith("I"):
        white, values = 1 if image.mode == "F" else 65535, np.asarray(image, np.float32)
        least, most = values.min(), values.max()
        require(
            least >= 0 and most <= white,
            f"{path} holds values from {least:g} to {most:g}, and not from 0 to {white}, so its "
            "black and white are unknown. Scale it, and give a .npy file.",
        )
        return Image.fromarray(values), white
    is_grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data and not _is_opaque(clear := image.convert("RGBA")):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), clear)
        steps.append("laid over white")
    if channels == 1 and not is_grey:
        steps.append("made grey")
    elif channels == 3 and image.mode not in ("RGB", "RGBA"):
        steps.append("made RGB")
    coloured = image.convert("RGB")
    return coloured if channels == 3 else coloured.convert("L"), 255


def _is_opaque(image: Image.Image) -> bool:
    return image.getchannel("A").getextrema() == (255, 255)


def _resized(
    path: Path, image: Image.Image, frame: _Frame, how: str | None, steps: list[str]
) -> Image.Image:
    if frame.height is None and frame.width is None:
        steps.append("kept at its size (--shape sets another)")
        return image
    # An open side keeps the proportions.
    width = frame.width or max(1, round(image.width * (frame.height or 0) / image.height))
    height = frame.height or max(1, round(image.height * width / image.width))
    size, method = (width, height), Image.Resampling.BILINEAR
    require(width * height <= _MOST_PIXELS, f"{path} would be {width}x{height}, which is too large")
    if size == image.size:
        return image
    is_similar = width * image.height == height * image.width
    if is_similar or None in (frame.height, frame.width) or how == "stretch":
        is_stretched = how == "stretch" and not is_similar
        steps.append(f"{'stretched' if is_stretched else 'resized'} to {width}x{height}")
        return image.resize(size, method)
    if how == "pad":
        steps.append(f"resized and padded with black to {width}x{height}")
        return ImageOps.pad(image, size, method)
    steps.append(f"cropped about its centre and resized to {width}x{height}")
    return ImageOps.fit(image, size, method)


def _values(
    pixels: Array, white: int, spec: TensorSpec, fitting: Fitting, steps: list[str]
) -> Array:
    dtype, has_figures = np.dtype(spec.dtype), fitting.mean or fitting.std
    if dtype.kind == "f":
        return _normalised(pixels, white, spec, fitting, steps).astype(dtype)
    if has_figures and isinstance(spec, CodedSpec) and _spans(spec, fitting, pixels.shape[2]):
        real = _normalised(pixels, white, spec, fitting, steps)
        steps.append("quantised by the input's scale")
        return spec.coding.codes(real, dtype)
    least, span = -128 if dtype == np.int8 else 0, 65535 if dtype == np.uint16 else 255
    steps.append(f"as whole pixels from {least} to {least + span}")
    if has_figures:
        steps.append("without --mean and --std, which do not describe this input's integers")
    return np.asarray(np.rint(pixels * (span / white)) + least, dtype)


def _spans(spec: CodedSpec, fitting: Fitting, channels: int) -> bool:
    """Whether the codes stand for normalised pixels. If not, the model normalises them itself."""
    if np.size(spec.coding.scale) != 1:
        return False
    shades = _normalised(np.arange(2).repeat(channels).reshape(2, 1, -1), 1, spec, fitting, [])
    limits = np.iinfo(str(spec.dtype))
    ends = spec.coding.real(np.array([limits.min, limits.max])).ravel()
    return bool(np.abs(ends - [shades.min(), shades.max()]).max() <= np.ptp(shades) / 4)


def _normalised(
    pixels: Array, white: int, spec: TensorSpec, fitting: Fitting, steps: list[str]
) -> Array:
    exact = "float64" if spec.dtype == np.float64 else "float32"
    values: Array = pixels.astype(exact) / (white / fitting.white)
    steps.append(f"scaled from 0 to {fitting.white}")
    for name, figures in ("mean", fitting.mean), ("std", fitting.std):
        if figures is not None:
            is_per_channel = len(set(figures)) > 1
            fault = f'--{name} has three numbers, but input "{spec.name}" has one channel'
            require(not is_per_channel or pixels.shape[2] == 3, fault)
            operand = np.array(figures[: pixels.shape[2]], exact)
            values = values - operand if name == "mean" else values / operand
            listed = ",".join(f"{figure:g}" for figure in figures)
            steps.append(f"less {listed}" if name == "mean" else f"divided by {listed}")
    if fitting.mean is None and fitting.std is None:
        steps.append("with no --mean or --std")
    return values
