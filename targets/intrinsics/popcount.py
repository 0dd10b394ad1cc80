"""Instructions that count the bits in which packed activations and weights differ.

Each lane is an output channel. The activations are the same in all lanes.
"""

import functools
from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.element import lanes_of
from ...dialects.instructions import Instructions
from ...dialects.te import Expr, Index, Tensor
from ..target import Target
from .cortex_m import has_dsp_alone, has_helium
from .intrinsic import Intrinsic, register

# Gives the total, plus the set bits of each uint32 lane of all the words.
_Count = Callable[[Instructions, SSAValue, Sequence[SSAValue]], SSAValue]
_Available = Callable[[Target], bool]

# The registers that hold the masks of a popcount by shifts and adds.
_MASKS = 5

# The intrinsics for each method of `graph.bit_plane_conv`.
METHODS: dict[str, list[Intrinsic]] = {"popcount": [], "ternary": [], "lookup": []}


def _sum(out: Instructions, values: Sequence[SSAValue]) -> SSAValue:
    return functools.reduce(lambda a, b: out.apply("add", a, b), values)


def _vpopcnt(out: Instructions, total: SSAValue, words: Sequence[SSAValue]) -> SSAValue:
    count = _sum(out, [out.apply("popcount", word) for word in words])
    return out.apply("add", total, out.apply("bitcast", count, dtype="int32"))


def _byte_counts(out: Instructions, words: Sequence[SSAValue]) -> SSAValue:
    vectors = [out.apply("bitcast", word, dtype="uint8") for word in words]
    return _sum(out, [out.apply("popcount", vector) for vector in vectors])


def _cnt(out: Instructions, total: SSAValue, words: Sequence[SSAValue]) -> SSAValue:
    """LLVM joins the last pairwise add and the plain one into `uadalp`."""
    name, counts = "llvm.aarch64.neon.uaddlp", _byte_counts(out, words)
    pairs = out.call(f"{name}.v8i16.v16i8", counts, dtype="uint16", lanes=8)
    return out.apply("add", total, out.call(f"{name}.v4i32.v8i16", pairs, dtype="int32", lanes=4))


def _vcnt(out: Instructions, total: SSAValue, words: Sequence[SSAValue]) -> SSAValue:
    counts = _byte_counts(out, words)
    pairs = out.call("llvm.arm.neon.vpaddlu.v8i16.v16i8", counts, dtype="uint16", lanes=8)
    return out.call("llvm.arm.neon.vpadalu.v4i32.v8i16", total, pairs, dtype="int32", lanes=4)


def _portable(out: Instructions, total: SSAValue, words: Sequence[SSAValue]) -> SSAValue:
    """Adds neighbouring fields of 1, 2, 4, 8 and 16 bits. The words merge once those are bytes."""

    def doubled(word: SSAValue, width: int) -> SSAValue:
        lanes = lanes_of(word.type)
        mask = out.constant(0xFFFFFFFF // (2**width + 1), "uint32", lanes)
        high = out.apply("shr", word, out.constant(width, "uint32", lanes))
        return out.apply("add", out.apply("and", word, mask), out.apply("and", high, mask))

    merged = _sum(out, [functools.reduce(doubled, (1, 2, 4), word) for word in words])
    count = functools.reduce(doubled, (8, 16), merged)
    return out.apply("add", total, out.apply("bitcast", count, dtype="int32"))


def _popcount(
    name: str, lanes: int, words: int, count: _Count, available: _Available, cost: float
) -> None:
    """`popcount(a ^ w)` over `words` of 4 bytes; and the same under a mask, for ternary weights."""
    depth = 4 * words

    def description(a: Tensor, w: Tensor, *masks: Tensor) -> Tensor:
        def term(i: Index, j: Index) -> Expr:
            bits = a[j] ^ w[j // 4, i, j % 4]
            for mask in masks:
                bits &= mask[j // 4, i, j % 4]
            return te.apply("popcount", bits).astype("int32")

        return te.compute([lanes], lambda i: te.sum(depth, lambda j: term(i, j)))

    def implementation(out: Instructions, total: SSAValue, *operands: SSAValue) -> SSAValue:
        a, w, *masks = (out.apply("bitcast", operand, dtype="uint32") for operand in operands)
        differences = []
        for word in range(words):
            own = range(word * lanes, (word + 1) * lanes)
            bits = out.apply("xor", out.splat(out.extract(a, word), lanes), out.shuffle(w, own))
            for mask in masks:
                bits = out.apply("and", bits, out.shuffle(mask, own))
            differences.append(bits)
        return count(out, total, differences)

    # AVX-512 does any logic of three operands in one instruction.
    masking = 0 if count is _vpopcnt else words
    for method, planes, more in ("popcount", 1, 0), ("ternary", 2, masking):
        operands = (((depth,), "uint8"), *[((words, lanes, 4), "uint8")] * planes)
        label = f"{name}_masked_{8 * depth}" if method == "ternary" else f"{name}_{8 * depth}"
        spare = planes + (_MASKS if count is _portable else words - 1)
        intrinsic = Intrinsic(
            label, operands, description, implementation, available, cost + more, spare
        )
        METHODS[method].append(register(intrinsic))


def _lookup(lanes: int, callee: str, available: _Available) -> None:
    """`row[w[i]]`, described as the sum over a row of the one entry whose key is `w[i]`."""

    def description(row: Tensor, w: Tensor, keys: Tensor) -> Tensor:
        return te.compute(
            [lanes],
            lambda i: te.sum(16, lambda j: row[j] * te.equal(w[i], keys[j]).astype("uint8")),
        )

    def implementation(
        out: Instructions, total: SSAValue, row: SSAValue, w: SSAValue, keys: SSAValue
    ) -> SSAValue:
        rows = out.shuffle(row, [lane % 16 for lane in range(lanes)])
        return out.apply("add", total, out.call(callee, rows, w, dtype="uint8", lanes=lanes))

    operands = (((16,), "uint8"), ((lanes,), "uint8"), ((16,), "uint8"))
    intrinsic = Intrinsic(f"pshufb_{lanes}", operands, description, implementation, available, 2, 1)
    METHODS["lookup"].append(register(intrinsic))


def _x86(vector_bytes: int, feature: str) -> _Available:
    return lambda target: target.vector_bytes == vector_bytes and target.has(feature)


_popcount("vpopcnt", 16, 1, _vpopcnt, _x86(64, "avx512vpopcntdq"), 3)
for _words in 1, 4:
    _popcount("cnt", 4, _words, _cnt, lambda t: t.architecture == "aarch64", 3 * _words + 1)
    _popcount("vcnt", 4, _words, _vcnt, lambda t: t.architecture == "arm", 3 * _words + 1)
    _popcount("popcount", 8, _words, _portable, lambda t: t.architecture == "c", 14 * _words + 8)
    _popcount("popcount_core", 2, _words, _portable, has_dsp_alone, 2 * (11 * _words + 6))
    _popcount("popcount_mve", 4, _words, _portable, has_helium, 14 * _words + 8)
_lookup(16, "llvm.x86.ssse3.pshuf.b.128", _x86(16, "ssse3"))
_lookup(32, "llvm.x86.avx2.pshuf.b", _x86(32, "avx2"))
_lookup(64, "llvm.x86.avx512.pshuf.b.512", _x86(64, "avx512bw"))
