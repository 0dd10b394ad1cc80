"""Running a pass on one expression."""

from typing import Any

from ...ir.expr import Function
from ...ir.module import IRModule
from ...ir.transform import InferType, Pass


def run_opt_pass(expr: Any, opt_pass: Pass, import_prelude: bool = False) -> Any:
    """A function for a function, and otherwise the new body."""
    main = InferType()(opt_pass(InferType()(IRModule.from_expr(expr))))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Any) -> Any:
    return run_opt_pass(expr, InferType())
