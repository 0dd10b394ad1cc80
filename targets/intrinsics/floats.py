"""Float multiply-accumulates. Where none applies, the schedule uses a plain vector `fma`."""

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.instructions import Instructions
from ...dialects.short_floats import BFLOAT16_BITS, widened
from .intrinsic import Intrinsic, register


def _widened(out: Instructions, weights: SSAValue, dtype: str) -> SSAValue:
    if dtype != BFLOAT16_BITS:
        return out.apply("cast", weights, dtype="float32")
    bits = out.apply("cast", weights, dtype="uint32")
    return out.apply(
        "bitcast", out.apply("shl", bits, out.constant(16, "uint32", 4)), dtype="float32"
    )


def _by_lane(
    name: str, architecture: str, depth: int, spare_registers: int, dtype: str = "float32"
) -> Intrinsic:
    """NEON multiplies by one lane of a register, so one load serves `depth` steps.

    On 32-bit ARM only the unfused `vmla` can do that.
    """

    def implementation(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        for step in range(depth):
            weights = _widened(out, out.shuffle(b, range(4 * step, 4 * step + 4)), dtype)
            factors = out.shuffle(a, [step] * 4), weights
            if architecture == "arm":
                total = out.apply("add", total, out.apply("mul", *factors))
            else:
                total = out.apply("fma", *factors, total)
        return total

    return Intrinsic(
        name,
        (((depth,), "float32"), ((depth, 4), dtype)),
        lambda a, b: te.compute([4], lambda i: te.sum(depth, lambda j: a[j] * widened(b[j, i]))),
        implementation,
        lambda target: target.architecture == architecture,
        cost=depth,
        spare_registers=spare_registers,
    )


# An in-order core needs its loads early, and LLVM spills rather than issue them late.
register(_by_lane("fmla_by_lane", "aarch64", 4, spare_registers=5))
register(_by_lane("vmla_by_lane", "arm", 2, spare_registers=1))
register(_by_lane("fmla_by_lane_bf16", "aarch64", 4, spare_registers=9, dtype=BFLOAT16_BITS))
register(_by_lane("fmla_by_lane_f16", "aarch64", 4, spare_registers=9, dtype="float16"))
