"""Guarded loads and stores at open sizes, where no position is known to lie inside a buffer."""

from collections.abc import Callable, Sequence

from xdsl.dialects import scf, vector
from xdsl.ir import Block, Region, SSAValue

from ...dialects.building import make
from ...dialects.element import dtype_of, value_type
from ...dialects.index import Index
from .memory import Memory

# The guards of one element of a vector; None for one that is not to be touched.
Guards = Sequence[Index] | None

_FAR = 2**30


def are_open(guards: Sequence[Index]) -> bool:
    return any(atom.is_open for guard in guards for atom, _ in guard.terms)


def where(
    out: Memory,
    guards: Sequence[Index],
    build: Callable[[Memory], SSAValue | None],
    otherwise: Sequence[SSAValue] = (),
) -> Sequence[SSAValue]:
    """Branch to what `build` writes, if all the guards are at least 0. It gives what that does."""
    holds, then = out.holds(guards), Block()
    value = build(out.nested(then))
    then.add_op(scf.YieldOp(*filter(None, [value])))
    types, skipped = [each.type for each in otherwise], Block([scf.YieldOp(*otherwise)])
    out.block.add_op(op := scf.IfOp(holds, types, Region(then), Region(skipped)))
    return op.results


def mask(out: Memory, elements: Sequence[Guards]) -> SSAValue:
    """A comparison of 32-bit lanes for each family of guards that differ by constants."""
    families = {guard.terms: guard for guards in elements for guard in guards or ()}
    tests = [] if families else [out.constant([own is not None for own in elements], "bool")]
    for terms, first in families.items():

        def least_value(guards: Guards, terms: object = terms, first: Index = first) -> int:
            """Of the family's first guard, at which this element is touched."""
            if guards is None:
                return _FAR + 1
            own = [first.constant - guard.constant for guard in guards if guard.terms == terms]
            return max(own, default=-_FAR)

        near = out.apply("max", out.index(first), out.constant(-_FAR, "index"))
        near = out.apply("min", near, out.constant(_FAR, "index"))
        lanes = out.splat(out.apply("cast", near, dtype="int32"), len(elements))
        tests.append(out.apply("le", out.constant([*map(least_value, elements)], "int32"), lanes))
    holds, *others = tests
    for test in others:
        holds = out.apply("and", holds, test)
    return holds


def load(
    out: Memory, buffer: SSAValue, offset: Index, elements: Sequence[Guards], fill: SSAValue
) -> SSAValue:
    """Consecutive elements. One whose guards fail is not read, and is `fill`."""
    type_, count = value_type(dtype_of(buffer.type), len(elements)), len(elements)
    operands = buffer, out.index(offset), mask(out, elements), out.splat(fill, count)
    return out.once(operands, lambda: make(vector.MaskedLoadOp, operands, type_))


def store(
    out: Memory, buffer: SSAValue, offset: Index, elements: Sequence[Guards], value: SSAValue
) -> None:
    operands = buffer, out.index(offset), mask(out, elements), value
    out.block.add_op(make(vector.MaskedStoreOp, operands, None))
