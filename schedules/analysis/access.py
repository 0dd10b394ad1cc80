"""What a stage's access maps say about it. Fusion and schedules go by these, not by op names."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar, cast

from ...dialects import te
from ...dialects.index import Division, Index, Var
from ...dialects.te.expression import Apply, Computed, Expr, Holds, Load, Reduced, Reduction
from ...dialects.te.layout import Layout
from ...dialects.te.stage import Stage, Tensor
from ...dialects.te.traversal import Rewriter, computed_in, loads, walk

# An axis that picks between formulas is unrolled, if it repeats within this many steps.
_LONGEST_PERIOD = 8
# Roughly the instructions for each primitive that takes more than one.
_SLOW = {"exp": 12, "tanh": 16, "erf": 16, "log": 16, "div": 4, "sqrt": 5}
_Result = TypeVar("_Result")


def remembered(stage: Stage, analyse: Callable[..., _Result], *arguments: Hashable) -> _Result:
    """`analyse(stage, *arguments)`, kept until the stage's body or a layout around it changes."""
    state = stage.bodies, [tensor.layout for tensor in (*stage.inputs, *stage.results)]
    known = stage.analyses.get((analyse, arguments))
    if known is None or known[0] != state:
        known = stage.analyses[analyse, arguments] = state, analyse(stage, *arguments)
    return cast(_Result, known[1])


def assuming(stage: Stage, truth: bool) -> tuple[Expr, ...]:
    """The stage's roots where all of its rare reductions run, or where none does."""
    conditions = {reduction.condition for reduction in stage.reductions} - {None}
    if not conditions:
        return stage.roots
    rewrite = Rewriter(known=dict.fromkeys(conditions, te.const(truth, "bool")))
    return tuple(map(rewrite, stage.roots))


def usual_loads(stage: Stage) -> list[Load]:
    """The loads outside rare reductions."""
    if all(reduction.condition is None for reduction in stage.reductions):
        return stage.loads
    return remembered(stage, _usual_loads)


def _usual_loads(stage: Stage) -> list[Load]:
    return loads(assuming(stage, False))


def usual_inputs(stage: Stage) -> list[Tensor]:
    """The tensors that a pure stage reads, if none of its rare reductions runs."""
    return list({node.tensor: None for node in usual_loads(stage)})


def offset(node: Load) -> Index:
    tensor: Tensor = node.tensor
    return tensor.storage.offset(tensor.shape, node.indices)


def result_offset(stage: Stage) -> Index:
    result = stage.results[0]
    return result.storage.offset(result.shape, [axis.index for axis in stage.axes])


def mean_stride(index: Index, axis: Var) -> float:
    """How far a step along the axis moves the index, on average; infinite if data decides."""
    if (stride := index.stride(axis)) is not None:
        return abs(stride)
    if any(axis in atom.variables for atom in computed_in([index])):
        return math.inf

    def at(position: int) -> int:
        return index.map(lambda atom: Index.of(position if atom is axis else 0)).constant

    return abs(at(axis.high) - at(0)) / axis.high


def volume(node: Expr, axes: Sequence[Var]) -> int:
    """How many points of these axes give the node a value of its own."""
    return math.prod(axis.extent for axis in axes if axis in node.variables)


def periods(stage: Stage) -> dict[int, int]:
    """The axes that pick between formulas, each with how often its choice repeats."""
    found: dict[int, int] = {}
    for node in stage.nodes:
        if isinstance(node, Holds) and len(node.index.terms) == 1:
            atom = node.index.terms[0][0]
            period = atom.high + 1
            if isinstance(atom, Division) and atom.is_remainder:
                atom = (atom.dividend - atom.dividend.constant).atom or atom
            if atom in stage.axes and period <= _LONGEST_PERIOD:
                number = stage.axes.index(atom)
                found[number] = math.lcm(found.get(number, 1), period)
    return found


def is_stencil(stage: Stage) -> bool:
    """Whether it reads one tensor at many places for each element, as a reduction would."""
    return any(count > 2 for count in Counter(node.tensor for node in stage.loads).values())


def is_heavy(stage: Stage) -> bool:
    return bool(stage.reductions) or is_stencil(stage)


def outer_reductions(stage: Stage) -> list[Reduction]:
    nodes = walk(stage.roots, enter_reductions=False) if stage.reductions else ()
    return list({node.reduction: None for node in nodes if isinstance(node, Reduced)})


def operation_count(roots: Sequence[Expr], *, with_reductions: bool = True) -> float:
    """Roughly the instructions for one element."""
    count = 0.0
    nodes = walk(roots, enter_reductions=False)
    for node in nodes:
        if isinstance(node, Apply):
            count += _SLOW.get(node.name, 1)
        count += isinstance(node, Load)
    if with_reductions:
        for reduction in {node.reduction for node in nodes if isinstance(node, Reduced)}:
            count += steps(reduction) * max(operation_count(reduction.updates) - 2, 1)
    return count


def steps(reduction: Reduction) -> float:
    """How many steps a reduction takes. Rows with loaded bounds share out the first axis."""
    if reduction.condition is not None:
        return 0
    count: float = math.prod(axis.extent for axis in reduction.axes)
    tables = loads(atom.value for atom in computed_in(reduction.bounds))
    return count / max([1, *(node.tensor.size - 1 for node in tables)])


def concatenated(stage: Stage) -> tuple[int, list[tuple[int, Tensor]]] | None:
    """The axis and the parts, with their starts, if the stage lays tensors end to end."""
    body = stage.bodies[0]
    if not stage.is_pure or len(stage.bodies) > 1 or not isinstance(body, Apply):
        return None
    conditions = [node.index for node in walk([body]) if isinstance(node, Holds)]
    atoms = {(index - index.constant).atom for index in conditions}
    if body.name != "select" or len(atoms) != 1 or (axis := atoms.pop()) not in stage.axes:
        return None
    assert isinstance(axis, Var)
    number, starts = stage.axes.index(axis), sorted({0, *(-i.constant for i in conditions)})
    parts = []
    for start, end in zip(starts, [*starts[1:], axis.extent], strict=True):
        own = Var("i", end - start)
        part = Rewriter({axis: own.index + start})(body)
        axes = (*stage.axes[:number], own, *stage.axes[number + 1 :])
        if not isinstance(part, Load) or part.indices != tuple(a.index for a in axes):
            return None
        if part.tensor.shape != tuple(a.extent for a in axes):
            return None
        parts.append((start, part.tensor))
    return number, parts


def is_loaded(indices: Sequence[Index]) -> bool:
    """Whether data decides any of the indices."""
    return any(isinstance(atom, Computed) for index in indices for atom in index.atoms())


def copy_of(
    tensor: Tensor, name: str, reader: Stage | None, layout: Layout | None = None
) -> Tensor:
    """The same elements in a tensor of their own. A constant needs no stage for that."""
    if tensor.constant is not None:
        return Tensor(tensor.shape, tensor.dtype, layout, tensor.constant)
    return computed_copy(tensor, name, reader, layout)


def computed_copy(
    tensor: Tensor, name: str, reader: Stage | None, layout: Layout | None = None
) -> Tensor:
    """A copy that a stage writes on every run, even of a constant."""
    copy = te.compute(tensor.shape, lambda *i: tensor[i], name=name, layout=layout)
    assert copy.stage is not None
    origin = reader or tensor.stage
    copy.stage.sources = origin.sources if origin else ()
    return copy


def unpadded(tensor: Tensor) -> Tensor:
    """The original of a copy that only adds a halo; any other tensor as it is."""
    stage = tensor.stage
    if stage is None or not tensor.storage.halo or not stage.is_pure or len(stage.bodies) > 1:
        return tensor
    (body,) = stage.bodies
    if not isinstance(body, Load) or body.tensor.shape != tensor.shape:
        return tensor
    return body.tensor if body.indices == tuple(axis.index for axis in stage.axes) else tensor


def redirect(stage: Stage, old: Tensor, new: Tensor) -> None:
    """Make a stage load from another tensor."""
    known = {
        node: te.expression.load(new, node.indices, node.fill)
        for node in stage.loads
        if node.tensor is old
    }
    stage.rewrite(known=known)
