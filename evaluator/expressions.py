"""An expression's values over one box of points."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dialects.index import Atom, Division, Index, ravel
from ..dialects.scalar import PRIMITIVES
from ..dialects.te import expression as e
from ..dialects.te.stage import Stage, Tensor
from ..errors import Error
from ..runtime.summary import FAULTS
from . import grid
from .grid import Span
from .primitives import COMBINERS, Array, primitive
from .products import contract

TERMS_AT_ONCE = 1 << 22


class Scope:
    """Binds a stage's axes, or inside a `parent` those of a reduction, and remembers values.

    `rank` is the number of array dimensions in use. Where `active` is false, a point is past the
    bounds of its reduction: its values are thrown away, and are not checked.
    """

    def __init__(
        self,
        stage: Stage,
        arrays: dict[Tensor, Array],
        own: grid.Bindings,
        rank: int,
        parent: "Scope | None" = None,
        active: Array | None = None,
    ) -> None:
        self.stage, self.arrays, self.own, self.rank = stage, arrays, own, rank
        self.parent, self.active = parent, active
        self.bindings: grid.Bindings = {**parent.bindings, **own} if parent else own
        self._values: dict[e.Expr, Array] = {}
        self._reductions: dict[e.Reduction, list[Array]] = {}

    def value(self, node: e.Expr) -> Array:
        found = self._values.get(node)
        if found is None:
            if self.parent and node.variables.isdisjoint(self.own):
                return self.parent.value(node)
            found = self._values[node] = self._compute(node)
        return found

    def _compute(self, node: e.Expr) -> Array:
        match node:
            case e.Apply():
                operands = [self.value(x) for x in node.operands]
                if fault := PRIMITIVES[node.name].fault(node.operands[-1].dtype):
                    last = operands[-1]
                    self._stop(np.isnan(last) if fault == "nan" else last == 0, FAULTS[fault])
                return primitive(node.name, operands, node.dtype)
            case e.Const():
                return np.array(node.value, node.dtype)
            case e.Load():
                view = self.view(node)
                return self._gather(node) if view is None else view
            case e.IndexValue():
                return self.index(node.index).astype(node.dtype)
            case e.Holds():
                return np.asarray(self.index(node.index) >= 0)
            case e.Reduced(reduction=reduction):
                if reduction not in self._reductions:
                    is_even = all(self.index(bound).size == 1 for bound in reduction.bounds)
                    simple = reduction.combined and is_even
                    self._reductions[reduction] = (self._combine if simple else self._fold)(
                        reduction
                    )
                return self._reductions[reduction][node.position]
        return np.asarray(self.bindings[node])

    def index(self, index: Index) -> Array:
        total = np.array(index.constant, np.int64)
        for atom, factor in index.terms:
            total = total + self._atom(atom) * factor
        return np.asarray(total)

    def _atom(self, atom: Atom) -> Array:
        if isinstance(atom, Division):
            dividend = self.index(atom.dividend)
            return dividend % atom.divisor if atom.is_remainder else dividend // atom.divisor
        if isinstance(atom, e.Computed):
            return self._computed(atom)
        bound = self.bindings[atom]
        return bound.values() if isinstance(bound, Span) else bound

    def _computed(self, atom: e.Computed) -> Array:
        value = self.value(atom.value)
        outside = (value < 0) | (value >= atom.extent)
        if atom.checked:
            self._stop(
                outside,
                f"an index is out of range for an axis of {atom.extent} elements. "
                "Check the values that are used as indices.",
            )
        return np.where(outside, 0, value).astype(np.int64)

    def _stop(self, is_wrong: Array, message: str) -> None:
        if np.any(is_wrong if self.active is None else is_wrong & self.active):
            where = ", ".join(self.stage.sources) or self.stage.name or "a te stage"
            raise Error(f"{where}: {message}")

    def view(self, node: e.Load) -> Array | None:
        """The load as a strided view, if it is one."""
        array = self.arrays[node.tensor]
        if not array.size:
            return None
        if all(grid.is_strided(index, self.bindings) for index in node.indices):
            return grid.strided(array, node.indices, self.bindings, self._fill(node))
        if node.fill is None and not any(isinstance(a, e.Computed) for a in _atoms(node)):
            position = ravel(node.indices, array.shape)  # A reshape's divisions cancel here.
            if grid.is_strided(position, self.bindings):
                array = self.arrays[node.tensor] = np.ascontiguousarray(array)
                return grid.strided(array.reshape(-1), [position], self.bindings, None)
        return None

    def _gather(self, node: e.Load) -> Array:
        array, fill = self.arrays[node.tensor], self._fill(node)
        positions = [self.index(index) for index in node.indices]
        if not array.size:
            return np.zeros((), node.dtype) if fill is None else fill
        return grid.gathered(array, positions, fill)

    def _fill(self, node: e.Load) -> Array | None:
        return None if node.fill is None else self.value(node.fill)

    def _inner(self, own: Mapping[Any, Any], rank: int, active: Array | None) -> "Scope":
        return Scope(self.stage, self.arrays, own, rank, self, active)

    def _points(self, node: e.Expr) -> int:
        """At most how many values a node takes in this box."""
        used = [bound for key, bound in self.bindings.items() if key in node.variables]
        if not all(isinstance(bound, Span) for bound in used):
            used = list(self.bindings.values())
        return math.prod(bound.length for bound in used if isinstance(bound, Span))

    def _combine(self, reduction: e.Reduction) -> list[Array]:
        """A sum or the like, many terms at a time. Any bounds are the same at every point."""
        assert reduction.combined
        name, term = reduction.combined
        is_product = name == "add" and isinstance(term, e.Apply) and term.name == "mul"
        parts = term.operands if is_product and isinstance(term, e.Apply) else (term,)
        # NumPy adds one term at a time along most axes, which in float32 would drift.
        dtype = "float64" if name == "add" and term.dtype == "float32" else term.dtype
        axes = [axis for axis in reduction.axes if axis.extent > 1]
        rank = self.rank + len(axes)
        total = self.value(reduction.inits[0])
        ranges = {}
        if reduction.bounds:
            low, high = (self.index(bound).item() for bound in reduction.bounds)
            if low >= high:
                return [total]
            ranges[reduction.axes[0]] = range(low, high)
        limit = TERMS_AT_ONCE // max(map(self._points, parts))
        for box in grid.boxes(axes, limit, self.rank, ranges):
            inner = self._inner(box, rank, self.active)
            values = [inner.value(part) for part in parts]
            extents = [span.length for span in box.values()]
            if is_product:
                partial = contract(values[0], values[1], extents, self.rank)
            else:
                shape = np.broadcast_shapes(values[0].shape, (*extents, *[1] * self.rank))
                terms = np.broadcast_to(values[0], shape)
                partial = _reduce(COMBINERS[name], terms, len(axes), dtype)
            is_whole = partial.shape == np.broadcast_shapes(total.shape, partial.shape)
            total = COMBINERS[name](total, partial, out=partial if is_whole else None)
        return [np.asarray(total, term.dtype)]

    def _fold(self, reduction: e.Reduction) -> list[Array]:
        """Any reduction, step by step. With bounds, each point starts from its own lower one."""
        state = [self.value(init) for init in reduction.inits]
        counts = [axis.extent for axis in reduction.axes]
        if reduction.bounds:
            low, high = map(self.index, reduction.bounds)
            counts[0] = int((high - low).max())
        for steps in itertools.product(*map(range, counts)):
            own: dict[Any, Span | Array] = dict(zip(reduction.accumulators, state, strict=True))
            own.update(zip(reduction.axes, [Span(step, 1, 0) for step in steps], strict=True))
            active = self.active
            if reduction.bounds:
                first, position = reduction.axes[0], low + steps[0]
                own[first] = np.asarray(np.minimum(position, first.extent - 1))
                running = np.asarray(position < high)
                active = running if active is None else active & running
            inner = self._inner(own, self.rank, active)
            updated = [inner.value(update) for update in reduction.updates]
            if reduction.bounds:
                updated = [np.where(running, *pair) for pair in zip(updated, state, strict=True)]
            state = updated
        return state


def _atoms(node: e.Load) -> list[Atom]:
    return [atom for index in node.indices for atom in index.atoms()]


def _reduce(ufunc: np.ufunc, terms: Array, count: int, dtype: str) -> Array:
    """Combine along the first `count` dimensions."""
    points = math.prod(terms.shape[:count])
    if points * points * 16 > terms.size:
        return np.asarray(ufunc.reduce(terms, tuple(range(count)), dtype))
    first, *others = np.ndindex(terms.shape[:count])  # NumPy is slow over a small window.
    total = terms[first].astype(dtype, order="C")
    for position in others:
        ufunc(total, terms[position], out=total)
    return np.asarray(total)
