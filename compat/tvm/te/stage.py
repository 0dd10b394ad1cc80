"""One op's loops, and the primitives that edit them. `lowering.py` writes them out."""

import functools
import operator
from typing import Any

from ....dialects.te.schedule import Mark
from ....errors import Error, require
from ..contrib.clang import imported_source
from ..names import unsupported
from ..tir.expr import IterVar
from .intrinsic import TensorIntrin
from .relations import Fuse, Split
from .tensor import ComputeOp, Operation

# They steer TVM's own passes, and change no result.
_IDLE_PRAGMAS = (
    "auto_unroll_max_step",
    "unroll_explicit",
    "parallel_launch_point",
    "parallel_barrier_when_finish",
    "parallel_stride_pattern",
)


class Stage:
    """`op` is the formula as it stands now, and `origin_op` the one whose tensors it gives."""

    def __init__(self, op: Operation, is_output: bool = False) -> None:
        self.origin_op, self.is_output, self.is_inline = op, is_output, False
        self.attach: tuple[Stage, IterVar] | None = None
        self.marks: dict[IterVar, Mark] = {}
        self.intrinsics: dict[IterVar, TensorIntrin] = {}
        self.sources: list[str] = []
        self.start_from(op)

    def start_from(self, op: Operation) -> None:
        self.op, self.leaf_iter_vars = op, [*op.axis, *op.reduce_axis]
        self.relations: list[Split | Fuse] = []
        self.singletons: list[IterVar] = []

    def error(self, message: str) -> Error:
        return Error(f'the stage "{self.op.name}": {message}')

    def position(self, axis: Any) -> int:
        """Among its loops, outermost first."""
        if not isinstance(axis, IterVar):
            raise self.error(f"an axis is needed, not {axis!r}")
        if axis not in self.leaf_iter_vars:
            is_used = any(axis is part for each in self.relations for part in vars(each).values())
            reason = "has been split or fused" if is_used else "is not one of its own"
            loops = ", ".join(map(str, self.leaf_iter_vars)) or "none"
            raise self.error(f"the axis {axis} {reason}. Its loops are: {loops}.")
        return self.leaf_iter_vars.index(axis)

    def split(
        self, parent: IterVar, factor: Any = None, nparts: Any = None
    ) -> tuple[IterVar, IterVar]:
        """The count need not divide the extent."""
        at, given = self.position(parent), nparts if factor is None else factor
        if (factor is None) == (nparts is None):
            raise self.error(f"split the axis {parent} by either `factor` or `nparts`")
        if not hasattr(given, "__index__") or operator.index(given) < 1:
            raise self.error(f"the axis {parent} is split by {given!r}, not a number from 1 up")
        outer, inner = (
            IterVar(f"{parent}.{part}", is_reduction=parent.is_reduction)
            for part in ("outer", "inner")
        )
        self.relations.append(Split(parent, outer, inner, operator.index(given), factor is None))
        self.leaf_iter_vars[at : at + 1] = outer, inner
        return outer, inner

    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, ...]:
        self.position(y_parent)
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def fuse(self, *args: IterVar) -> IterVar:
        if not args:  # As in `fuse(*op.axis)` of a scalar.
            self.singletons.append(single := IterVar("singleton"))
            self.leaf_iter_vars.insert(0, single)
            return single
        self.position(args[0])
        return functools.reduce(self._fuse_two, args)

    def _fuse_two(self, outer: IterVar, inner: IterVar) -> IterVar:
        outer, inner = sorted([outer, inner], key=self.position)
        at = self.position(outer)
        if self.position(inner) != at + 1:
            raise self.error(f"the axes {outer} and {inner} are not adjacent. Reorder them first.")
        if outer.is_reduction != inner.is_reduction:
            raise self.error(f"only one of the axes {outer} and {inner} is a reduction's")
        fused = IterVar(f"{outer}.{inner}.fused", is_reduction=outer.is_reduction)
        self.relations.append(Fuse(outer, inner, fused))
        self.leaf_iter_vars[at : at + 2] = [fused]
        return fused

    def reorder(self, *args: IterVar) -> None:
        """These axes in this order, in the places that they hold between them."""
        places = [*map(self.position, args)]
        for axis, place in zip(args, places, strict=True):
            if places.count(place) > 1:
                raise self.error(f"the axis {axis} stands twice in `reorder`")
        for place, axis in zip(sorted(places), args, strict=True):
            self.leaf_iter_vars[place] = axis

    def _mark(self, axis: IterVar, mark: Mark) -> None:
        self.position(axis)
        if axis.is_reduction and mark is not Mark.UNROLL:
            said = f"the axis {axis} is a reduction's, so it cannot be a {mark} loop"
            raise self.error(f"{said}. `rfactor` makes it an axis of a tensor.")
        self.marks[axis] = mark

    def vectorize(self, var: IterVar) -> None:
        self._mark(var, Mark.VECTOR)

    def unroll(self, var: IterVar) -> None:
        self._mark(var, Mark.UNROLL)

    def parallel(self, var: IterVar) -> None:
        self._mark(var, Mark.PARALLEL)

    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """The intrinsic stands for this loop and all those inside it."""
        self.position(var)
        is_one = isinstance(tensor_intrin, TensorIntrin)
        require(is_one, f"tensorizing the axis {var} needs what `te.decl_tensor_intrin` gives")
        self.intrinsics[var] = tensor_intrin

    def compute_at(self, parent: "Stage", scope: IterVar) -> None:
        """Inside that loop, compute just what the rest of its step reads."""
        require(isinstance(parent, Stage), f"`compute_at` needs a stage, as `s[C]`; not {parent!r}")
        parent.position(scope)
        self.compute_root()
        self.attach = parent, scope

    def compute_inline(self) -> None:
        if self.op.reduce_axis:
            axis = self.op.reduce_axis[0]
            raise self.error(f"it reduces over the axis {axis}, so it cannot be inlined")
        if self.is_output:
            raise self.error("it is an output of the schedule, so it cannot be inlined")
        self.compute_root()
        self.is_inline = True

    def compute_root(self) -> None:
        if not isinstance(self.op, ComputeOp):
            raise self.error("it is a placeholder, and is not computed")
        self.attach, self.is_inline = None, False

    def set_scope(self, scope: str) -> None:
        """A CPU has one kind of memory."""

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        self.position(var)
        if pragma_type in ("import_c", "import_llvm"):
            self.sources.append(imported_source(pragma_value, pragma_type == "import_llvm"))
        elif pragma_type not in _IDLE_PRAGMAS:
            raise unsupported(f'the pragma "{pragma_type}" of the axis {var}')

    def __getattr__(self, name: str) -> Any:
        raise unsupported(f"tvm.te.Stage.{name}")

    def __repr__(self) -> str:
        return f"stage({self.op.name})"
