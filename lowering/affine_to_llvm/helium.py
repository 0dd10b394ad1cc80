"""Two faults of LLVM 22 on Helium's float vectors, and the way round each."""

from xdsl.ir import SSAValue

from ...dialects.element import lanes_of, value_type
from ..llvm_builder import Builder, Operand, mangled

_LANES = 4
# For each predicate, one that is the same on NaN, and whether the operands change places.
_COMPARISONS = {
    "oeq": ("eq", False),
    "une": ("ne", False),
    "ogt": ("gt", False),
    "olt": ("gt", True),
    "ole": ("ge", True),
}


def _is_at_risk(b: Builder, value: SSAValue) -> bool:
    return b.target.has("mve") and value.type == value_type("float32", lanes_of(value.type) or 2)


def compare(b: Builder, predicate: str, x: SSAValue, y: Operand) -> SSAValue:
    """`fcmp`. LLVM would turn `c > x` into Helium's `x < c`, which unlike it holds for NaN."""
    if not _is_at_risk(b, x):
        return b.fcmp(predicate, x, y)
    (name, is_swapped), lanes = _COMPARISONS[predicate], lanes_of(x.type) or 1
    operands = [x, b.value(y, x.type)][:: -1 if is_swapped else 1]
    callee, flags = f"llvm.arm.mve.cmp.{name}.v4i1.v4f32", value_type("bool", _LANES)
    parts = list[SSAValue]()
    for start in range(0, lanes, _LANES):
        picks = [(start + lane) % lanes for lane in range(_LANES)]
        own = [b.shuffle(operand, operand, picks) for operand in operands]
        parts.append(b.intrinsic(callee, own, flags).results[0])
    while len(parts) > 1:
        both = range(2 * (lanes_of(parts[0].type) or 1))
        parts = [b.shuffle(*pair, both) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return b.shuffle(parts[0], parts[0], range(lanes))


def fenced(b: Builder, floats: SSAValue) -> SSAValue:
    """For floats just made of integers. LLVM may abort as it folds a power of two into that."""
    if not _is_at_risk(b, floats):
        return floats
    callee = f"llvm.arithmetic.fence.{mangled(floats.type)}"
    return b.intrinsic(callee, [floats], floats.type).results[0]
