"""An instruction as the contraction schedule sees it: a te description, and how to emit it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xdsl import ir
from xdsl.ir import SSAValue

from ...dialects import loop, scalar
from ...dialects.element import dtype_of, lanes_of, value_type
from ...dialects.foreign import CFunction
from ...dialects.index import Index, Var, ravel
from ...dialects.instructions import Instructions
from ...dialects.te.expression import Apply, Const, Expr, Load, Reduced
from ...dialects.te.stage import Tensor
from ...dialects.te.traversal import loads
from ...errors import Error, require
from ..features import can_select
from ..target import Target

_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "min", "max", "eq", "ne")


@dataclass(frozen=True)
class Block:
    """A description, taken apart: each `lane` gains the sum over `step` of `term`."""

    lane: Var
    step: Var
    term: Expr
    loads: tuple[Load, ...]


@dataclass(frozen=True)
class Rounds:
    """An implementation that takes the sum's steps in `count` equal runs, as a loop.

    Meanwhile it accumulates from zero, in a form of its own, which `settle` adds to the total.
    That form has the total's type, unless it names a `dtype`.
    """

    count: int
    settle: Callable[[Instructions, SSAValue, SSAValue], SSAValue]
    dtype: str | None = None


@dataclass(frozen=True)
class Intrinsic:
    """Adds a small sum of products to each lane of an accumulator.

    `description` is a te body over tensors of the `operands`' shapes and types, such as
    `lambda a, b: te.compute([16], lambda i: te.sum(4, lambda j: a[j] * b[i, j]))`.
    `implementation` gets the accumulator and each operand, flattened, as vectors. It is the name of
    an LLVM intrinsic that takes just those, a `CFunction` that takes pointers to them, or a
    function `(Instructions, accumulator, *operands)`.

    For the cost model: `cost` is how many vector instructions one use takes, and `spare_registers`
    how many it needs beside its operands.

    With `turns`, the function takes one equal run of the steps, whose number is its last argument.
    It gets just that run of an operand that differs between lanes, and the whole of any other, so
    that it can multiply by one lane of a register. A whole tile takes a turn before the next.
    """

    name: str
    operands: tuple[tuple[tuple[int, ...], str], ...]
    description: Callable[..., Tensor]
    implementation: str | CFunction | Callable[..., SSAValue]
    available: Callable[[Target], bool] = lambda target: True
    cost: float = 1
    spare_registers: int = 0
    rounds: Rounds | None = None
    turns: int = 1

    @cached_property
    def block(self) -> Block:
        tensors = [Tensor(tuple(shape), dtype) for shape, dtype in self.operands]
        stage = self.description(*tensors).stage
        body = stage.bodies[0] if stage and len(stage.axes) == 1 else None
        combined = body.reduction.combined if isinstance(body, Reduced) else None
        if stage is None or not isinstance(body, Reduced) or not combined or combined[0] != "add":
            raise Error(f"intrinsic {self.name}: describe it as a te.sum in a te.compute of 1 axis")
        lane, (step, *more), term = stage.axes[0], body.reduction.axes, combined[1]
        require(not more, f"intrinsic {self.name}: its sum must run over one axis")
        in_vectors = [lane] if isinstance(self.implementation, CFunction) else [lane, step]
        powers = all(axis.extent > 1 and int(axis.extent).bit_count() == 1 for axis in in_vectors)
        require(powers, f"intrinsic {self.name}: its extents must be powers of two, from 2 up")
        found = loads([term])
        alone = not body.reduction.bounds and all(node.tensor in tensors for node in found)
        require(alone, f"intrinsic {self.name}: its description may use only its operands")
        once = sorted(tensors.index(node.tensor) for node in found) == list(range(len(tensors)))
        require(once, f"intrinsic {self.name}: its description must load each operand once")
        return Block(lane, step, term, tuple(sorted(found, key=lambda n: tensors.index(n.tensor))))

    @property
    def lanes(self) -> int:
        return int(self.block.lane.extent)

    @property
    def depth(self) -> int:
        return int(self.block.step.extent)

    @property
    def cost_of_a_product(self) -> float:
        return self.cost / self.lanes / self.depth

    def is_streamed(self, operand: int) -> bool:
        """Whether an operand differs between lanes."""
        return self.block.lane in self.block.loads[operand].variables

    def runs_of(self, operand: int) -> int:
        """In how many parts the implementation gets an operand."""
        rounds = self.rounds.count if self.rounds else 1
        return rounds * self.turns if self.is_streamed(operand) else rounds

    @cached_property
    def elements(self) -> tuple[tuple[tuple[int, int], ...], ...]:
        """For each element of each operand, a lane and a step that read it."""
        block, tables = self.block, []
        for node in block.loads:
            position = ravel(node.indices, node.tensor.shape)
            lanes, steps = (
                v.extent if v in node.variables else 1 for v in (block.lane, block.step)
            )
            table = {
                position.substitute({block.lane: Index.of(i), block.step: Index.of(j)}): (i, j)
                for i in range(lanes)
                for j in range(steps)
            }
            if not len(table) == lanes * steps == node.tensor.size or not all(
                Index.of(element) in table for element in range(len(table))
            ):
                raise Error(f"intrinsic {self.name}: it must read each element of an operand once")
            tables.append(tuple(table[Index.of(element)] for element in range(len(table))))
        return tuple(tables)

    def match(self, term: Expr, lane: Var, step: Var) -> tuple[Load, ...]:
        """The loads in `term` that stand for the operands. `Error` explains a mismatch."""
        block, failures = self.block, list[str]()
        for pairs in _unify(block.term, term, failures):
            if len(set(pairs)) > len(block.loads):
                failures.append("it uses one element twice, where the block has two")
                continue
            found = tuple(dict(pairs)[node] for node in block.loads)
            for number, (described, actual) in enumerate(zip(block.loads, found, strict=True)):
                for own, given in (block.lane, lane), (block.step, step):
                    if own not in described.variables and given in actual.variables:
                        role = "lanes" if own is block.lane else "steps of its sum"
                        failures.append(
                            f"its operand {number} is the same for all {role}, but the block's "
                            f"load of a {actual.tensor} tensor at {list(actual.indices)} changes "
                            "along them"
                        )
                        found = ()
            if found:
                return found
        raise Error(f"intrinsic {self.name} does not match the block: {failures[-1]}")

    def runs_on(self, target: Target) -> bool:
        name = self.implementation
        if isinstance(name, str) and (target.architecture == "c" or not can_select(target, name)):
            return False
        return self.available(target)

    def sample(self) -> ir.Block:
        """One use, as a block over the accumulator and the operands."""
        sizes = [
            (math.prod(shape) // self.runs_of(number), dtype)
            for number, (shape, dtype) in enumerate(self.operands)
        ]
        types = [value_type(t, 1 << (n - 1).bit_length() if n > 1 else None) for n, t in sizes]
        block = ir.Block(arg_types=[value_type(self.block.term.dtype, self.lanes), *types])
        out = Instructions(block)
        result = self.emit(out, self.zero(out) if self.rounds else block.args[0], block.args[1:])
        if self.rounds:
            result = self.rounds.settle(out, block.args[0], result)
        block.add_op(loop.YieldOp.create(operands=[result]))
        return block

    def zero(self, out: Instructions) -> SSAValue:
        """What its rounds start from."""
        assert self.rounds is not None
        return out.constant(0, self.rounds.dtype or self.block.term.dtype, self.lanes)

    def emit(
        self, out: Instructions, total: SSAValue, operands: Sequence[SSAValue], turn: int = 0
    ) -> SSAValue:
        if isinstance(function := self.implementation, CFunction):
            call = scalar.CallOp.of(function.name, [total, *operands], total.type, function.source)
            out.block.add_op(call)
            return call.result
        if isinstance(self.implementation, str):
            dtype, lanes = dtype_of(total.type), lanes_of(total.type)
            return out.call(self.implementation, total, *operands, dtype=dtype, lanes=lanes)
        assert callable(self.implementation)
        result = self.implementation(out, total, *operands, *[turn] * (self.turns > 1))
        require(result.type == total.type, f"intrinsic {self.name} must give {total.type}")
        return result


def _spell(node: Expr) -> str:
    if isinstance(node, Const):
        return f"the {node.dtype} constant {node.value}"
    what = node.name if isinstance(node, Apply) else type(node).__name__.lower()
    return f"a {what} giving {node.dtype}"


def _unify(described: Expr, actual: Expr, failures: list[str]) -> list[list[tuple[Load, Load]]]:
    """Every way to pair the loads of two expressions that are otherwise the same."""
    match described, actual:
        case _ if described is actual and not isinstance(actual, Load):
            return [[]]
        case Load() as own, Load() as given if own.dtype == given.dtype:
            return [[(own, given)]]
        case Apply() as a, Apply() as b if (a.name, a.dtype) == (b.name, b.dtype):
            found = []
            orders = [b.operands, b.operands[::-1]] if b.name in _COMMUTATIVE else [b.operands]
            for order in orders:
                ways: list[list[tuple[Load, Load]]] = [[]]
                for left, right in zip(a.operands, order, strict=True):
                    more = _unify(left, right, failures) if ways else []
                    ways = [way + pairs for way in ways for pairs in more]
                found += ways
            return found
    failures.insert(0, f"it has {_spell(described)} where the block has {_spell(actual)}")
    return []


# Those that the built-in schedules choose among, and those that users defined.
INTRINSICS: dict[str, Intrinsic] = {}
_OWN: dict[str, Intrinsic] = {}


def register(intrinsic: Intrinsic) -> Intrinsic:
    """Offer an instruction to the contraction schedule, and to `tensorize` by name."""
    if intrinsic.name in INTRINSICS:
        raise Error(f"there is already an intrinsic named {intrinsic.name}. Choose another name.")
    INTRINSICS[intrinsic.name] = intrinsic
    return intrinsic


def register_own(intrinsic: Intrinsic, *, is_offered: bool) -> Intrinsic:
    """A user's intrinsic, in place of their earlier one of that name."""
    name = intrinsic.name
    is_free = name in _OWN or name not in INTRINSICS
    require(is_free, f"there is already a built-in intrinsic named {name}. Choose another name.")
    require(intrinsic.elements, f"intrinsic {name} needs an operand")
    _OWN[name] = intrinsic
    INTRINSICS.pop(name, None)
    return register(replace(intrinsic, available=intrinsic.runs_on)) if is_offered else intrinsic


def lookup(name: str) -> Intrinsic:
    found = INTRINSICS.get(name) or _OWN.get(name)
    if found is None:
        raise Error(f"there is no intrinsic {name!r}. There are: {', '.join(INTRINSICS | _OWN)}.")
    return found


def built_in(target: Target) -> list[Intrinsic]:
    return [
        each for name, each in INTRINSICS.items() if name not in _OWN and each.available(target)
    ]
