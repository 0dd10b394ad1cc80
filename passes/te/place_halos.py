"""place-halos: a producer writes into a padded buffer, so that its readers need no guards."""

from dataclasses import dataclass, replace

from ...dialects.te.expression import Load, const, overhang
from ...dialects.te.layout import Layout
from ...dialects.te.stage import Program, Stage, Tensor
from ...runtime.extents import most
from ...runtime.sizes import hint
from ...schedules.analysis import access
from ...schedules.copies import copy_of, reads_of
from ...schedules.strategies import sparse
from ...targets import Target
from .te_pass import TEPass

# Padding far wider than the tensor is left to guards.
_LARGEST_GROWTH = 16
# This many fill vectors well.
_CHANNELS = 16


@dataclass(frozen=True)
class PlaceHalos(TEPass):
    """Only stages that read each element many times get a halo. An input, an output, or a tensor
    whose halo holds another value is copied first."""

    name = "place-halos"

    def edit(self, program: Program, target: Target) -> None:
        ports = program.ports()
        for stage in program.stages():
            if (product := sparse.recognise(stage)) and product.walks:
                continue  # Its strategy pads the input as it packs it.
            if stage.schedule is None and stage.results[0].size and access.is_heavy(stage):
                padded: dict[tuple[Tensor, object], list[Load]] = {}
                for node in access.usual_loads(stage):
                    if node.fill is not None and node.tensor.stage is not stage:
                        padded.setdefault((node.tensor, node.fill), []).append(node)
                for nodes in padded.values():
                    _pad(stage, nodes, ports)


def _pad(stage: Stage, nodes: list[Load], ports: set[Tensor]) -> None:
    tensor, fill = nodes[0].tensor, nodes[0].fill
    assert fill is not None
    layout, maker = tensor.storage, tensor.stage
    agrees = layout.fill is None or const(layout.fill, tensor.dtype) is fill
    is_own = agrees and tensor not in ports and maker is not None and not layout.is_blocked
    if not is_own:
        if sum(access.volume(node, stage.all_axes) for node in nodes) < 2 * hint(tensor.size):
            return  # A copy would cost more than the guards.
        layout = _copy_layout(stage, nodes[0])
    halo = []
    for axis, extent in enumerate(tensor.shape):
        reaches = [layout.margins(axis), *(overhang(n.indices[axis], extent) for n in nodes)]
        # What has no bound is left to guards.
        before, after = (
            max(most(size) or 0 for size in side) for side in zip(*reaches, strict=True)
        )
        halo.append((before, after))
    layout = replace(layout, halo=tuple(halo), fill=fill.value)
    if hint(layout.size(tensor.shape)) > _LARGEST_GROWTH * hint(tensor.size) + 4096:
        return
    if is_own:
        tensor.layout = layout
    else:
        stage.rewrite(known=reads_of(nodes, copy_of(tensor, "add halo", stage, layout)))


def _copy_layout(stage: Stage, node: Load) -> Layout:
    """The source's order, but that the axis which the reader walks innermost goes innermost.

    If a large window moves along that in strides, channels make cheaper vectors.
    """
    order = list(node.tensor.storage.axes)
    axes = [stage.axes[number] for number in stage.results[0].storage.axes]
    for axis in axes[-1:]:
        is_strided = all(index.stride(axis) != 1 for index in node.indices)
        if is_strided and access.volume(node, stage.all_axes) >= 4 * hint(node.tensor.size):
            channels = [a for a in axes if a.index in node.indices and hint(a.extent) >= _CHANNELS]
            axis = channels[-1] if channels else axis
        order.sort(key=lambda number: node.indices[number].stride(axis) == 1)
    return Layout.of(order, skewed=True)
