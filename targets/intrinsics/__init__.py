"""Multiply-accumulate instructions. Each family has a file, and importing it registers them."""

from functools import cache

from xdsl.ir import Block

from ...dialects import scalar
from ...dialects.element import value_type
from ...dialects.instructions import Instructions
from ..target import Target
from . import cortex_m, floats, halves, integers, lookups, packed, popcount, words
from .intrinsic import INTRINSICS, Intrinsic, built_in, lookup, register, register_own

__all__ = [
    "INTRINSICS",
    "Intrinsic",
    "cortex_m",
    "floats",
    "halves",
    "integers",
    "lookup",
    "lookups",
    "packed",
    "popcount",
    "proven_calls",
    "register",
    "register_own",
    "words",
]

_BUILT_IN = dict(INTRINSICS)


@cache
def proven_calls(target: Target) -> frozenset[str]:
    """The LLVM intrinsics that our own instructions call on a target, which it surely selects."""
    lookup = Block(arg_types=[value_type("float32", 16), value_type("int32", target.lanes(4))])
    lookups.permuted(Instructions(lookup), target, *lookup.args)
    blocks = [lookup, *(intrinsic.sample() for intrinsic in built_in(target))]
    ops = (op for block in blocks for op in block.ops)
    return frozenset(op.callee.data for op in ops if isinstance(op, scalar.CallOp))


def is_extended() -> bool:
    """Whether our schedules may choose a user's intrinsics."""
    return INTRINSICS != _BUILT_IN
