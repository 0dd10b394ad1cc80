"""The patterns for what becomes straight-line code: memory, arithmetic and calls."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import affine, llvm, vector
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from ...dialects import accesses, plan, scalar
from ...dialects.accesses import Access
from ...dialects.element import itemsize, lanes_of, value_type
from ...dialects.foreign import Callee
from ...errors import Error, require
from ...runtime.rounding import ceil_div
from ...targets.features import can_select
from ...targets.intrinsics import proven_calls
from ..conversion import Pattern
from ..llvm_builder import Builder, like, mangled
from . import primitives
from .rewriter import LLVMRewriter

Values = Sequence[SSAValue]


class LowerApply(Pattern[LLVMRewriter]):
    """affine.apply -> integer arithmetic, shared with any equal one that dominates it."""

    matches = (affine.ApplyOp,)

    def rewrite(self, op: affine.ApplyOp, rewriter: LLVMRewriter) -> Values:
        return [rewriter.join(*rewriter.terms(op.map, op.operands))]


class LowerLoad(Pattern[LLVMRewriter]):
    """A load of any dialect -> getelementptr and llvm.load. A bool is a byte in memory."""

    matches = accesses.LOADS

    def rewrite(self, op: Operation, rewriter: LLVMRewriter) -> Values:
        b, address, (result,) = rewriter.builder, rewriter.address(Access.of(op)), op.results
        type_ = rewriter.types.of(result)
        if rewriter.types.dtype(result) == "bool":
            return [b.icmp("ne", b.load(address, like(type_, "int8")), 0)]
        if b.target.architecture == "arm" and type_ == value_type("float32", 8):
            return [_load_pair(b, address)]
        return [b.load(address, type_)]


def _load_pair(b: Builder, address: SSAValue) -> SSAValue:
    """32-bit ARM fills two vectors with one instruction, which LLVM never picks by itself."""
    half = value_type("float32", 4)
    pair = llvm.LLVMStructType.from_type_list([half, half])
    (both,) = b.intrinsic("llvm.arm.neon.vld1x2.v4f32.p0", [address], pair).results
    return b.shuffle(b.member(both, 0), b.member(both, 1), range(8))


class LowerStore(Pattern[LLVMRewriter]):
    """A store of any dialect -> getelementptr and llvm.store."""

    matches = accesses.STORES

    def rewrite(self, op: Operation, rewriter: LLVMRewriter) -> Values:
        value = _as_stored(rewriter, op.operands[0])
        rewriter.builder.store(value, rewriter.address(Access.of(op)))
        return ()


class LowerMaskedLoad(Pattern[LLVMRewriter]):
    """vector.maskedload -> llvm.masked.load, which goes lane by lane where the CPU has no masks."""

    matches = (vector.MaskedLoadOp,)

    def rewrite(self, op: vector.MaskedLoadOp, rewriter: LLVMRewriter) -> Values:
        b, fill = rewriter.builder, _as_stored(rewriter, op.pass_thru)
        operands = [rewriter.address(Access.of(op)), rewriter.values[op.mask], fill]
        (value,) = b.intrinsic(
            f"llvm.masked.load.{mangled(fill.type)}.p0", operands, fill.type
        ).results
        return [b.icmp("ne", value, 0) if rewriter.types.dtype(op.result) == "bool" else value]


class LowerMaskedStore(Pattern[LLVMRewriter]):
    """vector.maskedstore -> llvm.masked.store"""

    matches = (vector.MaskedStoreOp,)

    def rewrite(self, op: vector.MaskedStoreOp, rewriter: LLVMRewriter) -> Values:
        value = _as_stored(rewriter, op.value_to_store)
        operands = [value, rewriter.address(Access.of(op)), rewriter.values[op.mask]]
        rewriter.builder.intrinsic(f"llvm.masked.store.{mangled(value.type)}.p0", operands, None)
        return ()


def _as_stored(rewriter: LLVMRewriter, old: SSAValue) -> SSAValue:
    value = rewriter.values[old]
    if rewriter.types.dtype(old) == "bool":
        return rewriter.builder.cast("zext", value, like(value.type, "int8"))
    return value


class LowerPrefetch(Pattern[LLVMRewriter]):
    """plan.prefetch -> llvm.prefetch"""

    matches = (plan.PrefetchOp,)

    def rewrite(self, op: plan.PrefetchOp, rewriter: LLVMRewriter) -> Values:
        b, (buffer, offset) = rewriter.builder, rewriter.operands(op)
        address = rewriter.element(buffer, offset, rewriter.types.dtype(op.buffer))
        read, into_l2, data = (b.constant(flag, i32) for flag in (0, 2, 1))
        b.intrinsic("llvm.prefetch.p0", [address, read, into_l2, data], None)
        return ()


class LowerConstant(Pattern[LLVMRewriter]):
    """scalar.constant -> a constant in the entry block. A float16 is carried as its bits."""

    matches = (scalar.ConstantOp,)

    def rewrite(self, op: scalar.ConstantOp, rewriter: LLVMRewriter) -> Values:
        values = op.values
        if rewriter.types.dtype(op.result) == "float16":
            values = np.array(values, np.float16).view(np.int16).tolist()
        return [rewriter.builder.constant(values, rewriter.types.of(op.result))]


class LowerCast(Pattern[LLVMRewriter]):
    """scalar.cast, scalar.bitcast -> the conversion between the two types."""

    matches = scalar.OPS["cast"], scalar.OPS["bitcast"]

    def rewrite(self, op: scalar.PrimitiveOp, rewriter: LLVMRewriter) -> Values:
        b, types, (value,) = rewriter.builder, rewriter.types, rewriter.operands(op)
        if op.PRIMITIVE.name == "bitcast":
            return [b.cast("bitcast", value, types.of(op.result))]
        return [primitives.cast(b, types.dtype(op.operands[0]), value, types.dtype(op.result))]


class LowerPrimitive(Pattern[LLVMRewriter]):
    """scalar.add and its kin -> the instructions in their row of `primitives.RULES`."""

    matches = (scalar.PrimitiveOp,)

    def rewrite(self, op: scalar.PrimitiveOp, rewriter: LLVMRewriter) -> Values:
        name, dtype = op.PRIMITIVE.name, rewriter.types.dtype(op.operands[-1])
        if dtype == "float16" and name == "fma" and rewriter.builder.target.has("fullfp16"):
            return [primitives.half_fma(rewriter.builder, *rewriter.operands(op))]
        if dtype == "float16" and name != "select":
            raise Error(f"{op.name} on float16 is left. Expand float16 first.")
        return [primitives.RULES[name](rewriter.builder, dtype, *rewriter.operands(op))]


class LowerPack(Pattern[LLVMRewriter]):
    """scalar.pack -> llvm.insertelement for each lane, or one and a shuffle."""

    matches = (scalar.PackOp,)

    def rewrite(self, op: scalar.PackOp, rewriter: LLVMRewriter) -> Values:
        return [rewriter.builder.pack(rewriter.operands(op), rewriter.types.of(op.result))]


class LowerShuffle(Pattern[LLVMRewriter]):
    """scalar.shuffle -> llvm.shufflevector, or extractelement for a scalar."""

    matches = (scalar.ShuffleOp,)

    def rewrite(self, op: scalar.ShuffleOp, rewriter: LLVMRewriter) -> Values:
        b, vectors = rewriter.builder, rewriter.operands(op)
        width = lanes_of(vectors[0].type) or 1
        # A free lane gets a real one: poison would spread through a bitcast or a division.
        lanes = [i % width if lane < 0 else lane for i, lane in enumerate(op.lanes)]
        if lanes_of(op.result.type) is None:
            which, lane = divmod(lanes[0], width)
            return [b.extract(vectors[which], lane)]
        return [b.shuffle(vectors[0], vectors[-1], lanes)]


class LowerCCall(Pattern[LLVMRewriter]):
    """scalar.call "f" in "source" -> llvm.call, with a pointer to each operand.

    An operand that lies whole in a buffer is passed in place, and any other on the stack.
    """

    matches = (scalar.CallOp,)

    def rewrite(self, op: scalar.CallOp, rewriter: LLVMRewriter) -> Values | None:
        if (callee := Callee.of(op)) is None:
            return None
        b, pointers = rewriter.builder, list[SSAValue]()
        for number, operand in enumerate(op.operands):
            if number and (access := accesses.lying_whole(operand)):
                pointers.append(rewriter.address(access))
                continue
            value = _as_stored(rewriter, operand)
            if (number, value.type) not in rewriter.slots:
                size = itemsize(rewriter.types.dtype(operand)) * (lanes_of(operand.type) or 1)
                rewriter.slots[number, value.type] = b.stack(
                    ceil_div(size, b.module.word_bytes), 16
                )
            pointers.append(rewriter.slots[number, value.type])
            b.store(value, pointers[-1])
        _call(b, callee, pointers)
        return [b.load(pointers[0], rewriter.types.of(op.result))]


class LowerExtern(Pattern[LLVMRewriter]):
    """plan.extern "f" in "source" -> llvm.call"""

    matches = (plan.ExternOp,)

    def rewrite(self, op: plan.ExternOp, rewriter: LLVMRewriter) -> Values:
        arguments = []
        for value, offset in op.passed():
            own = rewriter.values[value]
            if offset is not None:
                own = rewriter.element(own, rewriter.values[offset], rewriter.types.dtype(value))
            arguments.append(own)
        _call(rewriter.builder, Callee.of_extern(op), arguments)
        return ()


def _call(b: Builder, callee: Callee, arguments: Values) -> None:
    symbol = callee.symbol(b.target.features)
    b.module.declare(symbol, [each.type for each in arguments], None)
    b.module.symbols[symbol].attributes |= callee.attributes()
    b.add(llvm.CallOp(symbol, *arguments))


class LowerIntrinsicCall(Pattern[LLVMRewriter]):
    """scalar.call "llvm.x86..." -> llvm.call_intrinsic, if the target has the instruction."""

    matches = (scalar.CallOp,)

    def rewrite(self, op: scalar.CallOp, rewriter: LLVMRewriter) -> Values:
        b, name = rewriter.builder, op.callee.data
        require(name.startswith("llvm."), f'"{name}" is not the name of an LLVM intrinsic')
        require(can_select(b.target, name), f"target {b.target.name} has no instruction for {name}")
        rewriter.unproven |= {name} - proven_calls(b.target)
        return b.intrinsic(name, rewriter.operands(op), rewriter.types.of(op.result)).results
