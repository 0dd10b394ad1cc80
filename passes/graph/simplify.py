"""simplify: drop dead and repeated ops, and spell some others more cheaply."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import graph
from ...dialects.graph import ConstantOp, GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.movement import broadcast_to, conform, reshape, transpose
from ...dialects.graph.normalisation import standardise
from ...dialects.plan import main_function
from ...runtime.extents import is_open, same
from ...targets import Target
from .codes import array_of
from .graph_pass import GraphPass


class DropIdentityViews(graph.Pattern):
    """reshape(x), transpose(x), broadcast_to(x) or conform(x) that changes nothing -> x."""

    matches = (reshape, transpose, broadcast_to, conform)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data,) = inputs
        if op.DEFINITION is transpose:
            return data if op.attrs["axes"] == tuple(range(data.rank)) else None
        return data if op.attrs["shape"] == data.shape else None


class MergeViews(graph.Pattern):
    """reshape(reshape(x)) -> reshape(x), and transpose(transpose(x)) -> transpose(x)."""

    matches = (reshape, transpose)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        inner = graph.producer(inputs[0], op.DEFINITION)
        if inner is None:
            return None
        (data,) = graph.operands(inner)
        if op.DEFINITION is reshape:
            # Open shapes may agree only by way of the one between them.
            return (
                graph.rebuild(op, data)
                if data.size == inputs[0].size == Value.of(op.results[0]).size
                else None
            )
        return transpose(data, axes=[inner.attrs["axes"][a] % data.rank for a in op.attrs["axes"]])


class KeepImageAxes(graph.Pattern):
    """standardise(reshape(x, [n, groups, -1])) -> the same over x's own axes.

    PyTorch writes a group norm so. An image's axes, once joined, are not in order in memory.
    """

    matches = (standardise,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (flat,), inner = inputs, graph.producer(inputs[0], reshape)
        if inner is None or flat.rank != 3 or op.attrs["axes"] not in ((2,), (-1,)):
            return None
        (data,), (batch, groups, _) = graph.operands(inner), flat.shape
        if data.rank < 4 or is_open(groups, data.shape[1]) or not same(batch, data.shape[0]):
            return None
        if not groups or data.shape[1] % groups or not same(data.size, flat.size):
            return None
        shape = batch, groups, data.shape[1] // groups, *data.shape[2:]
        split = reshape(data, shape=shape)
        standard = standardise(split, axes=range(2, split.rank), epsilon=op.attrs["epsilon"])
        return reshape(standard, shape=flat.shape)


class ExpandSmallPowers(graph.Pattern):
    """x ** 2 -> x * x, and x ** 3 -> x * x * x. `pow` is a scalar call of the C library."""

    matches = (ew.power,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        x, exponent = inputs[0], array_of(inputs[1])
        if exponent is None or exponent.size != 1 or exponent.ndim > x.rank:
            return None
        power = exponent.item()
        return functools.reduce(operator.mul, [x] * int(power)) if power in (1, 2, 3) else None


@dataclass(frozen=True)
class Simplify(GraphPass):
    name = "simplify"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [DropIdentityViews(), MergeViews(), KeepImageAxes(), ExpandSmallPowers()]

    def rewrite(self, module: ModuleOp) -> None:
        _drop_dead_ops(module)
        super().rewrite(module)
        merge_equal_ops(module)


def _drop_dead_ops(module: ModuleOp) -> None:
    block = main_function(module).body.block
    for op in reversed(list(block.ops)):
        if isinstance(op, GraphOp | ConstantOp) and not any(r.first_use for r in op.results):
            block.erase_op(op)


def merge_equal_ops(module: ModuleOp) -> None:
    """Large constants are compared by identity, which saves hashing all the weights."""
    block = main_function(module).body.block
    seen: dict[object, Operation] = {}
    for op in list(block.ops):
        key: object
        if isinstance(op, ConstantOp):
            key = op.value.data.digest if op.value.data.is_inline else id(op.value.data)
        elif isinstance(op, GraphOp):
            key = op.name, tuple(op.operands), op.settings
        else:
            continue
        if (first := seen.setdefault(key, op)) is not op:
            for old, new in zip(op.results, first.results, strict=True):
                old.replace_all_uses_with(new)
            block.erase_op(op)
