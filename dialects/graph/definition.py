"""The one door for graph ops: `@define` turns a te body into an op with a shape rule."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.irdl import irdl_op_definition

from ...errors import Error
from ..element import describe
from ..te.stage import Tensor, stages_of
from .ops import DIALECT_OPS, Attributes, GraphOp
from .value import DEFINITIONS, Node, Value, at_caller, const, current_source

Body = Callable[..., Tensor | Sequence[Tensor]]
Type = tuple[tuple[int, ...], str]
_REMEMBERED_TYPES = 4096


class Definition:
    """A graph op. Call it on values to add it to a graph; `body` is its formula on te tensors."""

    def __init__(self, name: str, body: Body) -> None:
        self.name = name
        self.set_body(body)
        class_name = "".join(part.title() for part in name.split("_")) + "Op"
        op = type(class_name, (GraphOp,), {"name": f"graph.{name}"})
        self.op: type[GraphOp] = irdl_op_definition(op)
        self.op.DEFINITION = self

    def set_body(self, body: Body) -> None:
        self.body, self.__doc__ = body, body.__doc__
        parameters = inspect.signature(body).parameters.values()
        self.defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._types: dict[str, tuple[Type, ...]] = {}

    @property
    def is_built_in(self) -> bool:
        return str(self.body.__module__).startswith("stepwell.")

    def __call__(self, *operands: Any, **attributes: Any) -> Value:
        """The op's only result. Arrays and numbers become constants."""
        with at_caller(self.name, 1):
            results = self._apply(operands, attributes)
        if len(results) != 1:
            raise Error(f"{self.name} has {len(results)} results: call `.results(...)` for them")
        return results[0]

    def results(self, *operands: Any, **attributes: Any) -> tuple[Value, ...]:
        with at_caller(self.name, 1):
            return self._apply(operands, attributes)

    def _apply(self, operands: Sequence[Any], attributes: Attributes) -> tuple[Value, ...]:
        typed = [o.dtype for o in operands if isinstance(o, Value)]
        like = next((dtype for dtype in typed if dtype != "bool"), None)
        values = tuple(_as_value(operand, like) for operand in operands)
        node = Node(self, values, self.bind(attributes), current_source())
        types = self.infer([(value.shape, value.dtype) for value in values], node.attributes)
        return tuple(Value(*type_, node=node, position=i) for i, type_ in enumerate(types))

    def bind(self, given: Mapping[str, Any]) -> Attributes:
        """All the op's attributes, in the body's order, with defaults filled in."""
        if unknown := [name for name in given if name not in self.defaults]:
            known = ", ".join(self.defaults) or "none"
            raise Error(f"{self.name} has no attribute {unknown[0]!r}. It has: {known}.")
        bound = {name: given.get(name, default) for name, default in self.defaults.items()}
        if missing := [name for name, value in bound.items() if value is inspect.Parameter.empty]:
            raise Error(f"{self.name} needs the attribute {missing[0]!r}")
        return {name: _plain(self.name, name, value) for name, value in bound.items()}

    def expand(self, operands: Sequence[Tensor], attributes: Attributes) -> tuple[Tensor, ...]:
        """Run the te body, and name its stages `op` or `op.stage`."""
        try:
            returned = self.body(*operands, **attributes)
        except (Error, TypeError, ValueError, IndexError, ArithmeticError) as error:
            types = ", ".join(describe(tensor.shape, tensor.dtype) for tensor in operands)
            cause = None if isinstance(error, Error) else error
            raise Error(f"{self.name}({types}): {error}") from cause
        results = tuple(returned) if isinstance(returned, Sequence) else (returned,)
        if not results or not all(isinstance(result, Tensor) for result in results):
            raise Error(f"the body of {self.name} must return te tensors, as te.compute makes")
        for stage in stages_of(results, operands):
            stage.name = f"{self.name}.{stage.name}" if stage.name else self.name
        return results

    def infer(self, operands: Sequence[Type], attributes: Attributes) -> tuple[Type, ...]:
        """The shape rule: the types that the body gives for operands of these types."""
        key = repr((operands, attributes))
        types = self._types.get(key)
        if types is None:
            results = self.expand([Tensor(*type_) for type_ in operands], attributes)
            if len(self._types) >= _REMEMBERED_TYPES:
                self._types.clear()
            types = self._types[key] = tuple((result.shape, result.dtype) for result in results)
        return types

    def __repr__(self) -> str:
        return f"graph.{self.name}"


def _as_value(operand: Any, like: str | None) -> Value:
    if isinstance(operand, Value):
        return operand
    return const(operand, like if type(operand) in (int, float) else None)


def _plain(op: str, name: str, value: Any) -> Any:
    """An attribute as the text can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(_plain(op, name, item) for item in value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise Error(f"{op}: {name} must be a number, a string or a list, not {type(value).__name__}")


def define(body: Body, name: str | None = None) -> Definition:
    """Register a graph op, named after its body.

    The body's positional parameters are the operands, as te tensors. Its keyword-only parameters
    are the attributes. It raises `Error` for operands that do not fit.

    A user's op may be defined again. It stays the same object, and takes the new body.
    """
    name = name or body.__name__.rstrip("_")
    if not (name.isidentifier() and name.isascii()):
        raise Error(f"{name!r} cannot name a graph op. Use ASCII letters, digits and underscores.")
    old = DEFINITIONS.get(name)
    if name == "constant" or (old is not None and old.is_built_in):
        raise Error(f"there is already a built-in graph op named {name}. Choose another name.")
    if old is not None:
        old.set_body(body)
        return old
    definition = DEFINITIONS[name] = Definition(name, body)
    DIALECT_OPS.append(definition.op)
    return definition
