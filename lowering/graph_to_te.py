"""graph-to-te: every op becomes stages, by its formula unless a user's pattern has another way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from .. import targets
from ..dialects import graph, plan, signature
from ..dialects.element import describe
from ..dialects.graph import Definition, GraphOp
from ..dialects.graph.expansion import expand, placeholder
from ..dialects.te.reading import read_program
from ..dialects.te.stage import Program, Tensor
from ..errors import Error
from ..passes.te.te_pass import TEPass
from ..runtime.extents import strictly
from ..targets import Target
from .conversion import Pattern, Rewriter


class StageRewriter(Rewriter[Tensor]):
    """A graph's value becomes a te tensor, which holds the stage that computes it."""

    target: Target


class LowerConstant(Pattern[StageRewriter]):
    """graph.constant -> te.constant"""

    matches = (graph.ConstantOp,)

    def rewrite(self, op: graph.ConstantOp, rewriter: StageRewriter) -> Sequence[Tensor]:
        return [placeholder(op.result)]


class LowerByFormula(Pattern[StageRewriter]):
    """Any graph op -> the stages that its te body builds on the operands."""

    matches: tuple[type[Operation], ...] = (GraphOp,)

    def rewrite(self, op: GraphOp, rewriter: StageRewriter) -> Sequence[Tensor] | None:
        return expand(op, rewriter.operands(op))


def _ops(*definitions: Definition) -> tuple[type[Operation], ...]:
    return tuple(definition.op for definition in definitions)


class LowerConvolution(LowerByFormula):
    """conv(x, w) -> te.compute (n, k, i, j) { sum over (c, r, s) of x[n, c, i + r, j + s] * w[..] }

    Padding is a load with an `else` value. Winograd's forms give a stage for each transform, and a
    sparse form a sum whose bounds are loaded.
    """

    matches = _ops(
        graph.contractions.conv,
        graph.winograd.winograd_conv,
        graph.winograd_1d.winograd_conv_1d,
        graph.integer_winograd.integer_winograd_conv,
        graph.sparse.sparse_conv2d,
    )


class LowerPool(LowerByFormula):
    """max_pool(x) -> te.compute (n, c, i, j) { max over (r, s) of x[n, c, i + r, j + s] else -inf }

    An average is a sum over the same window, divided by a count.
    """

    matches = _ops(graph.pooling.max_pool, graph.pooling.avg_pool, graph.bit_planes.or_pool)


class LowerBitSerial(LowerByFormula):
    """bit_plane_conv(x, w) -> te.compute { sum over planes and words of popcount(x[..] & w[..]) }

    Relay's ops take codes, and so begin with the stages that pack those into planes.
    """

    matches = _ops(
        graph.bit_planes.bit_plane_conv,
        graph.bit_serial.bitpack,
        graph.bit_serial.bitserial_conv2d,
        graph.bit_serial.bitserial_dense,
    )


@dataclass
class LowerAsUserSays(Pattern[StageRewriter]):
    """An op -> the stages that `body` builds, where it applies. The formula stays the reference."""

    definition: Definition
    body: Callable[..., Any]
    applies: Callable[[Target], bool]

    def __post_init__(self) -> None:
        self.matches = _ops(self.definition)

    def rewrite(self, op: GraphOp, rewriter: StageRewriter) -> Sequence[Tensor] | None:
        if not self.applies(rewriter.target):
            return None
        operands, where = rewriter.operands(op), f'lowering "{self.body.__name__}" of {op.name}'
        try:
            with strictly():
                returned = self.body(*operands, **op.attrs)
            if returned is None:
                return None
            results = expand(op, operands, lambda *_, **__: returned)
        except Error as error:
            raise Error(f"{where}: {error}") from error
        given, wanted = map(_spell, (results, [*map(placeholder, op.results)]))
        if given != wanted:
            raise Error(f"{where} gives {given}, but the op's formula gives {wanted}")
        return results


def _spell(tensors: Sequence[Tensor]) -> str:
    return ", ".join(describe(tensor.shape, tensor.dtype) for tensor in tensors)


# By op and function name, the latest last.
USERS_PATTERNS: dict[tuple[str, str], LowerAsUserSays] = {}


def is_extended() -> bool:
    return bool(USERS_PATTERNS)


@dataclass(frozen=True)
class GraphToTE(TEPass):
    name = "graph-to-te"
    stages = ("graph",)
    leaves = "te"
    patterns: ClassVar = (
        LowerConstant(),
        LowerConvolution(),
        LowerPool(),
        LowerBitSerial(),
        LowerByFormula(),
    )

    def read(self, module: ModuleOp) -> Program:
        function = plan.main_function(module)
        rewriter = StageRewriter([*reversed(USERS_PATTERNS.values()), *self.patterns], function)
        rewriter.target = targets.of_module(module)

        def lowered(op: Operation, tensors: dict[SSAValue, Tensor]) -> Sequence[Tensor]:
            rewriter.values = tensors
            rewriter.convert(op)
            return [tensors[result] for result in op.results]

        with signature.noting_demands(module):
            return read_program(module, lowered)
