"""Float multiply-accumulates. Where none applies, the schedule uses a plain vector `fma`."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects import te
from ...dialects.instructions import Instructions
from ..target import Target
from .intrinsic import Intrinsic, register


def _by_lane(name: str, depth: int, available: Callable[[Target], bool]) -> Intrinsic:
    """NEON multiplies by one lane of a register, so one load serves `depth` steps."""

    def implementation(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        for step in range(depth):
            row = out.shuffle(b, range(4 * step, 4 * step + 4))
            total = out.apply("fma", out.shuffle(a, [step] * 4), row, total)
        return total

    return Intrinsic(
        name,
        (((depth,), "float32"), ((depth, 4), "float32")),
        lambda a, b: te.compute([4], lambda i: te.sum(depth, lambda j: a[j] * b[j, i])),
        implementation,
        available,
        cost=depth,
    )


register(_by_lane("fmla_by_lane", 4, lambda target: target.architecture == "aarch64"))
