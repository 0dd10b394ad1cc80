"""The passes over functions and `Let`s."""

from collections.abc import Sequence
from typing import Any

from .....errors import require
from ...ir.control import Let
from ...ir.expr import Call, Function, GlobalVar, bind
from ...ir.module import IRModule
from ...ir.node import Expr, post_order, rewritten, users_in
from ...ir.transform import InferType, ModulePass, Pass, PassContext, PassInfo
from ..dataflow_pattern import partition
from .rules import over_functions


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """A `Let` goes if nothing reads its variable, or with `inline_once` if one thing does."""

    def live(expr: Expr) -> Any:
        if not isinstance(expr, Let):
            return None
        uses = len(users_in(expr.body).get(expr.var, ())) + (expr.body is expr.var)
        return _substituted(expr) if uses <= int(inline_once) else None

    def eliminate(mod: IRModule, context: PassContext) -> IRModule:
        for name, function in mod.functions_items():
            mod[name] = rewritten(function, live)
        return mod

    return ModulePass(PassInfo(1, "DeadCodeElimination", ["InferType"]), eliminate)


def _substituted(expr: Expr) -> Any:
    return bind(expr.body, {expr.var: expr.value}) if isinstance(expr, Let) else None


def ToGraphNormalForm() -> Pass:
    """Each `Let` goes, and what read its variable reads its value."""
    return over_functions("ToGraphNormalForm", 1, lambda f: rewritten(f, _substituted), ())


def _called(function: Function) -> list[str]:
    return [each.name_hint for each in post_order(function) if isinstance(each, GlobalVar)]


def RemoveUnusedFunctions(entry_functions: Sequence[str] | None = None) -> Pass:
    def remove(mod: IRModule, context: PassContext) -> IRModule:
        used = list(["main"] if entry_functions is None else entry_functions)
        for name in used:  # It grows as it is read.
            used += [each for each in dict.fromkeys(_called(mod[name])) if each not in used]
        for each in mod.get_global_vars():
            if each.name_hint not in used:
                del mod[each]
        return mod

    return ModulePass(PassInfo(1, "RemoveUnusedFunctions", []), remove)


def Inline() -> Pass:
    """The module's functions that have the attribute `Inline` move to where they are called."""

    def inline(mod: IRModule, context: PassContext) -> IRModule:
        mod = InferType().run(mod, context)  # It refuses recursion.
        moved = set()

        def expand(expr: Expr) -> Any:
            if not isinstance(expr, Call) or not isinstance(expr.op, GlobalVar):
                return None
            if not mod[expr.op].attrs.get("Inline"):
                return None
            moved.add(expr.op.name_hint)
            callee = rewritten(mod[expr.op], expand)
            return callee(*expr.args) if "Compiler" in callee.attrs else callee.applied(expr.args)

        for name, function in mod.functions_items():
            mod[name] = rewritten(function, expand)
        for each in moved - {"main"}:
            del mod[each]
        return mod

    return ModulePass(PassInfo(1, "InlineGlobals", []), inline)


def MergeComposite(pattern_table: Sequence[Sequence[Any]]) -> Pass:
    """Each row is a name, a pattern and perhaps a check. Earlier rows match first."""
    for row in pattern_table:
        is_row = isinstance(row, Sequence) and len(row) in (2, 3)
        require(is_row, "each row of MergeComposite is (name, pattern) or (name, pattern, check)")

    def merge(function: Function) -> Any:
        for name, pattern, *check in pattern_table:
            function = partition(pattern, function, {"Composite": name}, *check)
        return function

    return over_functions("MergeComposite", 0, merge, ())
