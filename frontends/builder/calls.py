"""What every builder function shares: the user's line, and the reading of its arguments."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np

from ...dialects import graph
from ...dialects.graph import Value
from ...dialects.graph.origin import at_caller
from ...dialects.graph.value import from_sizes, with_demands
from ...errors import Error, require
from ...runtime.extents import Extent, Size, as_size

# An expression, an array or a number. Any other parameter of an op is one of its attributes.
Operand = Annotated[Any, "operand"]
Numbers = Size | Sequence[Size]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def op(
    function: Callable[_Arguments, _Result], name: str | None = None
) -> Callable[_Arguments, _Result]:
    """Make a builder function: its ops and its errors name the line of the user's that calls it."""
    label = name or function.__name__

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        with at_caller(label, 1):
            try:
                return with_demands(lambda: function(*arguments, **named))
            except (TypeError, ValueError, IndexError, ArithmeticError) as error:
                raise Error(f"the arguments do not fit: {error}") from error

    call.__name__ = call.__qualname__ = label
    return call


def ops_of(*modules: ModuleType) -> dict[str, Any]:
    """The functions that `op` made in these modules, by name. They are the builder's public API."""
    return {
        name: member
        for module in modules
        for name, member in vars(module).items()
        if hasattr(member, "__wrapped__") and member.__module__ == module.__name__
    }


class Results(tuple[Value, ...]):
    """The several results of one op."""

    def astuple(self) -> "Results":
        """Relay's way to ask for all of them."""
        return self


class ShapeUnknown(Error):
    """An input that has no shape yet is used where nothing gives it one."""


@dataclass(eq=False)
class OpenVar:
    """An input declared with no shape. The first layer to take it as a parameter gives it one."""

    name: str
    dtype: str | None
    value: Value | None = None

    def settle(self, shape: Sequence[Size], dtype: str | None) -> Value:
        self.value = graph.var(self.name, shape, self.dtype or dtype or "float32")
        return self.value

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise ShapeUnknown(f'"{self.name}" needs a shape to be used here. Give it to `var`.')


def expression(
    operand: Operand, dtype: str | None = None, shape: Sequence[Size] | None = None
) -> Value:
    """An operand as a value. Python numbers take `dtype`; an input with no shape takes both."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Extent):
        return from_sizes(operand, dtype or "int64")
    if isinstance(operand, OpenVar):
        if operand.value is not None:
            return operand.value
        if shape is None:
            raise ShapeUnknown(
                f'the shape of "{operand.name}" is unknown. Give it to `var`, or for a weight '
                "give the layer its `channels` and `kernel_size`, or its `units`."
            )
        return operand.settle(shape, dtype)
    if isinstance(operand, list | tuple) and any(isinstance(item, Value) for item in operand):
        raise Error(f"one expression is needed, not {len(operand)}. Pick one, as in `results[0]`.")
    if operand is None or isinstance(operand, str):
        raise Error(f"an expression, an array or a number is needed, not {operand!r}")
    return graph.const(operand, dtype if type(operand) in (int, float) else None)


def expressions(*operands: Operand) -> list[Value]:
    """Operands that share a type: Python numbers take it from the others."""
    typed = [
        None if type(operand) in (int, float, Extent) else expression(operand)
        for operand in operands
    ]
    known = [value.dtype for value in typed if value is not None]
    of_numbers = "float32" if float in map(type, operands) else None
    dtype = known[0] if known else of_numbers
    return [
        expression(operand, dtype) if value is None else value
        for operand, value in zip(operands, typed, strict=True)
    ]


def known(argument: Any, name: str) -> Any:
    """An argument that must be known now, as plain numbers. It may be a constant expression."""
    if isinstance(argument, Value):
        if argument.constant is None:
            raise Error(f"{name} must be a constant, not the result of a computation")
        argument = argument.constant.array
    return argument.tolist() if isinstance(argument, np.ndarray | np.generic) else argument


def sizes_of(given: Any, name: str, count: int | None = None) -> tuple[Size, ...]:
    """A size or several as a tuple. With `count`, a single one serves for each."""
    given = known(given, name)
    try:
        sizes = tuple(map(as_size, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise Error(f"{name} must be whole numbers, not {given!r}") from None
    if count is None:
        return sizes
    require(len(sizes) in (1, count), f"{name} must be 1 or {count} numbers, not {sizes}")
    return sizes * count if len(sizes) == 1 else sizes


def size_of(given: Any, name: str) -> Size:
    sizes = sizes_of(given, name)
    require(len(sizes) == 1, f"{name} must be one whole number, not {sizes}")
    return sizes[0]


def whole_numbers(given: Any, name: str, count: int | None = None) -> tuple[int, ...]:
    """As `sizes_of`, where none may be open."""
    return tuple(map(int, sizes_of(given, name, count)))


def whole_number(given: Any, name: str) -> int:
    return int(size_of(given, name))


def one_axis(given: Any, rank: int) -> int:
    return graph.reductions.normal_axis(whole_number(given, "axis"), rank)


def several_axes(given: Any, rank: int) -> list[int]:
    return graph.reductions.normal_axes(whole_numbers(given, "axis"), rank)
