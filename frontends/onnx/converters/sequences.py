"""Sequences of tensors, and optional values. Where lengths are known, they cost nothing."""

from ....dialects.graph import Value, const, movement
from ....dialects.graph.elementwise import minimum
from ....dialects.graph.reductions import normal_axis
from ....dialects.graph.value import from_sizes
from ....errors import Error, require
from ....runtime.demands import demand
from ....runtime.extents import Size, is_open, same
from ....runtime.rounding import ceil_div
from ...common.arranging import move_axis, positions, reshape, split, squeeze, unsqueeze
from ...common.sequences import Packed
from ..conversion import Node
from ..operands import Absent, Operand, TensorList
from ..registry import converter
from ..structure import Graph
from .control import repeated

Sequence = TensorList | Packed


def _position(node: Node, sequence: Sequence, given: Value | None, spare: int = 0) -> int | None:
    """From the start, if that is known now. By default, the last that there can be."""
    if isinstance(sequence, Packed):
        return None
    count = len(sequence.items)
    # Tensors of several ranks cannot be packed, so there the position is compiled in.
    read = node.item if len({item.rank for item in sequence.items}) > 1 else node.known_size
    position = count + spare - 1 if given is None else read(given)
    if not isinstance(position, int):
        return None
    require(-count <= position < count + spare, f"{position} is outside a sequence of {count}")
    return position + count if position < 0 else position


def _packed(sequence: Sequence) -> Packed:
    return sequence.packed if isinstance(sequence, TensorList) else sequence


def _scalar(node: Node, position: Value) -> Value:
    return node.ready(reshape(position, ()).astype("int64"))


def _length(sequence: Sequence) -> Size:
    return len(sequence.items) if isinstance(sequence, TensorList) else sequence.length


@converter("SequenceEmpty")
def sequence_empty(node: Node, *, dtype: int = 1) -> TensorList:
    return TensorList(())


@converter("SequenceConstruct")
def sequence_construct(node: Node, first: Value, *others: Value) -> TensorList:
    return TensorList((first, *others))


def _is_ones(node: Node, sizes: Value) -> bool:
    """As in PyTorch's `repeat_interleave`, whose loop must know that each part is one slice."""
    if sizes.node is None or sizes.node.definition is not movement.broadcast_to:
        return False
    (each,) = sizes.node.operands
    return node.is_constant(each) and node.ints(each) == [1]


@converter("SplitToSequence")
def split_to_sequence(
    node: Node, data: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Sequence:
    axis = normal_axis(axis, data.rank)
    if sizes is not None and is_open(sizes.size):
        require(sizes.rank == 1, f"the lengths must be a vector, not of shape {sizes.shape}")
        if not _is_ones(node, sizes):
            return Packed.of_parts(node.ready(data), sizes.astype("int64"), axis)
        demand(sizes.size == data.shape[axis], "it needs a length for each part")
        sizes, keepdims = None, 1
    extent, lengths = data.shape[axis], node.sizes(sizes, [1])
    keeps = keepdims or sizes is not None
    if is_open(extent) and (sizes is None or sizes.rank == 0) and same(lengths[0], 1):
        rows = move_axis(data, axis, 0)
        return Packed.of_rows(unsqueeze(rows, [axis + 1]) if keeps else rows)
    if sizes is None or sizes.rank == 0:
        require(lengths[0] > 0, f"a tensor does not split into parts of {lengths[0]}")
        if node.is_data(from_sizes([extent, lengths[0]])):
            begins = positions(ceil_div(extent, lengths[0])) * lengths[0]
            return Packed.of_parts(node.ready(data), minimum(extent - begins, lengths[0]), axis)
        starts = range(0, int(extent), int(lengths[0]))
        node.expect_ops(len(starts) * (1 if keeps else 2))
        lengths = [min(starts.step, extent - start) for start in starts]
    else:
        node.expect_ops(len(lengths))
    parts = split(data, lengths, axis)
    return TensorList(tuple(part if keeps else squeeze(part, [axis]) for part in parts))


@converter("SequenceAt")
def sequence_at(node: Node, sequence: Sequence, position: Value) -> Value:
    if (at := _position(node, sequence, position)) is not None and isinstance(sequence, TensorList):
        return sequence.items[at]
    return _packed(sequence).at(_scalar(node, position))


@converter("SequenceLength")
def sequence_length(node: Node, sequence: Sequence) -> Value:
    return from_sizes(_length(sequence))


@converter("SequenceInsert")
def sequence_insert(
    node: Node, sequence: Sequence, item: Value, position: Value | None = None
) -> Sequence:
    if isinstance(sequence, TensorList):
        at = _position(node, sequence, position, 1) if sequence.items else 0
        if at is not None:
            return TensorList((*sequence.items[:at], item, *sequence.items[at:]))
    return _packed(sequence).with_item(item, None if position is None else _scalar(node, position))


@converter("SequenceErase")
def sequence_erase(node: Node, sequence: Sequence, position: Value | None = None) -> Sequence:
    position = const(-1, "int64") if position is None else position
    if (at := _position(node, sequence, position)) is not None and isinstance(sequence, TensorList):
        return TensorList((*sequence.items[:at], *sequence.items[at + 1 :]))
    return _packed(sequence).without(_scalar(node, position))


@converter("ConcatFromSequence")
def concat_from_sequence(node: Node, sequence: Sequence, *, axis: int, new_axis: int = 0) -> Value:
    node.expect_ops(len(sequence.items) if new_axis and isinstance(sequence, TensorList) else 1)
    return sequence.stacked(axis) if new_axis else sequence.joined(axis)


@converter("SequenceMap")
def sequence_map(node: Node, first: Sequence, *others: Operand, body: Graph) -> list[Operand]:
    given, length = [first, *others], _length(first)
    for other in others:
        if isinstance(other, Sequence):
            demand(_length(other) == length, "its sequences differ in length")

    def mapped(number: Size, results: list[Operand]) -> tuple[Size, list[Operand], list[Operand]]:
        at = from_sizes(number)
        items = [sequence_at(node, x, at) if isinstance(x, Sequence) else x for x in given]
        pairs = zip(results, TensorList.of(node.inline(body, items)).items, strict=True)
        return 1, [sequence_insert(node, s, x) for s, x in pairs if isinstance(s, Sequence)], []

    results: list[Operand] = [TensorList(()) for _ in body.outputs]
    if not isinstance(length, int):
        return repeated(node, results, mapped, 1, length)
    for number in range(length):
        _, results, _ = mapped(number, results)
    return results


@converter("Optional")
def optional(node: Node, held: Operand = None, *, type: str = "") -> Operand:
    return Absent() if held is None else held


@converter("OptionalHasElement")
def optional_has_element(node: Node, held: Operand = None) -> Value:
    return const(held is not None and not isinstance(held, Absent))


@converter("OptionalGetElement")
def optional_get_element(node: Node, held: Operand) -> Operand:
    if isinstance(held, Absent):
        raise Error("it holds nothing")
    return held
