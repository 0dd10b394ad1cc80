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


def _by_lane(name: str, architecture: str, spare_registers: int, dtype: str = "float32") -> None:
    """NEON multiplies by one lane of a register, so one load of the data serves four steps.

    On 32-bit ARM only the unfused `vmla` can do that, and one load of weights serves two steps.
    """
    run = 2 if architecture == "arm" else 1

    def implementation(
        out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue, turn: int
    ) -> SSAValue:
        for step in range(run):
            weights = _widened(out, out.shuffle(b, range(4 * step, 4 * step + 4)), dtype)
            factors = out.shuffle(a, [turn * run + step] * 4), weights
            if architecture == "arm":
                total = out.apply("add", total, out.apply("mul", *factors))
            else:
                total = out.apply("fma", *factors, total)
        return total

    intrinsic = Intrinsic(
        name,
        (((4,), "float32"), ((4, 4), dtype)),
        lambda a, b: te.compute([4], lambda i: te.sum(4, lambda j: a[j] * widened(b[j, i]))),
        implementation,
        lambda target: target.architecture == architecture,
        cost=4,
        spare_registers=spare_registers,
        turns=4 // run,
    )
    register(intrinsic)


_by_lane("fmla_by_lane", "aarch64", 0)
_by_lane("vmla_by_lane", "arm", 0)
_by_lane("fmla_by_lane_bf16", "aarch64", 3, BFLOAT16_BITS)
_by_lane("fmla_by_lane_f16", "aarch64", 3, "float16")
