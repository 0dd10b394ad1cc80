"""Models from files as builder expressions, to put other ops before or after them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..dialects import graph
from ..dialects.element import describe
from ..dialects.graph import Value
from ..dialects.graph.branching import undecided_in
from ..dialects.graph.value import with_demands
from ..errors import Error, require
from ..locks import LOCK
from ..runtime.demands import Demand
from ..runtime.extents import Condition, compare, may
from ..runtime.shapes import names_that_bind
from .builder.calls import Operand, expression
from .builder.variables import open_shape
from .source import Declared, NeedsValues, Source

Shapes = Mapping[str, Sequence[int | str | None]] | None
Inputs = Mapping[str, Operand] | None


def from_onnx(
    model: Any,
    *,
    shapes: Shapes = None,
    inputs: Inputs = None,
    outputs: Sequence[str] | None = None,
) -> Any:
    """The model's output as an expression, or a tuple where there are several.

    `inputs` maps an input's name to the expression or array that feeds it. Any other input becomes
    a `var` of its own name. What the file leaves open stays so, unless `shapes` closes it.
    """
    with LOCK:
        from . import onnx

        return _expressions(onnx.read(model), shapes, inputs, outputs)


def from_tensorflow(
    model: Any,
    *,
    shapes: Shapes = None,
    inputs: Inputs = None,
    outputs: Sequence[str] | None = None,
) -> Any:
    """As `from_onnx`, for a frozen GraphDef."""
    with LOCK:
        from . import tensorflow

        return _expressions(tensorflow.read(model), shapes, inputs, outputs)


def from_tflite(
    model: Any,
    *,
    shapes: Shapes = None,
    inputs: Inputs = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
) -> Any:
    """As `from_onnx`, for a `.tflite` file. `signature` is as `compile` takes it."""
    with LOCK:
        from . import tflite

        return _expressions(tflite.read(model, signature=signature), shapes, inputs, outputs)


def from_pytorch(
    model: Any,
    *,
    shapes: Shapes = None,
    inputs: Inputs = None,
    outputs: Sequence[str] | None = None,
) -> Any:
    """As `from_onnx`, for an `ExportedProgram` or a `.pt2` file."""
    with LOCK:
        from . import pytorch

        return _expressions(pytorch.read(model), shapes, inputs, outputs)


def _expressions(
    source: Source, shapes: Shapes, inputs: Inputs, outputs: Sequence[str] | None
) -> Value | tuple[Value, ...]:
    _, values = as_graph(source, shapes, inputs, outputs)
    return values[0] if len(values) == 1 else tuple(values)


def as_graph(
    source: Source, shapes: Shapes, inputs: Inputs, outputs: Sequence[str] | None
) -> tuple[list[Value], list[Value]]:
    """What feeds each of the model's inputs, and its outputs."""
    shapes, inputs = shapes or {}, inputs or {}
    names = [declared.name for declared in source.inputs]
    for name in [*shapes, *inputs]:
        require(name in names, f'{source.label} has no input "{name}". It has: {", ".join(names)}.')
    wanted = [outputs] if isinstance(outputs, str) else list(outputs or source.output_names)
    source.check(wanted)
    feeds = {
        declared.name: _feed(source.label, declared, shapes.get(declared.name), inputs)
        for declared in source.inputs
    }
    try:
        values = with_demands(lambda: source.convert(feeds, wanted))
    except NeedsValues as error:
        listed = ", ".join(f'"{name}"' for name in error.names)
        advice = "Give them as arrays in `inputs`."
        raise Error(f"{source.label}: the values of {listed} decide a shape. {advice}") from None
    except Error as error:
        if undecided_in(error) is None:
            raise
        raise Error(f"{error}. Give that extent as a number in `shapes`.") from None
    return [*feeds.values()], values


def _feed(
    label: str,
    declared: Declared,
    shape: Sequence[int | str | None] | None,
    inputs: Mapping[str, Operand],
) -> Value:
    name, expected = declared.name, declared.shape
    shown = ["?" if extent is None else extent for extent in expected or ()]
    dtype = declared.dtype
    type_ = f"{dtype} of any shape" if expected is None else describe(shown, dtype)
    if name in inputs:
        value = expression(inputs[name], dtype)
    elif shape is not None:
        value = graph.var(name, open_shape(name, shape), dtype)
    elif expected is not None:
        binding = names_that_bind([expected])
        clear = [e if isinstance(e, int) or e in binding else None for e in expected]
        value = graph.var(name, open_shape(name, clear), dtype)
    else:
        raise Error(f'{label}: input "{name}" is {type_}. Give its whole shape in `shapes`.')
    fits = expected is None or (
        len(expected) == value.rank
        and all(
            may(compare(a, "==", b))
            for a, b in zip(expected, value.shape, strict=True)
            if isinstance(a, int)
        )
    )
    given = describe(value.shape, value.dtype)
    require(fits and value.dtype == dtype, f'{label}: input "{name}" is {type_}, not {given}')
    for wanted, own in zip(expected or (), value.shape, strict=False):
        if isinstance(wanted, int) and isinstance(
            condition := compare(own, "==", wanted), Condition
        ):
            value.demands.append(Demand(condition, f'input "{name}" is {type_}', label))
    return value
