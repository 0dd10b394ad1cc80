"""The loads and stores of the affine stage, of whichever upstream dialect, seen alike."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import affine, memref, vector
from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineMap

from .plan import ExternOp

LOADS = affine.LoadOp, affine.VectorLoadOp, memref.LoadOp, vector.LoadOp
STORES = affine.StoreOp, affine.VectorStoreOp, memref.StoreOp, vector.StoreOp


class Access(NamedTuple):
    """The offset in `buffer` is `map` of `indices`."""

    buffer: SSAValue
    map: AffineMapAttr
    indices: Sequence[SSAValue]

    @staticmethod
    def of(op: Operation) -> "Access":
        """An access with no map of its own takes that of the `affine.apply` behind its index."""
        buffer, *indices = op.operands if op.results else op.operands[1:]
        if isinstance(op, vector.MaskedLoadOp | vector.MaskedStoreOp):
            buffer, indices = op.base, [*op.indices]
        map_ = op.properties.get("map")
        if isinstance(map_, AffineMapAttr):
            return Access(buffer, map_, indices)
        if len(indices) == 1 and isinstance(apply := indices[0].owner, affine.ApplyOp):
            return Access(buffer, apply.map, apply.operands)
        return Access(buffer, AffineMapAttr(AffineMap.identity(len(indices))), indices)


def is_written(buffer: SSAValue) -> bool:
    writers = *STORES, vector.MaskedStoreOp, ExternOp
    return any(isinstance(use.operation, writers) for use in buffer.uses)


def lying_whole(value: SSAValue) -> Access | None:
    """Where a value lies in memory, if it is loaded from a buffer that the kernel never writes."""
    access = Access.of(value.owner) if isinstance(value.owner, LOADS) else None
    return None if access is None or is_written(access.buffer) else access
