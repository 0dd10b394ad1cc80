"""A function's arguments, as the tensors and open extents of a procedure."""

from collections.abc import Sequence
from typing import Any

from ....dialects import te
from ....dialects.index import Index
from ....dialects.te import expression as e
from ....errors import Error, require
from ....extend import open_extent
from ....runtime.extents import same
from ..tir.expr import IterVar, Var, convert
from ..tir.traversal import walk
from .formulas import Reading
from .schedule import Schedule
from .tensor import ComputeOp, Tensor


class Signature:
    """`parameters` name the arguments, in order. `missing` are the inputs that they lack.

    A size that no input's shape gives is the first axis of an input of its own, with no elements.
    """

    def __init__(self, schedule: Schedule, args: Sequence[Any]) -> None:
        for number, each in enumerate(args):
            is_one = isinstance(each, Tensor | Var) and not isinstance(each, IterVar)
            require(is_one, f"an argument is a tensor or a `te.var`, not {each!r}")
            require(all(each is not o for o in args[:number]), f'"{each.name}" is given twice')
        self._taken: set[str] = set()
        self.inputs, self.outputs = dict[str, te.Tensor](), dict[str, te.Tensor]()
        self.ports: dict[Tensor, te.Tensor] = {}
        self.variables: dict[Var, Index | e.Expr] = {}
        tensors = [each for stage in schedule.stages for each in stage.origin_op.outputs]
        given = [each for each in args if isinstance(each, Tensor)]
        domains = [k.dom for stage in schedule.stages for k in stage.op.reduce_axis]
        extents = [n for t in (*given, *tensors) for n in t.shape]
        extents += [n for each in domains for n in (each.min, each.extent)]
        self._sizes = {v: self.name(v.name.lstrip("?")) for v in _variables(extents)}
        self.variables |= {v: Index.of(open_extent(name)) for v, name in self._sizes.items()}
        self.parameters = [self._add(each, schedule) for each in args]
        formulas = [each for stage in schedule.stages for each in stage.op.body]
        self.missing: list[Any] = [t for t in tensors if not t.op.body and t not in self.ports]
        self.missing += [v for v in _variables(formulas) if v not in self.variables]
        for each in self.missing:
            self._add(each, schedule)
        self._add_other_sizes()

    def name(self, wanted: str) -> str:
        """One that nothing else has."""
        name, count = wanted, 0
        while name in self._taken:
            name = f"{wanted}_{(count := count + 1)}"
        self._taken.add(name)
        return name

    def tensor(self, like: Tensor) -> te.Tensor:
        sizes = Reading(self.variables, Reading.load)
        return te.Tensor(tuple(map(sizes.size, like.shape)), like.dtype)

    def _add(self, argument: Tensor | Var, schedule: Schedule) -> str:
        if isinstance(argument, Var) and argument in self._sizes:
            name = self._sizes[argument]
            self.inputs[name] = te.Tensor((open_extent(name), 0), "uint8")
            return name
        name = self.name(argument.name)
        if isinstance(argument, Var):
            self.inputs[name] = te.Tensor((), argument.dtype)
            self.variables[argument] = self.inputs[name][()]
            return name
        is_written = isinstance(argument.op, ComputeOp) and not schedule[argument].is_inline
        port = self.ports[argument] = self.tensor(argument)
        (self.outputs if is_written else self.inputs)[name] = port
        return name

    def _add_other_sizes(self) -> None:
        for variable, name in self._sizes.items():
            symbol = open_extent(name)
            if any(same(n, symbol) for each in self.inputs.values() for n in each.shape):
                continue
            if not any(same(n, symbol) for each in self.outputs.values() for n in each.shape):
                self.missing.append(variable)
            self.inputs[name] = te.Tensor((symbol, 0), "uint8")

    def require_whole(self) -> None:
        if names := ", ".join(f'"{each.name}"' for each in self.missing):
            raise Error(f"the function needs {names}. Add that to its arguments.")


def _variables(roots: Sequence[Any]) -> list[Var]:
    return [node for node in walk([*map(convert, roots)]) if type(node) is Var]
