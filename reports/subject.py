"""The model that a report is about, and inputs to try it on. A library needs no compiler."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..locks import LOCK
from ..runtime import elf
from ..runtime.feeds import Array, dense, require_names
from ..runtime.files import is_stored
from ..runtime.model import Model

if TYPE_CHECKING:
    from ..driver.options import Options
    from ..driver.specialise import CompiledModel


def is_library(model: Any) -> bool:
    try:
        if is_stored(model):
            with Path(model).open("rb") as file:
                return file.read(len(elf.MAGIC)) == elf.MAGIC
    except OSError:  # Whatever reads it next says why it cannot.
        pass
    return False


def label_of(model: Any) -> str:
    return str(model) if is_stored(model) else "the model"


def uncompiled(
    model: Any,
    *,
    shapes: Any = None,
    params: Any = None,
    outputs: Any = None,
    typical: Any = None,
    signature: str | None = None,
    **settings: Any,
) -> "tuple[CompiledModel, Options]":
    """From `compile`'s arguments. It generates no code until it is called."""
    with LOCK:
        from ..driver import api, sources
        from ..driver.options import Options

        options, source = Options(**settings), sources.read(model, signature)
        arguments = source, shapes, params, outputs, options, typical
        return api.uncompiled(*arguments, is_on_disk=is_stored(model)), options


def given_arrays(model: Model, feeds: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    """Some of the model's inputs, or none, as it takes them."""
    dtypes, feeds = {spec.name: spec.dtype for spec in model.inputs}, {} if feeds is None else feeds
    require_names("feeds", feeds, "input", dtypes)
    return {name: dense(name, value, np.dtype(dtypes[name])) for name, value in feeds.items()}
