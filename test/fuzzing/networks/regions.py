"""`If` and `Loop` around blocks that keep a tensor's shape."""

import numpy as np
from chance import require
from onnx import helper

from . import grids, peer
from .grids import Grid
from .network import EXACT, all_nodes


def _graph(nodes, inputs, outputs):
    """The ports have ranks but no extents."""
    inputs, outputs = (
        [peer.typed(each.name, each.arrays[0], [None] * each.rank) for each in ports]
        for ports in (inputs, outputs)
    )
    return helper.make_graph(nodes, "region", inputs, outputs)


def _mark(d, bodies):
    """A region that holds an exact step is one: no error may reach it."""
    is_exact = any(node.doc_string == EXACT for body in bodies for node in all_nodes(body.node))
    d.nodes[-1].doc_string = EXACT if is_exact else ""
    return is_exact


def _inner(s, x, blocks):
    d = s.d
    if d.depth < 2 and d.chance(0.15):
        return d.one_of(branch, loop)(s, x, blocks)
    return d.attempt(lambda: d.one_of(*blocks)(s, x))


def branch(s, x, blocks):
    d, bodies, results = s.d, [], []
    if d.depth or d.chance(0.5):
        flags = [np.array(d.chance(0.5)) for _ in range(d.calls)]
        condition = d.given(flags, Grid(1, 1))
    else:
        peak = d.op("ReduceMax", x, keepdims=0)
        condition = d.op("Greater", peak, float(np.rint(np.mean(peak.arrays) * 4) / 4))
    for is_short in d.random.sample([False, d.chance(0.5)], 2):
        with d.region() as nodes:
            results.append(d.op("Identity", x) if is_short else _inner(s, x, blocks))
            bodies.append(_graph(nodes, [], results[-1:]))
    y = d.op("If", condition, then_branch=bodies[0], else_branch=bodies[1])
    if _mark(d, bodies):
        require(all(result.grid for result in results))
        y.grid = grids.joined([result.grid for result in results])
    return y


def loop(s, x, blocks):
    """Each trip ends with the quantiser that the first began with, so that all are as exact."""
    d, settle = s.d, s.settler(x)
    x = settle(x)
    if d.chance(0.5):
        trips = d.constant(d.between(1, 3))
    else:
        trips = d.given([np.array(d.between(0, 3)) for _ in range(d.calls)], Grid(1, 3))
    with d.region() as nodes:
        counter = d.tensor("trip", [np.array(0)] * d.calls, Grid(1, 3))
        going = d.tensor("going", [np.array(True)] * d.calls, Grid(1, 1))
        state = y = d.tensor("state", x.arrays, x.grid if s.steps else None)
        if d.chance(0.3):
            y = d.op("Add", y, d.op("Gather", s.offsets(4), counter))
        y = _inner(s, y, blocks)
        y = settle(y) if s.steps else d.op("Mul", y, 0.625)
        ends = [d.op("Identity", going), y]
        if trips.is_constant and d.chance(0.4):
            ends.append(d.op("ReduceMax", y, [-1]))
        body = _graph(nodes, [counter, going, state], ends)
    result, *rows = d.results("Loop", len(ends) - 1, trips, np.array(True), x, body=body)
    if _mark(d, [body]):
        require(state.grid and y.grid and state.grid.holds(y.grid))
        result.grid = state.grid
    for each in rows:
        d.output(each)
    return result
