"""`info`: what a model or an exported library holds, found without compiling or running it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import require
from ..locks import LOCK
from ..runtime import image
from ..runtime.elf import Elf
from ..runtime.feeds import Shape
from ..runtime.model import TensorSpec
from ..runtime.shapes import narrow
from .facts import Description
from .subject import is_library

_WEIGHTS_SECTION = ".stepwell.weights"


def info(
    model: Any, *, shapes: Mapping[str, Shape] | None = None, signature: str | None = None
) -> Description:
    """Describe a model or an exported library. One that `compile` would refuse is described too.

    Args:
        model: Whatever `compile` takes, or the path of a library for any CPU.
        shapes: `{input name: shape}`, the sizes of open inputs to count multiply-adds at.
        signature: As `compile` takes it.
    """
    if is_library(model):
        require(signature is None, f"{model} is a library, and only a .tflite file has signatures")
        return _of_library(Path(model), shapes or {})
    with LOCK:
        from .survey import surveyed

        return surveyed(model, shapes or {}, signature)


def _of_library(path: Path, shapes: Mapping[str, Shape]) -> Description:
    """Only its bytes are read."""
    with image.opened(path) as library:
        elf = Elf(library.data)
        sections = [s for s in elf.loaded_sections() if elf.name(s).startswith(_WEIGHTS_SECTION)]
        inputs, outputs = (
            tuple(TensorSpec.of(port.name, port.shape, port.dtype) for port in ports)
            for ports in (library.inputs, library.outputs)
        )
        return Description(
            str(path),
            f'{library.architecture} library, whose C symbols begin with "{library.prefix}"',
            tuple(narrow(inputs, shapes)),
            outputs,
            weight_bytes=sum(section.size for section in sections) if sections else None,
            target=library.target,
            features=tuple(sorted(library.features)),
            carry={outputs[c.output].name: inputs[c.input].name for c in library.carried},
            notes=("A library keeps no graph. For ops and multiply-adds, ask about its model.",),
        )
