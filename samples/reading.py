"""`read_samples`: from files, folders and arrays to the feeds of each call."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from ..errors import Error, require
from ..runtime.feeds import Array, dense, in_order, quoted, require_names, spell
from ..runtime.files import note_input
from ..runtime.model import Model, TensorSpec
from ..runtime.shapes import FIXED_IN_FILE, narrow
from . import naming
from .fitting import Fitting
from .parts import Part, kind_of, part_of
from .stacks import common_count, stack_of

Feeds = dict[str, Array]
Say = Callable[[str], None]
_MOST_NAMED = 3


class Samples(Sequence[Feeds]):
    """The feeds of each call. A file is read when it is asked for, and only the last are kept."""

    def __init__(self, parts: Sequence[Part], specs: Sequence[TensorSpec], fitting: Fitting):
        self._specs, self._fitting = {spec.name: spec for spec in specs}, fitting
        self._parts = parts
        columns: dict[str, list[tuple[Part, int]]] = {name: [] for name in self._specs}
        for part in parts:
            for name in part.stack.indices:
                columns[name] += [(part, number) for number in range(part.stack.count)]
        self._columns = {name: column for name, column in columns.items() if column}
        self._count = common_count({name: len(column) for name, column in self._columns.items()})
        self._loaded: dict[Part, Feeds] = {}

    @property
    def names(self) -> list[str]:
        """The inputs that are given."""
        return list(self._columns)

    @property
    def fitted(self) -> set[str]:
        """The inputs that are given photographs or sound."""
        columns = self._columns.items()
        return {name for name, column in columns if any(p.kind != "arrays" for p, _ in column)}

    def refitted(self, specs: Sequence[TensorSpec], say: Say | None = None) -> "Samples":
        """The photographs and sound of just these inputs, for other shapes or types of them."""
        by_name = {spec.name: spec for spec in specs}
        parts = [part for part in self._parts if part.name in by_name]
        for line in _done(parts, by_name, self._fitting):
            if say is not None:
                say(line)
        return Samples(parts, specs, self._fitting)

    def label(self, index: int) -> str:
        """The file that a call's values come from."""
        column = max(self._columns.values(), key=len, default=None)
        return "the call" if column is None else column[index][0].label(column[index][1])

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Feeds]:
        return (self[index] for index in range(self._count))

    @overload
    def __getitem__(self, index: int) -> Feeds: ...

    @overload
    def __getitem__(self, index: slice) -> list[Feeds]: ...

    def __getitem__(self, index: int | slice) -> Feeds | list[Feeds]:
        if isinstance(index, slice):
            return [self[number] for number in range(self._count)[index]]
        index = range(self._count)[index]
        places = {name: column[index % len(column)] for name, column in self._columns.items()}
        earlier, parts = self._loaded, dict.fromkeys(part for part, _ in places.values())
        loaded = {p: earlier.get(p) or p.load(self._specs, self._fitting) for p in parts}
        self._loaded, feeds = loaded, {}
        for name, (part, number) in places.items():
            array = part.stack.call(name, loaded[part][name], number)
            try:
                feeds[name] = dense(name, array, np.dtype(self._specs[name].dtype))
            except Error as error:
                raise Error(f"{part.label(number)}: {error}") from None
        return feeds


def read_samples(
    given: Any,
    specs: Sequence[TensorSpec] | Model,
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    pixels: str | None = None,
    layout: str | None = None,
    resize: str | None = None,
    bgr: bool = False,
    rate: int | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    split: bool = True,
    partial: bool = False,
    say: Say | None = None,
) -> Samples:
    """The feeds of each call that these arrays, photographs or recordings make.

    Args:
        given: A path, a `NAME=FILE` word, a folder or an array; a dict of those by input name;
            or a list of any of them. An array may hold several samples on its first axis.
        specs: A model, or its `inputs`.
        mean: Subtracted from a photograph's pixels: one number, or one for each channel.
        std: What they are then divided by.
        pixels: "0-1" or "0-255", their range before that. By default it is "0-1", unless a figure
            of `mean` or `std` is above 1.
        layout: "nchw" or "nhwc", where the input's shape does not show it.
        resize: "crop" (the default), "stretch" or "pad", for a photograph of other proportions.
        bgr: The model takes blue first. `mean` and `std` are in that order too.
        rate: The model's sample rate. By default it is 16000 Hz.
        shapes: `{input name: shape}`, which closes open extents before anything is fitted.
        split: Cut an open batch into calls of one. If false, an array that fits is one call.
        partial: Some inputs may be left out.
        say: Is called with each line that tells what was done to the files, or skipped.
    """
    fitting = Fitting(mean, std, pixels, layout, resize, bgr, rate)
    by_name = _closed(specs.inputs if isinstance(specs, Model) else specs, shapes or {})
    if isinstance(given, Samples) and given.names == list(by_name):
        return given
    lines, parts = list[str](), list[Part]()
    for name, item in _items(given, None, by_name):
        if not isinstance(item, Path):
            parts.append(Part("arrays", item, None, stack_of(item, by_name, split)))
        elif item.is_dir():
            parts += _folder(item, name, by_name, split, lines.append)
        else:
            note_input(item)
            parts.append(part_of(item, kind_of(item, False) or "arrays", name, by_name, split))
    _require_once(parts)
    samples = Samples(parts, list(by_name.values()), fitting)
    if not partial:
        in_order(list(by_name), (), dict.fromkeys(samples.names))
    _require_used(fitting, {part.kind for part in parts})
    for line in (*lines, *_done(parts, by_name, fitting)):
        if say is not None:
            say(line)
    return samples


def _closed(specs: Any, shapes: Mapping[str, Any]) -> dict[str, TensorSpec]:
    is_list = isinstance(specs, Sequence) and all(isinstance(s, TensorSpec) for s in specs)
    require(is_list, f"samples are read for a Model or its `inputs`, not for {specs!r}")
    by_name = {spec.name: spec for spec in specs}
    require_names("shapes", shapes, "input", by_name)
    for name, shape in shapes.items():
        (by_name[name],) = narrow([by_name[name]], {name: shape}, FIXED_IN_FILE)
    return by_name


def _items(
    given: Any, name: str | None, specs: Mapping[str, TensorSpec]
) -> Iterator[tuple[str | None, Path | Feeds]]:
    """Each path with the input that it is for, and each group of arrays that belong together."""
    if isinstance(given, str) and name is None:
        name, path = naming.named_path(given, specs)
        yield from ((name, each) for each in naming.matching(path))
    elif isinstance(given, str | os.PathLike):
        yield name, Path(os.path.expanduser(given))  # noqa: PTH111  This one never raises.
    elif isinstance(given, Mapping):
        require_names("samples", given, "input", specs)
        arrays = {key: value for key, value in given.items() if _is_array(value)}
        if arrays:
            yield None, {key: _array(value, specs[key]) for key, value in arrays.items()}
        for key in (key for key in given if key not in arrays):
            yield from _items(given[key], key, specs)
    elif _is_array(given):
        name = name or naming.only(specs, "the array", "{name: array}")
        yield name, {name: _array(given, specs[name])}
    else:
        for item in given:
            yield from _items(item, name, specs)


def _is_array(value: Any) -> bool:
    """Lists of numbers are one array, and a list of anything else is several samples."""
    if isinstance(value, list | tuple):
        first = value[0] if value else None
        is_nested = isinstance(first, list | tuple) and _is_array(first)
        return is_nested or isinstance(first, int | float | np.number)
    return not isinstance(value, str | os.PathLike | Mapping | Iterator | Samples)


def _array(value: Any, spec: TensorSpec) -> Array:
    is_plain = isinstance(value, np.ndarray)
    return value if is_plain else dense(spec.name, value, np.dtype(spec.dtype))


def _folder(
    folder: Path, name: str | None, specs: Mapping[str, TensorSpec], split: bool, say: Say
) -> list[Part]:
    parts, skipped = [], []
    try:
        paths = list(naming.files_in(folder))
    except OSError as error:
        raise Error(f"cannot read {error.filename}: {error.strerror}") from None
    for path in paths:
        if path.is_file() and not naming.is_hidden(path) and (kind := kind_of(path, True)):
            note_input(path)
            parts.append(part_of(path, kind, name, specs, split))
        else:
            skipped.append(str(path.relative_to(folder)))
    more = f" and {len(skipped) - _MOST_NAMED} more" if len(skipped) > _MOST_NAMED else ""
    listed = quoted(skipped[:_MOST_NAMED]) + more
    others = f", only {listed}" if skipped else ""
    require(parts, f"{folder} holds no arrays, photographs or sound{others}")
    if skipped:
        say(f"{folder}: skipped as hidden, or as no array, photograph or sound: {listed}")
    return parts


def _require_once(parts: Sequence[Part]) -> None:
    seen = set()
    for part in (part for part in parts if isinstance(part.origin, Path)):
        for name in part.stack.indices:
            key = name, str(part.origin)
            require(key not in seen, f'{part.origin} is given twice for input "{name}"')
            seen.add(key)


def _require_used(fitting: Fitting, kinds: set[Any]) -> None:
    for option, value in vars(fitting).items():
        kind = "sound" if option == "rate" else "photographs"
        fault = f"--{option} is for {kind}, which no input is given. Arrays are taken as they are."
        require(not value or kind in kinds, fault)


def _done(parts: Sequence[Part], specs: Mapping[str, TensorSpec], fitting: Fitting) -> list[str]:
    """A line for the first photograph or recording of each input, which stands for the others."""
    groups: dict[tuple[str, str], list[Part]] = {}
    for part in parts:
        if part.kind != "arrays" and part.name is not None:
            groups.setdefault((part.name, part.kind), []).append(part)
    lines = []
    for (name, _), (first, *others) in groups.items():
        fitted = first.fitted(specs[name], fitting)
        made = f'"{name}" {fitted.array.dtype} {spell(fitted.array.shape)}'
        rest = f". Likewise {len(others)} more." if others else ""
        lines.append(f"{first.origin} ({fitted.found}) -> {made}: {', '.join(fitted.steps)}{rest}")
    return lines
