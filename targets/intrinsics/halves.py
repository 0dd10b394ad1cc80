"""Multiply-accumulates of two 16-bit floats, into float32 lanes."""

from collections.abc import Callable
from typing import Any

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.graph.half_layers import RUN, product
from ...dialects.instructions import Instructions
from ...dialects.short_floats import BFLOAT16_BITS
from ..target import Target
from .integers import everywhere
from .intrinsic import Intrinsic, Rounds, register

_BY_PRECISION: dict[str, list[Intrinsic]] = {"float16": [], "bfloat16": []}


def multiplies(target: Target, precision: str) -> bool:
    """Whether the target has an instruction for products in this type."""
    return any(intrinsic.available(target) for intrinsic in _BY_PRECISION.get(precision, ()))


def _define(
    name: str, precision: str, shape: tuple[int, int, int], *fields: Any, **more: Any
) -> None:
    """The weights have this shape: runs of steps, lanes, and the steps of one run."""
    runs, lanes, run = shape
    dtype = "float16" if precision == "float16" else BFLOAT16_BITS

    def description(a: te.Tensor, b: te.Tensor) -> te.Tensor:
        def total(i: te.Index) -> te.Expr:
            return te.sum(runs * run, lambda j: product(a[j], b[j // run, i, j % run]))

        return te.compute([lanes], total)

    operands = ((runs * run,), dtype), (shape, dtype)
    _BY_PRECISION[precision].append(
        register(Intrinsic(name, operands, description, *fields, **more))
    )


def _pairs(callee: str, lanes: int, dtype: str) -> Callable[..., SSAValue]:
    """By the older signatures, which take integers. LLVM turns them into bfloat as it reads."""

    def emit(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        factors = out.apply("bitcast", b, dtype=dtype), everywhere(out, a, lanes, dtype)
        return out.call(callee, total, *factors, dtype="float32", lanes=lanes)

    return emit


def _in_float16(out: Instructions, sums: SSAValue, a: SSAValue, b: SSAValue, turn: int) -> SSAValue:
    return out.apply("fma", out.shuffle(a, [turn] * 8), b, sums)


def _settled(out: Instructions, total: SSAValue, sums: SSAValue) -> SSAValue:
    return out.apply("add", total, out.apply("cast", sums, dtype="float32"))


_define(
    "vdpbf16ps",
    "bfloat16",
    (1, 16, 2),
    _pairs("llvm.x86.avx512bf16.dpbf16ps.512", 16, "int32"),
    lambda target: target.has("avx512bf16") and target.vector_bytes == 64,
)
_define(
    "bfdot",
    "bfloat16",
    (1, 4, 2),
    _pairs("llvm.aarch64.neon.bfdot.v4f32.v16i8", 4, "int8"),
    lambda target: target.has("bf16"),
)
_define(
    "fmla_half",
    "float16",
    (RUN, 8, 1),
    _in_float16,
    lambda target: target.has("fullfp16"),
    cost=RUN + 4,
    spare_registers=2,
    rounds=Rounds(RUN // 8, _settled, "float16"),
    turns=8,
)
