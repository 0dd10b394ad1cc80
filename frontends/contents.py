"""What a model holds, in its own format's words. Listing it needs no shapes."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..dialects.array import Constant
from ..dialects.short_floats import BFLOAT16_BITS, Converted
from ..runtime.model import TensorSpec


@dataclass(frozen=True)
class Listed:
    """A node. It has a `refusal` if an output may need it, and no shapes could make it work.

    Only a node of the main graph has `reads` and `writes`: tensors, named as `convert` takes them.
    """

    name: str
    op: str
    refusal: str = ""
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


def readers_of(nodes: Iterable[Listed]) -> dict[str, list[Listed]]:
    """By tensor."""
    readers: dict[str, list[Listed]] = {}
    for node in nodes:
        for name in node.reads:
            readers.setdefault(name, []).append(node)
    return readers


@dataclass(frozen=True)
class Stored:
    """A weight, and the type that the file has it in, such as "int4".

    Each element of `constant` holds `packing` of that type.
    """

    constant: Constant
    dtype: str
    packing: int = 1

    @classmethod
    def of(cls, constant: Constant) -> "Stored":
        if not isinstance(constant, Converted):
            return cls(constant, constant.dtype)
        dtype = constant.source.dtype
        return cls(constant, "bfloat16" if dtype == BFLOAT16_BITS else dtype)


@dataclass(frozen=True)
class Contents:
    """The nodes of a branch, a loop or a function are listed once, however often they run.

    `outputs` are those whose types the file declares.
    """

    format: str
    nodes: tuple[Listed, ...]
    weights: tuple[Stored, ...]
    outputs: tuple[TensorSpec, ...] = ()
