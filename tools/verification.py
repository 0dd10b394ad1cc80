"""`stepwell verify`: the first layer at which compiled code and the reference differ.

A layer is the graph ops that came from one node of the user's model. The model is compiled twice.
First every layer's result is an output, and is judged from that same code's own operands, so that
errors do not add up. That keeps layers from fusing, so the model is then compiled as it is; if it
differs, it is cut shorter and shorter to find where.
"""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from .. import evaluator
from ..dialects import graph, signature
from ..dialects.graph.value import symbols_in, with_sizes
from ..dialects.plan import main_function
from ..driver import build
from ..driver.options import Options
from ..errors import Error
from ..runtime.executable import shapes_of
from ..runtime.feeds import Array, blank

# The error allowed, as a share of a tensor's largest value. Winograd's is under 1e-4 a layer.
TOLERANCES = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-9}
# How far a layer's operands may be from a tie that it rounds, or a threshold that it compares.
_NUDGE = 1e-5

Arrays = Mapping[SSAValue, Array]


@dataclass(eq=False)
class Layer:
    name: str
    ops: list[graph.GraphOp]
    sizes: Mapping[str, int]
    results: list[SSAValue] = field(default_factory=list)

    @property
    def operands(self) -> list[SSAValue]:
        own = set(self.ops)
        return [value for op in self.ops for value in op.operands if value.owner not in own]

    def evaluate(self, known: Arrays) -> dict[SSAValue, Array]:
        values = {operand: known[operand] for operand in self.operands}
        for op in self.ops:
            results = _applied(op, values, self.sizes)
            values.update(zip(op.results, results, strict=True))
        return {result: values[result] for result in self.results}


def _applied(op: graph.GraphOp, known: Arrays, sizes: Mapping[str, int]) -> list[Array]:
    """The op's results, where its symbols have these sizes."""
    attributes = with_sizes(op.attrs, sizes)
    return evaluator.apply(op.DEFINITION, [known[operand] for operand in op.operands], attributes)


@dataclass(frozen=True)
class Report:
    errors: list[tuple[str, float]]
    """Each layer's largest error, as a share of its largest value."""
    tie: str | None
    """The layer, if any, from which the whole model strays only by rounding a tie the other way."""


def verify(module: ModuleOp, inputs: Sequence[Array], options: Options) -> Report:
    """Raises `Error`, naming the first layer that differs."""
    checker = _Checker(module, inputs, options)
    return Report(list(checker.layer_by_layer()), checker.as_a_whole())


class _Checker:
    def __init__(self, module: ModuleOp, inputs: Sequence[Array], options: Options) -> None:
        self._module, self._inputs, self._options = module, inputs, options
        block = main_function(module).body.block
        self._given: dict[SSAValue, Array] = dict(zip(block.args, inputs, strict=True))
        self._constants: set[SSAValue] = set()
        sizes = signature.open_sizes(module).values(shapes_of(inputs))
        varying: list[graph.GraphOp] = []
        for op in block.ops:
            if isinstance(op, graph.ConstantOp):
                self._add_constants(op.results, [op.value.data.array])
            elif isinstance(op, graph.GraphOp) and self._is_constant(op):
                self._add_constants(op.results, _applied(op, self._given, sizes))
            elif isinstance(op, graph.GraphOp):
                varying.append(op)
            elif op is not block.last_op:
                raise Error("only a model at the graph stage can be verified")
        self._layers = list(_layers(varying, sizes))

    def _is_constant(self, op: graph.GraphOp) -> bool:
        return self._constants.issuperset(op.operands) and not symbols_in(op.attrs)

    def _add_constants(self, values: Sequence[SSAValue], arrays: Sequence[Array]) -> None:
        self._given.update(zip(values, arrays, strict=True))
        self._constants.update(values)

    def _run(self, outputs: Sequence[SSAValue]) -> dict[SSAValue, Array]:
        """Compile and run the model with these as its outputs."""
        copies: dict[SSAValue, SSAValue] = {}
        module = self._module.clone(copies)
        names = [name for name, _ in signature.named_inputs(module)]
        body = main_function(module).body
        block = body.detach_block(body.block)
        block.erase_op(list(block.ops)[-1])
        named = [(str(i), copies[value]) for i, value in enumerate(outputs)]
        signature.set_main(module, block, names, named)
        function, ports = build.build(module, self._options).at(shapes_of(self._inputs))
        function(self._inputs, results := list(map(blank, ports)))
        return dict(zip(outputs, results, strict=True))

    def layer_by_layer(self) -> Iterator[tuple[str, float]]:
        if not self._layers:
            return
        got = self._given | self._run([v for layer in self._layers for v in layer.results])
        for layer in self._layers:
            expected = layer.evaluate(got)
            self._require_close(layer, got, expected, got, "")
            yield layer.name, max((_error(got[v], expected[v]) for v in expected), default=0)

    def as_a_whole(self) -> str | None:
        expected = dict(self._given)
        for layer in self._layers:
            expected |= layer.evaluate(expected)
        outputs = signature.named_outputs(self._module)
        got = self._run([value for _, value in outputs])
        wrong = [(name, v) for name, v in outputs if _wrong(got[v], expected[v]).any()]
        if not wrong:
            return None
        cut = cache(lambda layer: self._run(layer.results))

        def differs(layer: Layer) -> bool:
            return any(_wrong(array, expected[v]).any() for v, array in cut(layer).items())

        first = self._first(differs, wrong[0][1])
        if first is None:
            name, value = wrong[0]
            how = _describe(got[value], expected[value], _wrong(got[value], expected[value]))
            raise Error(f'output "{name}" differs from the reference, though no layer does: {how}')
        self._require_close(first, cut(first), expected, expected, ", once fused with those before")
        return first.name

    def _first(self, differs: Callable[[Layer], bool], output: SSAValue) -> Layer | None:
        """A layer that differs although those that it reads do not."""
        makers = {value: layer for layer in self._layers for value in layer.results}
        suspects, found = [output], None
        while True:
            upstream = (makers[value] for value in suspects if value in makers)
            last = next(filter(differs, upstream), None)
            if last is None:
                return found
            end = self._layers.index(last)
            found = self._layers[bisect_left(self._layers, True, 0, end, key=differs)]
            suspects = found.operands

    def _require_close(
        self, layer: Layer, got: Arrays, expected: Arrays, operands: Arrays, when: str
    ) -> None:
        for value in layer.results:
            wrong = _wrong(got[value], expected[value])
            for sign in (1, -1) if wrong.any() else ():
                nudged = {
                    v: operands[v] if v in self._constants else _nudged(operands[v], sign)
                    for v in layer.operands
                }
                wrong &= _wrong(got[value], layer.evaluate(nudged)[value])
            if wrong.any():
                how = _describe(got[value], expected[value], wrong)
                raise Error(f"the first layer that differs{when} is {layer.name}: {how}")


def _layers(ops: Sequence[graph.GraphOp], sizes: Mapping[str, int]) -> Iterator[Layer]:
    numbered = itertools.groupby(enumerate(ops), lambda pair: pair[1].source.data or pair[0])
    for key, members in numbered:
        own = [op for _, op in members]
        layer = Layer(key if isinstance(key, str) else f"{own[0].name} (op {key + 1})", own, sizes)
        for result in (result for op in own for result in op.results):
            if any(use.operation not in own for use in result.uses):
                layer.results.append(result)
        if layer.results:
            yield layer


def _scale(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))


def _nudged(array: Array, sign: int) -> Array:
    return np.asarray(array + sign * _NUDGE * _scale(array)) if array.dtype.kind == "f" else array


def _wrong(got: Array, expected: Array) -> Array:
    if expected.dtype.kind != "f":
        return np.asarray(got != expected)
    allowed = TOLERANCES[expected.dtype.name] * _scale(expected) + np.finfo(expected.dtype).tiny
    return np.asarray(~np.isclose(got, expected, 0, float(allowed), equal_nan=True))


def _error(got: Array, expected: Array) -> float:
    with np.errstate(invalid="ignore"):
        difference = np.asarray(got.astype(np.float64) - expected)
    return _scale(difference) / (_scale(expected) or 1)


def _describe(got: Array, expected: Array, wrong: Array) -> str:
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{wrong.sum():,} of {wrong.size:,} values are wrong. "
        f"At {list(index)} it gives {got[index]!s}, and the reference {expected[index]!s}."
    )
