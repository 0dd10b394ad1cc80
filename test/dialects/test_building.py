"""`make` sets xDSL's fields itself, so it must keep giving what `create` does."""

import dataclasses

import pytest
from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerAttr, i32, i64
from xdsl.ir import Block, Operation

from stepwell.dialects.building import make


@pytest.mark.parametrize(("kind", "result"), [(llvm.AddOp, i32), (llvm.StoreOp, None)])
def test_every_field_is_as_create_sets_it(kind, result):
    operands, extra = Block(arg_types=[i32, i32]).args, {"alignment": IntegerAttr(4, i64)}
    ours = make(kind, operands, result, **extra)
    theirs = kind.create(
        operands=operands, result_types=[result] if result else [], properties=extra
    )
    for field in dataclasses.fields(Operation):
        if field.name not in ("results", "_operand_uses"):
            assert getattr(ours, field.name) == getattr(theirs, field.name), field.name
    assert [(r.op, r.index, r.type) for r in ours.results] == [(ours, 0, result)] * bool(result)
    for number, operand in enumerate(operands):
        assert {(use.operation, use.index) for use in operand.uses} == {
            (ours, number),
            (theirs, number),
        }
