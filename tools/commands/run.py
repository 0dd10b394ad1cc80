"""`stepwell run`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import Error, require
from ...frontends import arrays
from ...reports.classes import Choice, best, class_scores, fitted_labels, read_labels
from ...runtime.columns import Column, printable, table
from ...runtime.feeds import Array, spell
from ...runtime.files import staged
from ...runtime.progress import progress, report
from ..job import read_job, say
from ..showing import print_json

Results = Mapping[str, Array]
# For each output that scores classes, the best of each item of its batch.
Answers = Mapping[str, Sequence[Sequence[Choice]]]
_USUAL_TOP = 5


def main(arguments: Namespace) -> None:
    classifier = _Classifier(arguments) if arguments.top or arguments.labels else None
    job, path = read_job(arguments), arguments.output
    samples, model = job.samples, job.model()
    assert samples is not None
    kept, records = list[Results](), list[dict[str, Any]]()
    # Lines that are printed as they come show the progress themselves.
    is_quiet = arguments.json or (path is not None and classifier is None)
    with progress(f"compiling and running {arguments.model}") if is_quiet else nullcontext():
        for index, feeds in enumerate(samples):
            with progress(f"compiling and running {arguments.model}"):
                report(f"sample {index + 1} of {len(samples)}")
                results = model.run(feeds)
            if path is not None:
                _require_stackable(
                    path, kept[0] if kept else results, results, samples.label(index)
                )
                kept.append(results)
            answers = classifier.answers(results) if classifier else None
            if arguments.json:
                records.append(_record(samples.label(index), results, answers, path is None))
            elif not is_quiet:
                if len(samples) > 1:
                    print("\n" * (index > 0) + printable(samples.label(index)))
                print(_arrays(results) if answers is None else _tables(answers))
    if path is not None:
        _write(path, {name: _stacked([each[name] for each in kept]) for name in kept[0]})
    if arguments.json:
        print_json({"model": str(arguments.model), "samples": records})


class _Classifier:
    def __init__(self, arguments: Namespace) -> None:
        self._count, self._path = arguments.top or _USUAL_TOP, arguments.labels
        self._labels = read_labels(self._path) if self._path else {}
        self._fitted: dict[int, Mapping[int, str]] = {}

    def answers(self, results: Results) -> Answers:
        found = {n: rows for n, x in results.items() if (rows := class_scores(x)) is not None}
        if not found:
            listed = ", ".join(f'"{n}" is {x.dtype} {spell(x.shape)}' for n, x in results.items())
            raise Error(f"--top needs an output with one score for each class, but {listed}")
        if self._labels:  # They are for the outputs that are nearest to their number.
            gaps = {n: abs(rows.shape[1] - len(self._labels)) for n, rows in found.items()}
            found = {n: rows for n, rows in found.items() if gaps[n] == min(gaps.values())}
        return {
            name: [best(row, self._count, self._names(len(row))) for row in rows]
            for name, rows in found.items()
        }

    def _names(self, classes: int) -> Mapping[int, str]:
        if self._labels and classes not in self._fitted:
            self._fitted[classes], note = fitted_labels(self._labels, classes, self._path)
            if note:
                say(note)
        return self._fitted.get(classes, {})


def _arrays(results: Results) -> str:
    return "\n".join(
        f"{printable(name)}: {x.dtype} {spell(x.shape)}\n{np.array2string(x, threshold=200)}"
        for name, x in results.items()
    )


def _tables(answers: Answers) -> str:
    columns = [Column(title, is_number=True) for title in ("class", "probability", "score")]
    parts = []
    for name, batch in answers.items():
        for number, choices in enumerate(batch):
            if len(answers) > 1 or len(batch) > 1:
                parts.append(printable(name) + f"[{number}]" * (len(batch) > 1))
            parts.append(table([*columns, Column("label", least=20)], map(_row, choices)))
    return "\n".join(parts)


def _row(choice: Choice) -> list[str]:
    chance = "" if choice.probability is None else f"{choice.probability:.1%}"
    return [str(choice.index), chance, f"{choice.score:.4g}", choice.label or ""]


def _record(
    label: str, results: Results, answers: Answers | None, has_values: bool
) -> dict[str, Any]:
    outputs: dict[str, dict[str, Any]] = {}
    for name, array in results.items():
        outputs[name] = {"dtype": array.dtype.name, "shape": array.shape}
        if answers is None and has_values:
            outputs[name]["values"] = array.tolist()
        elif answers and name in answers:
            outputs[name]["top"] = [[*map(asdict, choices)] for choices in answers[name]]
    return {"sample": label, "outputs": outputs}


def _require_stackable(path: Path, first: Results, results: Results, label: str) -> None:
    is_single = path.suffix.lower() == ".npy"
    fault = f"{path} cannot hold {len(results)} outputs. Name a .npz file."
    require(not is_single or len(results) == 1, fault)
    for name, array in results.items():
        require(
            array.shape == first[name].shape,
            f'{path} cannot stack "{name}", which is {spell(first[name].shape)} for the first '
            f"sample and {spell(array.shape)} for {label}. Give samples of one shape, or --shape "
            "for photographs and sound; or take --json in place of -o.",
        )


def _stacked(each: Sequence[Array]) -> Array:
    """On the first axis if that is a batch of one, and else on a new one."""
    if len(each) == 1:
        return each[0]
    return np.concatenate(each) if each[0].shape[:1] == (1,) else np.stack(each)


def _write(path: Path, results: Results) -> None:
    with staged(path) as (draft,):
        if path.suffix.lower() == ".npy":
            with draft.open("wb") as file:
                np.save(file, next(iter(results.values())))
        else:
            arrays.write(draft, results)
