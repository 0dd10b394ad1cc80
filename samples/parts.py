"""One file or array that a user gave, which holds some inputs' values for one call or more."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal

from numpy.lib.format import MAGIC_PREFIX

from ..errors import Error, require
from ..frontends import arrays
from ..frontends.source import named
from ..runtime.feeds import Array
from ..runtime.model import TensorSpec
from . import naming
from .fitting import Fitted, Fitting
from .stacks import Stack, stack_of

Kind = Literal["arrays", "photographs", "sound"]


@dataclass(frozen=True, eq=False)
class Part:
    """It holds no file's contents, so that a folder of any size may be listed."""

    kind: Kind
    origin: Path | dict[str, Array]
    name: str | None
    stack: Stack

    def label(self, number: int) -> str:
        text = str(self.origin) if isinstance(self.origin, Path) else "the array"
        return text if self.stack.count == 1 else f"{text}[{number}]"

    def fitted(self, spec: TensorSpec, fitting: Fitting) -> Fitted:
        fitted: Fitted = import_module(f".{self.kind}", __package__).fit(self.origin, spec, fitting)
        return fitted

    def load(self, specs: Mapping[str, TensorSpec], fitting: Fitting) -> dict[str, Array]:
        if not isinstance(self.origin, Path):
            return self.origin
        if self.kind == "arrays":
            return naming.by_input(arrays.read(self.origin), self.name, str(self.origin), specs)
        assert self.name is not None
        return {self.name: self.fitted(specs[self.name], fitting).array}


def part_of(
    path: Path, kind: Kind, name: str | None, specs: Mapping[str, TensorSpec], split: bool
) -> Part:
    if kind != "arrays":
        name = name or naming.only(specs, str(path), "NAME=FILE")
        return Part(kind, path, name, Stack(1, {name: [()]}))
    stored = naming.by_input(arrays.read(path), name, str(path), specs)
    with named(str(path)):
        return Part(kind, path, name, stack_of(stored, specs, split))


def kind_of(path: Path, may_be_other: bool) -> Kind | None:
    """By its content. None is for a file that does not claim to be a sample, such as a README."""
    is_special = path.exists() and not path.is_file()
    require(not is_special, f"{path} is a pipe or a device. Save what it gives to a file.")
    try:
        with path.open("rb") as file:
            start = file.read(len(MAGIC_PREFIX))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    suffix = path.suffix.lower()
    is_archive = start.startswith(b"PK") and (suffix == ".npz" or not may_be_other)
    if start == MAGIC_PREFIX or is_archive:
        return "arrays"
    from . import photographs

    if photographs.is_photograph(path):
        return "photographs"
    from . import sound

    if sound.is_sound(path):
        return "sound"
    if may_be_other and suffix not in {".npy", ".npz", *photographs.suffixes(), *sound.suffixes()}:
        return None
    raise Error(
        f"{path} is not a .npy or .npz file, a photograph that Pillow reads or sound that "
        "libsndfile reads. If it is whole, convert it to PNG or WAV."
    )
