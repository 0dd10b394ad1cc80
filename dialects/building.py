"""Ops with no regions, built in half the time that `Operation.create` takes.

Building ops is the largest cost of lowering. This sets xDSL's own fields, which is safe within the
one minor version that we pin; a test holds the result against `create`'s.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Operation, OpResult, SSAValue, SSAValues, Use

_Op = TypeVar("_Op", bound=Operation)


@cache
def _default_properties(kind: type[Operation]) -> Mapping[str, Attribute]:
    return kind.create().properties


def make(
    kind: type[_Op],
    operands: Sequence[SSAValue],
    result_type: Attribute | None,
    **properties: Attribute,
) -> _Op:
    op = kind.__new__(kind)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, number) for number in range(len(operands))])
    for operand, use in zip(operands, uses, strict=True):
        operand.add_use(use)
    if result_type is not None:
        op.results = SSAValues((OpResult(result_type, op, 0),))
    op.properties, op.attributes = {**_default_properties(kind), **properties}, {}
    op.location = UNKNOWN_LOC
    return op
