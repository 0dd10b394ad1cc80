"""inline-calls: a call of a function on tensors becomes that function's ops."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ... import limits
from ...dialects import plan
from ...errors import Error, require
from ..staged import StagePass


@dataclass
class InlineCall(RewritePattern):
    """%y = func.call @f(%x) -> the ops of @f, on %x."""

    functions: dict[str, func.FuncOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.CallOp, rewriter: PatternRewriter, /) -> None:
        body = self.functions[_callee(op)].body.block
        copies = dict(zip(body.args, op.operands, strict=True))
        *ops, returned = (each.clone(copies) for each in body.ops)
        results, returned.operands = list(returned.operands), ()
        rewriter.replace(op, ops, results)


@dataclass(frozen=True)
class InlineCalls(StagePass):
    """Fusion and layouts need to see across a call. A function that was called is then dropped."""

    name = "inline-calls"
    stages = ("graph", "te")

    def run(self, module: ModuleOp) -> None:
        functions = plan.functions(module)
        calls = {name: _calls(function) for name, function in functions.items()}
        callees = {name: list(map(_callee, own)) for name, own in calls.items()}
        called = {callee for own in callees.values() for callee in own}
        for name in called:
            has_body = name in functions and len(functions[name].body.blocks) == 1
            require(has_body, f"@{name} is called, so it needs a body of a single block")
        try:
            callees_first = list(TopologicalSorter(callees).static_order())
        except CycleError as error:
            raise Error(f"@{error.args[1][0]} calls itself, which a model cannot") from None
        sizes: dict[str, int] = {}
        for name in callees_first:
            own = len(plan.top_ops(functions[name]))
            sizes[name] = own + sum(sizes[callee] for callee in callees[name])
        if called:
            limits.check_node_count(sum(sizes.values()))
        for name in callees_first:
            for call in calls[name]:
                InlineCall(functions).match_and_rewrite(call, PatternRewriter(call))
        for name in called - {"main"}:
            module.body.block.detach_op(functions[name])


def _calls(function: func.FuncOp) -> list[func.CallOp]:
    return [op for op in plan.top_ops(function) if isinstance(op, func.CallOp)]


def _callee(op: func.CallOp) -> str:
    return op.callee.root_reference.data
