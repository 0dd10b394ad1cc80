"""`te.decl_tensor_intrin`: a formula, and the statements that compute it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....errors import require
from ..names import unsupported
from ..tir.buffer import Buffer, decl_buffer
from ..tir.expr import listed
from ..tir.ir_builder import Block
from .tensor import ComputeOp, Tensor


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """`body` computes the whole block. `reduce_update` adds to what `reduce_init` has cleared."""

    name: str
    op: ComputeOp
    buffers: Mapping[Tensor, Buffer]
    body: Block | None
    reduce_init: Block | None = None
    reduce_update: Block | None = None


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[[Sequence[Buffer], Sequence[Buffer]], Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Any = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    require(isinstance(op, ComputeOp), f"an intrinsic is declared for an op, as `c.op`; not {op!r}")
    if scalar_params:
        raise unsupported("scalar_params", "Put the number in the intrinsic's formula.")
    inputs, buffers, options = op.input_tensors, {}, default_buffer_params or {}
    for tensor in (*inputs, *op.outputs):
        is_leaf = tensor.op is op or not isinstance(tensor.op, ComputeOp)
        require(is_leaf, f'the intrinsic {name} reads "{tensor.name}", which is no placeholder')
        usual = decl_buffer(tensor.shape, tensor.dtype, tensor.name, **options)
        buffer = buffers[tensor] = (binds or {}).get(tensor, usual)
        fits = buffer.dtype == tensor.dtype and tensor.shape == buffer.shape
        require(fits, f'the buffer of "{tensor.name}" must be {tensor.dtype} {tensor.shape}')
    given = fcompute([buffers[each] for each in inputs], [buffers[each] for each in op.outputs])
    parts = listed(given)
    require(len(parts) in (1, 3), f"the intrinsic {name} gives a body, or (body, reset, update)")
    return TensorIntrin(name, op, buffers, *map(_block, parts))


def _block(statement: Any) -> Block | None:
    if statement is None:
        return None
    block = Block()
    block.add(statement)
    return block
