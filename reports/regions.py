"""A branch or a loop's body as a model of its own, with values that a call has given it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ..dialects import graph, signature
from ..dialects.element import dtype_of, shape_of
from ..dialects.graph.measuring import one_graph
from ..dialects.te.stage import Program
from ..evaluator.modules import Call, Values
from ..frontends.builder.steps import Replay
from ..frontends.mlir import body_of
from ..runtime.demands import demanding
from ..runtime.extents import Size, strictly, substitute, symbol
from ..runtime.feeds import Array
from ..runtime.sizes import OpenSizes, Symbol

Sample = tuple[Sequence[Array], Mapping[str, int]]


class Sampling(Call):
    """It keeps the operands and the sizes of each region's first and last run."""

    def __init__(self, sizes: OpenSizes) -> None:
        super().__init__(sizes)
        self._samples: dict[int, list[Sample]] = {}

    def anew(self) -> Self:
        """It has made the same draws, and has no samples."""
        twin = copy.copy(self)
        twin._samples = {}
        return twin

    def samples(self, region: Program) -> list[Sample]:
        return self._samples.get(id(region), [])

    def region(self, region: Program, operands: Sequence[Array], values: Values) -> list[Array]:
        self._samples.setdefault(id(region), [])[1:] = [(operands, dict(values))]
        return super().region(region, operands, values)


def as_model(
    block: Block, operands: Sequence[Array], values: Mapping[str, int], sizes: OpenSizes
) -> tuple[ModuleOp, list[Array]]:
    """A module and its inputs. Each symbol from outside stays open, as an empty input's extent."""
    renamed: dict[str, Size] = {name: symbol(f"size{n}") for n, name in enumerate(values)}
    types = [([substitute(e, renamed) for e in shape_of(t)], dtype_of(t)) for t in block.arg_types]
    types += [([extent, 0], "bool") for extent in renamed.values()]
    inputs = [graph.var(f"input{number}", *type_) for number, type_ in enumerate(types)]
    body = body_of(block)
    with one_graph(), demanding() as demands, strictly():
        made = Replay(renamed, sizes.typical).values(body.steps, dict(enumerate(inputs)), ())
        outputs = [(f"output{n}", made[i][k]) for n, (i, k) in enumerate(body.results)]
        module = graph.to_module(inputs, outputs, demands)
    symbols = tuple(
        Symbol(f"size{number}", len(operands) + number, 0, sizes.typical[name])
        for number, name in enumerate(values)
    )
    own = replace(signature.open_sizes(module), symbols=symbols, demands=(*demands,))
    signature.set_open_sizes(module, own)
    empty = [np.empty((size, 0), bool) for size in values.values()]
    return module, [*(np.array(operand, order="C") for operand in operands), *empty]
