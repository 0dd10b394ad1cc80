"""Relay's ops: each is a function of the builder's kind, under the name that a `Call` shows."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ....errors import Error, require
from ....frontends.builder.calls import Operand
from ..names import lacking, unsupported
from .container import Attrs, unboxed
from .node import Expr, Listing
from .op_kinds import kind_of

__getattr__ = lacking(__name__)

OPS: dict[str, "Op"] = {}
# Inside an op's function, operators are the builder's, and make no calls of their own.
IS_LOWERING = ContextVar("is_lowering", default=False)
Spelling = Callable[[dict[str, Any]], dict[str, Any]]


class Op(Expr):
    """The function's parameters of type `Operand`, or a sequence of them, are a call's `args`.

    The others are its `attrs`, which `spelling` puts in the form that Relay shows.
    """

    kind = "op"
    reads_config = False  # If its function does, its calls are made again when they are built.

    def __init__(self, name: str, function: Callable[..., Any], spelling: Spelling = dict) -> None:
        self.name, self.function, self._spelling = name, function, spelling
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self.operands = [p for p in parameters if p.annotation in (Operand, Sequence[Operand])]
        self.defaults = {p.name: p.default for p in parameters if p not in self.operands}
        self._properties: dict[str, Any] = {"TOpPattern": kind_of(name)}

    @staticmethod
    def get(op_name: str) -> "Op":
        if op_name not in OPS:
            raise unsupported(f"tvm.relay.{op_name}")
        return OPS[op_name]

    @staticmethod
    def list_op_names() -> list[str]:
        return list(OPS)

    @property
    def num_inputs(self) -> int:
        return len(self.operands)

    def attributes(self, given: Mapping[str, Any] | None) -> Attrs | None:
        """With the defaults filled in. None if the op has none."""
        for name in given or ():
            known = ", ".join(self.defaults) or "none"
            require(name in self.defaults, f"there is no attribute {name!r}. There are: {known}.")
        every = self.defaults | {name: unboxed(value) for name, value in Attrs(given).items()}
        for name, value in every.items():
            require(value is not inspect.Parameter.empty, f"it needs the attribute {name!r}")
        return Attrs(self._spelling(every)) if every else None

    def unusual(self, attrs: Attrs) -> dict[str, Any]:
        """The attributes that are not at their defaults."""
        optional = {n: v for n, v in self.defaults.items() if v is not inspect.Parameter.empty}
        usual = Attrs(self._spelling(optional))
        return {name: v for name, v in attrs.items() if name not in usual or v != usual[name]}

    def lower(self, operands: Sequence[Any], attrs: Attrs | None) -> Any:
        """An empty tuple stands for an optional operand that is left out."""
        if len(operands) > len(self.operands):
            raise Error(f"it takes {len(self.operands)} operands, not {len(operands)}")
        named = {name: unboxed(value) for name, value in (attrs or {}).items()}
        for parameter, operand in zip(self.operands, operands, strict=False):
            is_left_out = parameter.default is None and isinstance(operand, tuple) and not operand
            named[parameter.name] = None if is_left_out else operand
        token = IS_LOWERING.set(True)
        try:
            return self.function(**named)
        finally:
            IS_LOWERING.reset(token)

    def get_attr(self, attr_name: str) -> Any:
        return self._properties.get(attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return attr_name in self._properties

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        """For your own passes and patterns to read. Nothing would call one of TVM's hooks."""
        if attr_name.startswith(("FTVM", "FInfer", "FShape")):
            raise unsupported(f"the op attribute {attr_name}", "Rewrite the calls in a pass.")
        self._properties[attr_name] = value

    @property
    def label(self) -> Hashable:
        return self

    def spelled(self, listing: Listing) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Op({self.name})"

    __str__ = __repr__
