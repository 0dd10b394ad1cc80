"""From whatever a user hands to `compile`, to a module for any shapes of its inputs."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from .. import limits, pipeline, targets
from ..dialects import graph, plan, signature
from ..dialects.element import dtype_of, shape_of
from ..dialects.graph.branching import undecided_in
from ..dialects.graph.measuring import one_graph
from ..dialects.graph.origin import current_source
from ..dialects.te.reading import read_program
from ..errors import Error, require
from ..frontends import detect, mlir, weights
from ..frontends.opening import Opening
from ..frontends.source import Source
from ..lowering.procedure import Procedure
from ..passes.graph.inline_calls import InlineCalls
from ..passes.staged import stage_of
from ..passes.verification import require_bound, verify
from ..runtime import feeds, shapes
from ..runtime.carry import resolved
from ..runtime.demands import demand, demanded, demanding
from ..runtime.extents import Size, compare, strictly
from ..runtime.feeds import Array, Shape
from ..runtime.model import Model, TensorSpec
from ..runtime.shapes import Shapes, Type
from ..runtime.sizes import origins
from ..targets import Target


class Imported(Protocol):
    """A model with its `params` bound and its `outputs` chosen. It pickles."""

    label: str
    inputs: tuple[TensorSpec, ...]
    output_names: tuple[str, ...]
    carry: dict[str, str]
    target: Target | None
    """The target that it is already scheduled for."""
    deciding: frozenset[str]
    """The short inputs from whose values any module so far has computed an extent."""

    def module(self, sizes: Shapes, values: Mapping[str, Array]) -> ModuleOp:
        """A new module. Inputs with `values` are still its arguments, but it does not read them."""

    def open_module(
        self, shapes: Sequence[Shape], values: Mapping[str, Array], typical: Shapes
    ) -> ModuleOp:
        """As `module`, where each extent that is a name or None stays open.

        Raises `NeedsPins` for those that cannot. Schedules will be chosen for the `typical` shapes.
        """


def import_model(
    model: Any, params: Any = None, outputs: Any = None, carry: Any = None
) -> Imported:
    source = read(model)
    if not isinstance(source, Lowered):
        return Graph(source, {} if params is None else params, outputs, carry)
    plain = not params and outputs is None
    require(plain, f"{source.label}: `params` and `outputs` need a model at the graph stage")
    is_its_own = carry is None or _resolved(carry, source) == source.carry
    require(is_its_own, f"{source.label}: below the graph stage, a model keeps its own `carry`")
    return source


def _resolved(carry: Any, model: Imported) -> dict[str, str]:
    with mlir.labelled(model.label):
        return resolved(carry, [spec.name for spec in model.inputs], model.output_names)


def output_types(module: ModuleOp) -> list[Type]:
    if plan.is_planned(module):
        return [(port.shape, port.dtype) for port in plan.ports(module, plan.OutputOp)]
    return [(shape_of(v.type), dtype_of(v.type)) for _, v in signature.named_outputs(module)]


def read(
    model: Any, signature: str | None = None, target: str | Target = "host"
) -> "Source | Lowered":
    """Parse and check a model of any kind. One that is read already is returned as it is.

    Only a procedure needs the `target`, for its vectors.
    """
    if isinstance(model, Lowered | Source):
        return model
    if isinstance(model, bytearray | memoryview):
        model = bytes(model)
    if signature is not None:
        require(detect.format_of_model(model) == "tflite", "only a .tflite file has signatures")
        from ..frontends import tflite

        return tflite.read(model, signature=signature)
    is_compiled = isinstance(model, Model)
    require(not is_compiled, "this Model is compiled already. Pass what it was compiled from.")
    if isinstance(model, Procedure):
        return _from_module(model.module(targets.lookup(target)), model.name)
    if isinstance(model, ModuleOp):
        return _from_module(model, "the module")
    if isinstance(model, graph.Value | list | tuple | dict):
        from ..frontends import builder

        return builder.as_source(model)
    format_ = detect.format_of_model(model)
    if format_ == "mlir":
        path, data = None, model
        if not isinstance(model, bytes):
            with detect.opened(path := Path(model)) as file:
                data = mlir.contents(file, str(path))
        return _from_module(mlir.read(data, path, pipeline.context()), str(path or "the model"))
    source: Source = import_module(f"..frontends.{format_}", __package__).read(model)
    return source


def _from_module(module: ModuleOp, label: str) -> "Source | Lowered":
    mlir.check_format(module, label)
    with mlir.labelled(label):
        limits.check_node_count(len(plan.top_ops(plan.main_function(module))))
        verify(module)
        if any(isinstance(op, func.CallOp) for op in module.walk()):
            InlineCalls().apply(Context(), module := module.clone())
        is_graph = stage_of(module) == "graph"
        if is_graph:
            return mlir.as_source(module, label)
        require_bound(module)
        return Lowered(module, label)


class Graph:
    """A model at the graph stage, from any front end."""

    target: Target | None = None
    deciding = frozenset[str]()

    def __init__(self, source: Source, params: Mapping[str, Any], outputs: Any, carry: Any) -> None:
        self.source, self.label = source, source.label
        self.output_names = _chosen(source, outputs)
        source.check(self.output_names)
        specs = {d.name: TensorSpec.of(d.name, d.shape, d.dtype) for d in source.inputs}
        feeds.require_names("params", params, "input", specs)
        bound = {n: feeds.dense(n, value, np.dtype(specs[n].dtype)) for n, value in params.items()}
        self._params = {name: graph.const(array) for name, array in bound.items()}
        with mlir.labelled(self.label):
            narrowed = shapes.narrow(list(specs.values()), {n: a.shape for n, a in bound.items()})
        self.inputs = tuple(spec for spec in narrowed if spec.name not in params)
        self.carry: dict[str, str] = _resolved(carry, self)

    def open_module(
        self, shapes: Sequence[Shape], values: Mapping[str, Array], typical: Shapes
    ) -> ModuleOp:
        names = [spec.name for spec in self.inputs]
        return Opening(names, shapes, typical).module(lambda sizes: self._converted(sizes, values))

    def module(self, sizes: Shapes, values: Mapping[str, Array]) -> ModuleOp:
        with demanding(current_source):
            return self._converted(sizes, values)

    def _converted(self, sizes: Sequence[Sequence[Size]], values: Mapping[str, Array]) -> ModuleOp:
        with one_graph() as written:
            try:
                return self._module(sizes, values)
            except Error as error:
                if (undecided := undecided_in(error)) is not None:
                    said = origins(undecided.symbols, [*written.symbols.values()])
                    undecided.symbols = written.causes(undecided.symbols)
                    error.args = (f"{str(error).rstrip('.')}.{said}",) if said else error.args
                raise
            finally:
                self.deciding |= written.deciding

    def _module(self, sizes: Sequence[Sequence[Size]], values: Mapping[str, Array]) -> ModuleOp:
        pairs = zip(self.inputs, sizes, strict=True)
        variables = {spec.name: graph.var(spec.name, shape, spec.dtype) for spec, shape in pairs}
        constants = {name: graph.const(array) for name, array in values.items()}
        with mlir.labelled(self.label):
            for name, constant in constants.items():
                for own, given in zip(variables[name].shape, constant.shape, strict=True):
                    demand(compare(own, "==", given), f'the value of "{name}" is compiled in')
            with strictly():
                given_inputs = variables | self._params | constants
                results = self.source.convert(given_inputs, self.output_names)
            named = list(zip(self.output_names, results, strict=True))
            module = graph.to_module(list(variables.values()), named, demanded())
            signature.set_carry(module, self.carry)
            signature.set_precision(module, self.source.precision)
            check_limits(module)
        return module


def _chosen(source: Source, outputs: Any) -> tuple[str, ...]:
    if outputs is None:
        return tuple(source.output_names)
    is_list = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names = tuple(outputs) if is_list else (outputs,)
    is_text = names and all(isinstance(name, str) for name in names)
    require(is_text, f"outputs must be a list of one or more tensors' names, not {outputs!r}")
    return names


def check_limits(module: ModuleOp, index_bits: int = 64) -> None:
    """Refuse a module at the graph or te stage that is too large, before anything is folded."""
    if plan.is_planned(module):
        return
    ops: Sequence[Operation] = plan.top_ops(plan.main_function(module))
    limits.check_node_count(sum(bool(op.operands) for op in ops) - 1)
    tensors = [(f'input "{name}"', value) for name, value in signature.named_inputs(module)]
    for op in ops:
        source = op.source.data if isinstance(op, graph.GraphOp) else ""
        tensors += [(f"the result of {source or op.name}", result) for result in op.results]
    for type_, what in {value.type: what for what, value in reversed(tensors)}.items():
        limits.check_tensor(what, shape_of(type_), dtype_of(type_), index_bits)


class Lowered:
    """A module below the graph stage, kept as its text and its arrays."""

    deciding = frozenset[str]()

    def __init__(self, module: ModuleOp, label: str) -> None:
        self.label = label
        is_scheduled = targets.attribute.ATTRIBUTE in module.attributes
        self.target = targets.of_module(module) if is_scheduled else None
        self._constants = {constant.digest: constant for constant in weights.constants(module)}
        if plan.is_planned(module):
            inputs = plan.ports(module, plan.InputOp)
            self.inputs = tuple(TensorSpec.of(port.name, port.shape, port.dtype) for port in inputs)
            self.output_names = tuple(port.name for port in plan.ports(module, plan.OutputOp))
        else:
            check_limits(module)
            if signature.open_sizes(module).typical:
                # Its loads stay within their tensors only at the sizes that they demand.
                with signature.noting_demands(module := module.clone()):
                    read_program(module)
            self.inputs = tuple(
                TensorSpec.of(name, shape_of(value.type), dtype_of(value.type))
                for name, value in signature.named_inputs(module)
            )
            self.output_names = tuple(name for name, _ in signature.named_outputs(module))
        self.carry: dict[str, str] = _resolved(signature.carry(module), self)
        self._text = mlir.printed(module)

    def module(self, sizes: Shapes, values: Mapping[str, Array]) -> ModuleOp:
        module = mlir.parse(self._text, self.label, pipeline.context())
        for constant in weights.constants(module):
            if not constant.is_loaded:
                constant.load(self._constants[constant.digest].array)
        return module

    def open_module(
        self, shapes: Sequence[Shape], values: Mapping[str, Array], typical: Shapes
    ) -> ModuleOp:
        """Its symbols, and the sizes that it is scheduled for, are settled already."""
        return self.module(typical, values)
