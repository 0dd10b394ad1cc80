"""What a step of a sum fetches ahead of its use."""

import math
from collections.abc import Callable, Iterator

from ...dialects import loop, plan
from ...dialects.element import itemsize
from ...dialects.index import Index, Var
from ...dialects.te.expression import Expr, Load
from ...dialects.te.traversal import outside_reductions, walk
from ...runtime.extents import is_open
from ...runtime.rounding import ceil_div
from ...schedules.analysis import access
from .body import BodyWriter

# A core reads several streams from memory faster than one, by a fifth on Zen 3, if each is long.
_STREAM_BYTES = 16384


def prefetch(writer: BodyWriter, term: Callable[[int], Expr], steps: int) -> None:
    """For each operand that a sum streams, in one turn of these steps."""
    if (lane := writer.lane) is None:
        return

    def streamed(step: int) -> list[Load]:
        nodes = walk([term(step)], outside_reductions)
        return [node for node in nodes if isinstance(node, Load) and lane in node.variables]

    def fetch(node: Load, offsets: Iterator[Index]) -> None:
        for offset in offsets:
            buffer = writer.storages[node.tensor].buffer
            writer.append(loop.PrefetchOp.of(buffer, offset=writer.formulas([offset])))

    for position, node in enumerate(streamed(0)):
        if node.tensor.constant is not None:
            fetch(node, _next_panels(writer, node, lane))
            continue
        for step in range(steps):
            fetch(node, _next_block(writer, streamed(step)[position], lane))


def _line(node: Load) -> int:
    return plan.ALIGNMENT // itemsize(node.dtype)


def _next_panels(writer: BodyWriter, node: Load, lane: Var) -> Iterator[Index]:
    """Weights lie in the order of their use. Each pass over a panel fetches a share of the next."""
    whole = writer.storages[node.tensor].offset(node.indices)
    offset = whole.substitute({lane: Index.of(0)})
    inside = {v for v in offset.variables if writer.depths[v] > writer.depths[lane]}
    start = offset.substitute(dict.fromkeys(inside, Index.of(0)))
    walked, across = offset - start, whole.substitute({lane: Index.of(lane.extent - 1)}) - offset
    if (
        not walked.terms
        or not walked.is_affine
        or is_open(walked.high)
        or access.is_loaded([whole])
    ):
        return
    stride = math.gcd(*(factor for _, factor in walked.terms))
    panel, (turn, turns) = int(walked.high) + stride, writer.passes
    if across.constant >= panel:  # The hardware follows several panels at once, and better.
        return
    if writer.has_one_row and (lines := stride // _line(node)) > 1:
        length = _STREAM_BYTES // itemsize(node.dtype)
        ahead = (offset // (lines * length) + 1) * lines * length + offset // lines % length
        yield from (ahead + stream * length for stream in range(lines))
        return
    pace = ceil_div(stride, turns)
    ahead = start + panel + (turn * (panel // stride) + walked // stride) * pace
    yield from (ahead + line for line in range(0, pace, _line(node)))


def _next_block(writer: BodyWriter, node: Load, lane: Var) -> Iterator[Index]:
    """The blocks of a stream's store lie far apart. It fetches the same places of the next."""
    storage = writer.storages[node.tensor]
    axis, block = storage.layout.order[0]
    for first in range(0, int(lane.extent), _line(node)) if block > 1 else ():
        indices = [index.substitute({lane: Index.of(first)}) for index in node.indices]
        indices[axis] += block
        yield storage.offset(indices)
