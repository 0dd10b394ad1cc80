"""Whether a module is valid: each op by itself, and then what no single op can tell."""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects import func
from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator, NoTerminator
from xdsl.utils.exceptions import DiagnosticException

from ..dialects import flow, plan, signature
from ..dialects.element import shape_of
from ..dialects.graph import GraphOp
from ..dialects.graph.value import symbols_in
from ..dialects.syntax import MALFORMED
from ..dialects.te import ops as te
from ..dialects.te.reading import buffer_type, read_stage, tensor_of
from ..errors import Error, require
from ..runtime.extents import is_from_data, symbols_of
from ..schedules.analysis import legality
from .staged import stage_of

_MESSAGE_WIDTH = 400


def verify(module: ModuleOp) -> None:
    """Raises an `Error` that names the op, and its line if it came from a file."""
    _verify_block(module.body.block, set())
    with _at(module):
        module.verify(verify_nested_ops=False)
    symbols = plan.callees(module)
    _verify_symbols(module)
    for function in plan.functions(module).values():
        for op in plan.top_ops(function):
            with _at(op):
                if isinstance(op, plan.Invocation):
                    op.require_fits(symbols.get(op.callee_name), buffer_type)
                elif isinstance(op, te.StageOp):
                    _verify_stage(op)


def _verify_symbols(module: ModuleOp) -> None:
    sizes = signature.open_sizes(module)
    names = [each.name for each in sizes.every]
    require(len(set(names)) == len(names), f"{signature.SIZES_ATTRIBUTE} has a symbol twice")
    for each in sizes.demands:
        for name in sorted(each.condition.symbols.difference(names)):
            raise Error(f'{signature.SIZES_ATTRIBUTE} demands something of an unknown "{name}"')
    for function in plan.functions(module).values():
        for block in function.body.blocks:
            _verify_writing(block, set(), seen := set[str]())
            require(
                seen <= {*names}, f"{signature.SIZES_ATTRIBUTE} must list each symbol from data"
            )
    if not sizes.symbols or stage_of(module) == "llvm":
        return
    shapes = signature.input_shapes(module)
    for symbol in sizes.symbols:
        exists = symbol.input < len(shapes) and symbol.axis < len(shapes[symbol.input])
        place = f"axis {symbol.axis} of input {symbol.input}"
        require(exists, f'the symbol "{symbol.name}" is {place}, which the model does not have')


def _verify_writing(block: Block, written: set[str], seen: set[str]) -> None:
    """One op writes each symbol from data, before any other uses it. A kernel is given its own."""
    if not any(isinstance(op, flow.FlowOp | flow.YieldOp) for op in block.ops):
        return
    for op in block.ops:
        with _at(op):
            used = symbols_of(e for each in op.results for e in shape_of(each.type))
            if isinstance(op, flow.FlowOp):
                own = op.header.symbols
                require(seen.isdisjoint(own), "another op writes one of its symbols too")
                seen.update(own)
                used = used.difference(own) | op.header.reads
                for inner in op.blocks:
                    _verify_writing(inner, written.union(own if op.KIND == "loop" else ()), seen)
            elif isinstance(op, flow.YieldOp):
                used = op.ending.reads
            elif isinstance(op, GraphOp):
                used |= symbols_in(op.attrs)
            for name in sorted(filter(is_from_data, used - written)):
                raise Error(f"it uses {name}, which is not written yet")
            written.update(op.header.symbols if isinstance(op, flow.FlowOp) else ())


def require_bound(module: ModuleOp) -> None:
    """Require that a call's shapes decide each open extent of a module below the graph stage."""
    if plan.is_planned(module):
        shapes = signature.input_shapes(module)
    else:
        block = plan.main_function(module).body.block
        values = [*block.args, *(result for op in block.ops for result in op.results)]
        shapes = [shape_of(value.type) for value in values]
    known = signature.open_sizes(module).typical
    for name in sorted(symbols_of(extent for shape in shapes for extent in shape) - known.keys()):
        raise Error(f'{signature.SIZES_ATTRIBUTE} must say which axis of which input "{name}" is')


def _verify_block(block: Block, defined: set[SSAValue]) -> None:
    """xDSL's own verifier accepts a use before its definition, and does not say where it failed."""
    defined.update(block.args)
    for op in block.ops:
        inner = set[SSAValue]() if isinstance(op, func.FuncOp | flow.FlowOp) else defined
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
