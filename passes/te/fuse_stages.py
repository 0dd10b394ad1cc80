"""fuse-stages: inline a stage into its readers, where no element is then computed twice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...dialects.element import FLOATS
from ...dialects.index import Division, Index, Var, ravel, unscaled
from ...dialects.short_floats import widened_load
from ...dialects.te.expression import Apply, Const, Expr, Load, load, overhang
from ...dialects.te.layout import Layout
from ...dialects.te.stage import Program, Stage, Tensor, readers
from ...dialects.te.traversal import Rewriter, children, indices_of, walk
from ...runtime.extents import Size, is_open, product, proves, same
from ...runtime.sizes import hint
from ...schedules.analysis import access
from ...schedules.strategies import contraction
from ...targets import Target
from .te_pass import TEPass

# Bounds the time spent on rebuilding a body.
_LARGEST_BODY = 160
# Bounds the depth of recursion over a body, once each function, and each step in float16, has been
# spelled out as up to `_SPELLED_OUT` primitives in a row, or a multiple of that.
_DEEPEST_BODY = 200
_SPELLED_OUT = 24
_FUNCTIONS = {
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "erf", "sinh", "cosh", "tanh"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], 1),
    **dict.fromkeys(["asinh", "acosh", "atanh", "pow", "rem"], 2),
}
# Each reshape in a chain can multiply the atoms of an index, so a long chain is cut.
_LARGEST_INDEX = 48
# For the same reason, a view may bring only so many divisions into a load.
_MOST_DIVISIONS = 8
# The nodes of a dequantiser, which is cheap enough to repeat.
_LONGEST_REDONE = 10


@dataclass(frozen=True)
class FuseStages(TEPass):
    """Views go into their readers, then elementwise ops onto the heavy stage before them, as its
    epilogue. What elementwise stages are left go into the one stage that reads them.

    A user's schedule is written for its op's own body, so a claimed stage only gains an epilogue.
    """

    name = "fuse-stages"

    def edit(self, program: Program, target: Target) -> None:
        fusion = _Fusion(program, target.is_microcontroller)
        for stage in program.stages():
            fusion.inline_views(stage)
        for rule in fusion.inline_as_epilogue, fusion.inline_as_prologue:
            stages = program.stages()
            fusion.readers = {tensor: set(own) for tensor, own in readers(stages).items()}
            for stage in reversed(stages):
                rule(stage)


def _at(stage: Stage, indices: Sequence[Index]) -> Expr:
    return Rewriter(dict(zip(stage.axes, indices, strict=True)))(stage.bodies[0])


def _through_view(node: Load, view: Stage) -> Expr | None:
    """The load, from the view's own source. Padding must be as far from the edge there."""
    source = view.bodies[0]
    assert isinstance(source, Load)
    if access.is_loaded(source.indices):
        return None
    if source.fill is not None and access.is_loaded(node.indices):
        return None
    if node.fill is None:
        return _at(view, node.indices)
    if source.fill not in (None, node.fill):
        return None
    for axis, index in zip(view.axes, node.indices, strict=True):
        if any(overhang(index, axis.extent)) and not _spans_source(axis, source):
            return None
    place = dict(zip(view.axes, node.indices, strict=True))
    return load(source.tensor, [index.substitute(place) for index in source.indices], node.fill)


def _is_uniform(stage: Stage) -> bool:
    """Whether it fills a tensor with a constant. Of an open shape, that cannot have been folded."""
    return isinstance(stage.bodies[0], Const)


def _widens_weights(stage: Stage) -> bool:
    """Whether it only widens a 16-bit constant, which its readers do faster than they load; or
    only vouches for a constant's range."""
    if not isinstance(body := stage.bodies[0], Apply) or len(stage.loads) != 1:
        return False
    (only,) = stage.loads
    node = only if body.name == "half_range" and body.operands == (only,) else widened_load(body)
    return node is not None and node.tensor.constant is not None and access.is_aligned(node, stage)


def _spans_source(axis: Var, source: Load) -> bool:
    """Whether a position past either end of a view's axis is outside its source too."""
    followers = [number for number, index in enumerate(source.indices) if axis in index.variables]
    if len(followers) != 1:
        return False
    shift = source.indices[followers[0]] - axis.index
    extent = source.tensor.shape[followers[0]]
    return (
        not shift.terms and shift.constant <= 0 and proves(extent - axis.extent <= shift.constant)
    )


def _is_bijection(node: Load, axes: Sequence[Var]) -> bool:
    position = ravel(node.indices, node.tensor.shape)
    if node.fill is not None or not all(index.is_affine for index in node.indices):
        return False
    steps = {unscaled(term)[1] * factor: unscaled(term)[0] for term, factor in position.terms}
    reach: Size = 1
    for _ in position.terms:
        if (atom := steps.pop(reach, None)) not in axes:
            return _is_renaming(node, axes)
        assert atom is not None
        reach *= atom.high + 1
    return reach == node.tensor.size == product(a.extent for a in axes) or _is_renaming(node, axes)


def _is_renaming(node: Load, axes: Sequence[Var]) -> bool:
    """Whether it reads in order, where open extents differ: they do that if a node equates them."""
    if [*node.indices] != [axis.index for axis in axes]:
        return False
    pairs = zip(node.tensor.shape, (axis.extent for axis in axes), strict=True)
    return all(a == b or (is_open(a, b) and hint(a) == hint(b)) for a, b in pairs)


def _length(node: Expr) -> int:
    """How many primitives in a row a node may become."""
    if not isinstance(node, Apply):
        return 1
    expansions = (node.dtype in FLOATS) * _FUNCTIONS.get(node.name, 0) + (node.dtype == "float16")
    return max(expansions * _SPELLED_OUT, 1)


def _depth(stage: Stage, node: Load | None = None, below: int = 0) -> int:
    """The longest path through the bodies, where a path of length `below` ends in `node`."""
    depths: dict[Expr, int] = {}
    for part in stage.nodes:
        start = max((depths[child] for child in children(part)), default=0)
        depths[part] = start + _length(part) + (below if part is node else 0)
    return max(depths.values())


def _drops_check(node: Load, stage: Stage) -> bool:
    """Whether an index from data would vanish with the stage, since nothing depends on it."""
    used = stage.bodies[0].variables
    pairs = zip(stage.axes, node.indices, strict=True)
    return access.is_loaded([index for axis, index in pairs if axis not in used])


def _stays_small(stage: Stage, reader: Stage, node: Load) -> bool:
    """Whether the reader is within the limits above, once the stage stands in place of `node`."""
    if _depth(reader, node, _depth(stage)) > _DEEPEST_BODY:
        return False
    if not all(index.is_affine for index in node.indices):
        indices = (index for part in walk([_at(stage, node.indices)]) for index in indices_of(part))
        if any(len([*index.atoms()]) > _LARGEST_INDEX for index in indices):
            return False
    sizes = len(stage.nodes), len(reader.nodes)
    return (min(sizes) if access.is_stencil(stage) else sum(sizes)) <= _LARGEST_BODY


def _stays_cheap(reader: Stage, is_heavy: bool, old: Load, new: Load) -> bool:
    """A heavy reader loads each element many times, so its indices must stay simple."""
    if new.fill is not None and (found := contraction.recognise(reader)) and old is found.streamed:
        return False  # Panels are packed from plain loads only.
    before = {atom for index in old.indices for atom in index.atoms()}
    after = [atom for index in new.indices for atom in index.atoms()]
    added = [atom for atom in after if isinstance(atom, Division) and atom not in before]
    if not added or not is_heavy:
        return len(added) <= _MOST_DIVISIONS
    found = contraction.recognise(reader)
    if found is None:
        is_read_once = access.volume(old, reader.all_axes) <= hint(old.tensor.size)
        return is_read_once and ravel(new.indices, new.tensor.shape).is_affine
    return old is found.streamed or all(isinstance(atom.dividend.atom, Var) for atom in added)


class _Fusion:
    """If it `saves_memory`, an epilogue ends where its values are narrowest."""

    def __init__(self, program: Program, saves_memory: bool) -> None:
        self.ports, self.saves_memory = program.ports(), saves_memory
        self.readers: dict[Tensor, set[Stage]] = {}
        self.joins = {stage for stage in program.stages() if access.concatenated(stage)}

    def is_movable(self, stage: Stage) -> bool:
        simple = stage.is_pure and len(stage.results) == 1 and stage.schedule is None
        return simple and stage not in self.joins and bool(stage.results[0].size)

    def inline_views(self, reader: Stage) -> None:
        if reader in self.joins or reader.schedule is not None or reader.is_claimed:
            return
        is_heavy, known = access.is_heavy(reader), {}
        for node in reader.loads:
            view = node.tensor.stage
            if view is None or view is reader or not self.is_movable(view) or node.tensor.layout:
                continue
            if view.is_claimed or _drops_check(node, view):
                continue
            if isinstance(view.bodies[0], Load):
                new = _through_view(node, view)
            elif node.fill is None and (_widens_weights(view) or self.is_redone(view, reader)):
                new = _at(view, node.indices)
            else:
                # A contraction is recognised only while its operands are loads.
                is_free = _is_uniform(view) and node.fill is None and not is_heavy
                new = view.bodies[0] if is_free else None
            if new is None:
                continue
            if not isinstance(new, Load) or _stays_cheap(reader, is_heavy, node, new):
                known[node] = new
                reader.sources = tuple(dict.fromkeys([*view.sources[-3:], *reader.sources]))
        if known:
            reader.rewrite(known=known)

    def is_redone(self, stage: Stage, reader: Stage) -> bool:
        """Whether the stage only widens one tensor, which saves memory if each reader does that."""
        if not self.saves_memory or access.is_heavy(stage) or contraction.recognise(reader):
            return False
        read = [node.tensor for node in stage.loads if node.tensor.constant is None]
        is_wider = len(read) == 1 and hint(read[0].bytes) < hint(stage.results[0].bytes)
        is_one_to_one = is_wider and same(read[0].size, stage.results[0].size)
        return is_one_to_one and len(stage.nodes) <= _LONGEST_REDONE

    def sole_load(self, stage: Stage) -> tuple[Stage, Load] | None:
        """The only reader of a stage and its only load from it, if the stage may go there."""
        result = stage.results[0]
        users = self.readers.get(result, set())
        if not self.is_movable(stage) or result in self.ports or len(users) != 1:
            return None
        (reader,) = users
        if reader in self.joins or reader.schedule:
            return None
        own = [node for node in reader.loads if node.tensor is result]
        if len(own) != 1 or own[0].fill is not None:
            return None
        if reader.scatter is not None and reader.scatter.base is result:
            return None
        (node,) = own
        is_aligned = stage.shape == reader.shape and access.is_aligned(node, reader)
        if reader.is_claimed or (stage.is_claimed and not is_aligned):
            return None
        if _drops_check(node, stage) or not _stays_small(stage, reader, node):
            return None
        return reader, node

    def inline(self, stage: Stage, reader: Stage, node: Load) -> None:
        for tensor in stage.inputs:
            self.readers[tensor].remove(stage)
            self.readers[tensor].add(reader)
        reader.rewrite(known={node: _at(stage, node.indices)})
        reader.sources = tuple(dict.fromkeys([*stage.sources, *reader.sources]))

    def inline_as_epilogue(self, stage: Stage) -> None:
        if (found := self.sole_load(stage)) is None:
            return
        reader, node = found
        if not reader.is_pure or access.is_heavy(reader) or not _is_bijection(node, reader.axes):
            return
        if self.saves_memory and hint(stage.results[0].bytes) < hint(reader.results[0].bytes):
            return
        layout, is_heavy = stage.results[0].layout, access.is_heavy(stage)
        if is_heavy and access.periods(reader):
            return
        is_permutation = all(index.atom or not index.terms for index in node.indices)
        if (layout is not None or access.is_stencil(stage)) and not is_permutation:
            return
        if layout is not None:
            # A stage that fixed its layout hands it on to its epilogue.
            is_free = reader.results[0].layout in (None, layout)
            if not (is_heavy and is_free and access.is_aligned(node, reader)):
                return
            for result in set(reader.results) - self.ports:
                result.layout = Layout(layout.order, skewed=layout.skewed)
        self.inline(stage, reader, node)
        if is_heavy or stage.is_claimed:
            reader.name, reader.op, reader.is_claimed = stage.name, stage.op, stage.is_claimed

    def inline_as_prologue(self, stage: Stage) -> None:
        if access.is_heavy(stage) or stage.is_claimed or stage.results[0].layout:
            return
        if (found := self.sole_load(stage)) is None:
            return
        reader, node = found
        around = [reduction for reduction in reader.reductions if node in walk(reduction.updates)]
        axes = [*reader.axes, *(axis for reduction in around for axis in reduction.axes)]
        if math.prod(hint(axis.extent) for axis in axes) > math.prod(map(hint, node.tensor.shape)):
            return
        # A contraction is recognised only while its operands are plain loads.
        product = contraction.recognise(reader) if around else None
        if product is None or node not in (product.broadcast, product.streamed):
            self.inline(stage, reader, node)
