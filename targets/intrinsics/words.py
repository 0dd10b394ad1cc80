"""The primitives that multiply the integers packed in two int32 words, lane by lane."""

from xdsl.ir import SSAValue

from ...dialects.element import itemsize, lanes_of
from ...dialects.instructions import Instructions
from ...dialects.scalar import WORD_PRODUCTS
from ..target import Target
from .integers import PMADDWD, has_pmaddwd, has_vnni


def instruction(target: Target, name: str) -> str | None:
    """The LLVM intrinsic for one of `WORD_PRODUCTS` on whole vectors, if the target has one."""
    bits = 8 * target.vector_bytes
    if name == "dot_i16" and has_pmaddwd(target):
        return f"llvm.x86.avx512.vpdpwssd.{bits}" if has_vnni(target) else PMADDWD[bits]
    if name == "dot_u8" and has_vnni(target) and bits > 128:
        return f"llvm.x86.avx512.vpdpbusd.{bits}"
    feature, callee = {"dot_u8": ("i8mm", "usdot"), "dot_i8": ("dotprod", "sdot")}.get(
        name, ("", "")
    )
    return f"llvm.aarch64.neon.{callee}.v4i32.v16i8" if target.has(feature) else None


def emit(
    out: Instructions, target: Target, name: str, a: SSAValue, b: SSAValue, total: SSAValue
) -> SSAValue:
    callee, lanes, native = instruction(target, name), lanes_of(total.type), target.lanes(4)
    if callee is None or lanes is None or lanes > native:
        return _spelled_out(out, name, a, b, total)
    widened = [lane if lane < lanes else -1 for lane in range(native)]
    a, b, total = (out.shuffle(operand, widened) for operand in (a, b, total))
    a, b = (
        out.apply("bitcast", x, dtype=t) for x, t in zip((a, b), WORD_PRODUCTS[name], strict=True)
    )
    if callee in PMADDWD.values():
        total = out.apply("add", total, out.call(callee, a, b, dtype="int32", lanes=native))
    else:
        total = out.call(callee, total, a, b, dtype="int32", lanes=native)
    return out.shuffle(total, range(lanes))


def _spelled_out(
    out: Instructions, name: str, a: SSAValue, b: SSAValue, total: SSAValue
) -> SSAValue:
    types, lanes = WORD_PRODUCTS[name], lanes_of(total.type)

    def part(word: SSAValue, dtype: str, shift: int) -> SSAValue:
        moved = out.apply("shr", word, out.constant(shift, "int32", lanes))
        return out.apply("cast", out.apply("cast", moved, dtype=dtype), dtype="int32")

    for shift in range(0, 32, 8 * itemsize(types[0])):
        factors = part(a, types[0], shift), part(b, types[1], shift)
        total = out.apply("add", total, out.apply("mul", *factors))
    return total
