"""Which integer operands a target multiplies fastest, by the intrinsics that are registered."""

import itertools
from contextlib import suppress
from dataclasses import dataclass

from ...dialects import te
from ...dialects.element import itemsize
from ...dialects.index import Var
from ...dialects.te.stage import Tensor
from ...errors import Error
from ...targets.intrinsics import INTRINSICS
from ...targets.target import Target

_DATA = ("uint8", "int8", "int16")
_WEIGHTS = ("int16", "int8")


@dataclass(frozen=True)
class Form:
    """Types of the data and the weights, summed `depth` steps at a time.

    `instructions` is the share of a vector instruction that one product takes.
    """

    data: str
    weight: str
    depth: int
    instructions: float


def forms(target: Target, *, is_half_range: bool = False) -> list[Form]:
    """The fastest first. The last needs no intrinsic: it widens, multiplies and adds.

    On a microcontroller the smallest go first.
    With `is_half_range`, the weights are known to need only half of a byte's range.
    """
    available = [intrinsic for intrinsic in INTRINSICS.values() if intrinsic.available(target)]
    lane, step = Var("lane", 2), Var("step", 2)
    found = []
    for data, weight in itertools.product(_DATA, _WEIGHTS):
        a, b = Tensor((2,), data)[step.index], Tensor((2, 2), weight)[lane.index, step.index]
        weights = [b, te.apply("half_range", b)] if is_half_range else [b]
        for intrinsic, factor in itertools.product(available, weights):
            with suppress(Error):
                intrinsic.match(a.astype("int32") * factor.astype("int32"), lane, step)
                found.append(Form(data, weight, intrinsic.depth, intrinsic.cost_of_a_product))
    found.sort(key=lambda form: (form.instructions, form.depth))
    if target.is_microcontroller:
        found.sort(key=lambda form: itemsize(form.data) + itemsize(form.weight))
    return [*found, Form("int16", "int16", 1, 3 / target.lanes(4))]
