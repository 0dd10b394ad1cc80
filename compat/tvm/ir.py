"""`tvm.ir`: types, functions and modules, around the builder's expressions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ... import astext, copy
from ... import free_vars as inputs_of
from ...errors import Error, require
from ...runtime.extents import is_open
from .names import lacking

__getattr__ = lacking(__name__)


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        return self.shape

    def __repr__(self) -> str:
        return f"Tensor[{self.shape}, {self.dtype}]"


class Tuple(tuple[Any, ...]):
    """Several expressions, or their types."""

    @property
    def fields(self) -> "Tuple":
        return self

    def astuple(self) -> "Tuple":
        return self


def _require_fixed(variable: Any) -> None:
    advice = "Give its whole shape, or use `stepwell.compile`, which takes open ones."
    require(not is_open(*variable.shape), f'input "{variable.name}" has an open extent. {advice}')


def annotated(variable: Any) -> Any:
    """An input of the builder's, given the members that a Relay `Var` has."""
    members = {"name_hint": variable.name}
    if hasattr(variable, "shape"):
        _require_fixed(variable)
        type_ = TensorType(variable.shape, variable.dtype)
        members |= {"type_annotation": type_, "checked_type": type_}
    vars(variable).update(members)
    return variable


def free_vars(expr: Any) -> list[Any]:
    """In the order of their first use. A `Function` has none."""
    return [] if isinstance(expr, Function) else [annotated(v) for v in inputs_of(expr)]


class Function:
    def __init__(self, params: Sequence[Any], body: Any, ret_type: Any = None) -> None:
        require(isinstance(params, Sequence), "a Function's parameters are a list of variables")
        self.params: list[Any] = [copy(parameter) for parameter in params]
        self.has_tuple = isinstance(body, Sequence)
        self.results = [copy(result) for result in (body if self.has_tuple else [body])]
        self.body = Tuple(self.results) if self.has_tuple else self.results[0]
        for parameter in self.params:
            require(parameter.name, "a Function's parameters must be made by `relay.var`")
            annotated(parameter)
        for name, count in Counter(parameter.name for parameter in self.params).items():
            require(count == 1, f'{count} parameters of the Function are named "{name}"')
        listed = set(self.params)
        if missing := [str(v.name) for v in inputs_of(self.results) if v not in listed]:
            raise Error(
                f"the body reads {', '.join(missing)}, which the Function's parameters lack. "
                "`relay.analysis.free_vars(body)` lists them all."
            )
        types = Tuple(TensorType(tuple(map(int, each.shape)), each.dtype) for each in self.results)
        self.ret_type = types if self.has_tuple else types[0]
        require(ret_type in (None, self.ret_type), f"the body is {self.ret_type}, not {ret_type}")

    def astext(self, show_meta_data: bool = True) -> str:
        return astext(self.results, self.params)

    __str__ = astext


class IRModule:
    def __init__(self, functions: Mapping[str, Any] | None = None) -> None:
        self.functions = {name: as_function(value) for name, value in (functions or {}).items()}

    @staticmethod
    def from_expr(expr: Any) -> "IRModule":
        return IRModule({"main": expr})

    def __getitem__(self, name: str) -> Function:
        require(name in self.functions, f'the module has no function "{name}"')
        return self.functions[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.functions[name] = as_function(value)

    def astext(self, show_meta_data: bool = True) -> str:
        return "\n".join(f"@{name} = {function}" for name, function in self.functions.items())

    __str__ = astext


def as_function(given: Any) -> Function:
    """A module's `main`, a function itself, or an expression as a function of what it reads."""
    if isinstance(given, IRModule):
        return given["main"]
    return given if isinstance(given, Function) else Function(free_vars(given), given)
