"""A builder of `scalar` ops that never writes the same op twice. Intrinsics are written with it."""

from collections.abc import Callable, Hashable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from . import literal, scalar
from .element import dtype_of, lanes_of, value_type


class Instructions:
    """Appends to a block, and reuses what it or an enclosing builder already holds."""

    def __init__(self, block: Block, outer: "Instructions | None" = None) -> None:
        self.block, self.outer = block, outer
        self._made: dict[Hashable, SSAValue] = {}

    def once(self, key: Hashable, make: Callable[[], Operation | SSAValue]) -> SSAValue:
        """The value made before under this key, or a new one."""
        scope: Instructions | None = self
        while scope is not None:
            if (value := scope._made.get(key)) is not None:
                return value
            scope = scope.outer
        made = make()
        if isinstance(made, Operation):
            self.block.add_op(made)
            made = made.results[0]
        self._made[key] = made
        return made

    def constant(
        self, value: literal.Number | Sequence[literal.Number], dtype: str, lanes: int | None = None
    ) -> SSAValue:
        """One number, for a scalar or all `lanes`; or a number for each lane."""
        type_ = value_type(dtype, len(value) if isinstance(value, Sequence) else lanes)
        return self.once((repr(value), dtype, lanes), lambda: scalar.ConstantOp.of(value, type_))

    def apply(self, name: str, *operands: SSAValue, dtype: str | None = None) -> SSAValue:
        """A primitive. `cast` and `bitcast` take the result's `dtype`."""
        if name in ("cast", "bitcast") and dtype_of(operands[0].type) == dtype:
            return operands[0]
        return self.once((name, operands, dtype), lambda: scalar.apply(name, operands, dtype))

    def splat(self, value: SSAValue, lanes: int | None) -> SSAValue:
        """A scalar in every lane. A vector is left as it is."""
        if lanes is None or lanes_of(value.type) is not None:
            return value
        if isinstance(value.owner, scalar.ConstantOp):
            return self.constant(value.owner.values[0], dtype_of(value.type), lanes)
        return self.once(("splat", value, lanes), lambda: scalar.PackOp.of([value], lanes))

    def pack(self, values: Sequence[SSAValue]) -> SSAValue:
        return self.once(("pack", *values), lambda: scalar.PackOp.of(values, len(values)))

    def shuffle(self, vectors: SSAValue | Sequence[SSAValue], picks: Sequence[int]) -> SSAValue:
        """Lanes of one vector, or of two laid end to end. Lane -1 may hold anything."""
        given = [vectors] if isinstance(vectors, SSAValue) else list(vectors)
        same = all(pick in (lane, -1) for lane, pick in enumerate(picks))
        if same and len(picks) == lanes_of(given[0].type):
            return given[0]
        key = "shuffle", *given, *picks
        return self.once(key, lambda: scalar.ShuffleOp.of(given, list(picks)))

    def extract(self, value: SSAValue, lane: int) -> SSAValue:
        """One lane of a vector. A scalar is left as it is."""
        if lanes_of(value.type) is None:
            return value
        return self.once(("extract", value, lane), lambda: scalar.ShuffleOp.of([value], lane))

    def call(self, callee: str, *operands: SSAValue, dtype: str, lanes: int | None) -> SSAValue:
        """An LLVM intrinsic, by name, whose result has this type."""
        type_ = value_type(dtype, lanes)
        return self.once((callee, operands), lambda: scalar.CallOp.of(callee, operands, type_))
