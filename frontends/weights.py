"""The file that holds a `.mlir` file's large constants: a `.npz` of arrays named by digest."""

from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.array import Constant, ConstantAttr
from ..errors import Error
from . import arrays

FORMAT = 1
_FORMAT_KEY = "stepwell.format"


def beside(text_path: Path) -> Path:
    """`net.weights.npz`, for `net.mlir`."""
    return text_path.with_name(f"{text_path.stem}.weights.npz")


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
