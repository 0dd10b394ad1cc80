"""Layers that multiply in 16 bits, as some CPUs do twice as fast. Their results are float32.

Both operands are float16, or both are the bits of bfloat16. A product of the first kind is rounded
to float16, and a target may add up `RUN` of them in that type.
"""

from collections.abc import Sequence

from ...errors import require
from .. import te
from ..short_floats import BFLOAT16_BITS, widened
from ..te import Expr, Tensor
from ..te.expression import Apply, Load
from .contractions import conv, dense
from .definition import define

RUN = 32


def product(a: Expr, b: Expr) -> Expr:
    """In float16 it is an `fma`, so that no other sum of float16 products is taken for one."""
    if a.dtype == "float16":
        return te.apply("fma", a, b, 0).astype("float32")
    return widened(a) * widened(b)


def _in_halves(result: Tensor | Sequence[Tensor], data: Tensor, weight: Tensor) -> Tensor:
    fits = data.dtype == weight.dtype and data.dtype in ("float16", BFLOAT16_BITS)
    require(fits, f"the operands must both be float16, or both be {BFLOAT16_BITS}")

    def rule(node: Expr) -> Expr | None:
        match node:
            case Apply(name="mul", operands=(Apply(operands=(a,)), Apply(operands=(b,)))):
                return product(a, b) if isinstance(a, Load) and isinstance(b, Load) else None
        return None

    assert isinstance(result, Tensor)
    assert result.stage is not None
    result.stage.rewrite(rule)
    return result


@define
def half_conv(
    data: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
) -> Tensor:
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    return _in_halves(conv.body(data, weight, **window, out_dtype="float32"), data, weight)


@define
def half_dense(data: Tensor, weight: Tensor) -> Tensor:
    return _in_halves(dense.body(data, weight, out_dtype="float32"), data, weight)
