"""find-attention: two products around a softmax, as exporters write them, become one op."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.attending import attended
from ...dialects.graph.attention import HIDING
from ...dialects.graph.contractions import matmul
from ...dialects.graph.movement import broadcast_to, conform, reshape, transpose
from ...dialects.graph.normalisation import softmax
from ...dialects.graph.sampling import repeat
from ...dialects.index import Index, Var, ravel, unravel
from ...dialects.te.expression import Load
from ...dialects.te.stage import Tensor
from ...dialects.te.traversal import Rewriter
from ...runtime.extents import Size, exact_quotient, is_open, product, same
from ...targets import Target
from .codes import array_of
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass
from .simplify import DropIdentityViews, MergeViews, merge_equal_ops

_VIEWS = reshape, transpose, broadcast_to, conform, repeat


def _number(value: Value) -> float | None:
    array = array_of(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def _scaled(op: GraphOp | None) -> tuple[Value, float] | None:
    """`x * c` or `x / c`, as x and a positive factor."""
    if op is None or op.DEFINITION not in (ew.multiply, ew.divide):
        return None
    operands, is_product = graph.operands(op), op.DEFINITION is ew.multiply
    orders = [operands, operands[::-1]] if is_product else [operands]
    for data, other in orders:
        number = _number(other)
        if number and 0 < number < math.inf and data.shape == Value.of(op.results[0]).shape:
            return data, number if is_product else 1 / number
    return None


def _keeps_rows(op: GraphOp) -> bool:
    """Whether it is a view that leaves the last axis, and the order of the rest, as they are."""
    before, after = graph.operands(op)[:1], Value.of(op.results[0])
    is_reshape = op.DEFINITION is reshape and before[0].shape[-1:] == after.shape[-1:]
    return is_reshape or op.DEFINITION is conform


def _uses(op: GraphOp) -> int:
    return len([*op.results[0].uses])


@dataclass(frozen=True)
class _Mask:
    """A bias for scores of this shape. If it `hides`, it replaces them wherever it is not 0."""

    bias: Value
    shape: tuple[Size, ...]
    hides: bool = False


@dataclass(frozen=True)
class _Scores:
    """`capped(scale * query @ columns)`, and then each mask in turn."""

    query: Value
    columns: Value
    scale: float = 1.0
    softcap: float = 0.0
    masks: tuple[_Mask, ...] = ()

    @staticmethod
    def of(value: Value) -> "_Scores | None":
        op = graph.producer(value, sole=True)
        if op is None:
            return None
        kind, operands = op.DEFINITION, graph.operands(op)
        if kind is matmul:
            return None if op.attrs["out_dtype"] else _Scores(operands[0], operands[1])
        if _keeps_rows(op):
            return _Scores.of(operands[0])
        if (scaled := _scaled(op)) is not None:
            return _Scores._times(*scaled)
        for data, mask in _masks(op):
            if _has_shape(data, value.shape) and (found := _Scores.of(data)) is not None:
                return replace(found, masks=(*found.masks, mask))
        return None

    @staticmethod
    def _times(data: Value, factor: float) -> "_Scores | None":
        cap = graph.producer(data, ew.tanh, sole=True)
        found = _Scores.of(data if cap is None else graph.operands(cap)[0])
        if found is None or found.masks or found.softcap:
            return None
        return replace(found, scale=found.scale * factor, softcap=0.0 if cap is None else factor)


def _has_shape(scores: Value, shape: Sequence[Size]) -> bool:
    """An open count of keys may be written in another way. The op demands that of the values."""
    has_rows = scores.shape[:-1] == shape[:-1]
    return scores.shape == shape or (has_rows and is_open(*scores.shape[-1:]))


def _masks(op: GraphOp) -> Iterator[tuple[Value, _Mask]]:
    """Each way to see the op as scores under a mask."""
    operands, shape = graph.operands(op), Value.of(op.results[0]).shape
    if op.DEFINITION is ew.add:
        yield from ((operands[n], _Mask(operands[1 - n], shape)) for n in (0, 1))
    elif op.DEFINITION is ew.where:
        condition, first, second = operands
        if (_number(second) or 0) < -HIDING:
            yield first, _Mask(ew.where(condition, 0, second), shape, hides=True)
        if (_number(first) or 0) < -HIDING:
            yield second, _Mask(ew.where(condition, first, 0), shape, hides=True)


def _softmax_behind(shares: Value) -> tuple[Value, str] | None:
    """Its operand, and what becomes of its NaN: PyTorch writes `where(p != p, 0, p)`."""
    undefined, uses = "nan", 1
    while (op := graph.producer(shares)) is not None and _uses(op) == uses:
        operands, uses = graph.operands(op), 1
        if op.DEFINITION is softmax:
            is_last = op.attrs["axis"] % shares.rank == shares.rank - 1
            return (operands[0], undefined) if is_last else None
        if op.DEFINITION is ew.where and _number(operands[1]) == 0:
            test = graph.producer(operands[0], ew.not_equal, sole=True)
            if test is None or set(test.operands) != {op.operands[2]}:
                return None
            undefined, uses = "zero", 3  # `p` stands three times.
        elif not _keeps_rows(op):
            return None
        shares = operands[-1]
    return None


def _by_heads(value: Value, outer: Sequence[Size], is_transposed: bool) -> tuple[Value, float]:
    """The earliest (batch, heads, time, size) tensor of which the value is a view, and a factor.

    Keys and values are repeated for the heads that share them. This finds them before that.
    """
    last = value.shape[-2:]
    shape = (*outer, *(last[::-1] if is_transposed else last))
    b, h, t, d = (Var("i", extent).index for extent in shape)
    leading = unravel(ravel((b, h), outer), value.shape[:-2]) if value.rank == 3 else (b, h)
    indices: Sequence[Index] = (*leading, *((d, t) if is_transposed else (t, d)))
    plain = reshape(value, shape=(*outer, *last))
    plain = transpose(plain, axes=(0, 1, 3, 2)) if is_transposed else plain
    found, factor = (plain, 1.0), 1.0
    while True:
        if (group := _group(value, shape)) and [*indices] == [b, h // group, t, d]:
            found = value, factor
        op = graph.producer(value)
        if (scaled := _scaled(op)) is not None:
            value, factor = scaled[0], factor * scaled[1]
        elif op is not None and op.DEFINITION in _VIEWS:
            (value,) = graph.operands(op)
            (view,) = op.DEFINITION.expand([Tensor(value.shape, value.dtype)], op.attrs)
            assert view.stage is not None
            read = Rewriter(dict(zip(view.stage.axes, indices, strict=True)))(view.stage.bodies[0])
            if not isinstance(read, Load):
                return found
            indices = read.indices
        else:
            return found


def _group(value: Value, shape: Sequence[Size]) -> int:
    """How many heads of the shape each of the value's could serve; 0 if it cannot."""
    if value.rank != 4 or any(same(value.shape[n], 1) != same(shape[n], 1) for n in (0, 2, 3)):
        return 0
    group = exact_quotient(shape[1], value.shape[1])
    return group if isinstance(group, int) else 0


class FuseAttention(graph.Pattern):
    """matmul(softmax(matmul(q, transpose(k)) * scale + mask), v) -> attention(q, k, v, mask)."""

    matches = (matmul,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        shares, values = inputs
        behind = _softmax_behind(shares) if shares.dtype == "float32" else None
        if behind is None or op.attrs["out_dtype"] or (scores := _Scores.of(behind[0])) is None:
            return None
        operands = scores.query, scores.columns, values
        if any(x.rank not in (3, 4) or x.shape[:-2] != shares.shape[:-2] for x in operands):
            return None
        summed = [mask.shape for mask in scores.masks]
        if any(own[-2:-1] != scores.query.shape[-2:-1] for own in (shares.shape, *summed)):
            return None
        outer = _batch_and_heads(summed, values)
        if outer is None or not same(product(outer), product(values.shape[:-2])):
            return None
        key, factor = _by_heads(scores.columns, outer, is_transposed=True)
        value, other = _by_heads(values, outer, is_transposed=False)
        if key.shape[1] != value.shape[1] or other != 1:
            return None
        query = reshape(scores.query, shape=(*outer, *scores.query.shape[-2:]))
        whole = *outer, query.shape[2], key.shape[2]
        result = attended(
            *(query, key, value),
            bias=_one_bias(scores.masks, whole),
            hides=any(mask.hides for mask in scores.masks),
            scale=scores.scale * factor,
            softcap=scores.softcap,
            undefined=behind[1],
        )
        return reshape(result, shape=Value.of(op.results[0]).shape)


def _batch_and_heads(summed: Sequence[tuple[Size, ...]], values: Value) -> tuple[Size, ...] | None:
    """Older exporters multiply with the two as one axis, and part them for the mask."""
    shapes = [*summed]
    if values.rank == 4 or not shapes:
        op = graph.producer(values, reshape) if values.rank == 3 else None
        shapes.append(values.shape if op is None else graph.operands(op)[0].shape)
    leading = {own[:-2] if len(own) == 4 else (1, *own[:-2]) for own in shapes}
    first, *others = leading
    return first if len(first) == 2 and not others else None


def _one_bias(masks: Sequence[_Mask], whole: Sequence[Size]) -> Value | None:
    total = None
    for mask in masks:
        bias = _spelt_as(mask.bias, mask.shape, whole)
        if total is None:
            total = bias
        else:
            total = ew.where(ew.equal(bias, 0), total, bias) if mask.hides else total + bias
    return total


def _spelt_as(bias: Value, own: Sequence[Size], whole: Sequence[Size]) -> Value:
    """With each extent that is its sum's, `own`, written as the op's."""
    triples = zip(bias.shape[::-1], own[::-1], whole[::-1], strict=False)
    return conform(bias, shape=[new if same(old, of) else old for old, of, new in triples][::-1])


@dataclass(frozen=True)
class FindAttention(GraphPass):
    name = "find-attention"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [FuseAttention(), DropIdentityViews(), MergeViews(), FoldConstantOp()]

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(op, softmax.op) for op in module.walk()):
            super().rewrite(module)
            merge_equal_ops(module)  # All the layers share what is made of their mask.
