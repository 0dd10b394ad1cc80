"""Whether a module is valid: each op by itself, and then what no single op can tell."""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects import func
from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator, NoTerminator
from xdsl.utils.exceptions import DiagnosticException

from ..dialects import plan
from ..dialects.syntax import MALFORMED
from ..dialects.te import ops as te
from ..dialects.te.reading import buffer_type, read_stage, tensor_of
from ..errors import Error, require
from ..schedules.analysis import legality

_MESSAGE_WIDTH = 400


def verify(module: ModuleOp) -> None:
    """Raises an `Error` that names the op, and its line if it came from a file."""
    _verify_block(module.body.block, set())
    with _at(module):
        module.verify(verify_nested_ops=False)
    symbols = plan.callees(module)
    for function in plan.functions(module).values():
        for op in plan.top_ops(function):
            with _at(op):
                if isinstance(op, plan.Invocation):
                    op.require_fits(symbols.get(op.callee_name), buffer_type)
                elif isinstance(op, te.StageOp):
                    _verify_stage(op)


def _verify_block(block: Block, defined: set[SSAValue]) -> None:
    """xDSL's own verifier accepts a use before its definition, and does not say where it failed."""
    defined.update(block.args)
    for op in block.ops:
        inner = set[SSAValue]() if isinstance(op, func.FuncOp) else defined
        if not defined.issuperset(op.operands):
            with _at(op):
                raise Error("it uses a value that is not defined yet")
        for region in op.regions:
            for each in region.blocks:
                _verify_block(each, inner)
        with _at(op):
            op.verify(verify_nested_ops=False)
            for each in (each for region in op.regions for each in region.blocks):
                is_ended = each.last_op is not None and each.last_op.has_trait(IsTerminator)
                require(is_ended or op.has_trait(NoTerminator), "its body must end in a terminator")
        defined.update(op.results)


def _verify_stage(op: te.StageOp) -> None:
    """Reading a stage checks that its loads are in range."""
    inner = [each for each in op.walk() if isinstance(each, te.LoadOp | te.ScatterOp)]
    stage = read_stage(op, {each.operands[0]: tensor_of(each.operands[0].type) for each in inner})
    if stage.schedule is not None:
        legality.check(stage, stage.schedule)


@contextmanager
def _at(op: Operation) -> Iterator[None]:
    try:
        yield
    except (DiagnosticException, Error, *MALFORMED) as error:
        place = op.location
        where = (
            f"{place.filename.data}:{place.line.data}: "
            if isinstance(place, FileLineColLoc)
            else ""
        )
        reason = str(error)[:_MESSAGE_WIDTH] or "it does not verify"
        raise Error(f"{where}{op.name}: {reason}") from None
