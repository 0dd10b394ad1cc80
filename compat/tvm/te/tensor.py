"""Tensors, and the ops that give them: a placeholder, or a formula over axes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....errors import Error, require
from ..ir.container import Array, IntImm
from ..names import lacking, unsupported
from ..tir.expr import (
    Imm,
    IterVar,
    Load,
    PrimExpr,
    Range,
    Reduce,
    Var,
    convert,
    element_and_lanes,
    listed,
)
from ..tir.traversal import walk

__getattr__ = lacking(__name__)


class _Extent(IntImm):
    def astype(self, dtype: Any) -> PrimExpr:
        return convert(self).astype(dtype)


@dataclass(frozen=True, eq=False)
class Tensor:
    op: Any
    value_index: int
    shape: Array
    dtype: str

    @property
    def name(self) -> str:
        suffix = "" if self.op.num_outputs == 1 else f".v{self.value_index}"
        return f"{self.op.name}{suffix}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, indices: Any) -> Load:
        return Load(self, (), self.dtype)[indices]

    def __call__(self, *indices: Any) -> Load:
        return self[indices]

    def same_as(self, other: object) -> bool:
        return self is other

    def _as_a_whole(self, *others: Any) -> Any:
        advice = "Write the formula of an element, with `te.compute`."
        raise unsupported(f'arithmetic on the whole tensor "{self.name}"', advice)

    __add__ = __sub__ = __mul__ = __truediv__ = __neg__ = astype = _as_a_whole
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _as_a_whole
    __iter__ = None

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.op.name})"


class Operation:
    """A placeholder, unless it is a `ComputeOp`."""

    axis = reduce_axis = body = Array()

    def __init__(self, name: str, shape: Array, dtypes: Sequence[str], tag: str = "") -> None:
        self.name, self.tag, self.num_outputs = name, tag, len(dtypes)
        self.outputs = [Tensor(self, n, shape, dtype) for n, dtype in enumerate(dtypes)]

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    def same_as(self, other: object) -> bool:
        return self is other

    @property
    def input_tensors(self) -> list[Tensor]:
        return list({node.producer: None for node in walk(self.body) if isinstance(node, Load)})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


class PlaceholderOp(Operation):
    def __init__(self, name: str, shape: Array, dtype: str) -> None:
        super().__init__(name, shape, [dtype])
        self.shape, self.dtype = shape, dtype


class ComputeOp(Operation):
    def __init__(
        self,
        name: str,
        axis: Sequence[IterVar],
        body: Sequence[PrimExpr],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        shape = Array(each.dom.extent for each in axis if each.dom)
        super().__init__(name, shape, [each.dtype for each in body], tag)
        self.axis, self.body, self.attrs = Array(axis), Array(body), dict(attrs or {})
        if isinstance(first := body[0], Reduce):
            self.reduce_axis = Array(first.axis)
        self._check()

    def _check(self) -> None:
        own = {*self.axis, *self.reduce_axis}
        reducers = {each.combiner if isinstance(each, Reduce) else None for each in self.body}
        require(len(reducers) == 1, f'the results of "{self.name}" must come from one reduction')
        for node in reversed(walk(self.body)):  # A misplaced reduction is met before its axes.
            if isinstance(node, Reduce) and node not in set(self.body):
                advice = "Compute it in a tensor of its own, and read that."
                raise Error(f'in "{self.name}", a reduction must be the whole formula. {advice}')
            if isinstance(node, IterVar) and node not in own:
                raise Error(f'"{self.name}" uses the axis {node}, but does not reduce over it')
            if isinstance(node, Load) and len(node.operands) != len(node.producer.shape):
                raise Error(f'in "{self.name}", {node} needs {len(node.producer.shape)} indices')


def as_extent(given: Any) -> Any:
    """A whole number, or an expression of `te.var`s. `N / 32` in a shape is a whole number too."""
    extent = convert(given)
    if not isinstance(extent, Imm):
        require("int" in extent.dtype, f"the extent {extent} is {extent.dtype}, not an integer")
        return extent
    is_whole = extent.value >= 0 and float(extent.value).is_integer()
    require(is_whole, f"an extent is a whole number from 0 up, not {given!r}")
    return _Extent(extent.value)


def _shape(given: Any) -> Array:
    return Array(map(as_extent, listed(given)))


def var(name: str = "tindex", dtype: str = "int32") -> Var:
    return Var(name, element_and_lanes(dtype)[0])


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    element, lanes = element_and_lanes("float32" if dtype is None else dtype)
    require(lanes == 1, f'"{name}" cannot hold {dtype}. Give it one more axis.')
    return PlaceholderOp(name, _shape(shape), element).output(0)


def reduce_axis(dom: Any, name: str = "rv") -> IterVar:
    is_pair = isinstance(dom, list | tuple) and len(dom) == 2
    require(is_pair, f"the axis {name} needs its start and its end, as (0, n); not {dom!r}")
    begin, end = (int(x) if isinstance(x, float) and x.is_integer() else x for x in dom)
    extent = end if isinstance(begin, int) and begin == 0 else convert(end) - begin
    for node in walk([convert(begin), convert(extent)]):
        if isinstance(node, IterVar | Load):
            advice = "Reduce over the widest range, with `where=`."
            raise Error(f"the range of the axis {name} depends on {node}. {advice}")
    domain = Range(IntImm(begin) if isinstance(begin, int) else begin, as_extent(extent))
    return IterVar(name, dom=domain, is_reduction=True)


def axes_for(shape: Sequence[Any], names: Sequence[str]) -> list[IterVar]:
    pairs = zip(names, shape, strict=True)
    return [IterVar(name, dom=Range(IntImm(0), extent)) for name, extent in pairs]


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """One tensor, or a tuple of them if the function gives several values."""
    extents, signature = _shape(shape), inspect.signature(fcompute)
    try:
        signature.bind(*extents)
    except TypeError:
        said = f'"{name}" has {len(extents)} axes, but its function takes {signature}'
        raise Error(said) from None
    named = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    named += varargs_names or ()
    named += [f"i{number}" for number in range(len(named), len(extents))]
    axes = axes_for(extents, named[: len(extents)])
    given = fcompute(*axes)
    body = [*map(convert, listed(given))]
    outputs = ComputeOp(name, axes, body, tag, attrs).outputs
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
