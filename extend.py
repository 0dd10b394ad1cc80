"""Your own ops, passes, schedules, intrinsics, loops and ONNX importers. See docs/extending.md.

What is defined here holds for the whole process. Defining a name again replaces your earlier one.
"""

import functools
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from . import targets
from .dialects import graph, te
from .dialects.element import dtype_name
from .dialects.foreign import CFunction
from .dialects.graph import Definition, GraphOp, Value, operands, producer, rebuild
from .dialects.graph.agreement import guessing
from .dialects.graph.value import DEFINITIONS, Body
from .dialects.index import IN_FORMULA, Var
from .dialects.plan import main_function
from .dialects.signature import each_block, noting_demands
from .dialects.te.stage import stages_of
from .errors import Error, explain, require
from .lowering import graph_to_te
from .lowering.procedure import Procedure
from .lowering.procedure.statements import Allocate, Call, For, Let, Store, Window
from .passes.staged import stage_of
from .runtime.extents import strictly
from .runtime.extents import symbol as open_extent
from .schedules import Loops, user_schedules
from .schedules.user_schedules import UserSchedule
from .targets import Target, intrinsics
from .targets.intrinsics import Intrinsic

__all__ = [
    "Allocate",
    "CFunction",
    "Call",
    "For",
    "Let",
    "Loops",
    "Pass",
    "Procedure",
    "Store",
    "Var",
    "Window",
    "find_op",
    "intrinsic",
    "lowering",
    "onnx_op",
    "op",
    "open_extent",
    "operands",
    "producer",
    "rebuild",
    "schedule",
    "unschedule",
]

Targets = str | Sequence[str] | Callable[[Target], bool] | None
_Function = TypeVar("_Function", bound=Callable[..., Any])


def op(body: Body, name: str | None = None) -> Definition:
    """Define a graph op by its te body, and name it after that function.

    Positional parameters are its operands, as te tensors, and keyword-only ones its attributes.
    Call the result on expressions. It is checked, folded, fused and vectorised as any op is.
    """
    return _watched(graph.define(_formula(body), name))


def _formula(body: Body) -> Callable[..., Any]:
    """The body, where `==` compares elements and an error names the user's line."""

    @functools.wraps(body)
    def formula(*operands: te.Tensor, **attributes: Any) -> Any:
        token = IN_FORMULA.set(True)
        try:
            return body(*operands, **attributes)
        except Exception as error:
            raise Error(explain(error)) from error
        finally:
            IN_FORMULA.reset(token)

    return formula


def _watched(definition: Definition) -> Definition:
    if not isinstance(definition.body, _StageWatch):
        definition.set_body(_StageWatch(definition.name, definition.body))
    return definition


class _StageWatch:
    """An op's body, which warns of schedules that none of its stages will be given.

    Stages are known only once the body runs, and may depend on its operands and attributes.
    """

    def __init__(self, op: str, body: Body) -> None:
        functools.update_wrapper(self, body)
        self.op, self.body = op, body

    def __call__(self, *operands: te.Tensor, **attributes: Any) -> Any:
        returned = self.body(*operands, **attributes)
        results = returned if isinstance(returned, Sequence) else [returned]
        own = [each for each in user_schedules.REGISTERED if each.op == self.op]
        if own and all(isinstance(result, te.Tensor) for result in results):
            names = dict.fromkeys(stage.name for stage in stages_of(results, operands))
            for each in own:
                if each.part not in names:
                    known = ", ".join(f"stage={name or None!r}" for name in names)
                    warnings.warn(
                        f'schedule "{each.name}" is not used: it is for '
                        f"stage={each.part or None!r}, but {self.op} has {known or 'no stages'}",
                        stacklevel=1,
                    )
        return returned


def find_op(name: str | Definition) -> Definition:
    """A graph op, by the name that `model.ir("graph")` shows after `graph.`."""
    if isinstance(name, Definition):
        return name
    if not isinstance(name, str) or name not in DEFINITIONS:
        raise Error(f"there is no graph op {name!r}. There are: {', '.join(sorted(DEFINITIONS))}.")
    return DEFINITIONS[name]


@dataclass(frozen=True)
class Pass(ModulePass):
    """A rewrite of the graph: `rewrite` sees each op in `matches` once, after its operands' ops.

    It runs from `opt_level` up, after constants are folded and after the passes in `requires`.
    """

    matches: ClassVar[Sequence[str | Definition]] = ()
    opt_level: ClassVar[int] = 0
    requires: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | Sequence[Value] | None:
        """What replaces the op's results, or None to leave it."""
        raise Error("it must define `rewrite(self, op, *inputs)`")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        stage = stage_of(op)
        require(stage == "graph", f"it rewrites the graph, but is placed at the {stage} stage")
        listed = [self.matches] if isinstance(self.matches, str | Definition) else self.matches
        kinds = [*map(find_op, listed)]
        for flat in each_block(op):
            for old in list(main_function(flat).body.block.ops):
                if isinstance(old, GraphOp) and (not kinds or old.DEFINITION in kinds):
                    self._offer(old, flat)

    def _offer(self, old: GraphOp, module: ModuleOp) -> None:
        with graph.source(old.source.data), strictly(), guessing(None), noting_demands(module):
            new = self.rewrite(old, *operands(old))
        if new is not None:
            graph.replace(PatternRewriter(old), old, new)


def lowering(op: str | Definition, *, target: Targets = None) -> Callable[[_Function], _Function]:
    """Register a pattern for `graph-to-te`: a te body that stands in for the op's formula.

    It takes what the formula takes, and may return None to leave the op to that. The formula stays
    the op's meaning: shapes, folding and `evaluate` go by it, and `check=True` compares the two.
    """
    definition, applies = find_op(op), _test(target)

    def register(body: _Function) -> _Function:
        key, patterns = (definition.name, body.__name__), graph_to_te.USERS_PATTERNS
        patterns.pop(key, None)
        patterns[key] = graph_to_te.LowerAsUserSays(definition, _formula(body), applies)
        return body

    return register


def schedule(
    op: str | Definition, *, stage: str | None = None, target: Targets = None
) -> Callable[[_Function], _Function]:
    """Register a function that edits the `Loops` of an op, or of one of its named stages.

    It may return False, to leave that stage to the compiler. `target` is names of targets or of
    architectures, or a test of a `Target`. There, no built-in pass folds or replaces the op.
    """
    definition, applies = _watched(find_op(op)), _test(target)

    def register(edit: _Function) -> _Function:
        user_schedules.register(UserSchedule(definition.name, stage or "", edit, applies))
        return edit

    return register


def unschedule(op: str | Definition) -> None:
    """Withdraw all your schedules of an op."""
    user_schedules.withdraw(find_op(op).name)


def intrinsic(
    implementation: str | CFunction,
    *operands: tuple[Sequence[int], Any],
    target: Targets = None,
    cost: float | None = None,
) -> Callable[[Callable[..., te.Tensor]], Intrinsic]:
    """Describe a multiply-accumulate for `Loops.tensorize`, by a te body over its operands.

    `implementation` is an LLVM intrinsic's name, or a `CFunction`. Each of `operands` is a shape
    and a type. With a `cost`, in vector instructions, the built-in schedules may choose it too.
    """
    try:
        types = tuple((tuple(shape), dtype_name(dtype)) for shape, dtype in operands)
    except (TypeError, ValueError):
        raise Error('each operand of an intrinsic is a pair, as ((16, 4), "int8") is') from None
    is_llvm = isinstance(implementation, str) and implementation.startswith("llvm.")
    is_known = is_llvm or isinstance(implementation, CFunction)
    require(is_known, 'an intrinsic needs a CFunction, or a name that starts with "llvm."')

    def register(description: Callable[..., te.Tensor]) -> Intrinsic:
        name, available = description.__name__, _test(target)
        new = Intrinsic(name, types, _formula(description), implementation, available, cost or 1)
        return intrinsics.register_own(new, is_offered=cost is not None)

    return register


def onnx_op(
    op_type: str, *, domain: str = "", since: int = 1, static: Sequence[int] = ()
) -> Callable[[_Function], _Function]:
    """Register `convert(node, *inputs, **attributes)`, which gives an ONNX op's outputs.

    It holds from version `since` of the domain. The inputs in `static` must be constants.
    """
    from .frontends.common.known import DependsOnData
    from .frontends.onnx import converter
    from .frontends.source import NeedsValues

    def register(convert: _Function) -> _Function:
        @converter(op_type, domain=domain, since=since, static=static)
        @functools.wraps(convert)
        def explained(*inputs: Any, **attributes: Any) -> Any:
            try:
                return convert(*inputs, **attributes)
            except (DependsOnData, NeedsValues):  # The importer acts on these.
                raise
            except Exception as error:
                raise Error(explain(error)) from error

        return convert

    return register


def _test(wanted: Targets) -> Callable[[Target], bool]:
    if wanted is None or callable(wanted):
        return wanted or (lambda target: True)
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in set(names) - {target.architecture for target in targets.TARGETS.values()}:
        targets.lookup(name)
    return lambda target: target.name in names or target.architecture in names
