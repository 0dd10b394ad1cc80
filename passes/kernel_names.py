"""Compiled kernels are shared by name, so a name ends in a digest of all that decides the code."""

import hashlib
import re
from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, SSAValue

from ..dialects import loop, plan
from ..dialects.element import dtype_of
from ..targets import intrinsics

_DIGITS = 16


def digest(*blocks: Block) -> str:
    """Equal for equal code, whatever its values are called. An intrinsic counts by its code."""
    numbers: dict[SSAValue, int] = {}
    parts: list[object] = []
    called: dict[str, None] = {}

    def number(value: SSAValue) -> int:
        return numbers.setdefault(value, len(numbers))

    def define(values: Sequence[SSAValue]) -> None:
        for value in values:
            type_ = value.type
            parts.append((number(value), type_.name, dtype_of(type_), getattr(type_, "shape", 0)))

    def visit(block: Block) -> None:
        define(block.args)
        for op in block.ops:
            parts.append((op.name, [*map(number, op.operands)], op.properties, op.attributes))
            if isinstance(op, loop.IntrinsicOp):
                called[op.callee.data] = None
            for region in op.regions:
                parts.append(len(region.blocks))
                for inner in region.blocks:
                    visit(inner)
            define(op.results)
        parts.append("end")

    for block in blocks:
        visit(block)
    for intrinsic in map(intrinsics.lookup, called):
        parts.append(intrinsic.elements)
        visit(intrinsic.sample())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_DIGITS]


def renew(module: ModuleOp) -> None:
    """Name the kernels again, where a file or a user's pass may have changed them."""
    main, names = plan.main_function(module), dict[str, str]()
    for op in list(module.ops):
        if isinstance(op, func.FuncOp) and op is not main:
            stem = re.sub(f"_[0-9a-f]{{{_DIGITS}}}$", "", op.sym_name.data)
            name = f"{stem}_{digest(*op.body.blocks)}"
            if name in names.values():
                module.body.block.detach_op(op)
            names[op.sym_name.data], op.sym_name = name, StringAttr(name)
    for op in main.body.block.ops:
        if isinstance(op, plan.LaunchOp):
            called = op.kernel.root_reference.data
            op.kernel = SymbolRefAttr(names.get(called, called))
