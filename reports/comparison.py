"""`compare`: how far two models' results are apart, and at which layers they part."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

from ..errors import Error, require
from ..runtime.accuracy import TOLERANCE, Distance
from ..runtime.feeds import Array, quoted, spell
from ..runtime.progress import progress, report
from . import error_plot
from .classes import class_scores
from .differences import Comparison, LayerError, OutputError
from .feeding import Feeding
from .layouts import arranged
from .plots import check_path
from .subject import Subject, parted, subject_of, taken_by

# Each sample has thousands of a layer's elements, so that a few settle its error.
_LAYER_SAMPLES = 16
# Outputs that look like a row of scores, but whose largest element means nothing.
_NO_CLASSES = re.compile("embed|hidden|pooler|feature|box|audio|wave", re.IGNORECASE)


def compare(
    first: Any,
    second: Any,
    samples: Any,
    *,
    tolerance: float = TOLERANCE,
    plot: str | os.PathLike[str] | None = None,
    layers: bool = True,
    **options: Any,
) -> Comparison:
    """Run two models on the same samples. The result's `passed` says whether they agree.

    Args:
        first: The reference: whatever `compile` takes, the path of a library, or a `Model`.
        second: The model that is judged by it.
        samples: Whatever `read_samples` takes, for the first model's inputs.
        tolerance: The most error of any output, as RMS difference over standard deviation.
        plot: A `.png`, `.svg` or `.pdf` file to draw the error by layer in.
        layers: If false, only the outputs are compared, which spares two compiles.
        options: Those of `compile` but for `carry` and `specialize`, for each model that can
            still take them; and those of `read_samples`, such as `mean`.
    """
    is_number = isinstance(tolerance, Real) and not isinstance(tolerance, bool)
    require(is_number and tolerance >= 0, f"tolerance must be from 0 up, not {tolerance!r}")
    options, reading = parted(options)
    reading["shapes"] = options.pop("shapes", None)  # The second's inputs may have other names.
    ours, theirs = subjects_of(first, second, options)
    feeding = Feeding(ours, theirs, samples, reading)
    if plot is not None:
        check_path(Path(plot))
    notes: list[str] = []
    with progress("comparing the outputs"):
        outputs = _outputs(ours, theirs, feeding, notes)
    found = Comparison(ours.label, theirs.label, len(feeding), float(tolerance), outputs)
    if layers:
        chosen = range(0, len(feeding), math.ceil(len(feeding) / _LAYER_SAMPLES))
        try:
            with progress("comparing the layers"):
                errors = tuple(_layers(ours, theirs, feeding, chosen, notes))
            found = replace(found, layers=errors, layer_samples=len(chosen))
        except Error as error:
            notes.append(f"No layers are compared: {str(error).rstrip('.')}.")
    found = replace(found, notes=tuple(dict.fromkeys(notes)))
    if plot is not None:
        error_plot.draw(found, Path(plot))
    return found


def subjects_of(first: Any, second: Any, options: dict[str, Any]) -> tuple[Subject, Subject]:
    """Each gets the options that it takes. One that neither takes is an error."""
    ours, theirs = taken_by(first, options), taken_by(second, options)
    unused = {name: value for name, value in options.items() if name not in ours | theirs}
    with progress("reading the models"):
        return (
            subject_of(first, ours | unused, "the first model"),
            subject_of(second, theirs, "the second model"),
        )


@dataclass
class _Tally:
    distance: Distance = field(default_factory=Distance)
    answers: int = 0
    same: int = 0

    def add(self, name: str, wanted: Array, got: Array, batches: set[int]) -> None:
        self.distance.add(wanted, got)
        if wanted.ndim == 3 and "logit" in name.lower() and wanted.size:  # A row for each token.
            wanted, got = (array.reshape(-1, array.shape[-1]) for array in (wanted, got))
        elif _NO_CLASSES.search(name) or (wanted.ndim > 1 and len(wanted) not in batches):
            return
        ours, theirs = class_scores(wanted), class_scores(got)
        if ours is not None and theirs is not None and ours.shape == theirs.shape:
            self.answers += len(ours)
            self.same += int((ours.argmax(1) == theirs.argmax(1)).sum())


def _outputs(
    first: Subject, second: Subject, feeding: Feeding, notes: list[str]
) -> tuple[OutputError, ...]:
    tallies: dict[tuple[str, str], _Tally] = {}
    misfits: dict[str, str] = {}
    for number, (feeds, others) in enumerate(feeding.calls(range(len(feeding))), 1):
        report(f"sample {number} of {len(feeding)}")
        ours, theirs = first.model.run(feeds), second.model.run(others)
        batches = {1, *(array.shape[0] for array in feeds.values() if array.ndim > 1)}
        tallies = tallies or {pair: _Tally() for pair in _matched(ours, theirs)}
        for (name, other), tally in tallies.items():
            wanted, got = first.real(name, ours[name]), second.real(other, theirs[other])
            # A library does not state the scale of the codes that its TFLite file gives.
            if ours[name].dtype == theirs[other].dtype and wanted.dtype.kind != got.dtype.kind:
                wanted, got = ours[name], theirs[other]
            if (alike := arranged(got, wanted.shape)) is None:
                shapes = f'{spell(wanted.shape)}, but "{other}" is {spell(got.shape)}'
                misfits.setdefault(name, f'On sample {number}, "{name}" is {shapes}.')
            tally.add(name, wanted, got if alike is None else alike, batches)
            if (wanted.dtype.kind == "f") != (got.dtype.kind == "f"):
                notes.append(f'Only one model gives "{name}" as integers, of an unknown scale.')
    notes += misfits.values()
    for side, own, place in (first, ours, 0), (second, theirs, 1):
        if alone := [name for name in own if all(name != pair[place] for pair in tallies)]:
            notes.append(f"Only {side.label} gives {quoted(alone)}.")
    return tuple(
        OutputError(*pair, t.distance.error, t.same / t.answers if t.answers else None, t.answers)
        for pair, t in tallies.items()
    )


def _matched(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> list[tuple[str, str]]:
    """By name, and the others by position: first among those of one shape."""
    pairs = {name: name for name in ours if name in theirs}
    free = [name for name in theirs if name not in pairs]
    for needs_shape in True, False:
        for name in (name for name in ours if name not in pairs):
            alike = (x for x in free if arranged(theirs[x], ours[name].shape) is not None)
            if (other := next(alike if needs_shape else iter(free), None)) is not None:
                pairs[name] = free.pop(free.index(other))
    return [(name, pairs[name]) for name in ours if name in pairs]


def _layers(
    first: Subject, second: Subject, feeding: Feeding, chosen: Sequence[int], notes: list[str]
) -> Iterator[LayerError]:
    for side in first, second:
        require(side.source, f"{side.label} is compiled, and shows only its outputs")
    from . import pairing
    from .wiring import Wiring

    feeds, others = next(feeding.calls(chosen))
    ours, theirs = Wiring(first, feeds), Wiring(second, others)
    if not (pairs := pairing.by_name(ours, theirs)):
        pairs = pairing.by_value(ours, theirs)
        require(pairs, "the models have no tensor in common, by name or by value")
        notes.append("The models name their tensors apart, so layers are matched by their values.")
    firsts = ours.subject.giving(list(dict.fromkeys(pair.first for pair in pairs)))
    seconds = theirs.subject.giving(list(dict.fromkeys(pair.second for pair in pairs)))
    distances = [Distance() for _ in pairs]
    for number, (feeds, others) in enumerate(feeding.calls(chosen), 1):
        report(f"sample {number} of {len(chosen)}")
        results = firsts.run(feeds), seconds.run(others)
        for pair, distance in zip(pairs, distances, strict=True):
            distance.add(*pair.values(*results))
        del results  # Or the next call's would be held beside them.
    errors = {pair.first: distance.error for pair, distance in zip(pairs, distances, strict=True)}
    before = ours.largest_before(errors)
    for pair in pairs:
        (name, op), tensor = ours.named(pair.node, errors), pair.first
        yield LayerError(name, op, tensor, pair.second, errors[tensor], before[tensor])
