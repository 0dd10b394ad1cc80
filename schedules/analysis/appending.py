"""Stages that only append to a tensor, and so can share its memory."""

from dataclasses import dataclass

from ...dialects.index import Index
from ...dialects.te.expression import Apply, Computed, Expr, Holds, Load
from ...dialects.te.layout import Layout
from ...dialects.te.stage import Program, Stage, Tensor, readers
from ...dialects.te.traversal import Rewriter, loads
from ...errors import require
from ...runtime.extents import data_symbols, is_open, proves, same
from ...runtime.store import Store
from . import access


@dataclass(frozen=True)
class Appending:
    """A stage seen as `select(t >= kept, rest, past[the same indices])`, where t is `axis`.

    `kept` is the past's own extent, or else an index from data that is no greater.
    """

    axis: int
    past: Tensor
    kept: Index
    rest: Expr

    @property
    def overwrites(self) -> bool:
        return self.kept.size is None


def recognise(stage: Stage) -> Appending | None:
    if not stage.is_pure or len(stage.bodies) > 1:
        return None
    # A concatenation of many parts has the past under several selects.
    choices, node = list[tuple[Apply, Index]](), stage.bodies[0]
    while isinstance(node, Apply) and node.name == "select":
        if not isinstance(condition := node.operands[0], Holds):
            return None
        choices.append((node, condition.index))
        node = node.operands[2]
    if not choices or not isinstance(node, Load) or not access.is_aligned(node, stage):
        return None
    (last, margin), past = choices[-1], node.tensor
    axis = next((n for n, own in enumerate(stage.axes) if margin.stride(own) == 1), None)
    if axis is None or not _only_grows(past, stage, axis):
        return None
    kept, length = stage.axes[axis].index - margin, past.shape[axis]
    is_loaded = isinstance(kept.atom, Computed) and proves(kept.high <= length)
    is_whole = kept.size is not None and same(kept.size, length)
    if not (is_loaded or is_whole) or stage.axes[axis] in kept.variables:
        return None
    if not all(proves((margin - other).low >= 0) for _, other in choices):
        return None
    rest = Rewriter(known={last: last.operands[1]})(stage.bodies[0])
    reads = loads([rest, last.operands[0]])
    return None if any(each.tensor is past for each in reads) else Appending(axis, past, kept, rest)


def _only_grows(past: Tensor, stage: Stage, axis: int) -> bool:
    others = [pair for n, pair in enumerate(zip(past.shape, stage.shape, strict=True)) if n != axis]
    return all(same(*pair) for pair in others) and proves(stage.shape[axis] >= past.shape[axis])


def in_place(program: Program) -> dict[Stage, Appending]:
    """The stages that may write a carried output into the memory of its input."""
    if not program.carried:
        return {}
    inputs, outputs = dict(program.inputs), dict(program.outputs)
    reading, found = readers(program.stages()), {}
    controlled = {tensor for control in program.controls for tensor in control.operands}
    for output, input_ in program.carried:
        stage = outputs[output].stage if output in outputs else None
        if stage is None or (own := recognise(stage)) is None or own.past is not inputs.get(input_):
            continue
        is_seen = reading[own.past] != [stage] or own.past in outputs.values()
        # Memory is found before the call runs, and a control takes only row-major tensors.
        is_early = is_open(own.past.shape[own.axis]) and not data_symbols(stage.shape)
        is_free = controlled.isdisjoint([own.past, *stage.results])
        if is_early and is_free and not (own.overwrites and is_seen):
            found[stage] = own
    return found


def layout_of(store: Store, rank: int) -> Layout:
    others = [(axis, 1) for axis in range(rank) if axis != store.axis]
    if store.block == 1:
        return Layout(((store.axis, 1), *others))
    if store.run == 1:
        return Layout(((store.axis, store.block), *others, (store.axis, 1)))
    runs = (rank - 1, store.run), (store.axis, 1), (rank - 1, 1)
    return Layout(((store.axis, store.block), *others[:-1], *runs))


def stored_ports(program: Program) -> dict[Tensor, Store]:
    """The inputs and outputs of the stages that are scheduled to append, with their stores."""
    marked = [s for s in program.stages() if s.schedule and s.schedule.appends is not None]
    allowed, stores = in_place(program) if marked else {}, {}
    for stage in marked:
        require(stage in allowed, f"{stage.name} cannot append in place to a carried input")
        found, (result,) = allowed[stage], stage.results
        steps = {axis: step for axis, step in result.storage.order if step > 1}
        block = steps.pop(found.axis, 1)
        store = Store(found.axis, block, steps.get(result.rank - 1, 1))
        fits = result.storage == found.past.storage == layout_of(store, result.rank)
        message = f"{stage.name} appends, so its input and its result need the layout of one store"
        require(fits and store.fits(result.shape), message)
        stores[found.past] = stores[result] = store
    return stores
