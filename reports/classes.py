"""A classifier's answer: its best classes, under the names that a file of labels gives them."""

import csv
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Error, require
from ..runtime.feeds import Array
from ..runtime.files import note_input

_NUMBERED = re.compile(r"\{?\s*([0-9]{1,9})\s*[\s:,;]\s*(.+?)")
_QUOTED = re.compile(r"""(["'])(.*)\1\s*[,}]*""")


@dataclass(frozen=True)
class Choice:
    """`score` is the model's own output. Integer codes may give no `probability`."""

    index: int
    label: str | None
    score: float
    probability: float | None


def class_scores(array: Array) -> Array | None:
    """A row for each item of the batch, if the array is one score for each class and no more."""
    batch, *others = array.shape if array.ndim > 1 else (1, *array.shape)
    is_number = array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.itemsize <= 2)
    is_row = array.size and sum(extent > 1 for extent in others) == 1
    return array.reshape(batch, -1) if is_number and is_row else None


def best(scores: Array, count: int, labels: Mapping[int, str]) -> list[Choice]:
    chances = _probabilities(scores)
    ranked = np.argsort(-scores.astype(np.float64), kind="stable")[:count].tolist()
    return [
        Choice(i, labels.get(i), scores[i].item(), None if chances is None else float(chances[i]))
        for i in ranked
    ]


def _probabilities(scores: Array) -> Array | None:
    """Scores from 0 to 1 have been through a softmax or a sigmoid, and the others are logits."""
    values = scores.astype(np.float64)
    if scores.dtype.kind != "f":
        # A quantised softmax counts 256ths from the least code. Its smallest are rounded away.
        shares = (values - np.iinfo(scores.dtype).min) / 256
        return shares if scores.itemsize == 1 and 0.5 <= shares.sum() <= 1.1 else None
    if not np.isfinite(values.max()):
        return None
    if values.min() >= 0 and values.max() <= 1:
        return values
    powers = np.exp(values - values.max())
    return np.asarray(powers / powers.sum())


def read_labels(path: Path) -> dict[int, str]:
    """From lines, which may each start with their number; from a table; or from JSON."""
    note_input(path)
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    require("\0" not in text, f"{path} is not UTF-8 text. Save it as UTF-8.")
    try:
        labels = _from_json(json.loads(text), path)
    except (ValueError, RecursionError) as error:
        require(path.suffix.lower() != ".json", f"{path} is not JSON: {error}")
        lines = [" ".join(line.split()) for line in text.strip().split("\n") if text.strip()]
        labels = (path.suffix.lower() == ".csv" and _from_table(lines)) or _from_lines(lines)
    require(labels, f"{path} holds no labels")
    return labels


def _from_json(found: Any, path: Path) -> dict[int, str]:
    found = found.get("id2label", found) if isinstance(found, dict) else found
    pairs = found.items() if isinstance(found, dict) else []
    labels = {}
    for key, value in enumerate(found) if isinstance(found, list) else pairs:
        key, value = (value, key) if isinstance(value, int) else (key, value)  # As label2id.
        value = value[-1] if isinstance(value, list) and value else value  # As ["n0144", "tench"].
        if not (str(key).isdecimal() and isinstance(value, str | int)):
            wanted = 'a list of names, names by number, or a config.json with "id2label"'
            raise Error(f"{path} must hold {wanted}")
        labels[int(key)] = str(value)
    return labels


def _from_table(lines: list[str]) -> dict[int, str]:
    """Rows that start with a number and end with a name, below any header. Else it is empty."""
    try:
        rows = [[cell.strip() for cell in row if cell.strip()] for row in csv.reader(lines)]
    except csv.Error:
        return {}
    rows = [row for row in rows if row]
    rows = rows[1:] if rows and not rows[0][0].isdecimal() else rows
    is_table = all(len(row) > 1 and re.fullmatch("[0-9]{1,9}", row[0]) for row in rows)
    return {int(row[0]): row[-1] for row in rows} if is_table else {}


def _from_lines(lines: list[str]) -> dict[int, str]:
    filled = [line for line in lines if line]
    matches = [match for line in filled if (match := _NUMBERED.fullmatch(line))]
    numbered = {int(match[1]): match[2] for match in matches}
    # Names such as "20 km/h" start with numbers too, but not from 0 or 1.
    if numbered and len(numbered) == len(filled) and min(numbered) <= 1:
        return {n: m[2] if (m := _QUOTED.fullmatch(x)) else x for n, x in numbered.items()}
    return dict(enumerate(lines))


def fitted_labels(
    labels: Mapping[int, str], classes: int, path: Path
) -> tuple[dict[int, str], str]:
    """The labels by the model's own numbers, and a note if those differ from the file's."""
    count = max(labels) + 1
    if count == classes:
        return dict(labels), ""
    shift = classes - count
    first = labels.get(0, "background").strip("_ ").lower()
    has_background = first in ("background", "dummy", "???", "unknown") or count == 1001
    mismatch = f"{path} has {len(labels)} labels, and the model {classes} classes"
    is_shifted = (shift == -1 and has_background) or (shift == 1 and count == 1000)
    require(is_shifted, f"{mismatch}. Give one label for each class, in the model's order.")
    shifted = {number + shift: label for number, label in labels.items()}
    if shift == 1:
        return shifted | {0: "background"}, f"{mismatch}, so class 0 is taken as the background"
    return shifted, f"{mismatch}, so the file's class 0 is taken as a background that it lacks"
