"""A module: functions by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ....errors import Error, require
from ..names import lacking
from .expr import Call, Function, GlobalVar, as_expr, typed
from .node import Annotate, Expr, free_in, rewritten

__getattr__ = lacking(__name__)


class IRModule:
    def __init__(self, functions: Mapping[Any, Any] | None = None) -> None:
        self.functions: dict[GlobalVar, Function] = {}
        self.update(functions or {})

    @staticmethod
    def from_expr(expr: Any, functions: Mapping[Any, Any] | None = None) -> "IRModule":
        return IRModule({**(functions or {}), "main": expr})

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def get_global_var(self, name: str | GlobalVar) -> GlobalVar:
        wanted = name if isinstance(name, str) else name.name_hint
        for each in self.functions:
            if each.name_hint == wanted:
                return each
        known = ", ".join(each.name_hint for each in self.functions) or "none"
        raise Error(f'the module has no function "{wanted}". It has: {known}.')

    def __contains__(self, name: str | GlobalVar) -> bool:
        wanted = name if isinstance(name, str) else name.name_hint
        return any(each.name_hint == wanted for each in self.functions)

    def __getitem__(self, name: str | GlobalVar) -> Function:
        return self.functions[self.get_global_var(name)]

    def __setitem__(self, name: str | GlobalVar, value: Any) -> None:
        require(isinstance(name, str | GlobalVar), f"a function's name is text, not {name!r}")
        function = as_function(value)
        if missing := ", ".join(each.name_hint for each in free_in(function)):
            raise Error(
                f"the body reads {missing}, which the Function's parameters lack. "
                "`relay.analysis.free_vars(body)` lists them all."
            )
        given = GlobalVar(name) if isinstance(name, str) else name
        key = self.get_global_var(name) if name in self else given
        self.functions[key] = key.function = given.function = function

    update_func = __setitem__

    def __delitem__(self, name: str | GlobalVar) -> None:
        del self.functions[self.get_global_var(name)]

    def update(self, other: "IRModule | Mapping[Any, Any]") -> None:
        for name, function in (other.functions if isinstance(other, IRModule) else other).items():
            self[name] = function

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        return list(self.functions.items())

    def clone(self) -> "IRModule":
        twin = IRModule()
        twin.functions = dict(self.functions)
        return twin

    def __deepcopy__(self, memo: object = None) -> "IRModule":
        """Functions never change, so a copy may share them."""
        return self.clone()

    __copy__ = clone

    def inlined(self, root: Any, callers: Sequence[str] = ()) -> Any:
        """With the body of each of the module's functions where it is called."""

        def expand(expr: Expr) -> Any:
            if not isinstance(expr, Call) or not isinstance(expr.op, GlobalVar):
                return None
            name = expr.op.name_hint
            advice = "Write the loop with `stepwell.while_loop` (docs/control-flow.md)."
            require(name not in callers, f"@{name} calls itself, which is not supported. {advice}")
            return self.inlined(self[name], [*callers, name]).applied(expr.args)

        return rewritten(root, expand)

    def astext(self, show_meta_data: bool = True, annotate: Annotate | None = None) -> str:
        return "\n\n".join(
            f"def @{name.name_hint}{function.astext(annotate=annotate).removeprefix('fn ')}"
            for name, function in self.functions.items()
        )

    def __str__(self) -> str:
        return self.astext()

    __repr__ = script = __str__

    def show(self) -> None:
        print(self)


def as_function(given: Any) -> Function:
    """A module's `main`, a function itself, or an expression as a function of what it reads."""
    if isinstance(given, IRModule):
        return given["main"]
    expr = as_expr(given)
    return expr if isinstance(expr, Function) else Function(free_in(expr), expr)


def as_module(given: Any) -> IRModule:
    return given if isinstance(given, IRModule) else IRModule.from_expr(given)


def _reconfigured(expr: Any) -> Any:
    reads_config = expr.kind == "call" and expr.op.kind == "op" and expr.op.reads_config
    return expr.remade(expr.parts) if reads_config else None


def entry(module: IRModule, name: str | GlobalVar = "main") -> Function:
    """One function as it is compiled: whole, typed, and with a name for each input."""
    whole = typed(module.inlined(module[name]))
    function: Function = rewritten(whole, _reconfigured)
    for shared, count in Counter(each.name_hint for each in function.params).items():
        require(count == 1, f'{count} parameters of the Function are named "{shared}"')
    return function
