"""Relay's expressions.

One that is a tensor of known type is also the builder's value for it, which it makes at once. So
a mistake is reported at its line, and Stepwell's own functions take it as it is. In turn, a plain
value of the builder's is read as Relay calls wherever an expression is needed.
"""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, Self

import numpy as np

from ....dialects import graph
from ....dialects.element import dtype_name
from ....dialects.graph import Value
from ....dialects.graph.origin import at_caller, current_source
from ....errors import Error, require
from ....frontends.builder import variables
from ....frontends.builder.calls import OpenVar, ShapeUnknown, expression
from ....runtime.extents import Extent, Size
from ..names import lacking
from ..nd import NDArray
from . import readings, replays
from .container import Array, Attrs
from .node import Expr, Listing, free_in, rewritten, untyped
from .op import IS_LOWERING, OPS, Op
from .type import FuncType, TensorType, TupleType, Type, type_of

__getattr__ = lacking(__name__)

_NARROWED = {"float64": "float32", "int64": "int32"}


def _method(own: str, name: str, is_reflected: bool = False) -> Any:
    """The method `own` of the builder's values, as a call of the op `name`."""

    def method(self: Expr, *other: Any) -> Any:
        if IS_LOWERING.get():
            return getattr(Value, own)(self, *other)
        with at_caller(name, 1):
            if name == "cast":
                return Call(OPS[name], [self], {"dtype": dtype_name(*other)})
            if name in ("equal", "not_equal"):
                return _compared(name, self, *other)
            return Call(OPS[name], [*other, self] if is_reflected else [self, *other])

    return method


def _compared(name: str, left: Expr, right: Any) -> Any:
    """Elementwise. But between two expressions, its truth is whether they are the same one."""
    if not isinstance(right, ExprWithOp):
        is_tensor = isinstance(right, Value | Size | float | np.ndarray | np.generic | list)
        return Call(OPS[name], [left, right]) if is_tensor else NotImplemented
    call = made(Call, None, op=OPS[name], args=Array([left, right]), attrs=None)
    with suppress(Error):  # It is raised again if the result is used as a tensor.
        call = Call(OPS[name], [left, right])
    vars(call)["_truth"] = (left is right) == (name == "equal")
    return call


class ExprWithOp(Expr):
    """An expression that Python's operators apply to."""

    __add__, __radd__ = _method("__add__", "add"), _method("__radd__", "add", True)
    __sub__, __rsub__ = _method("__sub__", "subtract"), _method("__rsub__", "subtract", True)
    __mul__, __rmul__ = _method("__mul__", "multiply"), _method("__rmul__", "multiply", True)
    __truediv__ = _method("__truediv__", "divide")
    __rtruediv__ = _method("__rtruediv__", "divide", True)
    __lt__, __le__ = _method("__lt__", "less"), _method("__le__", "less_equal")
    __gt__, __ge__ = _method("__gt__", "greater"), _method("__ge__", "greater_equal")
    __eq__, __ne__ = _method("__eq__", "equal"), _method("__ne__", "not_equal")
    __neg__, astype = _method("__neg__", "negative"), _method("astype", "cast")
    __hash__ = object.__hash__
    __array_ufunc__ = None

    def __bool__(self) -> bool:
        """True, as in `if call.args[0]`; but not for a comparison, which only a run decides."""
        if "_truth" in vars(self):
            return bool(vars(self)["_truth"])
        if isinstance(self, Value) and self.dtype == "bool":
            return Value.__bool__(self)
        return True


@functools.cache
def _tensor(kind: type) -> Any:
    """The class of the expressions of a kind that are also the builder's values."""
    members = {"lowered": property(lambda self: self), "__repr__": Value.__repr__}
    return type(kind.__name__, (kind, Value), members)


def _fields(value: Value) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def made(kind: type, lowered: Any, **members: Any) -> Any:
    """An expression that comes to this value, tuple of values, or None."""
    if isinstance(lowered, Value):
        if lowered.node is None and lowered.constant is None:  # A copy would be another input.
            lowered = graph.movement.reshape(lowered, shape=lowered.shape)
        members |= _fields(lowered)
    else:
        members["_lowered"] = None if lowered is None else tuple(lowered)
    expr: Any = object.__new__(_tensor(kind) if isinstance(lowered, Value) else kind)
    vars(expr).update(members, span=current_source())
    return expr


class _Kind(type):
    """So that `type(expr) == relay.Call` holds for a tensor too, whose class is a subclass."""

    kind = ""

    def __eq__(cls, other: object) -> bool:
        return isinstance(other, _Kind) and cls.kind == other.kind

    def __hash__(cls) -> int:
        return hash(cls.kind)


class Made(ExprWithOp, metaclass=_Kind):
    """`__new__` does all the work, since the class depends on the type."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        pass


class Var(Made):
    kind = "var"
    name: Any

    def __new__(cls, name_hint: str, type_annotation: Type | None = None, span: Any = None) -> Any:
        if isinstance(type_annotation, TupleType):
            fields = enumerate(type_annotation.fields)
            values = [Var(f"{name_hint}.{number}", each).lowered for number, each in fields]
            return made(Var, values, name=name_hint)
        if type_annotation is None:
            return as_variable(variables.var(name_hint))
        if not isinstance(type_annotation, TensorType):
            raise Error(f'"{name_hint}" needs a TensorType, or a shape given as `shape=`')
        # An extent that is no number is an `Any` or a `te.var`, whose name ties it to others.
        shape: list[Any] = [
            n if isinstance(n, int | float | str) else getattr(n, "name", None)
            for n in type_annotation.shape
        ]
        return as_variable(variables.var(name_hint, shape, type_annotation.dtype))

    @property
    def name_hint(self) -> str:
        return str(self.name or "value")

    @property
    def type_annotation(self) -> Any:
        return None if self.lowered is None else self.checked_type

    @property
    def label(self) -> Hashable:
        return None if self.lowered is None else type_of(self.lowered)

    def spelled(self, listing: Listing) -> str:
        earlier = listing.number(f"%{self.name_hint}")
        return f"%{self.name_hint}{earlier or ''}"


class _ShapelessVar(Var, OpenVar):
    """It turns into an ordinary variable, in place, once a layer gives it a shape."""

    def settle(self, shape: Sequence[Size], dtype: str | None) -> Any:
        vars(self).update(_fields(super().settle(shape, dtype)))
        del vars(self)["value"]
        self.__class__ = _tensor(Var)
        return self


def as_variable(given: Value | OpenVar) -> Any:
    """An input of the builder's is changed in place, since its identity is what ops read."""
    kind = _ShapelessVar if isinstance(given, OpenVar) else _tensor(Var)
    object.__setattr__(given, "__class__", kind)
    return given


class Constant(Made):
    """One that was a bare Python number keeps that as its `literal`, and suits the op's types."""

    kind = "constant"
    literal: Any = None
    constant: Any

    def __new__(cls, data: Any, span: Any = None) -> Any:
        return const(data)

    @property
    def data(self) -> NDArray:
        return NDArray(self.constant.array)

    @property
    def label(self) -> Hashable:
        return self.checked_type, self.constant.digest

    def spelled(self, listing: Listing) -> str:
        array = self.constant.array if not self.constant.shape else None
        if array is None:
            return f"meta[relay.Constant][{listing.number('constant')}]"
        suffix = {"float32": "f", "float64": "f64", "float16": "f16", "int64": "i64"}
        number = f"{array:g}" if array.dtype.kind == "f" else str(array)
        return number + suffix.get(array.dtype.name, "")


def const(value: Any, dtype: Any = None, span: Any = None) -> Any:
    """float64 and int64 narrow to 32 bits, unless `dtype` or a `tvm.nd.array` says otherwise."""
    if dtype is None and not isinstance(value, NDArray | Value):
        given = np.asarray(value)
        dtype = _NARROWED.get(given.dtype.name)
        fits = dtype != "int32" or np.array_equal(given.astype(dtype), given)
        require(fits, 'the values do not fit in int32. Give `dtype="int64"`.')
    return made(Constant, variables.const(value, dtype))


class GlobalVar(Expr):
    """A module gives it its `function`, which types its calls."""

    kind = "global_var"

    def __init__(self, name_hint: str, type_annot: Type | None = None) -> None:
        self.name_hint = name_hint
        self.function: Function | None = None

    def __call__(self, *args: Any) -> Any:
        with at_caller(f"@{self.name_hint}", 1):
            return Call(self, args)

    @property
    def checked_type(self) -> Any:
        if self.function is None:
            raise Error(f"@{self.name_hint} is in no module yet, so it has no type")
        return self.function.checked_type

    @property
    def label(self) -> Hashable:
        return self.name_hint

    def spelled(self, listing: Listing) -> str:
        return f"@{self.name_hint}"


class Call(Made):
    kind = "call"
    op: Any
    args: Array
    attrs: Any

    def __new__(
        cls,
        op: Expr,
        args: Sequence[Any],
        attrs: Mapping[str, Any] | None = None,
        type_args: Any = None,
        span: Any = None,
    ) -> Any:
        is_callable = isinstance(op, Op | Function | GlobalVar)
        require(is_callable, f"a Call needs an op or a function, not {op!r}. See `relay.op.get`.")
        name = op.name if isinstance(op, Op) else "call"
        with graph.source(span) if span else nullcontext(), at_caller(name, 1):
            if isinstance(op, Op):
                operands, own = _operands(args, op), op.attributes(attrs)
                lowered = _applied(op, operands, own)
            else:
                operands, own = Array(map(as_expr, args)), None
                function = op.function if isinstance(op, GlobalVar) else op
                is_known = isinstance(function, Function) and are_typed(operands)
                lowered = function.applied(operands).lowered if is_known else None  # type: ignore[union-attr]
            return made(Call, lowered, op=op, args=operands, attrs=own)

    @property
    def type_args(self) -> Array:
        """An op's are the types of its operands, once those are known."""
        are_known = isinstance(self.op, Op) and are_typed(self.args)
        return Array(each.checked_type for each in self.args if are_known)

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.op, *self.args

    @property
    def label(self) -> Hashable:
        return repr(self.attrs)

    def remade(self, parts: Sequence[Expr]) -> Any:
        try:
            return Call(parts[0], parts[1:], self.attrs, span=self.span)
        except Error as error:
            raise Error(f"{self.span or self.op}: {error}") from None

    def spelled(self, listing: Listing) -> str:
        words = [listing[each] for each in self.args]
        words += _settings(self.op.unusual(self.attrs) if self.attrs else {})
        return f"{listing[self.op]}({', '.join(words)})"


def _settings(attrs: Mapping[str, Any]) -> list[str]:
    return [f'{n}="{v}"' if isinstance(v, str) else f"{n}={v}" for n, v in attrs.items()]


def are_typed(exprs: Sequence[Expr]) -> bool:
    return all(each.lowered is not None for each in exprs)


def _operands(given: Sequence[Any], op: Op) -> Array:
    """A bare number is shown in the type of the tensor beside it, where the op is elementwise."""
    values = given[1:] if op.name == "where" else given
    beside = [each.dtype for each in values if isinstance(each, Value) and not op.defaults]

    def operand(each: Any) -> Any:
        if isinstance(each, Extent):
            return as_expr(expression(each, beside[-1] if beside else None))
        if type(each) not in (int, float):
            return Tuple([]) if each is None else as_expr(each)
        is_small = isinstance(each, int) and abs(each) < 2**31
        shown = graph.const(each, "int32" if is_small else None)
        with suppress(Error):  # Whether it must have that type is for the op to say.
            shown = graph.const(each, beside[-1]) if beside else shown
        return made(Constant, shown, literal=each)

    return Array(map(operand, given))


def _applied(op: Op, args: Sequence[Expr], attrs: Attrs | None) -> Any:
    def given(expr: Any) -> Any:
        if isinstance(expr, Tuple):
            return tuple(map(given, expr.fields))
        if isinstance(expr, Constant) and expr.literal is not None:
            return expr.literal
        if expr.lowered is None and not isinstance(expr, OpenVar):
            raise ShapeUnknown
        return expr if isinstance(expr, OpenVar) else expr.lowered

    try:
        return op.lower([*map(given, args)], attrs)
    except ShapeUnknown:
        return None


class Tuple(tuple[Any, ...], Expr):
    kind = "tuple"

    def __new__(cls, fields: Sequence[Any], span: Any = None) -> Self:
        return super().__new__(cls, map(as_expr, fields))

    @property
    def fields(self) -> Array:
        return Array(self)

    parts = property(tuple)

    @property
    def lowered(self) -> Any:
        return tuple(each.lowered for each in self) if are_typed(self) else None

    def remade(self, parts: Sequence[Expr]) -> Expr:
        return Tuple(parts)

    def astuple(self) -> Self:
        return self

    def spelled(self, listing: Listing) -> str:
        return f"({', '.join(listing[each] for each in self)}{',' * (len(self) == 1)})"

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__
    __str__ = Expr.__str__


class TupleGetItem(Made):
    kind = "tuple_getitem"
    tuple_value: Any
    index: int

    def __new__(cls, tuple_value: Any, index: int, span: Any = None) -> Any:
        whole = as_expr(tuple_value)
        if (fields := whole.lowered) is not None:
            require(isinstance(fields, tuple), f"{tuple_value!r} is not a tuple")
            require(0 <= index < len(fields), f"the tuple has no field {index}")
        lowered = None if fields is None else fields[index]
        return made(TupleGetItem, lowered, tuple_value=whole, index=int(index))

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (self.tuple_value,)

    @property
    def label(self) -> Hashable:
        return self.index

    def remade(self, parts: Sequence[Expr]) -> Any:
        return TupleGetItem(parts[0], self.index)

    def spelled(self, listing: Listing) -> str:
        return f"{listing[self.tuple_value]}.{self.index}"


class TupleWrapper(tuple[Any, ...]):
    """What an op with several results gives: its fields, and with `astuple()` the call."""

    tuple_value: Any

    def __new__(cls, tuple_value: Expr, size: int) -> Self:
        fields = super().__new__(cls, (TupleGetItem(tuple_value, n) for n in range(size)))
        fields.tuple_value = tuple_value
        return fields

    size = property(len)

    def astuple(self) -> Any:
        return self.tuple_value


class Function(Expr):
    kind = "function"
    type_params: Sequence[Type] = Array()

    def __init__(
        self,
        params: Sequence[Any],
        body: Any,
        ret_type: Type | None = None,
        type_params: Any = None,
        attrs: Mapping[str, Any] | None = None,
        span: Any = None,
    ) -> None:
        require(isinstance(params, Sequence), "a Function's parameters are a list of variables")
        self.params = Array(map(as_expr, params))
        self.body = as_expr(body)
        self.attrs = Attrs(attrs)
        are_variables = all(isinstance(each, Var) for each in self.params)
        require(are_variables, "a Function's parameters must be made by `relay.var`")
        self.ret_type = ret_type if self.body.lowered is None else self.body.checked_type
        fits = ret_type is None or (self.ret_type is not None and ret_type.takes(self.ret_type))
        require(fits, f"the body is {self.ret_type}, not {ret_type}")

    def __call__(self, *args: Any) -> Any:
        with at_caller("call", 1):
            return Call(self, args)

    def applied(self, args: Sequence[Expr]) -> Any:
        """The body, with these in place of the parameters."""
        fits = len(args) == len(self.params)
        require(fits, f"the function takes {len(self.params)} arguments, not {len(args)}")
        return bind(self.body, dict(zip(self.params, args, strict=True)))

    def with_attr(self, attr_key_or_dict: Any, attr_value: Any = None) -> "Function":
        is_one = isinstance(attr_key_or_dict, str)
        added = {attr_key_or_dict: attr_value} if is_one else attr_key_or_dict
        return Function(self.params, self.body, attrs={**self.attrs, **added})

    def without_attr(self, attr_key: str) -> "Function":
        kept = {name: value for name, value in self.attrs.items() if name != attr_key}
        return Function(self.params, self.body, attrs=kept)

    @property
    def checked_type(self) -> FuncType:
        return FuncType([each.checked_type for each in self.params], self.body.checked_type)

    @property
    def parts(self) -> tuple[Expr, ...]:
        return *self.params, self.body

    @property
    def binds(self) -> Sequence[Expr]:
        return self.params

    @property
    def label(self) -> Hashable:
        return repr(sorted(self.attrs.items()))

    def remade(self, parts: Sequence[Expr]) -> "Function":
        return Function(parts[:-1], parts[-1], attrs=self.attrs)

    def spelled(self, listing: Listing) -> str:
        words = [*map(listing.declared, self.params), *_settings(self.attrs)]
        result = "" if self.ret_type is None else f" -> {self.ret_type}"
        return f"fn ({', '.join(words)}){result} {listing.block(self.body)}"


def bind(expr: Any, binds: Mapping[Any, Any]) -> Any:
    """`substituted`, where each variable keeps its type."""
    known = {as_expr(old): as_expr(new) for old, new in binds.items()}
    for old, new in known.items():
        if are_typed([old, new]) and not old.checked_type.takes(new.checked_type):
            raise Error(f"{old} is {old.checked_type}, so it cannot be {new.checked_type}")
    return substituted(expr, known)


def substituted(expr: Any, binds: Mapping[Any, Any]) -> Any:
    """With other expressions for some variables. A function loses them as its parameters."""
    expr, known = as_expr(expr), {as_expr(old): as_expr(new) for old, new in binds.items()}
    if not isinstance(expr, Function):
        return rewritten(expr, known=known)
    body, before = rewritten(expr.body, known=known), set(free_in(expr))
    kept = Function([each for each in expr.params if each not in known], body)
    added = [each for each in free_in(kept) if each not in before]
    return Function([*kept.params, *added], body, attrs=expr.attrs)


def typed(expr: Any) -> Any:
    """With the types that were not known when it was made. It is an error if any still is not."""

    def again(each: Expr) -> Expr | None:
        return each.remade(each.parts) if each.parts and each.lowered is None else None

    result = expr.body if isinstance(expr, Function) else expr
    if result.lowered is None:
        expr = rewritten(expr, again)
    for each in expr.parts if isinstance(expr, Function) else [expr]:
        if each.lowered is None:
            raise untyped(each)
    return expr


def as_expr(given: Any) -> Any:
    """An expression for an array, a list of expressions, or a value of the builder's."""
    if isinstance(given, Expr):
        return given
    if isinstance(given, TupleWrapper):
        return given.tuple_value
    if isinstance(given, OpenVar):
        return as_variable(given) if given.value is None else as_expr(given.value)
    if isinstance(given, list | tuple) and any(
        isinstance(x, Expr | Value | OpenVar) for x in given
    ):
        return Tuple(given)
    return _read(expression(given))


def _read(root: Value) -> Any:
    """The calls that mean what the graph's nodes do. Each value and node remembers its own."""

    def known(value: Value) -> Any:
        return value if isinstance(value, Expr) else vars(value).get("relay")

    pending: list[tuple[Value, replays.Reading | None]] = [(root, None)]
    while pending:
        value, reading = pending.pop()
        if known(value) is not None:
            continue
        if value.node is None:
            is_input = value.constant is None
            vars(value)["relay"] = as_variable(value) if is_input else made(Constant, value)
        elif reading is None:
            reading = readings.read(value)
            pending += [(value, reading), *((each, None) for each in reading.operands)]
        else:
            vars(value)["relay"] = _call_for(value, reading, [*map(known, reading.operands)])
    return known(root)


def _call_for(value: Value, reading: replays.Reading, operands: list[Expr]) -> Any:
    assert value.node is not None
    node = replays.writer_for(value) or value.node
    memory = vars(node)
    with graph.source(node.source):
        if "relay" not in memory or reading.results is None:
            members = {"op": reading.op, "attrs": reading.op.attributes(reading.attrs)}
            args = Array([Tuple(operands)] if reading.is_variadic else operands)
            call = made(Call, reading.results or value, args=args, **members)
            if reading.results is None:
                return call
            memory["relay"] = call
        return TupleGetItem(memory["relay"], reading.position)
