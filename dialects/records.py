"""Ops as plain tuples, to be hashed or sent to another process.

xDSL's own ops are linked lists, which overflow `pickle`'s stack, and its parser is slow.
"""

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.context import Context
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue


class OpRecord(NamedTuple):
    """Values are numbered in the order in which they are defined."""

    name: str
    operands: tuple[int, ...]
    result_types: tuple[Attribute, ...]
    properties: Mapping[str, Attribute]
    attributes: Mapping[str, Attribute]
    regions: tuple[tuple["BlockRecord", ...], ...]


class BlockRecord(NamedTuple):
    argument_types: tuple[Attribute, ...]
    ops: tuple[OpRecord, ...]


def record_op(op: Operation, numbers: dict[SSAValue, int]) -> OpRecord:
    operands = tuple([numbers[operand] for operand in op.operands])
    regions = tuple(
        tuple(record_block(block, numbers) for block in region.blocks) for region in op.regions
    )
    for result in op.results:
        numbers[result] = len(numbers)
    types = tuple(op.result_types)
    return OpRecord(op.name, operands, types, op.properties, op.attributes, regions)


def record_block(block: Block, numbers: dict[SSAValue, int] | None = None) -> BlockRecord:
    numbers = {} if numbers is None else numbers
    for argument in block.args:
        numbers[argument] = len(numbers)
    return BlockRecord(tuple(block.arg_types), tuple([record_op(op, numbers) for op in block.ops]))


def restore_op(record: OpRecord, context: Context, values: list[SSAValue]) -> Operation:
    operands = [values[number] for number in record.operands]
    regions = [
        Region([_restore_block(block, context, values) for block in region])
        for region in record.regions
    ]
    op = context.get_op(record.name).create(
        operands=operands,
        result_types=record.result_types,
        properties=record.properties,
        attributes=record.attributes,
        regions=regions,
    )
    values += op.results
    return op


def _restore_block(record: BlockRecord, context: Context, values: list[SSAValue]) -> Block:
    block = Block(arg_types=record.argument_types)
    values += block.args
    block.add_ops(restore_op(op, context, values) for op in record.ops)
    return block
