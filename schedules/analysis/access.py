"""What a stage's access maps say about it. Fusion and schedules go by these, not by op names."""

import math
from collections import Counter
from collections.abc import Sequence

from ...dialects import te
from ...dialects.index import Atom, Division, Index, Var, unscaled
from ...dialects.te.expression import Apply, Computed, Expr, Holds, Load, Reduced, Reduction
from ...dialects.te.stage import Stage, Tensor
from ...dialects.te.traversal import (
    Rewriter,
    children,
    computed_in,
    loads,
    outside_reductions,
    reductions,
    walk,
)
from ...runtime.extents import Extent, Size, is_open
from ...runtime.sizes import hint

# An axis that picks between formulas is unrolled, if it repeats within this many steps.
_LONGEST_PERIOD = 10
# Roughly the instructions for each primitive that takes more than one.
_SLOW = {"exp": 12, "tanh": 16, "erf": 16, "log": 16, "sin": 80, "cos": 80, "div": 4, "sqrt": 5}
_SLOW |= dict.fromkeys(["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"], 24)
_SLOW |= {"tan": 100}


def assuming(stage: Stage, truth: bool) -> tuple[Expr, ...]:
    """The stage's roots where all of its rare reductions run, or where none does."""
    conditions = {reduction.condition for reduction in stage.reductions} - {None}
    if not conditions:
        return stage.roots
    rewrite = Rewriter(known=dict.fromkeys(conditions, te.const(truth, "bool")))
    return tuple(map(rewrite, stage.roots))


def usual_loads(stage: Stage) -> list[Load]:
    """The loads outside rare reductions."""
    conditions = {reduction.condition for reduction in stage.reductions} - {None}
    if not conditions:
        return stage.loads

    def usual_children(node: Expr) -> Sequence[Expr]:
        if isinstance(node, Apply) and node.name == "select" and node.operands[0] in conditions:
            return node.operands[2:]
        return [child for child in children(node) if child not in conditions]

    nodes = walk(stage.roots, usual_children)
    return [node for node in nodes if isinstance(node, Load)]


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
        return abs(_typical(stride))
    if any(axis in atom.variables for atom in computed_in([index])):
        return math.inf

    last = max(hint(axis.high), 1)
    return abs(_value(index, axis, last) - _value(index, axis, 0)) / last


def _typical(stride: Size) -> int:
    return max(hint(stride), hint(-stride)) if is_open(stride) else hint(stride)


def _value(index: Index, axis: Var, position: int) -> int:
    """The index where one axis is at this position, and all else is 0."""
    value = index.constant
    for term, count in index.terms:
        atom, stride = unscaled(term)
        factor = count * hint(stride)
        if isinstance(atom, Division):
            quotient, remainder = divmod(_value(atom.dividend, axis, position), hint(atom.divisor))
            value += factor * (remainder if atom.is_remainder else quotient)
        elif atom is axis:
            value += factor * position
    return value


def runs_on(index: Index, outer: Var, inner: Var, extent: Size) -> bool:
    """Whether a step of the outer axis goes on from where `extent` steps of the inner one end."""
    stride = index.stride(inner)
    return stride is not None and index.stride(outer) == stride * extent


def volume(node: Expr, axes: Sequence[Var]) -> int:
    """How many points of these axes give the node a value of its own."""
    return math.prod(hint(axis.extent) for axis in axes if axis in node.variables)


def periods(stage: Stage) -> dict[int, int]:
    """The axes that pick between formulas, each with how often its choice repeats."""
    found: dict[int, int] = {}
    for node in stage.nodes:
        if isinstance(node, Holds) and len(node.index.terms) == 1:
            atom = node.index.terms[0][0]
            period = atom.high + 1
            if isinstance(atom, Division) and atom.is_remainder:
                atom = (atom.dividend - atom.dividend.constant).atom or atom
            if atom in stage.axes and isinstance(period, int) and period <= _LONGEST_PERIOD:
                number = stage.axes.index(atom)
                found[number] = math.lcm(found.get(number, 1), period)
    return found


def blocks(stage: Stage) -> dict[int, int]:
    """The axes along which a stencil reads by blocks, as `x[i // 4]` does, with their lengths."""
    found: dict[int, int] = {}
    computed = [node for node in usual_loads(stage) if node.tensor.stage is not None]
    for index in (index for node in computed if is_stencil(stage) for index in node.indices):
        for number, axis in enumerate(stage.axes):
            if index.atom is not None and (length := period_of(index.atom, axis) or 1) > 1:
                found[number] = math.lcm(found.get(number, 1), length)
    return found


def is_stencil(stage: Stage) -> bool:
    """Whether it reads one tensor at many places for each element, as a reduction would."""
    return any(count > 2 for count in Counter(node.tensor for node in stage.loads).values())


def is_heavy(stage: Stage) -> bool:
    return bool(stage.reductions) or is_stencil(stage)


def summed_term(reduction: Reduction) -> Expr | None:
    """The term, if the reduction adds it up over all of its axes."""
    combined = reduction.combined
    return combined[1] if combined and combined[0] == "add" and not reduction.bounds else None


def band_of(reduction: Reduction) -> dict[Var, int] | None:
    """If it runs between bounds over a dense row: the axes that they follow, with their periods.

    A sparse row, whose two bounds come from one table, is no such case, and nor is a rare sum.
    """
    if not reduction.bounds or not reduction.combined or len(reduction.axes) > 1:
        return None
    low, high = ({n.tensor for n in _tables([bound])} for bound in reduction.bounds)
    if not high or low & high or reduction.condition is not None or reductions(reduction.updates):
        return None
    periods: dict[Var, int] = {}
    for index in (index for node in _tables(reduction.bounds) for index in node.indices):
        for axis in index.variables:
            period = period_of(index.atom, axis) if index.atom else None
            periods[axis] = math.gcd(periods.get(axis, 0), period or 1)
    followed = frozenset().union(*(bound.variables for bound in reduction.bounds))
    return periods if _is_tabled(reduction.bounds) and followed == set(periods) else None


def _tables(bounds: Sequence[Index]) -> list[Load]:
    return loads(atom.value for atom in computed_in(bounds))


def _is_tabled(bounds: Sequence[Index]) -> bool:
    atoms = (atom for bound in bounds for atom, _ in bound.terms)
    return all(isinstance(atom, Computed) and isinstance(atom.value, Load) for atom in atoms)


def period_of(atom: Atom, axis: Var) -> int | None:
    """`n`, if the atom is `axis // n`."""
    if isinstance(atom, Division) and not atom.is_remainder and atom.dividend.atom is axis:
        return atom.divisor if isinstance(atom.divisor, int) else None
    return 1 if atom is axis else None


def outer_reductions(stage: Stage) -> list[Reduction]:
    nodes = walk(stage.roots, outside_reductions) if stage.reductions else ()
    return list({node.reduction: None for node in nodes if isinstance(node, Reduced)})


def operation_count(roots: Sequence[Expr], *, with_reductions: bool = True) -> float:
    """Roughly the instructions for one element."""
    count = 0.0
    nodes = walk(roots, outside_reductions)
    for node in nodes:
        if isinstance(node, Apply):
            count += _SLOW.get(node.name, 1)
        elif isinstance(node, Load):
            count += 1
    if with_reductions:
        for reduction in {node.reduction for node in nodes if isinstance(node, Reduced)}:
            count += steps(reduction) * max(operation_count(reduction.updates) - 2, 1)
    return count


def steps(reduction: Reduction) -> float:
    """How many steps a reduction takes. Rows with loaded bounds share out the first axis."""
    if reduction.condition is not None:
        return 0
    count: float = math.prod(hint(axis.extent) for axis in reduction.axes)
    tables = [] if band_of(reduction) is not None else _tables(reduction.bounds)
    return count / max([1, *(hint(node.tensor.size) - 1 for node in tables)])


def concatenated(stage: Stage) -> tuple[int, list[tuple[int, Tensor]]] | None:
    """The axis and the parts, with their starts, if the stage lays tensors end to end."""
    body = stage.bodies[0]
    if not stage.is_pure or len(stage.bodies) > 1 or not isinstance(body, Apply):
        return None
    conditions = [node.index for node in stage.nodes if isinstance(node, Holds)]
    atoms = {(index - index.constant).atom for index in conditions}
    if body.name != "select" or len(atoms) != 1 or (axis := atoms.pop()) not in stage.axes:
        return None
    assert isinstance(axis, Var)
    if isinstance(axis.extent, Extent):
        return None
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


def copied_tensor(stage: Stage) -> Tensor | None:
    """The tensor whose elements the stage only copies, each to the same indices."""
    body = stage.bodies[0]
    if not stage.is_pure or len(stage.bodies) > 1 or not isinstance(body, Load):
        return None
    return body.tensor if body.tensor.shape == stage.shape and is_aligned(body, stage) else None


def is_aligned(node: Load, reader: Stage) -> bool:
    """Whether each element of the reader loads the element with the same indices."""
    return node.indices == tuple(axis.index for axis in reader.axes)


def is_loaded(indices: Sequence[Index]) -> bool:
    """Whether data decides any of the indices."""
    return bool(computed_in(indices))
