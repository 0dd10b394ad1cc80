"""A `.tflite` file as plain Python values, read by the classes that its schema generates."""

import inspect
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from ...dialects.array import Constant
from ...errors import Error, require
from ...limits import MAX_NODES, check_tensor
from ...runtime.feeds import Array
from . import weights

DAMAGED = "The file is damaged or cut short. Download or convert it again."
_VERSION = 3
# Where the vtable of an `OperatorCode` has `builtin_code`.
_BUILTIN_CODE_SLOT = 10
_MOST_NAME_BYTES = 1 << 16
# Tables may share what they point to, so a small file could claim any amount.
_MOST_BYTES_READ = 256 << 20


def names_of(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


OPS = names_of(tflite.BuiltinOperator)
# LiteRT's schema has these, and that of the `tflite` package does not.
_NEWER_TYPES = {19: "int2", 20: "uint4", 21: "float8_e4m3fn", 22: "float8_e5m2"}
TYPES = _NEWER_TYPES | {code: name.lower() for code, name in names_of(tflite.TensorType).items()}
# The options that are enums, by their names.
_ENUMS = {
    "fused_activation_function": names_of(tflite.ActivationFunctionType),
    "mode": names_of(tflite.MirrorPadMode),
    "padding": names_of(tflite.Padding),
    **dict.fromkeys(["idx_out_type", "out_type", "output_type"], TYPES),
}


@dataclass(frozen=True, eq=False)
class Grid:
    """What a tensor's codes stand for. Scales and zero points are shaped to broadcast to it."""

    scale: Array
    zero: Array

    def equals(self, other: "Grid | None") -> bool:
        pairs = ((self.scale, other.scale), (self.zero, other.zero)) if other else ()
        return bool(pairs) and all(np.array_equal(*pair) for pair in pairs)


@dataclass(frozen=True, eq=False)
class Tensor:
    """An open extent is None. One that `is_state` keeps its value from call to call in LiteRT."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str
    grid: Grid | None
    constant: Constant | None
    is_state: bool
    stored_type: str


@dataclass(frozen=True, eq=False)
class Operator:
    """It is named after its first result. A custom op's options are just bytes, in `custom`."""

    name: str
    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]
    custom: bytes | None


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True, eq=False)
class Signature:
    """A way into the model, with names of its own."""

    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class File:
    subgraphs: tuple[Subgraph, ...]
    signatures: dict[str, Signature]


def parse(data: bytes | memoryview) -> File:
    """The generated classes check nothing, so whatever they raise means damage."""
    require(bytes(data[4:8]) == b"TFL3", "it is not a TFLite file")
    try:
        return _Parser(data).file()
    except (struct.error, ValueError, TypeError, LookupError, OverflowError, AssertionError):
        raise Error(f"it does not parse. {DAMAGED}") from None


class _Parser:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        self._tables, self._bytes = 0, 0
        self._constants = weights.Constants(len(data))

    def file(self) -> File:
        model = self._model
        if model.Version() != _VERSION:
            raise Error(f"its format has version {model.Version()}, not {_VERSION}. {DAMAGED}")
        self._buffers = [*map(self._buffer, self._each(model, "Buffers"))]
        self._kinds = [*map(self._kind, self._each(model, "OperatorCodes"))]
        subgraphs = tuple(map(self._subgraph, self._each(model, "Subgraphs")))
        require(subgraphs, f"it has no graph. {DAMAGED}")
        signatures = {
            self._text(each.SignatureKey()): self._signature(each, subgraphs[each.SubgraphIndex()])
            for each in self._each(model, "SignatureDefs")
        }
        return File(subgraphs, signatures)

    def _each(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        self._tables += count
        require(self._tables <= 4 * MAX_NODES, f"it claims {self._tables:,} parts. {DAMAGED}")
        return map(getattr(table, field), range(count))

    def _spend(self, size: int) -> None:
        self._bytes += size
        require(self._bytes <= _MOST_BYTES_READ, f"its names and lists are too long. {DAMAGED}")

    def _vector(self, table: Any, field: str) -> Array:
        is_empty = table is None or not getattr(table, f"{field}Length")()
        vector: Array = np.zeros(0, int) if is_empty else getattr(table, f"{field}AsNumpy")()
        self._spend(8 * vector.size)
        return vector

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""))
        return (raw or b"")[:_MOST_NAME_BYTES].decode(errors="replace")

    def _buffer(self, buffer: Any) -> Array:
        """In a file of over 2 GiB, the bytes follow the flatbuffer."""
        if buffer.Offset() > 1:
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else [], np.uint8)

    def _kind(self, code: Any) -> str:
        # Below 127, `BuiltinCode()` gives the deprecated field, which some writers leave at 0.
        stated = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)
        number = max(stated, code.DeprecatedBuiltinCode())
        kind = OPS.get(number, f"built-in op {number}")
        return self._text(code.CustomCode()) if kind == "CUSTOM" else kind

    def _subgraph(self, graph: Any) -> Subgraph:
        tensors: dict[str, Tensor] = {}
        for number, table in enumerate(self._each(graph, "Tensors")):
            name = self._text(table.Name()) or f"tensor{number}"
            while name in tensors:
                name += f"_{number}"
            try:
                tensors[name] = self._tensor(name, table)
            except Error as error:
                raise Error(f'the tensor "{name}": {error}. {DAMAGED}') from None
        listed = tuple(tensors.values())

        def named(table: Any, field: str) -> list[Tensor | None]:
            return [None if n < 0 else listed[n] for n in self._vector(table, field).tolist()]

        operators = tuple(self._operator(op, named) for op in self._each(graph, "Operators"))
        inputs, outputs = (tuple(filter(None, named(graph, f))) for f in ("Inputs", "Outputs"))
        return Subgraph(listed, inputs, outputs, operators)

    def _tensor(self, name: str, table: Any) -> Tensor:
        shape = self._vector(table, "Shape").tolist()
        dtype = TYPES.get(table.Type(), f"type {table.Type()}")
        check_tensor("it", shape, "int8")
        constant, quantisation = None, table.Quantization()
        if quantisation is not None and quantisation.DetailsType():
            dtype = f"{dtype} with scales by blocks or of a custom kind"
        stored = self._buffers[table.Buffer()] if table.Buffer() or self._buffers else np.zeros(0)
        if dtype in weights.DTYPES and (stored.size or table.Sparsity() or 0 in shape):
            constant = self._constants.of(stored, dtype, shape, table.Sparsity())
        signature = self._vector(table, "ShapeSignature").tolist()
        extents = signature if len(signature) == len(shape) and constant is None else shape
        declared = tuple(None if extent < 0 else extent for extent in extents)
        stored_type, dtype = dtype, weights.DTYPES.get(dtype, dtype)
        is_state = bool(table.IsVariable())
        grid = self._grid(quantisation, dtype, shape)
        return Tensor(name, declared, dtype, grid, constant, is_state, stored_type)

    def _grid(self, table: Any, dtype: str, shape: list[int]) -> Grid | None:
        scales, zeros = self._vector(table, "Scale"), self._vector(table, "ZeroPoint")
        if dtype not in ("int8", "uint8", "int16", "int32", "int64") or not scales.any():
            return None
        require(np.isfinite(scales).all() and scales.min() >= 0, "a scale is negative or infinite")
        zeros = zeros if zeros.size else np.zeros(1, int)
        require(np.array_equal(zeros.astype(dtype), zeros), f"a zero point is no {dtype}")
        if scales.size == 1:
            return Grid(scales.reshape(()).astype("float32"), zeros[:1].reshape(()).astype(dtype))
        axis = table.QuantizedDimension() if len(shape) > 1 else 0
        fits = 0 <= axis < len(shape) and scales.size == shape[axis]
        require(fits and zeros.size in (1, scales.size), f"its scales do not fit its shape {shape}")
        spread = [-1] + [1] * (len(shape) - axis - 1)
        zero = zeros.reshape(spread) if np.ptp(zeros) else zeros[:1].reshape(())
        return Grid(scales.reshape(spread).astype("float32"), zero.astype(dtype))

    def _operator(self, table: Any, named: Callable[[Any, str], list[Tensor | None]]) -> Operator:
        kind, outputs = self._kinds[table.OpcodeIndex()], (*filter(None, named(table, "Outputs")),)
        options = self._options(
            tflite.BuiltinOptions, table.BuiltinOptionsType(), table.BuiltinOptions()
        ) | self._options(
            tflite.BuiltinOptions2, table.BuiltinOptions2Type(), table.BuiltinOptions2()
        )
        custom = None if kind in OPS.values() else self._vector(table, "CustomOptions").tobytes()
        name = outputs[0].name if outputs else kind.lower()
        return Operator(name, kind, (*named(table, "Inputs"),), outputs, options, custom)

    def _options(self, union: type, code: int, table: Any) -> dict[str, Any]:
        kind, fields = _options_class(union, code)
        if table is None or kind is None:
            return {}
        options, found = kind(), dict[str, Any]()
        options.Init(table.Bytes, table.Pos)
        for name, field in fields.items():
            if hasattr(kind, f"{field}AsNumpy"):
                found[name] = tuple(self._vector(options, field).tolist())
            elif isinstance(value := getattr(options, field)(), bytes):
                found[name] = self._text(value)
            else:
                found[name] = _ENUMS[name].get(value, value) if name in _ENUMS else value
        return found

    def _signature(self, table: Any, subgraph: Subgraph) -> Signature:
        def ports(field: str, order: tuple[Tensor, ...]) -> dict[str, Tensor]:
            maps = self._each(table, field)
            pairs = [(self._text(m.Name()), subgraph.tensors[m.TensorIndex()]) for m in maps]
            return dict(sorted(pairs, key=lambda pair: order.index(pair[1])))

        return Signature(
            subgraph, ports("Inputs", subgraph.inputs), ports("Outputs", subgraph.outputs)
        )


@cache
def _options_class(union: type, code: int) -> tuple[Any, dict[str, str]]:
    """The class of one kind of options, and its fields by the schema's own names."""
    kind = getattr(tflite, names_of(union).get(code, ""), None)
    methods = (name for name, member in vars(kind or object).items() if inspect.isfunction(member))
    fields = [name for name in methods if not re.search("Init$|AsNumpy$|Length$|IsNone$", name)]
    return kind, {re.sub("(?<!^)(?=[A-Z])", "_", field).lower(): field for field in fields}
