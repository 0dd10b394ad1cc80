"""Which input a word, a file or a stored array is for, and which files a folder holds."""

import glob
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ..errors import Error
from ..runtime.feeds import Array, quoted, require_names


def split(word: str, names: Collection[str]) -> tuple[str | None, str]:
    """`NAME=REST`, where either may hold an equals sign; or no name, and the whole word."""
    matching = [name for name in names if word.startswith(f"{name}=")]
    name = max(matching, key=len, default=None)
    return name, word if name is None else word[len(name) + 1 :]


def named_path(word: str, names: Collection[str]) -> tuple[str | None, Path]:
    """Of `NAME=FILE` or `FILE`."""
    name, file = split(word, names)
    if name is None and "=" in word and not os.path.lexists(word):
        require_names("inputs", {word.rpartition("=")[0]: None}, "input", names)
    if not file:
        raise Error(f"{word!r} names no file")
    return name, Path(os.path.expanduser(file))  # noqa: PTH111  This one never raises.


def matching(path: Path) -> list[Path]:
    """The path, or else the files that its * and ? stand for. Windows' shells leave those to us."""
    if os.path.lexists(path):
        return [path]
    pattern = str(path).replace("[", "[[]")
    found = map(Path, glob.glob(pattern))  # noqa: PTH207  It takes an absolute pattern.
    return sorted(found, key=lambda each: (each.parent, _natural(each))) or [path]


def only(names: Collection[str], word: str, form: str) -> str:
    if len(names) != 1:
        raise Error(f"say which input {word} is for, as {form}. The inputs: {quoted(names)}.")
    return next(iter(names))


def by_input(
    stored: Array | dict[str, Array], name: str | None, file: str, names: Collection[str]
) -> dict[str, Array]:
    """What a `.npy` or `.npz` file holds, which was given for the input `name` or for none."""
    if not isinstance(stored, dict):
        return {name or only(names, file, "NAME=FILE"): stored}
    if name in stored:
        return {name: stored[name]}
    if len(stored) == 1 and (name is not None or len(names) == 1):
        return {name or next(iter(names)): next(iter(stored.values()))}
    if name is not None or not set(stored) <= set(names):
        raise Error(f"{file} holds {quoted(stored)}, but the inputs are {quoted(names)}")
    return stored


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """With those of subfolders, and 2 before 10. A hidden folder is given as itself."""
    if (real := folder.resolve()) in above:  # A link leads back.
        return
    for path in sorted(folder.iterdir(), key=_natural):
        if path.is_dir() and not is_hidden(path):
            yield from files_in(path, (*above, real))
        else:
            yield path


def _natural(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], path.name
