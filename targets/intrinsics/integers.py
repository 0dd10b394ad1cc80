"""Multiply-accumulates of 8-bit and 16-bit integers. All add exactly, in int32 lanes that wrap.

In each, `a` is a few steps of one row of the data, and `b` those steps of each lane's weights.
"""

from collections.abc import Callable
from functools import partial

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.instructions import Instructions
from ..target import Target
from .intrinsic import Intrinsic, register

Available = Callable[[Target], bool]
Implementation = Callable[[Instructions, SSAValue, SSAValue, SSAValue], SSAValue]

# By the bits of a vector.
PMADDWD = {
    128: "llvm.x86.sse2.pmadd.wd",
    256: "llvm.x86.avx2.pmadd.wd",
    512: "llvm.x86.avx512.pmaddw.d.512",
}
PMADDUBSW = {
    128: "llvm.x86.ssse3.pmadd.ub.sw.128",
    256: "llvm.x86.avx2.pmadd.ub.sw",
    512: "llvm.x86.avx512.pmaddubs.w.512",
}


def register_dot(
    name: str,
    types: tuple[str, str],
    lanes: int,
    depth: int,
    run: int,
    implementation: Implementation,
    available: Available,
    cost: float,
    spare_registers: int = 0,
    weight: Callable[[te.Expr], te.Expr] = lambda element: element,
) -> None:
    """`b` holds `run` steps of each lane in turn, and then the next `run` of each."""

    def description(a: te.Tensor, b: te.Tensor) -> te.Tensor:
        def product(i: te.Index, j: te.Index) -> te.Expr:
            return a[j].astype("int32") * weight(b[j // run, i, j % run]).astype("int32")

        return te.compute([lanes], lambda i: te.sum(depth, lambda j: product(i, j)))

    operands = ((depth,), types[0]), ((depth // run, lanes, run), types[1])
    register(
        Intrinsic(name, operands, description, implementation, available, cost, spare_registers)
    )


def everywhere(out: Instructions, a: SSAValue, lanes: int, dtype: str, word: int = 0) -> SSAValue:
    """One 32-bit word of `a` in every lane."""
    words = out.apply("bitcast", a, dtype="int32")
    return out.apply("bitcast", out.splat(out.extract(words, word), lanes), dtype=dtype)


def has_pmaddwd(target: Target) -> bool:
    return target.has({32: "avx2", 64: "avx512bw"}.get(target.vector_bytes, "sse2"))


def has_vnni(target: Target) -> bool:
    return target.has("avx512vnni") if target.vector_bytes == 64 else target.has("avxvnni")


def _x86(bits: int) -> None:
    lanes, pmaddwd = bits // 32, PMADDWD[bits]

    def is_native(target: Target) -> bool:
        return has_pmaddwd(target) and target.vector_bytes * 8 == bits

    def with_vnni(target: Target) -> bool:
        return is_native(target) and has_vnni(target)

    def pairs(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        a, b = everywhere(out, a, lanes, "int16"), out.apply("cast", b, dtype="int16")
        return out.apply("add", total, out.call(pmaddwd, a, b, dtype="int32", lanes=lanes))

    def has_bytes(target: Target) -> bool:
        return is_native(target) and target.has("ssse3") and not has_vnni(target)

    def small_quads(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        """It saturates at 16 bits, which weights of half the range cannot reach."""
        a = everywhere(out, a, lanes, "uint8")
        sums = out.call(PMADDUBSW[bits], a, b, dtype="int16", lanes=2 * lanes)
        ones = out.constant(1, "int16", 2 * lanes)
        return out.apply("add", total, out.call(pmaddwd, sums, ones, dtype="int32", lanes=lanes))

    def vnni(name: str, data: str, weight: str) -> Implementation:
        def emit(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
            a, b = everywhere(out, a, lanes, data), out.apply("cast", b, dtype=weight)
            callee = f"llvm.x86.avx512.{name}.{bits}"
            return out.call(callee, total, a, b, dtype="int32", lanes=lanes)

        return emit

    for weight, suffix in ("int16", ""), ("int8", "_widening"):
        # The add runs beside the multiply: Zen has four vector pipes, and Skylake three.
        register_dot(
            f"pmaddwd{bits}{suffix}", ("int16", weight), lanes, 2, 2, pairs, is_native, 1.3, 1
        )
        if bits > 128:
            words = vnni("vpdpwssd", "int16", "int16")
            register_dot(
                f"vpdpwssd{bits}{suffix}", ("int16", weight), lanes, 2, 2, words, with_vnni, 1
            )
    halves = partial(te.apply, "half_range")
    name, types = f"pmaddubsw{bits}", ("uint8", "int8")
    register_dot(name, types, lanes, 4, 4, small_quads, has_bytes, 2.1, 2, halves)
    if bits > 128:
        quads = vnni("vpdpbusd", "uint8", "int8")
        register_dot(f"vpdpbusd{bits}", ("uint8", "int8"), lanes, 4, 4, quads, with_vnni, 1)


def _smlal(name: str, architecture: str, spare_registers: int) -> None:
    """LLVM selects a widening multiply by one lane, so one load of the data serves four steps."""

    def emit(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        b = out.apply("cast", b, dtype="int16")
        for step in range(4):
            factors = out.shuffle(b, range(4 * step, 4 * step + 4)), out.shuffle(a, [step] * 4)
            wide = [out.apply("cast", factor, dtype="int32") for factor in factors]
            total = out.apply("add", total, out.apply("mul", *wide))
        return total

    def available(target: Target) -> bool:
        return target.architecture == architecture

    register_dot(name, ("int16", "int16"), 4, 4, 1, emit, available, 4, spare_registers)


def _neon_dot(name: str, data: str, feature: str, words: int) -> None:
    """With four `words`, one load of the data serves four instructions, each by one lane."""

    def emit(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        for word in range(words):
            row = everywhere(out, a, 4, data, word)
            weights = out.shuffle(b, range(16 * word, 16 * word + 16))
            # Only the last factor can be one lane. LLVM turns `usdot` round, into `sudot`.
            operands = (row, weights) if name == "usdot" else (weights, row)
            callee = f"llvm.aarch64.neon.{name}.v4i32.v16i8"
            total = out.call(callee, total, *operands, dtype="int32", lanes=4)
        return total

    label = f"{name}_by_lane" if words > 1 else name
    register_dot(label, (data, "int8"), 4, 4 * words, 4, emit, lambda t: t.has(feature), words)


for _bits in PMADDWD:
    _x86(_bits)
# The factor that is one lane must be in the first 16 registers, which leaves fewer for the sums.
_smlal("smlal", "aarch64", 5)
_smlal("vmlal", "arm", 0)
for _words in 1, 4:
    _neon_dot("sdot", "int8", "dotprod", _words)
    _neon_dot("usdot", "uint8", "i8mm", _words)
