"""A model's inputs, from the words and files of a command line."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import Error, require
from ..frontends import arrays
from ..runtime.feeds import Array, Shape, quoted, require_names
from ..runtime.files import note_input


def _split(word: str, names: Collection[str]) -> tuple[str | None, str]:
    """`NAME=REST`, where either may hold an equals sign; or no name, and the whole word."""
    matching = [name for name in names if word.startswith(f"{name}=")]
    name = max(matching, key=len, default=None)
    return name, word if name is None else word[len(name) + 1 :]


def _only(names: Collection[str], word: str, form: str) -> str:
    if len(names) != 1:
        raise Error(f"say which input {word} is for, as {form}. The inputs: {quoted(names)}.")
    return next(iter(names))


def read_carry(words: Sequence[str], outputs: Collection[str]) -> dict[str, str]:
    """Each word is `OUT=IN`, of names or of patterns."""
    carry: dict[str, str] = {}
    for word in words:
        require("=" in word, f"--carry {word} must name an output and an input, as OUT=IN")
        output, input_ = _split(word, outputs)
        if output is None:
            output, _, input_ = word.partition("=")
        require(output not in carry, f'--carry names output "{output}" twice')
        carry[output] = input_
    return carry


def read_arrays(words: Sequence[str], names: Collection[str]) -> dict[str, Array]:
    """Each word is `NAME=FILE`, a `.npz` file of arrays by name, or the only input's file."""
    feeds: dict[str, Array] = {}
    for word in words:
        name, file = _split(word, names)
        if name is None and "=" in word and not Path(word).exists():
            require_names("inputs", {word.rpartition("=")[0]: None}, "input", names)
        note_input(path := Path(os.path.expanduser(file)))  # noqa: PTH111  This one never raises.
        found = _named(arrays.read(path), name, file, names)
        if twice := feeds.keys() & found.keys():
            raise Error(f"input {quoted(sorted(twice))} is given twice")
        feeds |= found
    return feeds


def _named(
    stored: Array | dict[str, Array], name: str | None, file: str, names: Collection[str]
) -> dict[str, Array]:
    if not isinstance(stored, dict):
        return {name or _only(names, file, "NAME=FILE"): stored}
    if name in stored:
        return {name: stored[name]}
    if len(stored) == 1 and (name is not None or len(names) == 1):
        return {name or next(iter(names)): next(iter(stored.values()))}
    if name is not None or not set(stored) <= set(names):
        raise Error(f"{file} holds {quoted(stored)}, but the inputs are {quoted(names)}")
    return stored


def read_shapes(words: Sequence[str], names: Collection[str]) -> dict[str, Shape]:
    """Each word is `NAME=1x3x224x224`, or the only input's shape. Commas do as well.

    An extent that is written `?` stays open.
    """
    found: dict[str, Shape] = {}
    for word in words:
        name, equals, text = word.rpartition("=")
        name = name if equals else _only(names, word, "NAME=1x3x224x224")
        inner = text.strip().strip("()[]").strip().removesuffix(",")
        extents = re.split(r"\s*[xX,\u00d7]\s*|\s+", inner) if inner else []
        is_shape = all(re.fullmatch(r"[0-9]{1,18}|\?", extent) for extent in extents)
        require(is_shape, f"{text!r} is not a shape. Write it as 1x3x224x224 or 1,3,224,224.")
        require(name not in found, f'the shape of "{name}" is given twice')
        found[name] = tuple(None if extent == "?" else int(extent) for extent in extents)
    return found
