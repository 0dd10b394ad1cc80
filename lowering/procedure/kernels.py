"""One statement of a procedure's body as a kernel in the loop dialect."""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Region, SSAValue

from ...dialects import loop, plan
from ...dialects.element import FLOATS, memref_type
from ...dialects.index import Index, Var, unravel
from ...dialects.te import expression as e
from ...dialects.te.schedule import Mark
from ...dialects.te.stage import Tensor
from ...dialects.te.traversal import Rewriter
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, compare, maximum, product, same
from ...targets.target import Target
from ..te_to_loop.kernel import set_loops
from ..te_to_loop.reductions import ReducingWriter
from ..te_to_loop.storage import Storage
from .nests import nests_of, write_loop, write_nest
from .statements import Allocate, Call, For, Guard, Statement, Window, substituted


def write_kernel(
    name: str, statement: Statement, tensors: Sequence[Tensor], target: Target
) -> func.FuncOp:
    """Its arguments are the buffers of these tensors. Its outer parallel loops are its tasks."""
    shared, body = _parallel_loops(statement)
    count = product(each.extent for each in shared)
    task = Var("task", maximum(count, 1))
    position = unravel(task.index, [each.extent for each in shared])
    body = substituted(body, dict(zip(shared, position, strict=True)))
    writer, begin, end = _Writer(target), Var("begin", count + 2), Var("end", count + 2)
    with writer.scope([begin, end], [IndexType()] * 2) as entry:
        for number, tensor in enumerate(tensors):
            buffer = entry.insert_arg(memref_type([tensor.size], tensor.dtype), number)
            origin = (Index.of(0),) * tensor.rank
            writer.storages[tensor] = Storage(buffer, tensor.shape, tensor.storage, origin)
        bounds = writer.formulas([begin.index, end.index])
        with writer.region(task) as block:
            writer.branch([Index.of(count - 1)], lambda: writer.write(body))
        writer.append(loop.ForOp.of(task.extent, bounds, (), Region(block)))
        writer.append(func.ReturnOp())
    set_loops(kernel := func.FuncOp(name, ((), ())), entry, writer, task.extent)
    return kernel


def _parallel_loops(statement: Statement) -> tuple[list[Var], Sequence[Statement]]:
    """The variables of the parallel loops that it starts with, and what is left without them."""
    is_parallel = isinstance(statement, For) and statement.mark == Mark.PARALLEL
    if not is_parallel and not isinstance(statement, Guard):
        return [], [statement]
    is_perfect = len(statement.body) == 1
    inner, body = _parallel_loops(statement.body[0]) if is_perfect else ([], statement.body)
    if isinstance(statement, Guard):
        return inner, [Guard(statement.conditions, body)]
    assert isinstance(statement, For)
    return [statement.variable, *inner], body


class _Writer(ReducingWriter):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._buffers: dict[tuple[Tensor, Size], SSAValue] = {}

    def write(self, body: Sequence[Statement]) -> None:
        for statement in body:
            if (nests := nests_of(statement)) is None:
                self._write_other(statement)
            for nest in nests or ():
                write_nest(self, nest)

    def _write_other(self, statement: Statement) -> None:
        match statement:
            case For(body=body):
                write_loop(self, statement, lambda values: self.write(substituted(body, values)))
            case Guard(conditions=conditions, body=body):
                self.branch(conditions, lambda: self.write(body))
            case Allocate(tensor=tensor, region=region):
                shape, origin = tuple(s.extent for s in region), tuple(s.start for s in region)
                key = tensor, maximum(product(shape), 1)
                if key not in self._buffers:  # The copies of an unrolled body share one.
                    self._buffers[key] = self.allocate(key[1], tensor.dtype)
                self.storages[tensor] = Storage(self._buffers[key], shape, tensor.storage, origin)
            case Call():
                self._call(statement)

    def _call(self, call: Call) -> None:
        strides: dict[Var, Index] = {}
        for window in call.windows:
            self._bind_strides(window, strides, call.source or call.function.name)
        operands = []
        for each in call.rewritten(Rewriter(strides)).arguments:
            if isinstance(each, Window):
                storage = self.storages[each.tensor]
                offset = storage.offset(each.corners[0]) + each.offset
                self.append(position := loop.ValueOp.of(*self.formulas([offset]), "index"))
                operands += [storage.buffer, position.result]
            else:
                operands.append(self.value(self.legalised(_promoted(each))))
        self.append(plan.ExternOp.of(call.function.name, call.function.source, operands))

    def _bind_strides(self, window: Window, bound: dict[Var, Index], where: str) -> None:
        """Each must be the number that is given for it, or else what its variable is already."""
        shape = self.storages[window.tensor].shape
        fits = len(window.strides) in (0, len(shape))
        require(fits, f"{where}: a window has a stride for each axis of its tensor, or none")
        for axis, wanted in enumerate(window.strides):
            stride = product(shape[axis + 1 :])
            if isinstance(wanted, Var):
                wanted = bound.setdefault(wanted, Index.of(stride)).size
            if wanted is not None and not same(window.shape[axis], 1):
                said = f"it needs a stride of {wanted} on axis {axis} of a {window.tensor} tensor"
                advice = "Declare that stride as a variable, and pass it to the function."
                demand(compare(stride, "==", wanted), f"{where}: {said}, not {stride}. {advice}")


def _promoted(number: e.Expr) -> e.Expr:
    """As C does to an argument that is narrower than an int."""
    if number.dtype in plan.BY_VALUE:
        return number
    return number.astype("float32" if number.dtype in FLOATS else "int32")
