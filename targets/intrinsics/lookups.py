"""Tables that are held in registers: of partial sums for 2-bit weights, and of a few floats."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.element import lanes_of
from ...dialects.graph.sum_tables import ENTRIES, looked_up
from ...dialects.instructions import Instructions
from ..target import Target
from .integers import PMADDUBSW
from .intrinsic import Intrinsic, register

# Gives a total, plus the entry of a table for each even byte of indices, and twice for each odd.
_Add = Callable[[Instructions, SSAValue, SSAValue, SSAValue], SSAValue]

SUM_LOOKUPS: list[Intrinsic] = []


def _register(name: str, lanes: int, add: _Add, available: Callable[[Target], bool]) -> None:
    def description(
        first: te.Tensor, second: te.Tensor, w: te.Tensor, keys: te.Tensor
    ) -> te.Tensor:
        return te.compute(
            [lanes],
            lambda i: te.sum(ENTRIES, lambda j: looked_up(first[j], second[j], w[i], keys[j])),
        )

    def implementation(out: Instructions, total: SSAValue, *operands: SSAValue) -> SSAValue:
        *tables, words, _ = operands
        for table, shift in zip(tables, (0, 4), strict=True):
            nibbles = out.apply("shr", words, out.constant(shift, "uint16", lanes))
            nibbles = out.apply("and", nibbles, out.constant(0x0F0F, "uint16", lanes))
            total = add(out, total, table, out.apply("bitcast", nibbles, dtype="uint8"))
        return total

    table = (ENTRIES,), "uint8"
    operands = table, table, ((lanes,), "uint16"), table
    SUM_LOOKUPS.append(
        register(Intrinsic(name, operands, description, implementation, available, 6, 3))
    )


def _x86(bits: int, pshufb: str, feature: str) -> None:
    def add(out: Instructions, total: SSAValue, table: SSAValue, indices: SSAValue) -> SSAValue:
        repeated = out.shuffle(table, [lane % ENTRIES for lane in range(bits // 8)])
        found = out.call(pshufb, repeated, indices, dtype="uint8", lanes=bits // 8)
        planes = out.constant([1, 2] * (bits // 16), "int8")
        return out.apply(
            "add", total, out.call(PMADDUBSW[bits], found, planes, dtype="uint16", lanes=bits // 16)
        )

    _register(
        f"pshufb{bits}_sums",
        bits // 16,
        add,
        lambda t: t.vector_bytes * 8 == bits and t.has(feature),
    )


def _odd_bytes(out: Instructions, found: SSAValue) -> SSAValue:
    return out.apply(
        "shr", out.apply("bitcast", found, dtype="uint16"), out.constant(8, "uint16", 8)
    )


def _tbl(out: Instructions, total: SSAValue, table: SSAValue, indices: SSAValue) -> SSAValue:
    found = out.call("llvm.aarch64.neon.tbl1.v16i8", table, indices, dtype="uint8", lanes=16)
    both = out.call("llvm.aarch64.neon.uaddlp.v8i16.v16i8", found, dtype="uint16", lanes=8)
    return out.apply("add", out.apply("add", total, both), _odd_bytes(out, found))


def _vtbl(out: Instructions, total: SSAValue, table: SSAValue, indices: SSAValue) -> SSAValue:
    def halves(vector: SSAValue) -> list[SSAValue]:
        return [out.shuffle(vector, range(start, start + 8)) for start in (0, 8)]

    name = "llvm.arm.neon.vtbl2"
    parts = [out.call(name, *halves(table), own, dtype="uint8", lanes=8) for own in halves(indices)]
    found = out.shuffle(parts, range(16))
    total = out.call("llvm.arm.neon.vpadalu.v8i16.v16i8", total, found, dtype="uint16", lanes=8)
    return out.apply("add", total, _odd_bytes(out, found))


_x86(128, "llvm.x86.ssse3.pshuf.b.128", "ssse3")
_x86(256, "llvm.x86.avx2.pshuf.b", "avx2")
_x86(512, "llvm.x86.avx512.pshuf.b.512", "avx512bw")
_register("tbl_sums", 8, _tbl, lambda target: target.architecture == "aarch64")
_register("vtbl_sums", 8, _vtbl, lambda target: target.architecture == "arm")


def permuted(
    out: Instructions, target: Target, table: SSAValue, indices: SSAValue
) -> SSAValue | None:
    """Of 16 floats, the one that each int32 lane names; None if the target has no quick way."""
    lanes = lanes_of(indices.type)
    if lanes != target.lanes(4):
        return None
    if lanes == 16 and target.has("avx512f"):
        name = "llvm.x86.avx512.permvar.sf.512"
        return out.call(name, table, indices, dtype="float32", lanes=lanes)
    if lanes == 8 and target.has("avx2"):
        halves = (out.shuffle(table, range(start, start + 8)) for start in (0, 8))
        low, high = (
            out.call("llvm.x86.avx2.permps", half, indices, dtype="float32", lanes=8)
            for half in halves
        )
        moved = out.apply("shl", indices, out.constant(28, "int32", 8))
        return out.apply("select", out.apply("lt", moved, out.constant(0, "int32", 8)), high, low)
    if target.architecture != "aarch64":
        return None
    starts = out.apply("mul", indices, out.constant(0x04040404, "int32", 4))
    picks = out.apply("add", starts, out.constant(0x03020100, "int32", 4))
    parts = [*(out.shuffle(table, range(start, start + 4)) for start in range(0, 16, 4)), picks]
    given = (out.apply("bitcast", part, dtype="uint8") for part in parts)
    found = out.call("llvm.aarch64.neon.tbl4.v16i8", *given, dtype="uint8", lanes=16)
    return out.apply("bitcast", found, dtype="float32")
