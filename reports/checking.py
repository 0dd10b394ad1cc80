"""The first layer at which compiled code and the reference differ.

A layer is the graph ops that came from one node of the user's model. The model is compiled twice.
First every layer's result is an output, and is judged from that same code's own operands, so that
errors do not add up. That keeps layers from fusing, so the model is then compiled as it is; if it
differs, it is cut shorter and shorter to find where.

A branch or a loop is one layer. Before that is judged, each region that it ran is verified as a
model of its own, on the values of its first and its last trip.
"""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from .. import evaluator
from ..dialects import graph, signature
from ..dialects.element import shape_of
from ..dialects.flow import FlowOp
from ..dialects.graph.expansion import to_program
from ..dialects.graph.quantisation import rescale
from ..dialects.graph.value import symbols_in, with_sizes
from ..dialects.plan import main_function
from ..dialects.te.stage import Control
from ..driver import build
from ..driver.options import Options
from ..errors import Error
from ..passes.graph.use_half_floats import UseHalfFloats
from ..runtime.executable import shapes_of
from ..runtime.feeds import Array, blank
from ..targets import lookup
from .regions import Sampling, as_model

# The error allowed, as a share of a tensor's largest value. Winograd's is under 1e-4 a layer.
TOLERANCES = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-9}
# How far a layer's operands may be from a tie that it rounds, or a threshold that it compares.
_NUDGE = 1e-5
# Integers cannot be nudged, so the fixed-point multiplier that scales them is.
_MULTIPLIER_NUDGE = 1e-4

Arrays = Mapping[SSAValue, Array]


class Difference(Error):
    """The compiled code ran, and its result is not the reference's."""


@dataclass(frozen=True)
class Moment:
    """A call, just before a layer: the symbols that it has written, and its draws."""

    sizes: Mapping[str, int]
    call: Sampling


@dataclass(eq=False)
class Layer:
    """An op that has no formula is a layer by itself, with a `control`."""

    name: str
    ops: list[Operation]
    control: Control | None = None
    results: list[SSAValue] = field(default_factory=list)

    @property
    def operands(self) -> list[SSAValue]:
        own = set(self.ops)
        return [value for op in self.ops for value in op.operands if value.owner not in own]

    def evaluate(self, known: Arrays, moment: Moment) -> tuple[dict[SSAValue, Array], Moment]:
        values, sizes = {operand: known[operand] for operand in self.operands}, dict(moment.sizes)
        call = moment.call.anew()
        for op in self.ops:
            if isinstance(op, graph.GraphOp):
                results = _applied(op, values, sizes)
            else:
                assert self.control is not None
                results = call.control(self.control, [values[v] for v in op.operands], sizes)
            values.update(zip(op.results, results, strict=True))
        return {result: values[result] for result in self.results}, Moment(sizes, call)


def _applied(op: graph.GraphOp, known: Arrays, sizes: Mapping[str, int]) -> list[Array]:
    """The op's results, where its symbols have these sizes."""
    attributes = with_sizes(op.attrs, sizes)
    return evaluator.apply(op.DEFINITION, [known[operand] for operand in op.operands], attributes)


@dataclass(frozen=True)
class Report:
    errors: list[tuple[str, float]]
    """Each layer's largest error, as a share of its largest value."""
    outputs: list[tuple[str, float]]
    """The same for each output of the whole model, in which the layers' errors add up."""
    tie: str | None
    """The layer, if any, from which the whole model strays only by rounding a tie the other way."""


def verify(module: ModuleOp, inputs: Sequence[Array], options: Options) -> Report:
    """Raises `Difference`, naming the first layer that differs."""
    checker = _Checker(module, inputs, options)
    return Report(list(checker.layer_by_layer()), *checker.as_a_whole())


class _Checker:
    def __init__(self, module: ModuleOp, inputs: Sequence[Array], options: Options) -> None:
        self._module, self._inputs, self._options = module, inputs, options
        self._rounding = UseHalfFloats(options.precision).error(module, lookup(options.target))
        block = main_function(module).body.block
        self._given: dict[SSAValue, Array] = dict(zip(block.args, inputs, strict=True))
        self._constants: set[SSAValue] = set()
        self._sizes = signature.open_sizes(module)
        sizes = self._sizes.values(shapes_of(inputs))
        self._start, varying = Moment(sizes, Sampling(self._sizes)), list[Operation]()
        for op in block.ops:
            if isinstance(op, graph.ConstantOp):
                self._add_constants(op.results, [op.value.data.array])
            elif isinstance(op, graph.GraphOp) and self._is_constant(op):
                self._add_constants(op.results, _applied(op, self._given, sizes))
            elif isinstance(op, graph.GraphOp | FlowOp):
                varying.append(op)
            elif op is not block.last_op:
                raise Error("only a model at the graph stage can be verified")
        has_controls = any(isinstance(op, FlowOp) for op in varying)
        self._layers = list(_layers(varying, to_program(module).controls if has_controls else []))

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
        if not any(layer.results for layer in self._layers):
            return
        got = self._given | self._run([v for layer in self._layers for v in layer.results])
        moment = self._start
        for layer in self._layers:
            expected, after = layer.evaluate(got, moment)
            yield from self._inside(layer, after.call)
            self._require_close(layer, got, expected, got, moment, "")
            if layer.results:
                yield layer.name, max(_error(got[v], expected[v]) for v in expected)
            moment = _as_compiled(layer, got, after)

    def _inside(self, layer: Layer, call: Sampling) -> Iterator[tuple[str, float]]:
        (op, *_), worst = layer.ops, dict[str, float]()
        regions = layer.control.regions if layer.control else []
        for region, program in zip(op.regions, regions, strict=True):
            for operands, values in call.samples(program):
                module, inputs = as_model(region.block, operands, values, self._sizes)
                signature.set_precision(module, signature.precision(self._module))
                try:
                    report = verify(module, inputs, self._options)
                except Difference as error:
                    raise Difference(f"inside {layer.name}, {error}") from None
                for name, found in report.errors:
                    worst[name] = max(found, worst.get(name, 0))
        yield from worst.items()

    def as_a_whole(self) -> tuple[list[tuple[str, float]], str | None]:
        expected, moments, moment = dict(self._given), {}, self._start
        for layer in self._layers:
            moments[layer] = moment
            results, moment = layer.evaluate(expected, moment)
            expected |= results
        outputs = signature.named_outputs(self._module)
        got = self._run([value for _, value in outputs])
        wrong = [(name, v) for name, v in outputs if self._wrong(got[v], expected[v]).any()]
        errors = [(name, _error(got[value], expected[value])) for name, value in outputs]
        if not wrong:
            return errors, None
        cut = cache(lambda layer: self._run(layer.results))

        def differs(layer: Layer) -> bool:
            return any(self._wrong(array, expected[v]).any() for v, array in cut(layer).items())

        first = self._first(differs, wrong[0][1])
        if first is None:
            name, value = wrong[0]
            how = _describe(got[value], expected[value], self._wrong(got[value], expected[value]))
            fault = f'output "{name}" differs from the reference, though no layer does'
            raise Difference(f"{fault}: {how}")
        # A sort may turn on a difference in its operands that no nudge of them all makes.
        own = self._given | self._run([*first.operands, *first.results])
        is_repeated = all(np.array_equal(own[v], array) for v, array in cut(first).items())
        operands = own if is_repeated else expected
        right, _ = first.evaluate(operands, moments[first])
        when = ", once fused with those before"
        self._require_close(first, cut(first), right, operands, moments[first], when)
        return errors, first.name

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
            layers = [layer for layer in self._layers[: end + 1] if layer.results]
            found = layers[bisect_left(layers, True, 0, len(layers) - 1, key=differs)]
            suspects = found.operands

    def _wrong(self, got: Array, expected: Array) -> Array:
        if got.shape != expected.shape:
            return np.ones(got.shape if got.size else (), bool)
        if expected.dtype.kind != "f":
            return np.asarray(got != expected)
        share = max(TOLERANCES[expected.dtype.name], self._rounding)
        allowed = share * _scale(expected) + np.finfo(expected.dtype).tiny
        return np.asarray(~np.isclose(got, expected, 0, float(allowed), equal_nan=True))

    def _require_close(
        self,
        layer: Layer,
        got: Arrays,
        expected: Arrays,
        operands: Arrays,
        moment: Moment,
        when: str,
    ) -> None:
        for value in layer.results:
            wrong = self._wrong(got[value], expected[value])
            for sign in (1, -1) if wrong.any() else ():
                nudged = {
                    v: operands[v] if v in self._constants else _nudged(operands[v], sign)
                    for v in layer.operands
                }
                for op in (op for op in layer.ops if isinstance(op, rescale.op)):
                    if (multiplier := nudged.get(op.operands[1])) is not None:
                        moved = np.minimum(multiplier * (1 + sign * _MULTIPLIER_NUDGE), 2**31 - 1)
                        nudged[op.operands[1]] = np.asarray(moved).astype(multiplier.dtype)
                wrong &= self._wrong(got[value], layer.evaluate(nudged, moment)[0][value])
            if wrong.any():
                how = _describe(got[value], expected[value], wrong)
                raise Difference(f"the first layer that differs{when} is {layer.name}: {how}")


def _layers(ops: Sequence[Operation], controls: Sequence[Control]) -> Iterator[Layer]:
    def key(pair: tuple[int, Operation]) -> str | int:
        return (isinstance(pair[1], graph.GraphOp) and pair[1].source.data) or pair[0]

    remaining = iter(controls)
    for name, members in itertools.groupby(enumerate(ops), key):
        own = [op for _, op in members]
        layer = Layer(name if isinstance(name, str) else f"{own[0].name} (op {name + 1})", own)
        if isinstance(own[0], FlowOp):
            layer.name, layer.control = own[0].source.data or layer.name, next(remaining)
        for result in (result for op in own for result in op.results):
            if layer.control or any(use.operation not in own for use in result.uses):
                layer.results.append(result)
        if layer.results or layer.control:
            yield layer


def _as_compiled(layer: Layer, got: Arrays, after: Moment) -> Moment:
    """With the extents that the compiled code gave the layer's results."""
    if layer.control is None:
        return after
    own = [shape_of(result.type) for result in layer.results]
    found = layer.control.header.written(own, [got[result].shape for result in layer.results])
    return Moment({**after.sizes, **{name: int(size) for name, size in found.items()}}, after.call)


def _scale(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))


def _nudged(array: Array, sign: int) -> Array:
    return np.asarray(array + sign * _NUDGE * _scale(array)) if array.dtype.kind == "f" else array


def _error(got: Array, expected: Array) -> float:
    if got.shape != expected.shape:  # A loop has ended on the other side of a tie.
        return 0
    with np.errstate(invalid="ignore"):
        difference = np.asarray(got.astype(np.float64) - expected)
    return _scale(difference) / (_scale(expected) or 1)


def _describe(got: Array, expected: Array, wrong: Array) -> str:
    if got.shape != expected.shape:
        return f"its shape is {got.shape}, and the reference's {expected.shape}."
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{wrong.sum():,} of {wrong.size:,} values are wrong. "
        f"At {list(index)} it gives {got[index]!s}, and the reference {expected[index]!s}."
    )
