"""Whether two expressions, types or modules mean the same, whatever their variables are called."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from ....dialects.graph import Value
from ....errors import Error
from .expr import as_expr
from .module import IRModule
from .node import Expr, free_in, post_order


class Mismatch(Error, ValueError):
    """What `assert_structural_equal` raises."""


def _steps(given: Any, map_free_vars: bool) -> Iterator[tuple[Any, Any]]:
    """Each node as its label and the places of its parts, with the node itself."""
    if isinstance(given, IRModule):
        for name in sorted(each.name_hint for each in given.functions):
            yield name, f"@{name}"
            yield from _steps(given[name], map_free_vars)
    elif isinstance(given, Expr | Value):
        root = as_expr(given)
        free, places = set() if map_free_vars else set(free_in(root)), dict[Expr, Any]()
        count = 0
        for expr in post_order(root):
            if expr.kind in ("constant", "op", "global_var"):  # Whether these are shared is moot.
                places[expr] = expr.kind, expr.label
                if expr is not root:
                    continue
            else:
                places[expr] = count = count + 1
            own = id(expr) if expr in free else expr.label
            yield (expr.kind, own, *(places[part] for part in expr.parts)), expr
    elif isinstance(given, list | tuple):
        yield len(given), given
        for each in given:
            yield from _steps(each, map_free_vars)
    else:
        yield (repr(given) if hasattr(given, "keys") else given), given


def _difference(lhs: Any, rhs: Any, map_free_vars: bool) -> tuple[Any, Any] | None:
    sides = _steps(lhs, map_free_vars), _steps(rhs, map_free_vars)
    for (a, left), (b, right) in zip_longest(*sides, fillvalue=(None, "nothing")):
        if a != b:
            return left, right
    return None


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Free variables must be the same ones, unless `map_free_vars` lets them correspond."""
    return _difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    if (found := _difference(lhs, rhs, map_free_vars)) is not None:
        left, right = (str(each).rpartition("\n")[2] for each in found)
        raise Mismatch(f"the first has `{left}` where the second has `{right}`")


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    return hash(tuple(step for step, _ in _steps(node, map_free_vars)))
