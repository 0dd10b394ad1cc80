"""The table of converters, and what one sees of its operator."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from ...dialects.element import FLOATS, itemsize
from ...dialects.graph import Value, wrap
from ...dialects.graph import elementwise as ops
from ...dialects.graph.quantisation import code_range, dequantise, requantise
from ...errors import Error, require
from ..common.table import Converter, Table
from ..common.walk import Walk
from ..tensorflow import conversion  # noqa: F401  (It fills TensorFlow's table.)
from ..tensorflow import converter as tensorflow
from .structure import DAMAGED, Grid, Operator, Tensor

# The fused activations that only clamp.
_BOUNDS = {
    "NONE": (None, None),
    "RELU": (0.0, None),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def grid_of(tensor: Tensor | None) -> Grid | None:
    """If it holds codes. Wider integers are plain numbers, whatever scale they have."""
    is_short = tensor is not None and tensor.grid is not None and itemsize(tensor.dtype) <= 2
    return tensor.grid if tensor and is_short else None


@dataclass(frozen=True)
class Op:
    """An operator that is being converted."""

    operator: Operator
    walk: Walk

    def __getitem__(self, option: str) -> Any:
        require(option in self.operator.options, f'its option "{option}" is missing')
        return self.operator.options[option]

    def get(self, option: str, default: Any = None) -> Any:
        return self.operator.options.get(option, default)

    @property
    def result(self) -> Tensor:
        return self.operator.outputs[0]

    @property
    def activation(self) -> str:
        return str(self.get("fused_activation_function", "NONE"))

    def grid(self, position: int) -> Grid | None:
        """That of an input."""
        return grid_of(self.operator.inputs[position])

    def scale(self, position: int | None = None) -> np.float32:
        """The one scale of an input, or of the result."""
        grid = grid_of(self.result) if position is None else self.grid(position)
        which = "its result" if position is None else f"its input {position}"
        if grid is None or grid.scale.ndim:
            raise Error(f"{which} must be quantised, with one scale")
        return np.float32(grid.scale)

    def is_on_codes(self, *positions: int) -> bool:
        """Whether the result and these inputs are quantised."""
        return all([grid_of(self.result), *map(self.grid, positions)])

    def real(self, position: int, value: Value) -> Value:
        """What an input stands for."""
        grid = self.grid(position)
        return value if grid is None else real(value, grid)

    def stored(self, number: int, value: Value) -> Value:
        """Real numbers as a result holds them."""
        grid = grid_of(self.operator.outputs[number])
        if grid is None or value.dtype not in FLOATS:
            return value
        return requantise(value * wrap(np.asarray(1 / grid.scale)), wrap(grid.zero))

    def codes(self, steps: Value, activation: str | None = None) -> Value:
        """The result from its whole steps, clamped by the activation."""
        assert self.result.grid is not None
        low, high = self.code_bounds(activation or self.activation)
        zero = wrap(self.result.grid.zero)
        return requantise(steps.astype("float32"), zero, low=low, high=high)

    def code_bounds(self, activation: str) -> tuple[int, int]:
        grid = self.result.grid
        require(activation in _BOUNDS and grid, f"codes cannot take the activation {activation}")
        least, greatest = code_range(self.result.dtype, None, None)

        def code(bound: float | None, otherwise: int) -> int:
            if bound is None or grid is None:
                return otherwise
            scale = self.scale()
            with np.errstate(over="ignore"):
                steps = np.copysign(np.floor(float(abs(np.float32(bound) / scale)) + 0.5), bound)
            return int(min(max(steps + int(grid.zero), least), greatest))

        low, high = _BOUNDS[activation]
        return code(low, least), code(high, greatest)

    def as_tensorflow(self, name: str, operands: Sequence[Value], **given: Any) -> Sequence[Value]:
        """The results of TensorFlow's op of this name, with these attributes."""
        return tensorflow.converted(name, tensorflow.Attributes(given, self.walk), operands)


def flexbuffer(op: Op, *, decodes: bool = True) -> Any:
    """A custom op's options, as Python values unless it `decodes` nothing."""
    try:
        root = flexbuffers.GetRoot(op.operator.custom or b"")
        return root.AsMap.Value if decodes else root
    except (struct.error, AssertionError, RecursionError, TypeError, ValueError, LookupError):
        raise Error(f"its options do not parse. {DAMAGED}") from None


def real(codes: Value, grid: Grid) -> Value:
    return dequantise(codes, wrap(grid.scale), wrap(grid.zero))


def as_signed(codes: Value, grid: Grid) -> tuple[Value, Grid]:
    """A weight of a layer on floats. LiteRT reads one typed uint8 as int8, with no zero point."""
    if codes.dtype != "uint8":
        return codes, grid
    return codes.astype("int8"), Grid(grid.scale, np.zeros((), "int8"))


def activated(x: Value, activation: str) -> Value:
    if activation == "TANH":
        return ops.tanh(x)
    require(activation in _BOUNDS, f"the activation {activation} is not supported")
    low, high = _BOUNDS[activation]
    number = float if x.dtype in FLOATS else int
    x = x if low is None else ops.maximum(x, number(low)) if low else ops.relu(x)
    return x if high is None else ops.minimum(x, number(high))


# Each takes the op and its inputs, of which an optional one may be None, to a result or several.
CONVERTERS = Table()
converts = CONVERTERS.converts


def on_reals(converter: Converter) -> Converter:
    """An op whose quantised form is its float form, rounded. Any fused activation follows it."""

    def convert(op: Op, *operands: Value | None) -> list[Value]:
        given = (None if x is None else op.real(n, x) for n, x in enumerate(operands))
        made = converter(op, *given)
        results = [made] if isinstance(made, Value) else made
        return [op.stored(n, activated(y, op.activation)) for n, y in enumerate(results)]

    return convert


def like(name: str, *options: str, **renamed: str) -> Converter:
    """TensorFlow's op of this name. Its attributes are these options, some under other names."""

    def convert(op: Op, *operands: Value) -> Sequence[Value]:
        pairs = [*zip(options, options, strict=True), *renamed.items()]
        given = {theirs: op[ours] for theirs, ours in pairs if ours in op.operator.options}
        return op.as_tensorflow(name, operands, **given)

    return convert
