"""Index arithmetic, loops, loads and stores as upstream ops, on whole native vectors.

`affine` takes only *dimensions*: a kernel's arguments, the variables of its own loops, and affine
functions of those. What depends on any other index goes to `scf`, `memref` and `vector`.
"""

from collections.abc import Sequence
from functools import cache, partial, reduce

from xdsl.dialects import affine, memref, scf, vector
from xdsl.dialects.builtin import AffineMapAttr, IndexType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from ...dialects.building import make
from ...dialects.element import dtype_of, lanes_of, length_of, value_type
from ...dialects.formula import Formula, Term
from ...dialects.index import Atom, Division, Index, Open, Scaled, Var
from ...dialects.instructions import Instructions
from ...errors import require
from ...runtime.extents import Factor, Size, is_open, proves
from ...runtime.rounding import power_of_two

# Strided lanes are loaded whole and shuffled while they span at most this many vectors.
SHUFFLED_VECTORS = 4
# A quotient by an open size follows from that of the row before, this many times in a row.
_LONGEST_RUN = 32
_INDEX = IndexType()
_SYMBOL = AffineMapAttr(AffineMap(0, 1, (AffineExpr.symbol(0),)))


def _expression(formula: Formula) -> AffineExpr:
    total: AffineExpr | None = None
    for atom, factor in formula[0]:
        if isinstance(atom, int):
            term = AffineExpr.dimension(atom)
        else:
            assert isinstance(atom, tuple)
            kind, dividend, divisor = atom[0], atom[1], int(atom[2])
            term = (
                _expression(dividend) % divisor
                if kind == "mod"
                else _expression(dividend) // divisor
            )
        term = term if factor == 1 else term * factor
        total = term if total is None else total + term
    if total is None:
        return AffineExpr.constant(formula[1])
    return total + formula[1] if formula[1] else total


@cache
def _map(formula: Formula, dimensions: int) -> AffineMapAttr:
    return AffineMapAttr(AffineMap(dimensions, 0, (_expression(formula),)))


def _is_computed(atom: Atom) -> bool:
    """Whether it is no affine function, since it holds an open size."""
    return type(atom) in (Open, Scaled) or (type(atom) is Division and is_open(atom.divisor))


class Memory(Instructions):
    """A builder for one block. Index arithmetic goes to the outermost block that can hold it."""

    def __init__(self, block: Block, outer: "Memory | None" = None) -> None:
        super().__init__(block, outer)
        self.root: Memory = outer.root if outer else self
        self.symbols: dict[str, SSAValue] = outer.symbols if outer else {}
        self.depth: int = outer.depth + 1 if outer else 0
        self.variables: dict[Atom, tuple[SSAValue, Memory]] = outer.variables if outer else {}
        self.dimensions: set[SSAValue] = outer.dimensions if outer else set()

    def nested(self, block: Block) -> "Memory":
        return Memory(block, self)

    def variable(self, value: SSAValue, extent: Size, low: int = 0) -> Index:
        """An index value of this block, as a variable with this range."""
        variable = Var("i", extent, low)
        self.variables[variable] = value, self
        return variable.index

    def dimension(self, value: SSAValue, extent: Size) -> Index:
        self.dimensions.add(value)
        return self.variable(value, extent)

    def _home(self, atom: Atom) -> "Memory":
        homes = (self.variables[variable][1] for variable in atom.variables)
        return max(homes, key=lambda home: home.depth, default=self.root)

    def _computed(self, atom: Atom) -> SSAValue:
        home = self._home(atom)
        if isinstance(atom, Open):
            factors = map(home._factor, atom.size.terms[0][0])
            return reduce(partial(home.apply, "mul"), factors)
        if isinstance(atom, Scaled):
            return home.apply("mul", home.index(atom.atom.index), home.size(atom.stride))
        assert isinstance(atom, Division)
        dividend, divisor = atom.dividend, atom.divisor
        if atom.is_remainder:
            taken = home.apply("mul", home.index(dividend // divisor), home.size(divisor))
            return home.apply("sub", home.index(dividend), taken)
        return home._quotient(dividend, divisor)

    def _quotient(self, dividend: Index, divisor: Size) -> SSAValue:
        """Dividing is slow, so the rows of a tile divide once."""
        number, unit = self.index(dividend), self.size(divisor)
        if not (dividend.terms and 0 < dividend.constant <= _LONGEST_RUN):
            quotient = self.apply("div", number, unit)
            if proves(dividend.low >= 0):
                return quotient
            is_above = self.apply("lt", number, self.apply("mul", quotient, unit))
            return self.apply("sub", quotient, self.apply("cast", is_above, dtype="index"))
        before = self._quotient(dividend - 1, divisor)
        following = self.apply("add", before, self.size(1))
        has_passed = self.apply("le", self.apply("mul", following, unit), number)
        return self.apply("select", has_passed, following, before)

    def size(self, size: Size) -> SSAValue:
        return self.root.index(Index.of(size))

    def _factor(self, factor: Factor) -> SSAValue:
        if factor.kind == "symbol":
            require(factor.name in self.symbols, f"the kernel is not given {factor.text}")
            return self.symbols[factor.name]
        value, *others = map(self.size, factor.operands)
        if factor.kind == "floordiv":
            dividend, divisor = factor.operands
            if isinstance(divisor, int):
                return self.index(self.variable(value, 2**62, -(2**61)) // divisor)
            is_positive = self.apply("lt", self.size(0), others[0])
            quotient = self._quotient(Index.of(dividend), divisor)
            return self.apply("select", is_positive, quotient, self.size(0))
        for other in others:
            if factor.kind == "broadcast":
                value = self.apply("select", self.apply("eq", value, self.size(1)), other, value)
            else:
                value = self.apply(factor.kind, value, other)
        return value

    def index(self, index: Index) -> SSAValue:
        if not index.terms:
            return self.constant(index.constant, "index")
        if isinstance(index.atom, Var):
            return self.variables[index.atom][0]
        if index.atom is not None and _is_computed(index.atom):
            return self._home(index.atom).once(index, partial(self._computed, index.atom))
        homes = [self._home(atom) for atom, _ in index.terms]
        home = max(homes, key=lambda home: home.depth)

        def build() -> affine.ApplyOp:
            pairs = list(zip(index.terms, homes, strict=True))
            outer = Index(tuple(term for term, at in pairs if at is not home), 0)
            operands = [self.index(outer)] if outer.terms else []
            terms: list[Term] = [(0, 1)] * len(operands)
            for atom, factor in (term for term, at in pairs if at is home):
                operand: Formula = (((len(operands), 1),), 0)
                if isinstance(atom, Division) and not _is_computed(atom):
                    kind = "mod" if atom.is_remainder else "floordiv"
                    terms.append(((kind, operand, atom.divisor), factor))
                    operands.append(self.index(atom.dividend))
                else:
                    terms.append((len(operands), factor))
                    operands.append(self.index(atom.index))
            map_ = _map((tuple(terms), index.constant), len(operands))
            op = make(affine.ApplyOp, operands, _INDEX, map=map_)
            if self.dimensions.issuperset(operands):
                self.dimensions.add(op.result)
            return op

        return home.once(index, build)

    def holds(self, conditions: Sequence[Index]) -> SSAValue:
        """Whether all the indices are at least 0."""
        zero = self.constant(0, "index")
        first, *rest = (self.apply("le", zero, self.index(index)) for index in conditions)
        for other in rest:
            first = self.apply("and", first, other)
        return first

    def _affine(self, index: Index) -> tuple[list[SSAValue], AffineMapAttr] | None:
        """A base that neighbours share, and a map that adds the constant; if it is affine."""
        base = [self.index(Index(index.terms, 0))] if index.terms else []
        if not self.dimensions.issuperset(base):
            return None
        return base, _map((((0, 1),) * len(base), index.constant), len(base))

    def _bound(self, index: Index) -> tuple[list[SSAValue], AffineMapAttr] | None:
        """A kernel's argument may be a symbol, which prints as plain `%begin`."""
        if isinstance(index.atom, Var):
            value, home = self.variables[index.atom]
            if home.depth == 0 and value.owner is home.block:
                return [value], _SYMBOL
        return self._affine(index)

    def loop(self, begin: Index, end: Index, inits: Sequence[SSAValue]) -> affine.ForOp | scf.ForOp:
        """A loop with an empty body. Fill that, and then `close_loop` adds it to this block."""
        types = [init.type for init in inits]
        body = Region(Block(arg_types=[_INDEX, *types]))
        lower, upper = self._bound(begin), self._bound(end)
        if lower is None or upper is None:
            return scf.ForOp(
                self.index(begin), self.index(end), self.constant(1, "index"), inits, body
            )
        return affine.ForOp.from_region(lower[0], upper[0], inits, types, lower[1], upper[1], body)

    def close_loop(self, loop: Operation, carried: Sequence[SSAValue]) -> None:
        kind = scf.YieldOp if isinstance(loop, scf.ForOp) else affine.YieldOp
        loop.regions[0].block.add_op(make(kind, carried, None))
        self.block.add_op(loop)

    def load(self, buffer: SSAValue, offset: Index, lanes: int | None = None) -> SSAValue:
        def build() -> Operation:
            type_ = value_type(dtype_of(buffer.type), lanes)
            if (address := self._affine(offset)) is None:
                other = memref.LoadOp if lanes is None else vector.LoadOp
                return make(other, [buffer, self.index(offset)], type_)
            (base, map_), kind = address, affine.LoadOp if lanes is None else affine.VectorLoadOp
            return make(kind, [buffer, *base], type_, map=map_)

        return self.once((buffer, offset, lanes), build)

    def store(self, buffer: SSAValue, offset: Index, value: SSAValue) -> None:
        is_scalar = lanes_of(value.type) is None
        if (address := self._affine(offset)) is None:
            other = memref.StoreOp if is_scalar else vector.StoreOp
            self.block.add_op(make(other, [value, buffer, self.index(offset)], None))
            return
        (base, map_), kind = address, affine.StoreOp if is_scalar else affine.VectorStoreOp
        self.block.add_op(make(kind, [value, buffer, *base], None, map=map_))

    def gather(self, buffer: SSAValue, base: Index, steps: Sequence[int | None]) -> SSAValue:
        """A vector of the elements at `base + step`. A lane whose step is None holds anything."""
        wanted = [step for step in steps if step is not None]
        first, count = min(wanted), max(wanted) - min(wanted) + 1
        if count == 1:
            return self.splat(self.load(buffer, base + first), len(steps))
        if count > SHUFFLED_VECTORS * len(steps) or len(set(wanted)) * SHUFFLED_VECTORS < count:
            lanes = [self.load(buffer, base + (first if s is None else s)) for s in steps]
            return self.pack(lanes)
        base, picks = base + first, [-1 if step is None else step - first for step in steps]
        width = power_of_two(count)
        if all(pick in (lane, -1) for lane, pick in enumerate(picks)):
            width = len(steps)
        length = length_of(buffer.type)
        if width == count or (length is not None and proves(base.high + width <= length)):
            return self.shuffle(self.load(buffer, base, width), picks)
        # The buffer may end here, so read just the span, as two loads that overlap.
        half = 1 << (count.bit_length() - 1)
        halves = [self.load(buffer, base + start, half) for start in (0, count - half)]
        return self.shuffle(halves, [p if p < half else p - count + 2 * half for p in picks])

    def store_lanes(self, buffer: SSAValue, offset: Index, value: SSAValue, count: int) -> None:
        """Store the first `count` lanes, as at most two stores that overlap."""
        half = 1 << (count.bit_length() - 1)
        for start in sorted({0, count - half}):
            picks = range(start, start + half)
            part = self.shuffle(value, picks) if half > 1 else self.extract(value, start)
            self.store(buffer, offset + start, part)
