"""What a user should know before they trust a report's error and speed."""

import math
from collections.abc import Iterator, Sequence

from .layers import LAYER_OPS
from .network import Edit, Network, is_standard
from .outcome import Outcome, layers_in_words
from .trials import ENOUGH_SAMPLES, MOST_SAMPLES

_LEAST_GAIN = 1.05
# The least change in what these read can change their results wholly.
_DECIDING_OPS = "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"


def notes_on(
    outcome: Outcome, network: Network, measured: Sequence[str], samples: int
) -> tuple[str, ...]:
    """`measured` names the tensors whose error counted, and `samples` is how many were given."""
    return (
        *_on_samples(outcome, samples),
        *_on_layers(outcome, network, measured),
        *_on_speed(outcome),
    )


def _on_samples(outcome: Outcome, given: int) -> Iterator[str]:
    used = outcome.calibrated + outcome.held_out
    if used < ENOUGH_SAMPLES:
        yield (
            f"{used} samples are too few: on other inputs the error may be larger. "
            f"Give {ENOUGH_SAMPLES} or more, as varied as the real inputs."
        )
    if given > MOST_SAMPLES:
        yield f"Of the {given} samples, {MOST_SAMPLES} were drawn at random."


def _on_layers(outcome: Outcome, network: Network, measured: Sequence[str]) -> Iterator[str]:
    needed = Edit(network).needed(measured)
    nodes = [network.nodes[index] for index in needed]
    every = sum(is_standard(node, *LAYER_OPS) for node in nodes)
    if others := every - outcome.layers - len(outcome.kept):
        kinds = "depthwise layers, tiny ones" if outcome.bits == 8 else "convolutions, tiny layers"
        yield (
            f"Also in float: {layers_in_words(others)} of kinds that are not quantised, such as "
            f"{kinds}, and products without constant float32 weights."
        )
    if inner := sum(is_standard(node, *LAYER_OPS) for node in network.inner_nodes):
        yield f"Also in float: {layers_in_words(inner)} inside branches and loops."
    whole = Edit(network).needed(output.name for output in network.shell.graph.output)
    if beyond := [network.nodes[index] for index in whole if index not in needed]:
        later = sum(is_standard(node, *LAYER_OPS) for node in beyond)
        rest = f" The rest, with {layers_in_words(later)}, stays in float." if later else ""
        yield f"The error and both times are of the model as far as the named tensors.{rest}"
    if any(math.isinf(kept.error) for kept in outcome.kept):
        yield (
            "A layer whose error is inf changed an output's shape, or which of its values are "
            "finite. On other inputs, the quantised layers may do so too."
        )
    deciding = [node for node in nodes if is_standard(node, *_DECIDING_OPS)]
    if outcome.kept and deciding:
        yield (
            f'{deciding[0].op_type} makes decisions from "{deciding[0].input[0]}", which magnifies '
            "errors. Fewer layers may be kept if you measure the tensors before it, with --tensor "
            "or `outputs`."
        )


def _on_speed(outcome: Outcome) -> Iterator[str]:
    if (outcome.speedup or 0) < _LEAST_GAIN:
        advice = " A larger tolerance would keep fewer layers." if outcome.kept else ""
        yield f"That is no gain in speed on this CPU.{advice}"
