"""Which integer operands a target multiplies fastest, by the intrinsics that are registered."""

from dataclasses import dataclass

from ..dialects.index import Var
from ..dialects.te.stage import Tensor
from ..errors import Error
from ..targets.intrinsics import INTRINSICS
from ..targets.target import Target
from .analysis import cost

_DATA = ("uint8", "int8", "int16")
_WEIGHTS = ("int16", "int8")


@dataclass(frozen=True)
class Form:
    """Types of the data and the weights, summed `depth` steps at a time, at `cycles` a product."""

    data: str
    weight: str
    depth: int
    cycles: float


def forms(target: Target) -> list[Form]:
    """The fastest first. The last needs no intrinsic: it widens, multiplies and adds."""
    found = []
    for data, weight in ((data, weight) for data in _DATA for weight in _WEIGHTS):
        lane, step = Var("lane", 2), Var("step", 2)
        a, b = Tensor((2,), data)[step.index], Tensor((2, 2), weight)[lane.index, step.index]
        for intrinsic in INTRINSICS.values():
            if intrinsic.available(target):
                try:
                    intrinsic.match(a.astype("int32") * b.astype("int32"), lane, step)
                except Error:
                    continue
                cycles = intrinsic.cost / cost.PIPES / intrinsic.lanes / intrinsic.depth
                found.append(Form(data, weight, intrinsic.depth, cycles))
    plain = Form("int16", "int16", 1, 3 / cost.PIPES / (target.vector_bytes // 4))
    return [*sorted(found, key=lambda form: (form.cycles, form.depth)), plain]


def int8_cycles(target: Target) -> float:
    """The cycles of one multiply-add in a large 8-bit layer, for passes that have other ways."""
    return forms(target)[0].cycles
