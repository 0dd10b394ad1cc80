"""A model's inputs, from the words and files of a command line."""

import re
from collections.abc import Collection, Sequence

from ..errors import Error, require
from ..frontends import arrays
from ..runtime.feeds import Array, Shape, quoted
from ..runtime.files import note_input
from ..samples.naming import by_input, named_path, only, split


def read_carry(words: Sequence[str], outputs: Collection[str]) -> dict[str, str]:
    """Each word is `OUT=IN`, of names or of patterns."""
    carry: dict[str, str] = {}
    for word in words:
        require("=" in word, f"--carry {word} must name an output and an input, as OUT=IN")
        output, input_ = split(word, outputs)
        if output is None:
            output, _, input_ = word.partition("=")
        require(output not in carry, f'--carry names output "{output}" twice')
        carry[output] = input_
    return carry


def read_arrays(words: Sequence[str], names: Collection[str]) -> dict[str, Array]:
    """Each word is `NAME=FILE`, a `.npz` file of arrays by name, or the only input's file."""
    feeds: dict[str, Array] = {}
    for word in words:
        name, path = named_path(word, names)
        note_input(path)
        found = by_input(arrays.read(path), name, str(path), names)
        if twice := feeds.keys() & found.keys():
            raise Error(f"input {quoted(sorted(twice))} is given twice")
        feeds |= found
    return feeds


def read_shapes(words: Sequence[str], names: Collection[str]) -> dict[str, Shape]:
    """Each word is `NAME=1x3x224x224`, or the only input's shape. Commas do as well.

    An extent that is written `?` stays open.
    """
    found: dict[str, Shape] = {}
    for word in words:
        name, equals, text = word.rpartition("=")
        name = name if equals else only(names, word, "NAME=1x3x224x224")
        inner = text.strip().strip("()[]").strip().removesuffix(",")
        extents = re.split(r"\s*[xX,\u00d7]\s*|\s+", inner) if inner else []
        is_shape = all(re.fullmatch(r"[0-9]{1,18}|\?", extent) for extent in extents)
        require(is_shape, f"{text!r} is not a shape. Write it as 1x3x224x224 or 1,3,224,224.")
        require(name not in found, f'the shape of "{name}" is given twice')
        found[name] = tuple(None if extent == "?" else int(extent) for extent in extents)
    return found
