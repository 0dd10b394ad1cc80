"""The file that holds a `.mlir` file's large constants: a `.npz` of arrays named by digest."""

import os
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.array import Constant, ConstantAttr
from ..errors import Error
from ..runtime.files import Companion, note_input
from . import arrays

FORMAT = 1
_FORMAT_KEY = "stepwell.format"
_ZIP_NAME_OFFSET = 30


def beside(text_path: Path) -> Path:
    """`net.weights.npz` for `net.mlir`, and `net.te-weights.npz` for `net.te`: no two share one.

    A symlink with none beside it has those of the file that it leads to.
    """
    own = _own(text_path)
    if text_path.is_symlink() and not os.path.lexists(own):
        real = Path(os.path.realpath(text_path))
        return own if real.is_symlink() else beside(real)  # Only a loop resolves to a link.
    return own


def _own(text_path: Path) -> Path:
    is_plain = text_path.suffix == ".mlir"
    name = f"{text_path.stem}.weights.npz" if is_plain else f"{text_path.name}-weights.npz"
    return text_path.with_name(name)


def find(text_path: Path) -> Path | None:
    """The weights to read. Stepwell 0.1 named them by the text's stem, whatever its suffix."""
    by_stem = text_path.with_name(f"{text_path.stem}.weights.npz")
    return next(filter(os.path.exists, (beside(text_path), by_stem)), None)


def destinations(text_path: Path) -> list[Path]:
    """Where to write the weights, so that the text opens both by this name and by its real one."""
    needed = _own(Path(os.path.realpath(text_path))), beside(text_path)
    return Companion("weights", _own, _is_ours).places(text_path, needed)


def _is_ours(path: Path) -> bool:
    """The format is the archive's first entry, so even a file that was cut short shows it."""
    with path.open("rb") as file:
        file.seek(_ZIP_NAME_OFFSET)
        return file.read(len(_FORMAT_KEY)) == _FORMAT_KEY.encode()


def constants(module: ModuleOp) -> list[Constant]:
    """Those that the text names by digest, and does not spell out."""
    return [
        attribute.data
        for op in module.walk()
        for attribute in (*op.properties.values(), *op.attributes.values())
        if isinstance(attribute, ConstantAttr) and not attribute.data.is_inline
    ]


def write(path: Path, stored: list[Constant]) -> None:
    named = {constant.digest: constant.array for constant in stored}
    arrays.write(path, {_FORMAT_KEY: np.array(FORMAT, np.int64), **named})


def load(path: Path, missing: list[Constant]) -> None:
    """Give these constants their values. Each is checked against its digest."""
    note_input(path)
    stored = arrays.read(path)
    version = stored.get(_FORMAT_KEY) if isinstance(stored, dict) else None
    if not isinstance(stored, dict) or version is None or version.shape:
        raise Error(f"{path} is not a file of weights that Stepwell wrote")
    if version != FORMAT:
        raise Error(
            f"{path} has format {version}, and this version reads {FORMAT}. Upgrade Stepwell."
        )
    for constant in missing:
        if constant.digest not in stored:
            raise Error(
                f"{path} lacks constant {constant.digest}. It was written for another .mlir file."
            )
        try:
            constant.load(stored[constant.digest])
        except Error as error:
            raise Error(f"{path}: {error}") from None
