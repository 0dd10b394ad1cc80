"""Graphs under construction: a `Definition`, called on `Value`s, makes a `Node` and its results.

Importers, the builder and rewrites all make ops this way.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from ...errors import Error, require
from ...locks import cached_property
from ...runtime.demands import Demand, demand, demanding, supposing
from ...runtime.extents import (
    Extent,
    Size,
    Undecided,
    as_size,
    is_open,
    may,
    product,
    same,
    strictly,
    substitute,
)
from ...walks import depth_first
from .. import literal
from ..array import Constant, ConstantAttr
from ..element import INTEGERS, describe, dtype_name, dtype_of, shape_of
from ..flow import Ending, Header
from ..te.stage import Tensor, stages_of
from .agreement import Replacement, replacements
from .branching import past_refusals
from .measuring import is_in_region, written
from .origin import at_caller, current_source
from .subscript import Span, read_subscript

Attributes = dict[str, Any]
Body = Callable[..., Tensor | Sequence[Tensor]]
Type = tuple[tuple[Size, ...], str]

_Built = TypeVar("_Built")

DEFINITIONS: dict[str, Definition] = {}
_REMEMBERED_TYPES = 4096
_SPELLED_ELEMENTS = 8
# In characters. An extent that doubles at each layer would never finish.
_LONGEST_EXTENT = 4000
next_serial = itertools.count().__next__


class Definition:
    """A graph op. Call it on values to add it to a graph; `body` is its formula on te tensors."""

    op: type[Operation]  # Its class in the IR, which `define` makes.

    def __init__(self, name: str, body: Body) -> None:
        self.name = name
        self.set_body(body)

    def set_body(self, body: Body) -> None:
        self.body, self.__doc__ = body, body.__doc__
        parameters = inspect.signature(body).parameters.values()
        self.defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._types: dict[str, tuple[tuple[Type, ...], tuple[Demand, ...]]] = {}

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

    def _apply(
        self, operands: Sequence[Any], attributes: Attributes, replaced: Sequence[Size] = ()
    ) -> tuple[Value, ...]:
        typed = [o.dtype for o in operands if isinstance(o, Value)]
        like = next((dtype for dtype in typed if dtype != "bool"), None)
        values = tuple(_as_value(operand, like) for operand in operands)
        bound = self.bind(attributes)
        types, demands = self._rule([(value.shape, value.dtype) for value in values], bound)
        if demands and self.name != "conform":
            extents = (extent for value in values for extent in value.shape)
            for change in replacements(demands, extents):
                # Two axes that want each other's extent would swap them for ever.
                if not any(same(change.new, gone) for gone in replaced):
                    conformed = [_conformed(value, change) for value in values]
                    return self._apply(conformed, attributes, [*replaced, change.old])
        _repeat(demands)
        symbols = symbols_in(bound)
        is_constant = not symbols and all(value.is_constant for value in values)
        after = tuple(written().writers_of(symbols))
        node = Node(self, values, bound, current_source(), after, is_constant)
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

    def expand(
        self, operands: Sequence[Tensor], attributes: Attributes, body: Body | None = None
    ) -> tuple[Tensor, ...]:
        """Run the te body, or one in its place, and name its stages `op` or `op.stage`."""
        results, demands = self._expand(operands, attributes, body or self.body)
        _repeat(demands)
        return results

    def _expand(
        self, operands: Sequence[Tensor], attributes: Attributes, body: Body
    ) -> tuple[tuple[Tensor, ...], tuple[Demand, ...]]:
        """The body knows nothing of what other ops demand, so that it means the same anywhere."""
        try:
            with strictly(), demanding() as demands:
                returned = past_refusals(lambda: body(*operands, **attributes))
        except (Error, TypeError, ValueError, IndexError, ArithmeticError) as error:
            types = ", ".join(describe(tensor.shape, tensor.dtype) for tensor in operands)
            cause = None if isinstance(error, Error) else error
            raise Error(f"{self.name}({types}): {error}") from cause
        results = tuple(returned) if isinstance(returned, Sequence) else (returned,)
        if not results or not all(isinstance(result, Tensor) for result in results):
            raise Error(f"the body of {self.name} must return te tensors, as te.compute makes")
        for stage in stages_of(results, operands):
            stage.name = f"{self.name}.{stage.name}" if stage.name else self.name
            stage.op = self.name
        for extent in (extent for result in results for extent in result.shape):
            if isinstance(extent, Extent) and len(extent.text) > _LONGEST_EXTENT:
                raise Undecided("the formula for its result's shape is too long", extent.symbols)
        return results, tuple(demands)

    def infer(self, operands: Sequence[Type], attributes: Attributes) -> tuple[Type, ...]:
        """The shape rule: the types that the body gives for operands of these types."""
        types, demands = self._rule(operands, attributes)
        _repeat(demands)
        return types

    def _rule(
        self, operands: Sequence[Type], attributes: Attributes
    ) -> tuple[tuple[Type, ...], tuple[Demand, ...]]:
        key = repr((operands, attributes))
        found = self._types.get(key)
        if found is None:
            tensors = [Tensor(*type_) for type_ in operands]
            results, demands = self._expand(tensors, attributes, self.body)
            if len(self._types) >= _REMEMBERED_TYPES:
                self._types.clear()
            found = self._types[key] = tuple((r.shape, r.dtype) for r in results), demands
        return found

    def forget_types(self) -> None:
        self._types.clear()

    def __repr__(self) -> str:
        return f"graph.{self.name}"


def _repeat(demands: Iterable[Demand]) -> None:
    for each in demands:
        demand(each.condition, each.message, current_source())


def _conformed(value: Value, change: Replacement) -> Value:
    shape = [change.new if same(extent, change.old) else extent for extent in value.shape]
    if same(shape, value.shape):
        return value

    def conform() -> Value:
        _repeat([change.reason])  # It says more than the view's own demand.
        return DEFINITIONS["conform"](value, shape=shape)

    return with_demands(conform)


def _as_value(operand: Any, like: str | None) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Extent):
        return from_sizes(operand, like or "int64")
    return const(operand, like if type(operand) in (int, float) else None)


def _plain(op: str, name: str, value: Any) -> Any:
    """An attribute as the text can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(_plain(op, name, item) for item in value)
    if value is None or isinstance(value, bool | int | float | str | Extent):
        return value
    raise Error(f"{op}: {name} must be a number, a string or a list, not {type(value).__name__}")


def symbols_in(attributes: Attributes) -> frozenset[str]:
    def within(value: Any) -> frozenset[str]:
        if isinstance(value, tuple):
            return frozenset().union(*map(within, value))
        return value.symbols if isinstance(value, Extent) else frozenset()

    return within(tuple(attributes.values()))


def with_sizes(attributes: Attributes, sizes: Mapping[str, Size]) -> Attributes:
    """With these in place of their symbols."""

    def within(value: Any) -> Any:
        return tuple(map(within, value)) if isinstance(value, tuple) else substitute(value, sizes)

    return {name: within(value) for name, value in attributes.items()}


def _operator(op: str, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, *other: Any) -> Value:
        name = "integer_power" if op == "power" and self.dtype in INTEGERS else op
        with at_caller(name, 1):
            return DEFINITIONS[name](*other, self) if reflected else DEFINITIONS[name](self, *other)

    return method


def _equality(op: str) -> Any:
    def method(self: Value, other: Any) -> Any:
        if not isinstance(other, Value | Size | float | list | tuple | np.ndarray | np.generic):
            return NotImplemented
        with at_caller(op, 1):
            return DEFINITIONS[op](self, other)

    return method


def matrix_product(a: Any, b: Any, **attributes: Any) -> Value:
    """NumPy's `matmul`, where either operand may be a vector."""
    a, b = (x if isinstance(x, Value) else const(x) for x in (a, b))
    left = a[None] if a.rank == 1 else a
    right = b[:, None] if b.rank == 1 else b
    result = DEFINITIONS["matmul"](left, right, **attributes)
    if a.rank == 1:
        result = result[..., 0, :]
    return result[..., 0] if b.rank == 1 else result


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """It runs `after` the writers of the symbols that it names."""

    definition: Definition
    operands: tuple[Value, ...]
    attributes: Attributes
    source: str
    after: tuple[Value, ...] = ()
    is_constant: bool = False

    @property
    def needs(self) -> tuple[Value, ...]:
        return (*self.operands, *self.after)

    @property
    def reads(self) -> frozenset[str]:
        """The symbols that it names."""
        return symbols_in(self.attributes)


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    """A branch, or a loop's body. `writers` are those of the symbols in its ending."""

    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    ending: Ending
    writers: tuple[Value, ...] = ()

    @property
    def roots(self) -> tuple[Value, ...]:
        return (*self.results, *self.writers)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FlowNode(Node):
    """An op of `dialects/flow.py`, which has no formula to give its `types`."""

    header: Header
    regions: tuple[Region, ...]
    types: tuple[Type, ...]

    @cached_property
    def writer(self) -> Value:
        return Value((), "bool", node=self, position=-1)

    def inside(self, region: Region) -> list[Value]:
        """What one of its regions computes, in order."""
        return post_order(region.roots, {*region.arguments, *self.after})

    @property
    def reads(self) -> frozenset[str]:
        inner = [value for region in self.regions for value in self.inside(region)]
        return self.header.reads.union(
            *(region.ending.reads for region in self.regions),
            *(value.node.reads for value in inner if value.node),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph: an input with a `name`, a `constant`, a result of a `node`, or `ssa`.

    Operators make ops, `==` among them, so compare values with `is`. They hash by identity.
    `position` is which of its node's results this is, and `serial` the order it was made in.
    """

    shape: tuple[Size, ...]
    dtype: str
    name: str | None = None
    constant: Constant | None = None
    node: Node | None = None
    position: int = 0
    ssa: SSAValue | None = None
    demands: list[Demand] = field(default_factory=list)  # See `with_demands`.
    serial: int = field(default_factory=next_serial)

    __array_ufunc__ = None

    @staticmethod
    def of(ssa: SSAValue) -> Value:
        """A value that is already in the IR, for a rewrite to build on."""
        stored = ssa.op.properties.get("value") if isinstance(ssa, OpResult) else None
        constant = stored.data if isinstance(stored, ConstantAttr) else None
        return Value(shape_of(ssa.type), dtype_of(ssa.type), constant=constant, ssa=ssa)

    @staticmethod
    def holding(constant: Constant) -> Value:
        return Value(constant.shape, constant.dtype, constant=constant)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it is computed from constants alone."""
        return self.constant is not None or (self.node is not None and self.node.is_constant)

    @property
    def is_writer(self) -> bool:
        """Whether it is no tensor, and only stands for an op that writes symbols."""
        return self.position < 0

    def astype(self, dtype: Any) -> Value:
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

    def __matmul__(self, other: Any) -> Value:
        with at_caller("matmul", 1):
            return matrix_product(self, other)

    def __rmatmul__(self, other: Any) -> Value:
        with at_caller("matmul", 1):
            return matrix_product(other, self)

    def __getitem__(self, key: Any) -> Value:
        with at_caller("slice", 1):
            return with_demands(lambda: self._subscripted(key))

    def _subscripted(self, key: Any) -> Value:
        taken, result = read_subscript(self.shape, key), self
        if not all(map(Span.covers, taken.spans, self.shape)):
            starts, steps = [s.start for s in taken.spans], [s.step for s in taken.spans]
            counts = [s.count for s in taken.spans]
            result = DEFINITIONS["slice"](result, starts=starts, steps=steps, shape=counts)
        if not same(result.shape, taken.shape):
            result = DEFINITIONS["reshape"](result, shape=taken.shape)
        if taken.axis is not None:
            result = DEFINITIONS["gather"](result, taken.indices, axis=taken.axis)
        return result

    def __bool__(self) -> bool:
        with at_caller("if", 1):
            raise Error(
                f"{self!r} has no value until the model runs, so Python cannot test it. "
                "Choose with `where`, combine with `&` and `|`, or compare identities with `is`."
            )

    def __str__(self) -> str:
        return listing([self])

    def __repr__(self) -> str:
        return f"<{describe(self.shape, self.dtype)}>"


def with_demands(build: Callable[[], _Built]) -> _Built:
    """The value or values that `build` makes. They keep what it demands of open sizes.

    An expression is built long before it is compiled, and only its ops are converted then.
    """
    with strictly(), supposing() as demands:
        known = len([*demands])
        built = past_refusals(build)
    if new := [*demands][known:]:
        new = [Demand(d.condition, d.message, d.source or current_source()) for d in new]
        for each in new:
            demand(each.condition, each.message, each.source)
        for value in built if isinstance(built, list | tuple) else [built]:
            # A region keeps its own, and the value may be one from outside it.
            if isinstance(value, Value) and not is_in_region():
                value.demands.extend(new)
    return built


def var(name: str, shape: Sequence[Size], dtype: Any = "float32") -> Value:
    """An input of the model."""
    whole = all(isinstance(n, int | np.integer | Extent) and may(n >= 0) for n in shape)
    require(whole, f'input "{name}": {tuple(shape)} is not a shape. Give whole numbers from 0 up.')
    return Value(tuple(map(as_size, shape)), dtype_name(dtype), name=name)


def const(value: Any, dtype: Any = None) -> Value:
    """A constant, copied. Python floats become float32; arrays keep their type."""
    if dtype is not None and type(value) in (bool, int, float):
        value = literal.coerce(value, dtype_name(dtype))
    array = np.array(value, dtype if dtype is None else dtype_name(dtype), order="C")
    if dtype is None and array.dtype == np.float64 and not hasattr(value, "dtype"):
        array = array.astype(np.float32)
    return wrap(array)


def from_sizes(
    sizes: Size | Sequence[Size], dtype: Any = "int64", shape: Sequence[int] | None = None
) -> Value:
    """A scalar or a vector, unless it is given a `shape`. It is a constant if no size is open."""
    listed, own = (sizes, [len(sizes)]) if isinstance(sizes, Sequence) else ([sizes], [])
    shape = own if shape is None else shape
    if is_open(*listed):
        return DEFINITIONS["extents"](sizes=listed, shape=shape, dtype=dtype_name(dtype))
    return wrap(np.array(listed, dtype_name(dtype)).reshape(shape))


def wrap(array: np.ndarray[Any, Any]) -> Value:
    """A constant, not copied: nothing else may change the array."""
    return Value.holding(Constant(array))


def post_order(outputs: Iterable[Value], seen: Container[Value] = ()) -> list[Value]:
    """What the outputs depend on, each value after its operands, short of those in `seen`."""
    return depth_first(outputs, lambda value: () if value.node is None else value.node.needs, seen)


def listing(outputs: Sequence[Value], first: Sequence[Value] = ()) -> str:
    """The graph as text for people, with a line for each op. The inputs in `first` lead."""
    values = post_order([*first, *outputs])
    names: dict[Value, str] = {}
    numbers: dict[Node, int] = {}
    several = {value.node for value in values if value.node is not None and value.position > 0}
    inputs, lines = list[str](), list[str]()
    for value in values:
        node, type_ = value.node, describe(value.shape, value.dtype)
        if value.constant is not None:
            small = value.constant.is_loaded and value.size <= _SPELLED_ELEMENTS
            numbers_shown = " ".join(str(value.constant.array).split()) if small else ""
            names[value] = numbers_shown or f"const({type_})"
        elif node is None:
            names[value] = f"%{value.name or f'value{len(inputs)}'}"
            inputs.append(f"{names[value]}: {type_}")
        else:
            number = numbers.setdefault(node, len(numbers))
            names[value] = f"%{number}" + (f".{value.position}" if node in several else "")
            defaults = node.definition.defaults
            arguments = [names[operand] for operand in node.operands]
            arguments += [f"{k}={v!r}" for k, v in node.attributes.items() if v != defaults[k]]
            call = f"{node.definition.name}({', '.join(arguments)})"
            line = f"  {names[value]} = {call} : {type_}"
            if isinstance(node, FlowNode) and value.is_writer:
                line = f"  {', '.join(node.header.symbols)} = {call}"
            lines.append(f"{line}  # {node.source}" if node.source else line)
    returned = ", ".join(names[value] for value in outputs)
    return "\n".join([f"graph({', '.join(inputs)}):", *lines, f"  return {returned}"])
