"""A program's controls in its plan: regions stand in line, with labels and jumps around them."""

from collections.abc import Sequence
from typing import Protocol

from xdsl.ir import Operation, SSAValue

from ...dialects import plan
from ...dialects.element import itemsize
from ...dialects.flow import Header
from ...dialects.plan_flow import AssignOp, CopyOp, JumpOp, LabelOp, ReadOp
from ...dialects.te.stage import Control, Program, Tensor
from ...runtime.extents import Size, minimum, product, same, symbol

# How many draws the call has made.
_DRAWS = "?draws"


class Planner(Protocol):
    buffers: dict[Tensor, SSAValue]

    def add(self, op: Operation) -> None: ...
    def buffer(self, tensor: Tensor) -> SSAValue: ...
    def label(self, kind: str) -> str: ...
    def begin(self, region: Program, operands: Sequence[Tensor]) -> list[Tensor]: ...
    def finish(self, region: Program) -> None: ...


def plan_control(control: Control, planner: Planner) -> None:
    header = control.header
    if header.kind == "measure":
        planner.add(ReadOp.of(planner.buffer(*control.operands), header.symbols, header.source))
    elif header.kind == "draw":
        planner.add(seed := plan.SeedOp.of())
        (result,) = control.results
        planner.add(CopyOp.of(seed.buffer, planner.buffer(result), result.bytes, 0, header.source))
        count = symbol(_DRAWS)
        _assign(planner, header, {header.symbols[0]: count, _DRAWS: count + 1})
    else:
        (_plan_if if header.kind == "if" else _plan_loop)(control, planner)


def _assign(planner: Planner, header: Header, values: dict[str, Size]) -> None:
    if values:
        planner.add(AssignOp.of(values, header.source))


def _copy(planner: Planner, header: Header, part: Tensor, whole: Tensor, offset: Size = 0) -> None:
    if not same(part.bytes, 0) and planner.buffer(part) is not planner.buffer(whole):
        buffers = planner.buffer(part), planner.buffer(whole)
        planner.add(CopyOp.of(*buffers, part.bytes, offset, header.source))


def _written(header: Header, own: Sequence[Tensor], given: Sequence[Tensor]) -> dict[str, Size]:
    return header.written([each.shape for each in own], [each.shape for each in given])


def _plan_if(control: Control, planner: Planner) -> None:
    """What a branch computes after its last control goes straight into the results."""
    header, results = control.header, control.results
    buffers, otherwise, end = [*map(planner.buffer, results)], *map(planner.label, ("else", "end"))
    planner.add(JumpOp.of(otherwise, 1 - header.condition, header.source))
    for region, following in zip(control.regions, (otherwise, end), strict=True):
        pending, yielded = planner.begin(region, control.operands), [t for _, t in region.outputs]
        _assign(planner, header, _written(header, results, yielded))
        for tensor, buffer in zip(yielded, buffers, strict=True):
            if tensor in pending:
                planner.buffers.setdefault(tensor, buffer)
        planner.finish(region)
        for tensor, result in zip(yielded, results, strict=True):
            _copy(planner, header, tensor, result)
        if following != end:
            planner.add(JumpOp.of(end, 1, header.source))
        planner.add(LabelOp.of(following, header.source))


def _plan_loop(control: Control, planner: Planner) -> None:
    header, (region,), count = control.header, control.regions, control.header.carried
    initial, carried, wholes = (
        control.operands[:count],
        control.results[:count],
        control.results[count:],
    )
    counter, repeats = header.symbols[0], f"{header.symbols[0]} repeats"
    for tensor in control.results:
        planner.buffer(tensor)
    for first, own in zip(initial, carried, strict=True):
        # Even if it is empty: a buffer that is used before the loop lives round its back edge.
        buffers = planner.buffer(first), planner.buffer(own)
        planner.add(CopyOp.of(*buffers, first.bytes, 0, header.source))
    _assign(planner, header, dict.fromkeys(header.symbols, 0) | _written(header, carried, initial))
    top, end = map(planner.label, ("loop", "end"))
    planner.add(JumpOp.of(end, 1 - _within(header, header.condition, 0), header.source))
    planner.add(LabelOp.of(top, header.source))
    planner.begin(region, [*carried, *control.operands[count:]])
    planner.finish(region)

    yielded = [tensor for _, tensor in region.outputs]
    values = _written(header, carried, yielded[:count])
    for part, whole in zip(yielded[count:], wholes, strict=True):
        rows = part.shape[0] * symbol(counter)
        if name := header.name_of(whole.shape[0]):
            rows, values[name] = symbol(name), symbol(name) + part.shape[0]
        _copy(planner, header, part, whole, rows * product(part.shape[1:]) * itemsize(part.dtype))
    _replace_carried(planner, header, yielded[:count], carried)
    assert region.ending is not None
    values[counter] = symbol(counter) + 1
    values[repeats] = _within(header, region.ending.repeats, values[counter])
    _assign(planner, header, values)
    planner.add(JumpOp.of(top, symbol(repeats), header.source))
    planner.add(LabelOp.of(end, header.source))


def _within(header: Header, condition: Size, made: Size) -> Size:
    """Positive if the condition is, and the loop may make another trip."""
    return condition if header.trips is None else minimum(condition, header.trips - made)


def _replace_carried(
    planner: Planner, header: Header, yielded: Sequence[Tensor], carried: Sequence[Tensor]
) -> None:
    """One that takes the place of another is set aside first, before that is overwritten."""
    places, parts = [*map(planner.buffer, carried)], []
    for part, place in zip(yielded, places, strict=True):
        moves = planner.buffer(part) is not place and planner.buffer(part) in places
        parts.append(Tensor(part.shape, part.dtype) if moves else part)
        _copy(planner, header, part, parts[-1])
    for part, own in zip(parts, carried, strict=True):
        _copy(planner, header, part, own)
