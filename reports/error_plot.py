"""A comparison as a picture: the error at each layer."""

import math
from pathlib import Path

from ..runtime.columns import printable, shortened
from .differences import Comparison
from .plots import save

_LAYER, _PARTING, _OUTPUT = "#0072b2", "#d55e00", "#000000"
_NAME_WIDTH = 60
# A logarithmic axis has no place for an error of zero.
_FLOOR = 1e-8


def draw(comparison: Comparison, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6), layout="constrained")
    title = f"{comparison.second} against {comparison.first}"
    figure.suptitle(shortened(printable(title), 120), parse_math=False)
    axes, layers, parting = figure.subplots(), comparison.layers, comparison.parting
    errors = [each.error for each in layers] + [each.error for each in comparison.outputs]
    ceiling = 10 * max(comparison.tolerance, _FLOOR, *filter(math.isfinite, errors))
    heights = [min(max(error, _FLOOR), ceiling) for error in errors]
    places, count = range(1, len(errors) + 1), len(layers)
    if layers:
        axes.plot(places[:count], heights[:count], ".-", color=_LAYER, lw=0.8, label="layers")
    axes.plot(places[count:], heights[count:], "s", color=_OUTPUT, label="outputs")
    if comparison.tolerance:
        axes.axhline(comparison.tolerance, color="grey", linestyle="--", label="tolerance")
    for number, layer in enumerate(parting, 1):
        at = layers.index(layer)
        label = f"{number}  {shortened(printable(layer.name), _NAME_WIDTH)}"
        axes.plot(places[at], heights[at], "o", color=_PARTING, label=label)
        spot = places[at], heights[at]
        axes.annotate(str(number), spot, (-4, 5), textcoords="offset points", ha="right")
    axes.set(yscale="log", xlabel="layers in the order of running, and then the outputs")
    axes.set(ylabel="RMS difference over standard deviation")
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    for text in axes.legend(loc="best", fontsize=8).get_texts():
        text.set_parse_math(False)
    save(figure, path)
