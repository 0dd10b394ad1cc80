"""A part of `choose-strategies`: a constant that one stage has packed is not stored again."""

from collections.abc import Hashable, Sequence

from ...dialects.index import ravel, unravel
from ...dialects.te.expression import Expr, Load, load
from ...dialects.te.stage import Stage, Tensor
from ...schedules.analysis import access
from ...schedules.copies import reads_of


def share_packed_constants(stages: Sequence[Stage]) -> None:
    """Readers whose speed hardly depends on a constant's layout take the one that another chose."""
    _share_with_rare_reductions(stages)
    _share_blocks(stages)


def _share_with_rare_reductions(stages: Sequence[Stage]) -> None:
    usual = {stage: access.usual_inputs(stage) for stage in stages}
    # By identity, since to compare constants is to hash their values.
    packed = {id(t.constant): t for inputs in usual.values() for t in inputs if t.constant}
    for stage in stages:
        for tensor in stage.inputs:
            if tensor not in usual[stage] and id(tensor.constant) in packed:
                nodes = [node for node in stage.loads if node.tensor is tensor]
                stage.rewrite(known=reads_of(nodes, packed[id(tensor.constant)]))


def _share_blocks(stages: Sequence[Stage]) -> None:
    """With lookups, as of a tied embedding, and with stages that have no reduction."""
    constants = {t: None for stage in stages for t in stage.inputs if t.constant}
    blocked = {_place(tensor)[0]: tensor for tensor in constants if tensor.storage.is_blocked}
    twins = {
        tensor: twin
        for tensor in (constants if blocked else ())
        if not tensor.storage.is_blocked and (twin := blocked.get(_place(tensor)[0]))
    }
    for stage in stages:
        if not stage.is_pure or (stage.schedule and stage.schedule.is_fixed):
            continue
        nodes = [node for node in stage.loads if node.tensor in twins and node.fill is None]
        light = [node for node in nodes if not stage.reductions or access.is_loaded(node.indices)]
        if light:
            stage.rewrite(known={node: _same_element(node, twins[node.tensor]) for node in light})


def _place(tensor: Tensor) -> tuple[Hashable, Sequence[int]]:
    """What names the memory that a constant is a view of, and the order of its axes there.

    Folding a transpose or a reshape gives such a view.
    """
    constant = tensor.constant
    assert constant is not None
    array = constant.stored.transpose(constant.order) if constant.is_loaded else None
    if array is not None and array.flags.c_contiguous:
        return (array.ctypes.data, array.size, array.dtype, constant.dtype), constant.order
    return id(constant), range(tensor.rank)


def _same_element(node: Load, twin: Tensor) -> Expr:
    own, other = _place(node.tensor)[1], _place(twin)[1]
    position = ravel([node.indices[n] for n in own], [node.tensor.shape[n] for n in own])
    indices = unravel(position, [twin.shape[n] for n in other])
    return load(twin, [indices[other.index(axis)] for axis in range(twin.rank)], None)
