"""A model's plans as one list of launches, which the JIT and both back ends run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import plan, plan_flow, signature
from ..errors import Error, require
from ..runtime.carry import Carried, misfit, resolved
from ..runtime.summary import Action, Argument, Block, Launch, Summary
from .conversion import Pattern, Rewriter


class PlanRewriter(Rewriter[Argument]):
    """A buffer becomes the place where a run finds it."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__(PATTERNS, plan.main_function(module))
        self.functions = plan.callees(module)
        self.port_counts = {"input": 0, "output": 0}
        self.workspace_bytes = {"arena": 0, "scratch": 0}
        self.constants: dict[plan.ConstantOp, int] = {}
        self.launches: list[Launch] = []
        self.actions: list[Action] = []
        ops = plan.top_ops(plan.main_function(module))
        slots = (op.slot for op in ops if isinstance(op, plan.WorkspaceOp))
        self.slots = max((slot.value.data for slot in slots if slot is not None), default=-1) + 1
        self.sizes = signature.open_sizes(module)
        self.blocks = _blocks(module) if self.sizes.symbols else {}
        self.block_numbers = {op: number for number, op in enumerate(self.blocks)}


def _blocks(module: ModuleOp) -> dict[plan.WorkspaceOp, Block]:
    """Buffers that are live together keep, at every size, the order that their offsets give."""
    lives, blocks = plan.lifetimes(module), dict[plan.WorkspaceOp, Block]()
    end = max((life.stop for life in lives.values()), default=0)
    # For each launch, the number of the highest block so far.
    tops = {"arena": np.full(end, -1), "scratch": np.full(end, -1)}
    early = (op for op in lives if not op.is_late)
    for op in sorted(early, key=lambda op: op.offset.value.data if op.offset else 0):
        top = tops[op.SPACE][lives[op].start : lives[op].stop]
        below = tuple(sorted({*top.tolist()} - {-1}))
        top[:], blocks[op] = len(blocks), Block(op.SPACE, op.bytes, below)
    return blocks


class LowerPort(Pattern[PlanRewriter]):
    """plan.input, plan.output -> a position in the caller's array of pointers, or a slot."""

    matches = (plan.PortOp,)

    def rewrite(self, op: plan.PortOp, rewriter: PlanRewriter) -> Sequence[Argument] | None:
        if op.parent_op() is not rewriter.functions.get("main", op.parent_op()):
            return None
        space: Literal["input", "output"] = "input" if isinstance(op, plan.InputOp) else "output"
        position = rewriter.port_counts[space]
        rewriter.port_counts[space] += 1
        if op.is_late:
            rewriter.slots += 1
            return [Argument("slot", rewriter.slots - 1, op.bytes)]
        return [Argument(space, position, op.bytes)]


class LowerWeights(Pattern[PlanRewriter]):
    """plan.constant -> a position among the model's weights."""

    matches = (plan.ConstantOp,)

    def rewrite(self, op: plan.ConstantOp, rewriter: PlanRewriter) -> Sequence[Argument]:
        position = rewriter.constants.setdefault(op, len(rewriter.constants))
        return [Argument("constant", position, op.bytes)]


class LowerWorkspace(Pattern[PlanRewriter]):
    """plan.arena, plan.scratch -> an offset in the workspace, which grows to hold the buffer.

    With open sizes it becomes a block, whose offset each call computes.
    """

    matches = (plan.WorkspaceOp,)

    def rewrite(self, op: plan.WorkspaceOp, rewriter: PlanRewriter) -> Sequence[Argument]:
        if (op.slot if op.is_late else op.offset) is None and op.buffer.first_use is not None:
            raise Error(f"a {op.name} has no offset yet. Run plan-memory first.")
        if op.is_late:
            slot = op.slot.value.data if op.slot else 0
            return [Argument("slot" if op.SPACE == "arena" else "slots", slot, op.bytes)]
        if rewriter.sizes.symbols:
            return [Argument(op.SPACE, rewriter.block_numbers.get(op, 0), op.bytes)]
        offset, size = op.offset.value.data if op.offset else 0, int(op.bytes)
        sizes = rewriter.workspace_bytes
        sizes[op.SPACE] = max(sizes[op.SPACE], plan.aligned(offset + size))
        return [Argument(op.SPACE, offset, size)]


class LowerSizes(Pattern[PlanRewriter]):
    """plan.sizes, plan.seed -> words of the launch table."""

    matches = plan.SizesOp, plan.SeedOp

    def rewrite(self, op: plan.SizesOp | plan.SeedOp, rewriter: PlanRewriter) -> Sequence[Argument]:
        if isinstance(op, plan.SeedOp):
            return [Argument("seed", 0, op.bytes)]
        return [Argument("sizes", 0, 0, tuple(size.data for size in op.sizes))]


class LowerLaunch(Pattern[PlanRewriter]):
    """plan.launch -> the next entry of the list."""

    matches = (plan.LaunchOp,)

    def rewrite(self, op: plan.LaunchOp, rewriter: PlanRewriter) -> Sequence[Argument] | None:
        if op.tasks is None:
            return None
        op.require_fits(rewriter.functions.get(op.callee_name))
        launch = Launch(
            op.callee_name,
            tuple(rewriter.operands(op)),
            plan.count_of(op.tasks),
            tuple(source.data for source in op.sources),
            op.strategy.data,
            plan.count_of(op.macs),
            tuple(fault.data for fault in op.faults or ()),
            tuple(name.data for name in op.intrinsics or ()),
        )
        rewriter.launches.append(launch)
        return ()


class LowerFlow(Pattern[PlanRewriter]):
    """plan.read, plan.copy, plan.jump and their kin -> an action between two launches."""

    matches = (plan_flow.FlowOp,)

    def rewrite(self, op: plan_flow.FlowOp, rewriter: PlanRewriter) -> Sequence[Argument]:
        kind, buffers = op.name.removeprefix("plan."), tuple(rewriter.operands(op))
        action = Action(kind, len(rewriter.launches), op.source.data, buffers)
        match op:
            case plan_flow.ReadOp():
                action = replace(action, names=tuple(name.data for name in op.symbols))
            case plan_flow.AssignOp():
                names = tuple(name.data for name in op.symbols)
                action = replace(action, names=names, sizes=tuple(size.data for size in op.values))
            case plan_flow.DemandOp():
                action = replace(action, demands=op.demands.data)
            case plan_flow.CopyOp():
                action = replace(action, sizes=(op.bytes.data, op.offset.data))
            case plan_flow.LabelOp():
                action = replace(action, names=(op.label.data,))
            case plan_flow.JumpOp():
                action = replace(action, names=(op.label.data,), sizes=(op.condition.data,))
        rewriter.actions.append(action)
        return ()


class LowerCall(Pattern[PlanRewriter]):
    """plan.call -> the launches of the plan that it calls, on its buffers."""

    matches = (plan.CallOp,)

    def rewrite(self, op: plan.CallOp, rewriter: PlanRewriter) -> Sequence[Argument]:
        body = rewriter.functions[op.callee_name].body
        rewriter.convert_block(body.block, rewriter.operands(op))
        return ()


PATTERNS = (
    LowerPort(),
    LowerWeights(),
    LowerWorkspace(),
    LowerSizes(),
    LowerLaunch(),
    LowerFlow(),
    LowerCall(),
)


def constant_ops(module: ModuleOp) -> list[plan.ConstantOp]:
    """The weights of every plan."""
    ops = (op for function in plan.functions(module).values() for op in plan.top_ops(function))
    return [op for op in ops if isinstance(op, plan.ConstantOp)]


def summarise(module: ModuleOp) -> Summary:
    """Read a module whose memory is planned."""
    for _ in plan.launches(module):  # This refuses calls that do not fit, or never end.
        pass
    rewriter, main = PlanRewriter(module), plan.main_function(module)
    if main.body.block.args:
        raise Error("@main takes tensors, and is no plan yet. Lower it to the loop stage first.")
    rewriter.convert_block(main.body.block, ())
    return Summary(
        plan.ports(module, plan.InputOp),
        plan.ports(module, plan.OutputOp),
        tuple(op.value.data for op in rewriter.constants),
        tuple(rewriter.launches),
        rewriter.workspace_bytes["arena"],
        rewriter.workspace_bytes["scratch"],
        rewriter.sizes,
        tuple(rewriter.blocks.values()),
        bool(rewriter.actions),
        rewriter.slots,
        tuple(rewriter.actions),
        _carried(module),
    )


def _carried(module: ModuleOp) -> tuple[Carried, ...]:
    sides = plan.ports(module, plan.InputOp), plan.ports(module, plan.OutputOp)
    inputs, outputs = ([port.name for port in side] for side in sides)
    carry = resolved(signature.carry(module), inputs, outputs)
    # Code for fixed shapes may serve just one step of a value that grows.
    require(not (reason := misfit(carry, *sides, compares_extents=False)), reason)
    ops = plan.top_ops(plan.main_function(module))
    stores = {op.label.data: op.stored_as for op in ops if isinstance(op, plan.OutputOp)}
    for name, store in stores.items():
        require(name in carry or not store, f'output "{name}" has a store, so it must be carried')
    return tuple(Carried(outputs.index(o), inputs.index(i), stores[o]) for o, i in carry.items())
