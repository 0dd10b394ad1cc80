"""From a module, TorchScript or not, and its inputs' types to an `ExportedProgram`."""

import logging
from collections.abc import Sequence
from typing import Any

import torch

from ...errors import require
from .tracing import exported, in_pytorch

# PyTorch takes an example's extent of 0 or 1 for a fixed one, and an image must survive its pools.
_EXAMPLE_BATCH, _EXAMPLE_EXTENT = 2, 64


def exported_module(
    module: Any, inputs: Sequence[tuple[Sequence[Any], str | None]], dtype: str
) -> Any:
    """Each input is a shape and a type. An extent that is no number is open.

    An input with no type has the one that the module was traced with, or else `dtype`.
    """
    is_script = isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    is_module = is_script or isinstance(module, torch.nn.Module)
    require(is_module, f"a module or a TorchScript is needed, not a {type(module).__name__}")
    # A trace has recorded what its layers did, whatever mode it says that it is in.
    is_training = not is_script and any(each.training for each in module.modules())
    require(not is_training, "the module is in training mode. Call `.eval()` on it first.")
    traced = _traced_types(module) if is_script else {}
    examples, open_axes = [], []
    for position, (shape, given) in enumerate(inputs):
        axes = [axis for axis, extent in enumerate(shape) if not hasattr(extent, "__index__")]
        guesses = {axis: _EXAMPLE_EXTENT if axis else _EXAMPLE_BATCH for axis in axes}
        sizes = [guesses.get(axis, extent) for axis, extent in enumerate(shape)]
        with in_pytorch("make an input of that type"):
            own = getattr(torch, given) if given else traced.get(position, getattr(torch, dtype))
            examples.append(torch.zeros(sizes, dtype=own))
        open_axes.append(axes)
    return exported(_as_graph(module, examples) if is_script else module, examples, open_axes)


def _traced_types(script: Any) -> dict[int, Any]:
    types = [each.type() for each in script.graph.inputs()]
    tensors = [each for each in types if isinstance(each, torch.TensorType)]
    return {n: each.dtype() for n, each in enumerate(tensors) if each.dtype() is not None}


def _as_graph(script: Any, examples: Sequence[Any]) -> Any:
    """The same ops as a module that `torch.export` can trace."""
    types = ", ".join(str(each.dtype).removeprefix("torch.") for each in examples)
    with in_pytorch(f"convert the TorchScript module for {len(examples)} inputs ({types})"):
        from torch._export.converter import TS2EPConverter

        # It opens every axis, and logs a warning for each whose extent is 1.
        logger = logging.getLogger("torch._export.non_strict_utils")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            return TS2EPConverter(script, tuple(examples)).convert().module()
        finally:
            logger.disabled = was_disabled
