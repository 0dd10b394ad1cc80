"""One stage's results, computed box by box so that memory stays bounded."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..dialects.index import Division, Index, Var, ravel
from ..dialects.te import traversal
from ..dialects.te.expression import Apply, Expr, Load, Reduced
from ..dialects.te.stage import Stage, Tensor
from . import grid
from .expressions import Scope
from .grid import Span
from .primitives import COMBINERS, Array

POINTS_AT_ONCE = 1 << 16  # Keeps a body's temporaries in cache.
REDUCED_POINTS_AT_ONCE = 1 << 20  # Matrix products want larger boxes.
_WORTH_SPLITTING = 1 << 12
_SHORT_SUM = 9


def run(stage: Stage, arrays: dict[Tensor, Array]) -> list[Array]:
    """The stage's results, given `arrays` for all that it reads."""
    if stage.scatter:
        return [_scatter(stage, arrays)]
    if 0 in stage.shape:
        return [np.empty(result.shape, result.dtype) for result in stage.results]
    if stage.scan_axis is not None:
        return _scan(stage, stage.scan_axis, arrays)
    return _compute(stage, stage.bodies, arrays)


def _moving(axes: Sequence[Var]) -> list[Var]:
    """The axes that need an array dimension. No index names one of extent 1."""
    return [axis for axis in axes if axis.extent != 1]


def _scopes(
    stage: Stage, axes: Sequence[Var], arrays: dict[Tensor, Array], limit: int
) -> Iterator[tuple[Scope, list[Span]]]:
    for box in grid.boxes(axes, limit):
        yield Scope(stage, arrays, box, len(axes)), list(box.values())


def _compute(stage: Stage, bodies: Sequence[Expr], arrays: dict[Tensor, Array]) -> list[Array]:
    axes, size = _moving(stage.axes), math.prod(stage.shape)
    if (view := _view(stage, axes, bodies, arrays)) is not None:
        return [view]
    reduces = any(isinstance(node, Reduced) for node in traversal.walk(bodies))
    while (reduces or size >= _WORTH_SPLITTING) and (split := _find_split(axes, bodies)):
        axis, factor = split
        outer, inner = Var(axis.name, axis.extent // factor), Var(axis.name, factor)
        rewriter = traversal.Rewriter({axis: outer.index * factor + inner.index})
        bodies = [rewriter(body) for body in bodies]
        axes = [new for old in axes for new in ((outer, inner) if old is axis else (old,))]
    limit = REDUCED_POINTS_AT_ONCE if reduces else POINTS_AT_ONCE
    steps = math.prod(axis.extent for axis in stage.all_axes[len(stage.axes) :])
    if reduces and steps <= _SHORT_SUM:  # Each box lays out its operands anew, at more cost.
        limit *= 4
    shape = tuple(int(axis.extent) for axis in axes)
    if size <= limit:
        scope, _ = next(_scopes(stage, axes, arrays, limit))
        return [_filled(scope.value(body), shape).reshape(stage.shape) for body in bodies]
    results = [np.empty(shape, body.dtype) for body in bodies]
    for scope, spans in _scopes(stage, axes, arrays, limit):
        for result, body in zip(results, bodies, strict=True):
            result[tuple(span.slice for span in spans)] = scope.value(body)
    return [result.reshape(stage.shape) for result in results]


def _filled(value: Array, shape: tuple[int, ...]) -> Array:
    """The value as a row-major array. Loads are read-only views, so any other needs no copy."""
    if value.shape == shape and value.flags.writeable and value.flags.c_contiguous:
        return value
    return np.array(np.broadcast_to(value, shape), order="C")


def _view(
    stage: Stage, axes: Sequence[Var], bodies: Sequence[Expr], arrays: dict[Tensor, Array]
) -> Array | None:
    """The result of a stage that only moves elements, where that needs no copy."""
    if len(bodies) != 1 or not isinstance(load := bodies[0], Load):
        return None
    scope, spans = next(_scopes(stage, axes, arrays, math.prod(map(int, stage.shape))))
    view = scope.view(load)
    if view is None:
        return None
    return np.broadcast_to(view, [span.length for span in spans]).reshape(stage.shape)


def _find_split(axes: Sequence[Var], bodies: Sequence[Expr]) -> tuple[Var, int] | None:
    """An axis and a factor that rid a load of a division, as in a grouped conv's `k // m`."""
    indices = [index for load in traversal.loads(bodies) for index in load.indices]
    for atom in (atom for index in indices for atom in index.atoms()):
        if isinstance(atom, Division):
            for axis, stride in atom.dividend.terms:
                factor = int(atom.divisor) // math.gcd(stride, atom.divisor)
                divides = isinstance(axis, Var) and axis in axes and axis.extent % factor == 0
                if divides and isinstance(axis, Var) and 1 < factor < axis.extent:
                    return axis, factor
    return None


def _scan(stage: Stage, position: int, arrays: dict[Tensor, Array]) -> list[Array]:
    if (accumulated := _accumulate(stage, position, arrays)) is not None:
        return [accumulated]
    results = [np.zeros(result.shape, result.dtype) for result in stage.results]
    arrays.update(zip(stage.results, results, strict=True))
    along = stage.axes[position]
    others = _moving([axis for axis in stage.axes if axis is not along])
    shape = [along.extent, *[axis.extent for axis in others]]
    slices = [np.moveaxis(result, position, 0).reshape(shape) for result in results]
    boxes = list(grid.boxes(others, POINTS_AT_ONCE))
    for step in range(along.extent):
        for box in boxes:
            scope = Scope(stage, arrays, {**box, along: Span(step, 1, 0)}, len(others))
            for target, body in zip(slices, stage.bodies, strict=True):
                target[step, ...][tuple(span.slice for span in box.values())] = scope.value(body)
    return results


def _accumulate(stage: Stage, position: int, arrays: dict[Tensor, Array]) -> Array | None:
    """The result of a scan of the form `out[i] = op(out.padded(i - 1), term)`, if this is one."""
    body = stage.bodies[0]
    if len(stage.bodies) > 1 or not isinstance(body, Apply) or body.name not in COMBINERS:
        return None
    before: list[Index] = [axis.index for axis in stage.axes]
    before[position] -= 1
    for last, term in body.operands, body.operands[::-1]:
        if not (isinstance(last, Load) and last.tensor.stage is stage and last.fill is not None):
            continue
        recurs = any(load.tensor.stage is stage for load in traversal.loads([term]))
        if list(last.indices) == before and not recurs:
            result = np.array(_compute(stage, [term], arrays)[0], order="C")
            steps, ufunc = np.moveaxis(result, position, 0), COMBINERS[body.name]
            steps[0] = ufunc(np.array(last.fill.value, body.dtype), steps[0])
            return np.asarray(ufunc.accumulate(result, position, body.dtype))
    return None


def _scatter(stage: Stage, arrays: dict[Tensor, Array]) -> Array:
    assert stage.scatter
    result = np.array(arrays[stage.scatter.base], order="C")
    flat, position = result.reshape(-1), stage.scatter.position
    for scope, spans in _scopes(stage, _moving(stage.axes), arrays, POINTS_AT_ONCE):
        if not result.size:  # Its strides are 0, which would hide the indices from their checks.
            for index in position:
                scope.index(index)
            continue
        shape = [span.length for span in spans]
        targets = np.broadcast_to(scope.index(ravel(position, result.shape)), shape).ravel()
        values = np.broadcast_to(scope.value(stage.bodies[0]), shape).ravel()
        if stage.scatter.combine == "set":
            flat[targets] = values
        else:
            COMBINERS[stage.scatter.combine].at(flat, targets, values)
    return result
