"""An ONNX model as a `Source`: read once, and converted for each set of shapes."""

import difflib
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ...dialects.graph import Value, source
from ...errors import Error, require
from ...runtime import paging
from ...runtime.extents import is_open
from ...runtime.model import TensorSpec
from ..common.known import DependsOnData
from ..contents import Contents
from ..model_files import ModelFiles
from ..source import Declared, NeedsValues, Source, named
from . import listing, structure, weights
from .conversion import BadBranch, Conversion, Scope
from .half_floats import rounded_to_bfloat16
from .operands import settled
from .refusal import Faults, Inspection, refusal
from .structure import Functions, Graph, text
from .weights import BFLOAT16

_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True, eq=False, repr=False)
class OnnxModel:
    label: str
    inputs: tuple[Declared, ...]
    output_names: tuple[str, ...]
    graph: Graph
    opsets: Mapping[str, int]
    functions: Functions
    unusable: Mapping[str, str]  # The inputs whose types we lack, and those types.
    in_float32: Mapping[
        str, str
    ]  # The inputs and outputs that float32 stands for, and their types.
    declared_outputs: tuple[Declared, ...]
    _layer_types: set[str] = field(default_factory=set)

    @property
    def precision(self) -> str:
        """A model whose layers differ counts as float32."""
        types = self._layer_types
        return min(types).lower() if types in ({"FLOAT16"}, {BFLOAT16}) else "float32"

    def contents(self) -> Contents:
        with named(self.label):
            nodes = tuple(listing.nodes(self.graph, self.functions, self.opsets, self.unusable))
        stored = tuple(listing.weights(self.graph, self.functions))
        outputs = tuple(TensorSpec.of(d.name, d.shape, d.dtype) for d in self.declared_outputs)
        return Contents("ONNX", nodes, stored, outputs)

    def check(self, outputs: Sequence[str]) -> None:
        with named(self.label):
            self._check_names(outputs)
            ops, data = self.graph.needed(outputs), set(self.graph.inputs)
            inspection = Inspection(self.functions)
            if faults := inspection.faults(self.graph, ops, self.opsets, data, self.unusable):
                raise refusal(self.graph, outputs, faults)

    def _check_names(self, outputs: Sequence[str]) -> None:
        names = {name for op in self.graph.ops for name in op.outputs if name}
        names.update(self.graph.inputs, self.graph.weights)
        for name in outputs:
            if name not in names:
                near = difflib.get_close_matches(str(name), names, 1)
                hint = f' Was "{near[0]}" meant?' if near else ""
                raise Error(f'it has no tensor named "{name}".{hint}')
            if name in self.unusable:
                raise Error(f'the output "{name}" is {self.unusable[name]}, which is not supported')
        for op in self.graph.needed(outputs):
            for name in op.reads:
                if name not in names:
                    raise Error(
                        f'node "{op.name}" ({op.kind}) reads "{name}", which nothing defines. '
                        "Export the model again."
                    )

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        self._layer_types.clear()
        has_open_input = any(is_open(*feed.shape) for feed in feeds.values())
        conversion = Conversion(self.functions, Inspection(self.functions).branch, has_open_input)
        scope = Scope(conversion, ChainMap({**self.graph.weights, **feeds}), self.opsets)
        conversion.narrow |= {feeds[n]: type_ for n, type_ in self.in_float32.items() if n in feeds}
        with named(self.label):
            self._convert_all(scope, outputs)
            self._layer_types.update(conversion.layer_types)
            results = []
            for name in outputs:
                with source(f'the output "{name}"'):
                    value = settled(scope[name])
                    if not isinstance(value, Value):
                        advice = "Ask for tensors in `outputs`."
                        raise Error(f'the output "{name}" is a sequence. {advice}')
                    is_declared = self.in_float32.get(name) == BFLOAT16 and value.dtype == "float32"
                    if is_declared or conversion.narrow.get(value) == BFLOAT16:
                        value = rounded_to_bfloat16(value)
                if (narrow := conversion.narrow.get(value, "")) in weights.NARROW:
                    raise Error(f'the output "{name}" is {narrow.lower()}, which no array can hold')
                results.append(conversion.half_floats.widened(value))
            return results

    def _convert_all(self, scope: Scope, outputs: Sequence[str]) -> None:
        """Go on past a node whose shape is unknown, so as to report all such nodes at once."""
        faults: Faults = {}
        deciding: dict[str, None] = {}
        skipped: set[str] = set()
        for op in self.graph.needed(outputs):
            if skipped.isdisjoint(op.reads):
                try:
                    scope.convert(op)
                    continue
                except NeedsValues as error:
                    deciding |= dict.fromkeys(error.names)
                except DependsOnData as error:
                    faults[op] = [(op, str(error))]
                except BadBranch as error:
                    faults[op] = error.faults
            skipped.update(op.outputs)
        if deciding:
            raise NeedsValues(list(deciding))
        if faults:
            raise refusal(self.graph, outputs, faults)


def read(model: Any, label: str | None = None, files: ModelFiles | None = None) -> Source:
    """Read a path, bytes, an `onnx.ModelProto` or PyTorch's `ONNXProgram`. It is not modified.

    Bytes that come from a file may be given with the `files` that go with it.
    """
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    label = label or (str(path) if path else "the ONNX model")
    with named(label):
        proto = _proto(model, path)
        if path is not None:
            files = ModelFiles(path)
            weights.note_side_files(proto, path)
        graph = structure.parse_graph(proto.graph, files)
        require(graph.outputs, "it has no outputs. Export the model again.")
        require(len(set(graph.inputs)) == len(graph.inputs), "two of its inputs have one name")
        functions = {}
        for function in proto.functions:
            key = structure.domain_name(function.domain), text(function.name), function.overload
            functions[key] = structure.parse_function(function, files)
    types = {text(info.name): info.type for info in proto.graph.input}
    unusable = {name: what for name in graph.inputs if (what := _unusable(types[name]))}
    inputs = tuple(_declared(name, types[name]) for name in graph.inputs if name not in unusable)
    opsets = structure.opsets_of(proto.opset_import)
    outputs = tuple(dict.fromkeys(graph.outputs))
    ports = *proto.graph.input, *proto.graph.output
    elements = {text(info.name): _element(info.type) for info in ports}
    in_float32 = {name: type_ for name, type_ in elements.items() if type_ in weights.IN_FLOAT32}
    results = (info for info in proto.graph.output if not _unusable(info.type))
    stated = tuple(_declared(text(info.name), info.type) for info in results)
    return OnnxModel(label, inputs, outputs, graph, opsets, functions, unusable, in_float32, stated)


def _proto(model: Any, path: Path | None) -> onnx.ModelProto:
    if path is not None:
        try:
            model = path.read_bytes()
        except OSError as error:
            raise Error(f"cannot read it: {error.strerror}") from None
    if isinstance(model, bytes | bytearray | memoryview):
        content = bytes(model) if isinstance(model, bytearray) else model
        if bytes(content[: len(_LFS_POINTER)]) == _LFS_POINTER:
            raise Error("it is a Git LFS pointer, not the model. Fetch that with `git lfs pull`.")
        try:
            model = onnx.ModelProto.FromString(content)
        except (DecodeError, UnicodeDecodeError):
            model = onnx.ModelProto()
        paging.release()
    elif hasattr(model, "model_proto"):
        model = model.model_proto
    if not isinstance(model, onnx.ModelProto):
        raise Error(f"a {type(model).__name__} is not a path, bytes, ModelProto or ONNXProgram")
    # The opsets follow the graph in a file, so one that was cut between them still parses.
    whole = model.HasField("graph") and model.opset_import
    require(whole, "it is not ONNX, or is damaged or cut short. Download or export it again.")
    return model


def _element(type_: onnx.TypeProto) -> str:
    return weights.type_name(type_.tensor_type.elem_type)


def _unusable(type_: onnx.TypeProto) -> str | None:
    if not type_.HasField("tensor_type"):
        return (type_.WhichOneof("value") or "undefined").removesuffix("_type")
    name = _element(type_)
    return None if name in weights.DTYPES or name in weights.IN_FLOAT32 else name.lower()


def _declared(name: str, type_: onnx.TypeProto) -> Declared:
    tensor = type_.tensor_type
    shape = tuple(map(_extent, tensor.shape.dim)) if tensor.HasField("shape") else None
    is_float32 = _element(type_) in weights.IN_FLOAT32
    dtype = "float32" if is_float32 else weights.dtype_of(tensor.elem_type)
    return Declared(name, shape, dtype)


def _extent(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    """Exporters write an unnamed open extent as nothing, as -1, or as "?"."""
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return None if dimension.dim_param in ("", "?", "-1", "None") else text(dimension.dim_param)
