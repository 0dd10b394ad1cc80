"""Dot products of int8 data with weights of 2, 4 or 8 bits, which are unpacked in registers.

Each lane has four bytes of weights in each *word*. There is a row of data for each code in a byte.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.element import lanes_of
from ...dialects.graph.packed import BITS, byte_product
from ...dialects.instructions import Instructions
from ..target import Target
from .integers import PMADDWD, everywhere, has_vnni
from .intrinsic import Intrinsic, register

# Vectors of codes, each with the vector of data that multiplies it.
_Pairs = Sequence[tuple[SSAValue, SSAValue]]
# How many weights of a lane one use takes. More would overflow a sum in int16.
_DEPTHS = (16, 32)

PACKED_DOTS: list[Intrinsic] = []


@dataclass(frozen=True)
class _Method:
    """`add` gives a total, plus the products in each four bytes.

    It takes codes of up to `widest` bits, and `cost` instructions for each pair.
    """

    name: str
    lanes: int
    add: Callable[[Instructions, SSAValue, _Pairs], SSAValue]
    available: Callable[[Target], bool]
    cost: float
    widest: int = 4


def _sum(out: Instructions, values: Sequence[SSAValue]) -> SSAValue:
    return functools.reduce(lambda a, b: out.apply("add", a, b), values)


def _pmaddubsw(name: str, out: Instructions, total: SSAValue, pairs: _Pairs) -> SSAValue:
    lanes = lanes_of(total.type) or 1
    halves = _sum(out, [out.call(name, *pair, dtype="int16", lanes=2 * lanes) for pair in pairs])
    ones = out.constant(1, "int16", 2 * lanes)
    whole = out.call(PMADDWD[32 * lanes], halves, ones, dtype="int32", lanes=lanes)
    return out.apply("add", total, whole)


def _dot(name: str, out: Instructions, total: SSAValue, pairs: _Pairs) -> SSAValue:
    for pair in pairs:
        total = out.call(name, total, *pair, dtype="int32", lanes=lanes_of(total.type))
    return total


def _widening(out: Instructions, total: SSAValue, pairs: _Pairs) -> SSAValue:
    """NEON has a multiply-add from bytes into int16, and adds of neighbours."""

    def wide(vector: SSAValue) -> SSAValue:
        return out.apply("cast", out.apply("bitcast", vector, dtype="int8"), dtype="int16")

    sums = _sum(out, [out.apply("mul", wide(codes), wide(data)) for codes, data in pairs])
    for dtype in "int16", "int32":
        sides = (out.shuffle(sums, range(first, lanes_of(sums.type) or 0, 2)) for first in (0, 1))
        sums = _sum(out, [out.apply("cast", side, dtype=dtype) for side in sides])
    return out.apply("add", total, sums)


def _register(method: _Method, bits: int, depth: int) -> None:
    lanes, parts, size = method.lanes, 8 // bits, depth * bits // 8
    width = min(bits, method.widest)

    def description(*operands: te.Tensor) -> te.Tensor:
        *rows, codes = operands

        def term(i: te.Index, j: te.Index) -> te.Expr:
            return byte_product([row[j] for row in rows], codes[j // 4, i, j % 4])

        return te.compute([lanes], lambda i: te.sum(size, lambda j: term(i, j)))

    def implementation(out: Instructions, total: SSAValue, *operands: SSAValue) -> SSAValue:
        *rows, codes = operands

        def pair(word: int, part: int, shift: int) -> tuple[SSAValue, SSAValue]:
            own = out.shuffle(codes, range(4 * lanes * word, 4 * lanes * (word + 1)))
            own = out.apply("shr", own, out.constant(part * bits + shift, "uint8", 4 * lanes))
            own = out.apply("and", own, out.constant(2**width - 1, "uint8", 4 * lanes))
            return own, everywhere(out, rows[part], lanes, "int8", word)

        def add(start: SSAValue, shift: int) -> SSAValue:
            pairs = [pair(word, part, shift) for word in range(size // 4) for part in range(parts)]
            return method.add(out, start, pairs)

        if width < bits:  # The high half of each code counts apart.
            high = add(out.constant(0, "int32", lanes), width)
            total = out.apply("add", total, out.apply("shl", high, out.constant(4, "int32", lanes)))
        return add(total, 0)

    operands = (*[((size,), "int8")] * parts, ((size // 4, lanes, 4), "uint8"))
    name, cost = f"{method.name}_{depth}x{bits}", method.cost * depth / 4 * bits / width
    own = Intrinsic(name, operands, description, implementation, method.available, cost, 2)
    PACKED_DOTS.append(register(own))


def _x86(bits: int, pmaddubsw: str, feature: str) -> list[_Method]:
    def is_native(target: Target) -> bool:
        return target.vector_bytes * 8 == bits and target.has(feature)

    lanes, vnni = bits // 32, functools.partial(_dot, f"llvm.x86.avx512.vpdpbusd.{bits}")
    plain = _Method(
        f"pmaddubsw{bits}", lanes, functools.partial(_pmaddubsw, pmaddubsw), is_native, 2
    )
    fused = _Method(f"vpdpbusd{bits}", lanes, vnni, lambda t: is_native(t) and has_vnni(t), 1, 8)
    return [plain, fused] if bits > 128 else [plain]


_SDOT = functools.partial(_dot, "llvm.aarch64.neon.sdot.v4i32.v16i8")
for _method in (
    *_x86(128, "llvm.x86.ssse3.pmadd.ub.sw.128", "ssse3"),
    *_x86(256, "llvm.x86.avx2.pmadd.ub.sw", "avx2"),
    *_x86(512, "llvm.x86.avx512.pmaddubs.w.512", "avx512bw"),
    _Method("sdot", 4, _SDOT, lambda target: target.has("dotprod"), 1),
    _Method("widening", 4, _widening, lambda t: t.vector_bytes == 16 or t.architecture == "c", 3),
):
    for _bits in BITS:
        for _depth in _DEPTHS:
            _register(_method, _bits, _depth)
