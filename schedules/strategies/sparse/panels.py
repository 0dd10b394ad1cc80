"""The panels that a sparse product reads: a band of pixels, for every channel, split by phases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ....dialects import te
from ....dialects.element import itemsize, limits
from ....dialects.index import Index
from ....dialects.literal import Number
from ....dialects.te.expression import Expr, Load, Reduction, holds, load
from ....dialects.te.layout import Layout
from ....dialects.te.schedule import Loop, Mark, Schedule
from ....dialects.te.stage import Stage, Tensor
from ....dialects.te.traversal import Rewriter
from ....runtime.extents import is_open, is_wide
from ....runtime.rounding import ceil_div
from ....runtime.sizes import hint
from ....targets.target import Target
from ...analysis import access, cost
from ...copies import credit, tabulated
from ...strategy import Proposal, Request, vector_loops
from .. import vector
from .recognition import SparseProduct, recognise

# Pixels further apart than this are not loaded as vectors.
_LONGEST_STRIDE = 4


@dataclass(frozen=True)
class Band:
    """Along one axis of the result, a panel serves `served` positions, and holds `held`."""

    axis: int
    served: int
    held: int


@dataclass(frozen=True)
class _Inner:
    """An axis within a panel, a step along which moves index `source` of the input by `stride`.

    A product is at `own`, where the result's element lies, plus `shift`, which its entry decides.
    """

    extent: int
    source: int
    stride: int
    own: Index
    shift: Index


@dataclass(frozen=True)
class SparsePanels:
    """The input, with an axis for each band that says which panel, and then the axes within one.

    One kernel packs all the panels, or else each is packed inside `at` loops of the product.
    """

    bands: tuple[Band, ...]
    at: int | None
    is_threaded: bool
    target: Target

    def reads(self, stage: Stage) -> Mapping[Load, Expr]:
        found = recognise(stage)
        assert found is not None and found.gathered is not None
        node, walks = found.gathered, found.walks
        data: Tensor = node.tensor
        sources = [found.index_along(band.axis) for band in self.bands]
        positions = [stage.axes[b.axis].index // found.walk(b.axis).period for b in self.bands]
        inner = self._inner_axes(found, positions)

        def element(*place: Index) -> Expr:
            indices = [Index.of(walk.tap.low) for walk in walks]
            for band, source, panel in zip(self.bands, sources, place, strict=False):
                indices[source] += panel * band.served * walks[source].stride
            for axis, step in zip(inner, place[len(self.bands) :], strict=True):
                indices[axis.source] += step * axis.stride
            return _element(data, indices, 0 if node.fill is None else node.fill.value)

        pairs = list(zip(positions, self.bands, strict=True))
        shape = [position.high // band.served + 1 for position, band in pairs]
        shape += [axis.extent for axis in inner]
        packed = te.compute(shape, element, name="pack panels", layout=Layout.of(range(len(shape))))
        self._schedule(credit(packed, stage))
        within = _within_panel(inner, stage, found.reduction)
        which = [position // band.served for position, band in pairs]
        return {node: load(packed, [*which, *within])}

    def _inner_axes(self, found: SparseProduct, positions: Sequence[Index]) -> list[_Inner]:
        """The group, the phases of the strides, and the pixels."""
        groups, phases, pixels = list[_Inner](), list[_Inner](), list[_Inner]()
        for band, position in zip(self.bands, positions, strict=True):
            if band.held > 1:
                source, walk = found.index_along(band.axis), found.walk(band.axis)
                shift = (walk.tap - walk.tap.low) // walk.stride
                axis = _Inner(band.held, source, walk.stride, position % band.served, shift)
                (groups if band.axis == found.row else pixels).append(axis)
        for source, walk in enumerate(found.walks):
            if walk.phases > 1:
                phase = (walk.tap - walk.tap.low) % walk.stride
                phases.append(_Inner(walk.phases, source, 1, Index.of(0), phase))
        return [*groups, *phases, *pixels]

    def _schedule(self, packer: Stage) -> None:
        if self.at is None:
            request = replace(Request.of(packer), is_threaded=self.is_threaded)
        else:
            request = Request.of(packer, (1,) * len(self.bands) + packer.shape[len(self.bands) :])
        _by_lines(packer, request, self.target).changed(at=self.at).apply(packer)


def _element(data: Tensor, indices: Sequence[Index], fill: Number) -> Expr:
    """Words are put together here, since their narrow parts are less to read."""
    maker = data.stage
    if maker is None or not maker.is_pure or maker.reductions or len(maker.results) > 1:
        return data.padded(indices, fill)
    parts = maker.loads
    are_plain = all(part.fill is None and not access.is_loaded(part.indices) for part in parts)
    is_word = sum(itemsize(part.dtype) for part in parts) <= itemsize(data.dtype)
    if len(parts) < 2 or len({part.tensor for part in parts}) > 1 or not (are_plain and is_word):
        return data.padded(indices, fill)
    place = dict(zip(maker.axes, indices, strict=True))
    known = {p: p.tensor.padded([index.substitute(place) for index in p.indices]) for p in parts}
    value = Rewriter(place, known=known)(maker.bodies[0])
    for index, extent in zip(indices, data.shape, strict=True):
        value = te.select(holds(index), te.select(holds(extent - 1 - index), value, fill), fill)
    return value


def _within_panel(inner: Sequence[_Inner], stage: Stage, reduction: Reduction) -> list[Index]:
    """One offset from a table stands for an entry's shifts, as far as the last axis that moves."""
    count = max((number + 1 for number, axis in enumerate(inner) if axis.shift.terms), default=0)
    moving, rest = inner[:count], [axis.own for axis in inner[count:]]
    if not moving:
        return rest
    extents = [axis.extent for axis in moving]
    shift = te.ravel([axis.shift for axis in moving], extents)
    dtype = next(
        dtype for dtype in ("uint16", "int32", "int64") if int(shift.high) <= limits(dtype)[1]
    )
    followed = [axis for axis in reduction.axes if axis in shift.variables]
    loaded = tabulated(te.index_value(shift, dtype), followed, "pack offsets", stage)
    offset = te.as_index(loaded, shift.high + 1, checked=False)
    return [*_digits(offset + te.ravel([axis.own for axis in moving], extents), extents), *rest]


def _digits(position: Index, extents: Sequence[int]) -> list[Index]:
    """As `unravel`, but digit by digit, a form that the simplifier can always join again."""
    digits = []
    for extent in reversed(extents[1:]):
        digits.append(position % extent)
        position //= extent
    return [position % extents[0], *reversed(digits)]


def _by_lines(packer: Stage, request: Request, target: Target) -> Proposal:
    """Copy a line at a time, in all its phases, so that they share their loads and their guard."""
    *others, x = range(len(packer.axes))
    source = access.offset(packer.loads[0]) if packer.loads else Index.of(0)
    strides = [hint(source.stride(axis) or 0) for axis in packer.axes]
    if not 0 < strides[x] <= _LONGEST_STRIDE:
        return vector.match(packer, target).propose(request)
    others = sorted((n for n in others if is_wide(packer.shape[n])), key=lambda n: -strides[n])
    fixed = [n for n in others if not is_open(packer.shape[n])]
    phases = [n for n in fixed if strides[n] < strides[x] and request.extents[n] <= strides[x]]
    outer = [Loop((n,)) for n in others if n not in phases]
    if request.is_threaded and outer:
        chunk = ceil_div(request.size(outer[0].axes), cost.ENOUGH_TASKS)
        outer = [Loop(outer[0].axes, chunk, Mark.PARALLEL), *(outer if chunk > 1 else outer[1:])]
    lanes = target.lanes(itemsize(packer.results[0].dtype))
    tile = [*(Loop((n,), 1, Mark.UNROLL) for n in phases), *vector_loops((x,), 8 * lanes, lanes)]
    return Proposal(Schedule((*outer, Loop((x,), 8 * lanes), *tile), "lines"))
