"""The patterns for a kernel's function, and from structured loops to blocks and branches."""

from collections.abc import Sequence

from xdsl.dialects import affine, func, scf
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    i1,
    i32,
)
from xdsl.ir import Block, Region, SSAValue

from ...dialects import plan
from ...dialects.foreign import UNPROVEN
from ...errors import require
from ..conversion import Pattern
from ..llvm_builder import POINTER, mangled
from .rewriter import LLVMRewriter

_NO_SIGNED_WRAP = IntegerAttr(1, i32)
# LLVM gives registers to the deepest loops first, so a rare branch must outweigh several levels.
_RARE_WEIGHTS = DenseArrayBase.from_list(i32, [1, 2**30])


class LowerKernel(Pattern[LLVMRewriter]):
    """func.func @k(%x: memref<8xf32>, %begin: index, %end: index)
    -> llvm.func @k(%x: !llvm.ptr {llvm.noalias}, %begin: i64, %end: i64) -> i64

    It returns 0, or 1 as soon as a check fails.
    """

    matches = (func.FuncOp,)

    def rewrite(self, op: func.FuncOp, rewriter: LLVMRewriter) -> Sequence[SSAValue]:
        name, module = op.sym_name.data, rewriter.module
        require(op.body.blocks, "a kernel needs a body")
        types = [rewriter.types.of(argument) for argument in op.body.blocks[0].args]
        expected = [*[POINTER] * (len(types) - 2), module.word, module.word]
        require(types == expected, "a kernel takes buffers, then two indices")
        marks = [{"llvm.noalias": UnitAttr()} if type_ is POINTER else {} for type_ in types]
        attributes = ArrayAttr(map(DictionaryAttr, marks))
        with module.function(name, types, module.word, arg_attrs=attributes) as rewriter.builder:
            rewriter.convert_region(op.body, rewriter.builder.arguments)
            rewriter.builder.return_(0)
        if unproven := sorted(rewriter.unproven):
            module.symbols[name].attributes[UNPROVEN] = ArrayAttr(map(StringAttr, unproven))
        return ()


class LowerAffineFor(Pattern[LLVMRewriter]):
    """affine.for -> its bounds, then a block that branches back to itself."""

    matches = (affine.ForOp,)

    def rewrite(self, op: affine.ForOp, rewriter: LLVMRewriter) -> Sequence[SSAValue]:
        begin = rewriter.join(*rewriter.terms(op.lowerBoundMap, op.lowerBoundOperands))
        end = rewriter.join(*rewriter.terms(op.upperBoundMap, op.upperBoundOperands))
        step = rewriter.builder.constant(op.step.value.data, rewriter.builder.word)
        inits = [rewriter.values[init] for init in op.inits]
        return _loop(rewriter, op.body, begin, end, step, *inits)


class LowerScfFor(Pattern[LLVMRewriter]):
    """scf.for -> a block that branches back to itself."""

    matches = (scf.ForOp,)

    def rewrite(self, op: scf.ForOp, rewriter: LLVMRewriter) -> Sequence[SSAValue]:
        return _loop(rewriter, op.body, *rewriter.operands(op))


def _loop(rewriter: LLVMRewriter, region: Region, *operands: SSAValue) -> Sequence[SSAValue]:
    """A loop that tests at its foot, behind a guard that folds where the bounds are known."""
    b, (begin, end, step, *inits) = rewriter.builder, operands
    require(b.known.get(step, [1])[0] > 0, "a loop's step must be positive")
    types = [value.type for value in inits]
    body, after = Block(arg_types=[begin.type, *types]), Block(arg_types=types)
    if begin in b.known and end in b.known and b.known[begin][0] < b.known[end][0]:
        b.jump(body, begin, *inits)
    else:
        b.fork(b.icmp("slt", begin, end), body, [begin, *inits], after, inits)
    carried = rewriter.convert_region(region, b.start(body))
    index = b.emit("add", (body.args[0], step), begin.type, overflowFlags=_NO_SIGNED_WRAP)
    # Only where the test is for equality does LLVM drop the counter, and compare a pointer.
    goes_on = b.icmp("ne" if b.known.get(step, [0])[0] == 1 else "slt", index, end)
    b.fork(goes_on, body, [index, *carried], after, carried)
    return b.start(after)


class LowerIf(Pattern[LLVMRewriter]):
    """scf.if -> llvm.cond_br, with weights if the branch is rare."""

    matches = (scf.IfOp,)

    def rewrite(self, op: scf.IfOp, rewriter: LLVMRewriter) -> Sequence[SSAValue]:
        b, arms = rewriter.builder, (Block(), Block())
        after = Block(arg_types=[rewriter.types.of(result) for result in op.results])
        fork = b.fork(rewriter.operands(op)[0], arms[0], (), arms[1], ())
        if plan.RARE in op.attributes:
            fork.attributes["branch_weights"] = _RARE_WEIGHTS
        for arm, region in zip(arms, op.regions, strict=True):
            b.jump(after, *rewriter.convert_region(region, b.start(arm)))
        return b.start(after)


class LowerCheck(Pattern[LLVMRewriter]):
    """plan.check %holds -> return 1, unless it holds in every lane."""

    matches = (plan.CheckOp,)

    def rewrite(self, op: plan.CheckOp, rewriter: LLVMRewriter) -> Sequence[SSAValue]:
        b, (holds,) = rewriter.builder, rewriter.operands(op)
        if holds.type != i1:
            name = f"llvm.vector.reduce.and.{mangled(holds.type)}"
            (holds,) = b.intrinsic(name, [holds], i1).results
        with b.if_(b.op("xor", holds, True)):
            b.return_(1)
        return ()
