"""The multiply-adds of one call, counted on a model's formulas before any rewrite."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ..dialects import graph, plan, signature
from ..dialects.element import shape_of
from ..dialects.flow import FlowOp
from ..dialects.graph.expansion import expand, placeholder
from ..dialects.graph.value import symbols_in
from ..dialects.te.reading import read_program
from ..dialects.te.stage import Program, Stage, stages_of
from ..passes.staged import stage_of
from ..runtime.demands import demanding
from ..runtime.extents import Size, data_symbols
from ..runtime.sizes import hint, typically
from ..schedules.kernels import multiply_adds

# These sum products too, but by custom a network's multiply-adds are those of its layers.
_UNCOUNTED = (
    "standardise",
    "resample",
    "sample",
    "roi_align",
    "filter_taps",
    "determinant",
    "prod",
    "cumulative",
    "round_blocks",
)
# Their formulas also step over the initial state.
_RECURRENT = "rnn", "lstm", "gru"
# Their formulas sum bytes, of several codes each. The number is the operand that holds those.
_PACKED = {"packed_dense": 1, "rounded_dense": 3}


@dataclass
class Count:
    """It `is_estimate` if the data decides a branch, a number of trips or an extent."""

    multiply_adds: int = 0
    is_estimate: bool = False

    def add(self, size: Size) -> None:
        self.multiply_adds += hint(size)
        self.is_estimate |= bool(data_symbols([size]))


def counted(module: ModuleOp, values: Mapping[str, int]) -> Count:
    """At any stage, where the open sizes have these values. The module stays as it is."""
    count = Count()
    with typically(values), demanding(earlier=signature.open_sizes(module).demands):
        if plan.is_planned(module):
            for op, _ in plan.actions(module):
                if isinstance(op, plan.LaunchOp):
                    count.add(plan.count_of(op.macs))
                count.is_estimate |= op.name == "plan.jump"
        elif stage_of(module) == "graph":
            count = _of_block(plan.main_function(module).body.block)
        else:
            count = _of_program(read_program(module))
    return count


def _of_stages(stages: Iterable[Stage]) -> Size:
    return sum(multiply_adds(stage) for stage in stages if stage.op not in _UNCOUNTED)


def _of_program(program: Program) -> Count:
    count = Count()
    count.add(_of_stages(program.stages()))
    for region in (region for control in program.controls for region in control.regions):
        count.add(_of_program(region).multiply_adds)
        count.is_estimate = True
    return count


def _of_block(block: Block) -> Count:
    """What constants alone decide is computed by the compiler, and not by a call."""
    count, constants, known = Count(), set[SSAValue](), dict[object, Size]()
    for op in block.ops:
        if isinstance(op, graph.ConstantOp):
            constants.update(op.results)
        elif isinstance(op, graph.GraphOp):
            if constants.issuperset(op.operands) and not symbols_in(op.attrs):
                constants.update(op.results)
            else:
                # A deep model repeats a few layers, and writing out a formula takes time.
                kind = op.name, op.operand_types, repr(op.attrs)
                if kind not in known:
                    known[kind] = _of_op(op)
                count.add(known[kind])
        elif isinstance(op, FlowOp):
            inner = [_of_block(own) for own in op.blocks]
            most = max((each.multiply_adds for each in inner), default=0)
            trips = op.header.trips
            is_bounded = isinstance(trips, int) and trips < 2**31 - 1
            count.add(most * (trips if trips is not None and is_bounded else 1))
            count.is_estimate |= bool(most)
    return count


def _of_op(op: graph.GraphOp) -> Size:
    if op.DEFINITION.name in _RECURRENT:
        projected, weight = (shape_of(operand.type) for operand in op.operands[:2])
        return math.prod([*projected[:2], *weight])
    if op.DEFINITION.name in _PACKED:
        units = shape_of(op.operands[_PACKED[op.DEFINITION.name]].type)[0]
        return math.prod([*shape_of(op.operands[0].type), units])
    if op.DEFINITION.name in _UNCOUNTED:
        return 0
    operands = [*map(placeholder, op.operands)]
    return _of_stages(stages_of(expand(op, operands), operands))
