"""Whole computations: tensors, and single graph ops."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..dialects.element import describe, dtype_name
from ..dialects.graph.value import Definition
from ..dialects.te.stage import Tensor, stages_of
from ..errors import Error, require
from .primitives import Array
from .stages import run


def evaluate(tensors: Sequence[Tensor], known: Mapping[Tensor, Array]) -> list[Array]:
    """The values of `tensors`, from constants and from the `known` values of any others.

    Each result is a fresh array, or a read-only view that may share a known value's memory.
    """
    steps = [(stage, stage.inputs) for stage in stages_of(tensors, known)]
    uses = Counter([*tensors, *(tensor for _, inputs in steps for tensor in inputs)])
    arrays = {t: _leaf(t, known) for t in uses if t.stage is None or t in known}
    with np.errstate(all="ignore"):
        for stage, inputs in steps:
            results = run(stage, {tensor: arrays[tensor] for tensor in inputs})
            for tensor, result in zip(stage.results, results, strict=True):
                if uses[tensor]:
                    arrays.setdefault(tensor, result)
            uses.subtract(inputs)
            for tensor in inputs:
                if not uses[tensor]:
                    del arrays[tensor]
    values = [arrays[tensor] for tensor in tensors]
    if len(values) > 1:  # One may be a view of another.
        for value in values:
            value.flags.writeable = False
    return values


def _leaf(tensor: Tensor, known: Mapping[Tensor, Array]) -> Array:
    if tensor not in known:
        if tensor.constant is None:
            raise Error(f"no value is given for a {tensor} input")
        return tensor.constant.array
    array = np.asarray(known[tensor])
    if array.shape != tensor.shape or array.dtype != tensor.dtype:
        given = describe(array.shape, array.dtype.name)
        require(given == repr(tensor), f"a {tensor} tensor is given a {given} value")
    view = array.astype(tensor.dtype, copy=False).view()
    view.flags.writeable = False
    return view


def apply(
    definition: Definition, operands: Sequence[Array], attributes: Mapping[str, Any]
) -> list[Array]:
    """The results of one graph op, as `evaluate` gives them. Attributes may be left to default."""
    arrays = [np.asarray(operand) for operand in operands]
    known = {Tensor(array.shape, dtype_name(array.dtype)): array for array in arrays}
    return evaluate(definition.expand(list(known), definition.bind(attributes)), known)
