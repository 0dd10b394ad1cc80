"""A profile as a picture: the time of each layer, and the roofline."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import require
from ..runtime.columns import printable, shortened
from ..runtime.files import require_writable, staged
from ..runtime.profile import Profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = ".png", ".svg", ".pdf"
_BARS, _NUMBERED, _NAME_WIDTH = 25, 5, 48
_COLOURS = {"arithmetic": "#0072b2", "memory": "#e69f00", "": "#999999"}


def check_path(path: Path) -> None:
    is_known = path.suffix.lower() in _FORMATS
    require(is_known, f"{path}: the name of a plot must end in .png, .svg or .pdf")
    require_writable(path)


def draw(profile: Profile, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    check_path(path)
    figure = Figure(figsize=(14, 7), layout="constrained")
    figure.suptitle(shortened(printable(title), 140), parse_math=False)
    left, right = figure.subplots(1, 2)
    _bars(left, profile)
    _roofline(right, profile)
    save(figure, path)


def save(figure: "Figure", path: Path) -> None:
    with staged(path) as (draft,), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It draws a box, which is enough.
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=110)


def _bars(axes: "Axes", profile: Profile) -> None:
    from matplotlib.patches import Patch

    layers = profile.layers
    shown, rest = layers[:_BARS], layers[_BARS:]
    names = [f"{shortened(printable(x.name), _NAME_WIDTH)}  {n:2}" for n, x in enumerate(shown, 1)]
    times, colours = [x.seconds for x in shown], [_COLOURS[x.limit] for x in shown]
    places = range(len(shown))
    bars = axes.barh(places, np.multiply(times, 1e3), color=colours)
    total = profile.seconds or 1
    axes.bar_label(bars, [f"{seconds / total:.1%}" for seconds in times], padding=3, fontsize=8)
    axes.set_yticks(places, names, fontsize=8, parse_math=False)
    axes.set_ylim(max(len(shown), 8) - 0.4, -0.6)
    axes.margins(x=0.1)
    others = f" (the rest take {sum(x.seconds for x in rest) / total:.0%})" if rest else ""
    axes.set(title=f"Time by layer{others}", xlabel="ms")
    keys = [
        Patch(color=colour, label=f"limited by {limit}" if limit else "limit not known")
        for limit, colour in _COLOURS.items()
        if colour in colours
    ]
    axes.legend(handles=keys, loc="lower right", fontsize=8)


def _roofline(axes: "Axes", profile: Profile) -> None:
    """A kernel is judged by its own instruction and level of cache, so there are several roofs."""
    axes.set(title="Roofline (a kernel's area is its time)")
    ranked = [
        (rank if kernel is layer.kernels[0] else None, kernel)
        for rank, layer in enumerate(profile.layers, 1)
        for kernel in layer.kernels
        if kernel.macs and kernel.bytes and kernel.seconds
    ]
    if not ranked:
        axes.text(0.5, 0.5, "No kernel does multiply-adds.", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    kernels = [kernel for _, kernel in ranked]
    intensities = [kernel.macs / kernel.bytes for kernel in kernels]
    rates = [kernel.macs / kernel.seconds / 1e9 for kernel in kernels]
    longest = max(kernel.seconds for kernel in kernels)
    areas = [10 + 300 * kernel.seconds / longest for kernel in kernels]
    colours = [_COLOURS[kernel.limit] for kernel in kernels]
    axes.scatter(intensities, rates, areas, colours, alpha=0.6, linewidths=0)
    for (rank, _), *place in zip(ranked, intensities, rates, strict=True):
        if rank and rank <= _NUMBERED:
            axes.annotate(str(rank), (place[0], place[1]), ha="center", va="center", fontsize=8)
    peaks = sorted({round(k.peak_macs / 1e9, 2) for k in kernels if k.peak_macs})
    bandwidths = sorted({round(k.peak_bytes / 1e9, 2) for k in kernels if k.peak_bytes})
    if peaks and bandwidths:
        left = min(*intensities, peaks[0] / bandwidths[-1]) / 2
        right = max(*intensities, peaks[-1] / bandwidths[0]) * 2
        for peak in peaks:
            across, label = [peak / bandwidths[-1], right], f"{peak:,.1f} GMAC/s"
            axes.plot(across, [peak, peak], color=_COLOURS["arithmetic"], label=label)
        for number, bandwidth in enumerate(reversed(bandwidths)):
            across, style = [left, peaks[-1] / bandwidth], ("-", "--", "-.", ":")[min(number, 3)]
            up, label = [x * bandwidth for x in across], f"{bandwidth:,.1f} GB/s"
            axes.plot(across, up, style, color=_COLOURS["memory"], label=label)
        axes.legend(title="measured peaks", loc="lower right", fontsize=8)
    axes.set(xscale="log", yscale="log", xlabel="multiply-adds for each byte", ylabel="GMAC/s")
    axes.grid(alpha=0.3)
