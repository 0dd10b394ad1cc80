"""Dot products of int8 data with weights of 2, 4 or 8 bits, which are unpacked in registers.

Each lane has a *word* of four bytes of weights. There is a row of data for each code in a byte.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.element import lanes_of
from ...dialects.graph.packed import BITS, byte_product
from ...dialects.instructions import Instructions
from ..target import Target
from .integers import PMADDUBSW, PMADDWD, everywhere, has_vnni
from .intrinsic import Intrinsic, Rounds, register

# Vectors of codes, each with the vector of data that multiplies it.
_Pairs = Sequence[tuple[SSAValue, SSAValue]]
# The products of so many codes of 4 bits, shared between two sums, cannot overflow int16.
_SHORT_SUM = 32


@dataclass(frozen=True)
class _Method:
    """`add` gives a total, plus the products in each word. It takes codes of up to `widest` bits.

    It costs `each` instructions for a pair, and `once` more.
    """

    name: str
    lanes: int
    available: Callable[[Target], bool]
    add: Callable[[Instructions, SSAValue, _Pairs], SSAValue]
    each: float
    once: float = 0
    widest: int = 4
    settle: Callable[[Instructions, SSAValue, SSAValue], SSAValue] | None = None


def _sum(out: Instructions, values: Sequence[SSAValue]) -> SSAValue:
    return functools.reduce(lambda a, b: out.apply("add", a, b), values)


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


def _x86(bits: int, feature: str) -> Iterator[_Method]:
    lanes = bits // 32

    def is_native(target: Target) -> bool:
        return target.vector_bytes * 8 == bits and target.has(feature)

    def add_halves(out: Instructions, halves: SSAValue, pairs: _Pairs) -> SSAValue:
        products = [
            out.call(PMADDUBSW[bits], *pair, dtype="int16", lanes=2 * lanes) for pair in pairs
        ]
        sums = _sum(out, [out.apply("bitcast", halves, dtype="int16"), *products])
        return out.apply("bitcast", sums, dtype="int32")

    def settle(out: Instructions, total: SSAValue, halves: SSAValue) -> SSAValue:
        factors = out.apply("bitcast", halves, dtype="int16"), out.constant(1, "int16", 2 * lanes)
        return _sum(out, [total, out.call(PMADDWD[bits], *factors, dtype="int32", lanes=lanes)])

    def add(out: Instructions, total: SSAValue, pairs: _Pairs) -> SSAValue:
        return settle(out, total, add_halves(out, out.constant(0, "int32", lanes), pairs))

    def is_fused(target: Target) -> bool:
        return bits > 128 and is_native(target) and has_vnni(target)

    yield _Method(f"pmaddubsw{bits}", lanes, is_native, add, 2, 1)
    yield _Method(f"pmaddubsw{bits}_short", lanes, is_native, add_halves, 2, settle=settle)
    vnni = functools.partial(_dot, f"llvm.x86.avx512.vpdpbusd.{bits}")
    yield _Method(f"vpdpbusd{bits}", lanes, is_fused, vnni, 1, widest=8)


def _register(method: _Method, bits: int) -> None:
    lanes, parts, width = method.lanes, 8 // bits, min(bits, method.widest)
    words = _SHORT_SUM // (4 * parts) if method.settle else 1

    def description(*operands: te.Tensor) -> te.Tensor:
        *rows, codes = operands

        def term(i: te.Index, j: te.Index) -> te.Expr:
            return byte_product([row[j] for row in rows], codes[j // 4, i, j % 4])

        return te.compute([lanes], lambda i: te.sum(4 * words, lambda j: term(i, j)))

    def implementation(out: Instructions, total: SSAValue, *operands: SSAValue) -> SSAValue:
        *rows, codes = operands

        def pair(row: SSAValue, shift: int) -> tuple[SSAValue, SSAValue]:
            own = out.apply("shr", codes, out.constant(shift, "uint8", 4 * lanes))
            own = out.apply("and", own, out.constant(2**width - 1, "uint8", 4 * lanes))
            return own, everywhere(out, row, lanes, "int8")

        if width < bits:  # The high half of each code counts apart.
            high = method.add(out, out.constant(0, "int32", lanes), [pair(rows[0], width)])
            total = _sum(out, [total, out.apply("shl", high, out.constant(width, "int32", lanes))])
        return method.add(out, total, [pair(row, n * bits) for n, row in enumerate(rows)])

    operands = (*[((4 * words,), "int8")] * parts, ((words, lanes, 4), "uint8"))
    cost = (method.each * parts + method.once) * words * bits / width
    rounds = method.settle and Rounds(words, method.settle)
    name = f"{method.name}_{bits}bit"
    register(
        Intrinsic(name, operands, description, implementation, method.available, cost, 2, rounds)
    )


_SDOT = functools.partial(_dot, "llvm.aarch64.neon.sdot.v4i32.v16i8")
for _method in (
    *_x86(128, "ssse3"),
    *_x86(256, "avx2"),
    *_x86(512, "avx512bw"),
    _Method("sdot", 4, lambda target: target.has("dotprod"), _SDOT, 1),
    _Method(
        "widening", 4, lambda t: t.vector_bytes == 16 or t.architecture == "c", _widening, 2.5, 2
    ),
):
    for _bits in BITS:
        if _bits <= _method.widest or _method.settle is None:
            _register(_method, _bits)
