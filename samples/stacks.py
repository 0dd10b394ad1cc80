"""Arrays that hold several calls' inputs, stacked on a new first axis or on the one they have."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import Error
from ..runtime.feeds import Array, Shape, wrong_shape
from ..runtime.model import TensorSpec

Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class Stack:
    """Where each call's values are in the arrays of one file."""

    count: int
    indices: Mapping[str, list[Index]]

    def call(self, name: str, array: Array, number: int) -> Array:
        indices = self.indices[name]
        return array[(*indices[number if len(indices) > 1 else 0], ...)]


def stack_of(arrays: Mapping[str, Array], specs: Mapping[str, TensorSpec], split: bool) -> Stack:
    """With `split`, an open batch is cut into calls of one. An array for one call serves all."""
    indices = {name: _calls(specs[name], array.shape) for name, array in arrays.items()}
    is_one_call = all(found == [()] for found in indices.values())
    if split or not is_one_call:
        whole = {name: arrays[name] for name, found in indices.items() if found == [()]}
        batches = _batches(whole, specs)
        counts = {len(found) for found in (indices | batches).values()} - {1}
        if len(counts) <= 1:
            indices |= batches
    return Stack(common_count({name: len(found) for name, found in indices.items()}), indices)


def common_count(counts: Mapping[str, int]) -> int:
    several = {name: count for name, count in counts.items() if count != 1}
    if len(set(several.values())) > 1:
        listed = ", ".join(f'{count} for "{name}"' for name, count in several.items())
        advice = "Give each input as many, or one that all calls share."
        raise Error(f"the numbers of samples differ: {listed}. {advice}")
    return next(iter(several.values()), 1)


def fits(shape: Shape, declared: Shape) -> bool:
    pairs = zip(shape, declared, strict=False)
    is_alike = all(own == wanted or not isinstance(wanted, int) for own, wanted in pairs)
    return len(shape) == len(declared) and is_alike


def _calls(spec: TensorSpec, shape: tuple[int, ...]) -> list[Index]:
    declared = spec.shape
    if declared is None or fits(shape, declared):
        return [()]
    if shape and shape[0]:
        if fits(shape[1:], declared):
            return [(number,) for number in range(shape[0])]
        batch = declared[0] if declared and fits(shape[1:], declared[1:]) else None
        # A longer vector is more likely a mistake than several vectors end to end.
        is_batch = isinstance(batch, int) and batch > 0 and (len(declared) > 1 or batch == 1)
        if is_batch and isinstance(batch, int) and shape[0] % batch == 0:
            return [(slice(start, start + batch),) for start in range(0, shape[0], batch)]
    raise wrong_shape(spec.name, shape, declared)


def _batches(
    arrays: Mapping[str, Array], specs: Mapping[str, TensorSpec]
) -> dict[str, list[Index]]:
    """Calls of one, for each array whose input has an open batch."""
    shapes = {name: specs[name].shape or () for name in arrays}
    extents = {extent for shape in shapes.values() for extent in shape if isinstance(extent, str)}
    names = {extent for extent in extents if "batch" in extent.lower() and extent.isidentifier()}
    # Unless the model says which it is, the batch is the first axis of its first input.
    leading = next((shape[0] for shape in shapes.values() if len(shape) > 1), 1)
    if not names and isinstance(leading, int):
        return {}
    found: dict[str, list[Index]] = {}
    for name, shape in shapes.items():
        axes = [
            axis for axis, extent in enumerate(shape) if extent in (names or {leading} - {None})
        ]
        if not axes and len(shape) > 1 and not isinstance(shape[0], int):
            axes = [0]
        if axes and (size := arrays[name].shape[axes[0]]):
            before = (slice(None),) * axes[0]
            found[name] = [(*before, slice(number, number + 1)) for number in range(size)]
    return found
