"""Sequences of tensors. Their lengths are known, so they exist only while importing."""

from ....dialects.graph import Value, const
from ....dialects.graph.reductions import normal_axis
from ....errors import require
from ...common.arranging import concat, split, squeeze, unsqueeze
from ..conversion import Node, TensorList
from ..registry import converter


def _position(node: Node, sequence: TensorList, given: Value, spare: int = 0) -> int:
    position, count = int(node.item(given)), len(sequence.items)
    require(-count <= position < count + spare, f"{position} is outside a sequence of {count}")
    return position + count if position < 0 else position


@converter("SequenceEmpty")
def sequence_empty(node: Node, *, dtype: int = 1) -> TensorList:
    return TensorList(())


@converter("SequenceConstruct")
def sequence_construct(node: Node, first: Value, *others: Value) -> TensorList:
    return TensorList((first, *others))


@converter("SplitToSequence")
def split_to_sequence(
    node: Node, data: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorList:
    extent, lengths = data.shape[normal_axis(axis, data.rank)], node.sizes(sizes, [1])
    keeps = keepdims or sizes is not None
    if sizes is None or sizes.rank == 0:
        require(lengths[0] > 0, f"a tensor does not split into parts of {lengths[0]}")
        starts = range(0, int(extent), int(lengths[0]))
        node.expect_ops(len(starts) * (1 if keeps else 2))
        lengths = [min(starts.step, extent - start) for start in starts]
    else:
        node.expect_ops(len(lengths))
    parts = split(data, lengths, axis)
    return TensorList(tuple(part if keeps else squeeze(part, [axis]) for part in parts))


@converter("SequenceAt")
def sequence_at(node: Node, sequence: TensorList, position: Value) -> Value:
    return sequence.items[_position(node, sequence, position)]


@converter("SequenceLength")
def sequence_length(node: Node, sequence: TensorList) -> Value:
    return const(len(sequence.items), "int64")


@converter("SequenceInsert")
def sequence_insert(
    node: Node, sequence: TensorList, item: Value, position: Value | None = None
) -> TensorList:
    at = len(sequence.items) if position is None else _position(node, sequence, position, 1)
    return TensorList((*sequence.items[:at], item, *sequence.items[at:]))


@converter("SequenceErase")
def sequence_erase(node: Node, sequence: TensorList, position: Value | None = None) -> TensorList:
    at = _position(node, sequence, const(-1, "int64") if position is None else position)
    return TensorList((*sequence.items[:at], *sequence.items[at + 1 :]))


@converter("ConcatFromSequence")
def concat_from_sequence(
    node: Node, sequence: TensorList, *, axis: int, new_axis: int = 0
) -> Value:
    require(sequence.items, "the sequence is empty")
    node.expect_ops(len(sequence.items) if new_axis else 1)
    return concat([unsqueeze(x, [axis]) if new_axis else x for x in sequence.items], axis)
