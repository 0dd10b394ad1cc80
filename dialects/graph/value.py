"""Graphs under construction. Importers, the builder and rewrites all make ops as `Value`s."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...errors import Error, require
from .. import literal, signature
from ..array import Constant
from ..element import INTEGERS, describe, dtype_name, dtype_of, shape_of, tensor_type
from .listing import listing
from .ops import Attributes, ConstantOp
from .subscript import subscript

if TYPE_CHECKING:
    from .definition import Definition

DEFINITIONS: dict[str, "Definition"] = {}
_source: ContextVar[str] = ContextVar("source", default="")
_inputs_made = itertools.count()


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


@contextmanager
def at_caller(op: str, depth: int) -> Iterator[None]:
    """If the call `depth` frames up is the user's own, its line is the source, and heads errors."""
    frame = sys._getframe(depth + 2)  # This generator and `__enter__` are frames too.
    if _source.get() or str(frame.f_globals.get("__name__")).startswith("stepwell."):
        yield
        return
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    try:
        with source(f"{PurePath(place).name} ({op})"):
            yield
    except Error as error:
        said = str(error)
        error.args = (f"{place}: {said}" if said.startswith(op) else f"{place}: {op}: {said}",)
        raise


def _operator(op: str, reflected: bool = False) -> Callable[..., "Value"]:
    def method(self: "Value", *other: Any) -> "Value":
        name = "integer_power" if op == "power" and self.dtype in INTEGERS else op
        with at_caller(name, 1):
            return DEFINITIONS[name](*other, self) if reflected else DEFINITIONS[name](self, *other)

    return method


def _equality(op: str) -> Any:
    def method(self: "Value", other: Any) -> Any:
        if not isinstance(other, Value | int | float | list | tuple | np.ndarray | np.generic):
            return NotImplemented
        with at_caller(op, 1):
            return DEFINITIONS[op](self, other)

    return method


def matrix_product(a: Any, b: Any) -> "Value":
    """NumPy's `matmul`, where either operand may be a vector."""
    a, b = (x if isinstance(x, Value) else const(x) for x in (a, b))
    product = DEFINITIONS["matmul"](a[None] if a.rank == 1 else a, b[:, None] if b.rank == 1 else b)
    if a.rank == 1:
        product = product[..., 0, :]
    return product[..., 0] if b.rank == 1 else product


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    definition: "Definition"
    operands: tuple["Value", ...]
    attributes: Attributes
    source: str


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph: an input with a `name`, a `constant`, a result of a `node`, or `ssa`.

    Operators make ops, `==` among them, so compare values with `is`. They hash by identity.
    `position` is which of its node's results this is; for inputs, the order they were made in.
    """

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
        with at_caller("cast", 1):
            name = dtype_name(dtype)
            return self if name == self.dtype else DEFINITIONS["cast"](self, dtype=name)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("bitwise_not")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __hash__ = object.__hash__
    __iter__ = None

    def __matmul__(self, other: Any) -> "Value":
        with at_caller("matmul", 1):
            return matrix_product(self, other)

    def __rmatmul__(self, other: Any) -> "Value":
        with at_caller("matmul", 1):
            return matrix_product(other, self)

    def __getitem__(self, key: Any) -> "Value":
        with at_caller("slice", 1):
            return subscript(self, key, DEFINITIONS)

    def __bool__(self) -> bool:
        with at_caller("if", 1):
            raise Error(
                f"{self!r} has no value until the model runs, so Python cannot test it. "
                "Choose with `where`, combine with `&` and `|`, or compare identities with `is`."
            )

    def __str__(self) -> str:
        return listing(post_order([self]), [self])

    def __repr__(self) -> str:
        return f"<{describe(self.shape, self.dtype)}>"


def var(name: str, shape: Sequence[int], dtype: Any = "float32") -> Value:
    """An input of the model."""
    whole = all(isinstance(extent, int | np.integer) and extent >= 0 for extent in shape)
    require(whole, f'input "{name}": {tuple(shape)} is not a shape. Give whole numbers from 0 up.')
    return Value(tuple(map(int, shape)), dtype_name(dtype), name=name, position=next(_inputs_made))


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
