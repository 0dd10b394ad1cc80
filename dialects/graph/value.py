"""Graphs under construction. Importers, the builder and rewrites all make ops as `Value`s."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...errors import Error, require
from .. import literal, signature
from ..array import Constant
from ..element import describe, dtype_name, dtype_of, shape_of, tensor_type
from .ops import Attributes, ConstantOp

if TYPE_CHECKING:
    from .definition import Definition

DEFINITIONS: dict[str, "Definition"] = {}
_source: ContextVar[str] = ContextVar("source", default="")


@contextmanager
def source(name: str) -> Iterator[None]:
    """Ops made inside come from this node of the user's model. Errors and profiles name it."""
    token = _source.set(name)
    try:
        yield
    finally:
        _source.reset(token)


def current_source() -> str:
    return _source.get()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    definition: "Definition"
    operands: tuple["Value", ...]
    attributes: Attributes
    source: str


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph: an input with a `name`, a `constant`, a result of a `node`, or `ssa`."""

    shape: tuple[int, ...]
    dtype: str
    name: str | None = None
    constant: Constant | None = None
    node: Node | None = None
    position: int = 0
    ssa: SSAValue | None = None

    __array_ufunc__ = None

    @staticmethod
    def of(ssa: SSAValue) -> "Value":
        """A value that is already in the IR, for a rewrite to build on."""
        constant = ssa.owner.value.data if isinstance(ssa.owner, ConstantOp) else None
        return Value(shape_of(ssa.type), dtype_of(ssa.type), constant=constant, ssa=ssa)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def astype(self, dtype: Any) -> "Value":
        name = dtype_name(dtype)
        return self if name == self.dtype else DEFINITIONS["cast"](self, dtype=name)

    def __add__(self, other: Any) -> "Value":
        return DEFINITIONS["add"](self, other)

    def __radd__(self, other: Any) -> "Value":
        return DEFINITIONS["add"](other, self)

    def __sub__(self, other: Any) -> "Value":
        return DEFINITIONS["subtract"](self, other)

    def __rsub__(self, other: Any) -> "Value":
        return DEFINITIONS["subtract"](other, self)

    def __mul__(self, other: Any) -> "Value":
        return DEFINITIONS["multiply"](self, other)

    def __rmul__(self, other: Any) -> "Value":
        return DEFINITIONS["multiply"](other, self)

    def __truediv__(self, other: Any) -> "Value":
        return DEFINITIONS["divide"](self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return DEFINITIONS["divide"](other, self)

    def __neg__(self) -> "Value":
        return DEFINITIONS["negative"](self)

    def __repr__(self) -> str:
        return f"<{describe(self.shape, self.dtype)}>"


def var(name: str, shape: Sequence[int], dtype: Any = "float32") -> Value:
    """An input of the model."""
    whole = all(isinstance(extent, int | np.integer) and extent >= 0 for extent in shape)
    require(whole, f'input "{name}": {tuple(shape)} is not a shape. Give whole numbers from 0 up.')
    return Value(tuple(map(int, shape)), dtype_name(dtype), name=name)


def const(value: Any, dtype: Any = None) -> Value:
    """A constant, copied. Python floats become float32; arrays keep their type."""
    if dtype is not None and type(value) in (bool, int, float):
        value = literal.coerce(value, dtype_name(dtype))
    array = np.array(value, dtype if dtype is None else dtype_name(dtype), order="C")
    if dtype is None and array.dtype == np.float64 and not hasattr(value, "dtype"):
        array = array.astype(np.float32)
    return wrap(array)


def wrap(array: np.ndarray[Any, Any]) -> Value:
    """A constant, not copied: nothing else may change the array."""
    constant = Constant(array)
    return Value(constant.shape, constant.dtype, constant=constant)


def post_order(outputs: Iterable[Value]) -> list[Value]:
    """Every value that the outputs depend on, each after its operands."""
    done: dict[Value, None] = {}
    pending = [(value, False) for value in reversed(list(outputs))]
    while pending:
        value, expanded = pending.pop()
        if expanded or value.node is None:
            done[value] = None
        elif value not in done:
            pending.append((value, True))
            pending += [(operand, False) for operand in reversed(value.node.operands)]
    return list(done)


def materialise(
    outputs: Sequence[Value], inputs: dict[Value, SSAValue]
) -> tuple[list[Operation], list[SSAValue]]:
    """The ops that compute these values, in order, and the values as SSA."""
    known = dict(inputs)
    made: dict[Node | Value, Operation] = {}
    for value in post_order(outputs):
        node = value.node
        if value.ssa is not None:
            known[value] = value.ssa
        elif node is not None:
            if node not in made:
                operands = [(operand.shape, operand.dtype) for operand in node.operands]
                types = [tensor_type(*t) for t in node.definition.infer(operands, node.attributes)]
                given = [known[operand] for operand in node.operands]
                made[node] = node.definition.op.of(given, node.attributes, types, node.source)
            known[value] = made[node].results[value.position]
        elif value.constant is not None:
            made[value] = ConstantOp.of(value.constant)
            known[value] = made[value].results[0]
        elif value not in known:
            raise Error(f'the graph reads "{value.name}", which is not among its inputs')
    return list(made.values()), [known[value] for value in outputs]


def to_module(inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]) -> ModuleOp:
    """A module at the graph stage, from inputs made by `var` and named outputs."""
    block = Block(arg_types=[tensor_type(value.shape, value.dtype) for value in inputs])
    ops, results = materialise([v for _, v in outputs], dict(zip(inputs, block.args, strict=True)))
    block.add_ops(ops)
    module = ModuleOp([])
    named = [(name, result) for (name, _), result in zip(outputs, results, strict=True)]
    signature.set_main(module, block, [str(value.name) for value in inputs], named)
    return module
