"""A key that is equal for stages which take the same schedule, as a network's equal layers do."""

from collections.abc import Hashable

from ...dialects.index import Atom, Division, Index, Open, Scaled
from ...dialects.te.expression import Apply, Computed, Const, Expr, Load, Reduced
from ...dialects.te.stage import Stage, Tensor
from ...dialects.te.traversal import indices_of


def structure_of(stage: Stage) -> Hashable:
    """The stage's formula, shapes, types and layouts, and which of its operands are constant.

    It holds no name and no tensor's values. Nodes, axes and tensors stand in it as numbers.
    """
    tensors, axes = (*stage.results, *stage.inputs), stage.all_axes
    numbers: dict[object, int] = {
        part: number for number, part in enumerate((*tensors, *axes, *stage.nodes))
    }

    def of_tensor(tensor: Tensor) -> Hashable:
        return tensor.shape, tensor.dtype, tensor.layout, tensor.constant is not None

    def of_atom(atom: Atom) -> Hashable:
        if isinstance(atom, Division):
            return of_index(atom.dividend), atom.divisor, atom.is_remainder
        if isinstance(atom, Scaled):
            return of_atom(atom.atom), atom.stride
        if isinstance(atom, Open):
            return atom.size
        if isinstance(atom, Computed):
            return numbers[atom.value], atom.extent, atom.checked
        return numbers[atom]

    def of_index(index: Index) -> Hashable:
        return index.constant, *[(of_atom(atom), factor) for atom, factor in index.terms]

    def of_node(node: Expr) -> Hashable:
        kind = type(node).__name__, node.dtype, *map(of_index, indices_of(node))
        if isinstance(node, Apply):
            return kind, node.name, *map(numbers.get, node.operands)
        if isinstance(node, Load):
            return kind, numbers[node.tensor], node.fill is None
        if isinstance(node, Reduced):
            own = node.reduction
            parts = *own.axes, *own.accumulators, *own.inits, *own.updates
            return kind, node.position, *map(numbers.get, parts)
        return kind, node.value if isinstance(node, Const) else None

    return (
        tuple(map(of_tensor, tensors)),
        tuple(axis.extent for axis in axes),
        tuple(map(of_node, stage.nodes)),
        tuple(map(numbers.get, stage.bodies)),
        stage.scan_axis,
        stage.is_pure,
    )
