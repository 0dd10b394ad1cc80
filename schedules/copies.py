"""Copies of a stage's operands, laid out as its loops read them.

A strategy only describes them. It names loads by their places in `Stage.loads`, so that its
proposal serves every stage of the same structure.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ..dialects import te
from ..dialects.index import Var
from ..dialects.te.expression import Expr, Load, load
from ..dialects.te.layout import Layout
from ..dialects.te.stage import Stage, Tensor
from ..dialects.te.traversal import Rewriter
from .analysis import access

Order = tuple[tuple[int, int], ...]


class Copy(Protocol):
    def reads(self, stage: Stage) -> Mapping[Load, Expr]:
        """Some of the stage's loads, each with the load from a new tensor that replaces it."""


@dataclass(frozen=True)
class Reordered:
    """A tensor in another layout, with the halo that it has."""

    loads: tuple[int, ...]
    layout: Layout
    name: str = "pack operand"

    @staticmethod
    def of(stage: Stage, tensor: Tensor, layout: Layout) -> "Reordered":
        """For all the stage's loads of the tensor."""
        numbers = [number for number, node in enumerate(stage.loads) if node.tensor is tensor]
        return Reordered(tuple(numbers), layout)

    def reads(self, stage: Stage) -> Mapping[Load, Expr]:
        nodes = [node for number, node in enumerate(stage.loads) if number in self.loads]
        tensor = nodes[0].tensor
        layout = replace(self.layout, halo=tensor.storage.halo, fill=tensor.storage.fill)
        return reads_of(nodes, copy_of(_unpadded(tensor), self.name, stage, layout))


@dataclass(frozen=True)
class Panels:
    """What one load reads, as a tensor over some of `Stage.all_axes`, in a blocked order."""

    load: int
    axes: tuple[int, ...]
    order: Order

    def reads(self, stage: Stage) -> Mapping[Load, Expr]:
        node, axes = stage.loads[self.load], [stage.all_axes[number] for number in self.axes]
        return {node: tabulated(node, axes, "pack panels", stage, Layout(self.order))}


def tabulated(
    value: Expr, axes: Sequence[Var], name: str, reader: Stage, layout: Layout | None = None
) -> Expr:
    """A value that follows these axes, loaded from a table that a new stage computes."""
    table = te.compute(
        [axis.extent for axis in axes],
        lambda *i: Rewriter(dict(zip(axes, i, strict=True)))(value),
        name=name,
        layout=layout,
    )
    credit(table, reader)
    return table[[axis.index for axis in axes]]


def credit(tensor: Tensor, origin: Stage | None) -> Stage:
    """The new stage that computes a tensor, which profiles then count with another's sources."""
    assert tensor.stage is not None
    tensor.stage.sources = origin.sources if origin else ()
    return tensor.stage


def copy_of(tensor: Tensor, name: str, reader: Stage, layout: Layout) -> Tensor:
    """The same elements in a tensor of their own. A constant needs no stage for that."""
    if tensor.constant is not None:
        return Tensor(tensor.shape, tensor.dtype, layout, tensor.constant)
    return computed_copy(tensor, name, reader, layout)


def computed_copy(
    tensor: Tensor, name: str, reader: Stage | None, layout: Layout | None = None
) -> Tensor:
    """A copy that a stage writes on every run, even of a constant."""
    copy = te.compute(tensor.shape, lambda *i: tensor[i], name=name, layout=layout)
    credit(copy, reader or tensor.stage)
    return copy


def reads_of(nodes: Sequence[Load], tensor: Tensor) -> dict[Load, Expr]:
    """Each of these loads, with the same load from another tensor."""
    return {node: load(tensor, node.indices, node.fill) for node in nodes}


def _unpadded(tensor: Tensor) -> Tensor:
    """The original of a copy that only adds a halo; any other tensor as it is."""
    if tensor.stage is None or not tensor.storage.halo:
        return tensor
    return access.copied_tensor(tensor.stage) or tensor
