"""`info`: what a model or an exported library holds, found without compiling or running it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import require
from ..locks import LOCK
from ..runtime import image
from ..runtime.feeds import Shape
from ..runtime.model import Model, TensorSpec
from ..runtime.shapes import narrow
from .facts import Description
from .subject import is_compiled, label_of

_UNRECORDED = (
    "It does not record its ops, types of weights or multiply-adds, as it is from an earlier "
    "release or was built from C. Ask about its model, or export a library again."
)


def info(
    model: Any, *, shapes: Mapping[str, Shape] | None = None, signature: str | None = None
) -> Description:
    """Describe a model or an exported library. One that `compile` would refuse is described too.

    Args:
        model: Whatever `compile` takes, a `Model`, or the path of a library for any machine.
        shapes: `{input name: shape}`, the sizes of open inputs to count multiply-adds at.
        signature: As `compile` takes it.
    """
    if is_compiled(model):
        fault = f"{label_of(model)} is compiled already, so it takes no `signature`"
        require(signature is None, fault)
        found = _of_model(model) if isinstance(model, Model) else _of_library(Path(model))
        if shapes and found.counted_at:
            note = "A library's multiply-adds are those at the shapes that it is scheduled for."
            found = replace(found, notes=(*found.notes, note))
        return replace(found, inputs=tuple(narrow(found.inputs, shapes or {})))
    with LOCK:
        from .survey import surveyed

        return surveyed(model, shapes or {}, signature)


def _of_model(model: Model) -> Description:
    note = "For ops, weights and multiply-adds, ask about the file that it came from."
    ports = model.inputs, model.outputs
    return Description(label_of(model), "a Model", *ports, carry=model.carry, notes=(note,))


def _of_library(path: Path) -> Description:
    """Only its bytes are read."""
    with image.opened(path) as library:
        inputs, outputs = (
            tuple(TensorSpec.of(port.name, port.shape, port.dtype) for port in ports)
            for ports in (library.inputs, library.outputs)
        )
        found = Description(
            str(path),
            f"{library.architecture} library for {library.system}, "
            f'whose C symbols begin with "{library.prefix}"',
            inputs,
            outputs,
            weight_bytes=library.weight_bytes,
            target=library.target,
            features=tuple(sorted(library.features)),
            carry={outputs[c.output].name: inputs[c.input].name for c in library.carried},
        )
    if library.inventory is not None:
        return found.holding(library.inventory)
    return replace(found, notes=(_UNRECORDED,))
