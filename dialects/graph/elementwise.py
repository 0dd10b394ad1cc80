"""Elementwise ops. They broadcast as NumPy does, and never convert types unasked."""

import functools
from collections.abc import Callable, Sequence

from ...errors import require
from ...runtime import extents
from ...runtime.demands import demand
from ...runtime.extents import Extent, Size, compare, is_positive, same
from .. import te
from ..element import FLOATS, dtype_name, least_normal_exponent
from ..te import Expr, Index, Tensor
from .definition import define
from .value import Definition

# The ops that `elementwise` made, for rewrites that look through them.
ELEMENTWISE: set[Definition] = set()


def require_float(operand: Expr | Tensor) -> None:
    require(operand.dtype in FLOATS, "the input must be a float. Cast it first.")


def broadcast_shape(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    rank = max(map(len, shapes), default=0)
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(map(_broadcast_extent, zip(*aligned, strict=True)))


def _broadcast_extent(sizes: Sequence[Size]) -> Size:
    wide = {repr(size): size for size in sizes if not same(size, 1)}
    if len(wide) < 2:
        return next(iter(wide.values()), 1)
    listed = " and ".join(sorted(map(str, wide.values()), key=lambda text: (len(text), text)))
    result = extents.broadcast(*wide.values())
    for size in wide.values():
        demand(compare(size, "fills", result), f"the shapes do not broadcast: {listed} meet")
    return result


def require_fills(shape: Sequence[Size], whole: Sequence[Size], message: str) -> None:
    """Require that a shape broadcasts to another, and leaves that as it is."""
    require(len(shape) <= len(whole), message)
    for own, extent in zip(reversed(shape), reversed(whole), strict=False):
        demand(compare(own, "fills", extent), message)


def broadcast_indices(
    shape: Sequence[Size], indices: Sequence[Index], whole: Sequence[Size] | None = None
) -> list[Index | int]:
    """Where a tensor of this shape is read, for an element of a result of the shape `whole`.

    An open extent that differs from the result's may be 1 in some calls, and then its stride is 0.
    """
    first = len(indices) - len(shape)
    spanned = shape if whole is None else whole[first:]

    def own(index: Index, extent: Size, wide: Size) -> Index | int:
        if isinstance(extent, Extent) and not same(extent, wide):
            return index * is_positive(extent - 1)
        return 0 if same(extent, 1) else index

    return list(map(own, indices[first:], shape, spanned))


def broadcast_load(tensor: Tensor, indices: Sequence[Index], whole: Sequence[Size]) -> Expr:
    return tensor[broadcast_indices(tensor.shape, indices, whole)]


def elementwise(formula: Callable[..., Expr], name: str | None = None) -> Definition:
    """Define a graph op by its formula on single elements."""

    @functools.wraps(formula)
    def body(*operands: Tensor, **attributes: object) -> Tensor:
        shape = broadcast_shape(*(operand.shape for operand in operands))
        return te.compute(
            shape,
            lambda *i: formula(*(broadcast_load(x, i, shape) for x in operands), **attributes),
        )

    definition = define(body, name)
    ELEMENTWISE.add(definition)
    return definition


def _primitive(name: str, primitive: str | None = None) -> Definition:
    return elementwise(lambda *operands: te.apply(primitive or name, *operands), name)


add = _primitive("add")
subtract = _primitive("subtract", "sub")
multiply = _primitive("multiply", "mul")
divide = _primitive("divide", "div")
fmod = _primitive("fmod", "rem")
power = _primitive("power", "pow")
maximum = _primitive("maximum", "max")
minimum = _primitive("minimum", "min")
negative = _primitive("negative", "neg")
abs_ = _primitive("abs")
sqrt = _primitive("sqrt")
floor = _primitive("floor")
ceil = _primitive("ceil")
round_ = _primitive("round")
exp = _primitive("exp")
expm1 = _primitive("expm1")
log = _primitive("log")
log1p = _primitive("log1p")
erf = _primitive("erf")
sin = _primitive("sin")
cos = _primitive("cos")
tan = _primitive("tan")
asin = _primitive("asin")
acos = _primitive("acos")
atan = _primitive("atan")
sinh = _primitive("sinh")
cosh = _primitive("cosh")
tanh = _primitive("tanh")
asinh = _primitive("asinh")
acosh = _primitive("acosh")
atanh = _primitive("atanh")
bitwise_and = _primitive("bitwise_and", "and")
bitwise_or = _primitive("bitwise_or", "or")
bitwise_xor = _primitive("bitwise_xor", "xor")
bitwise_not = _primitive("bitwise_not", "not")
left_shift = _primitive("left_shift", "shl")
right_shift = _primitive("right_shift", "shr")
equal = _primitive("equal", "eq")
not_equal = _primitive("not_equal", "ne")
less = _primitive("less", "lt")
less_equal = _primitive("less_equal", "le")
where = _primitive("where", "select")
greater = elementwise(lambda a, b: a > b, "greater")
greater_equal = elementwise(lambda a, b: a >= b, "greater_equal")
clip = elementwise(te.clip)


@elementwise
def cast(x: Expr, *, dtype: str) -> Expr:
    """Floats truncate to integers and saturate, NaN giving 0. Integers wrap."""
    return x.astype(dtype_name(dtype))


@elementwise
def floor_mod(a: Expr, b: Expr) -> Expr:
    """The remainder with the divisor's sign, as Python's `%`."""
    return a % b


@elementwise
def floor_divide(a: Expr, b: Expr) -> Expr:
    return a // b


@elementwise
def relu(x: Expr) -> Expr:
    return te.maximum(x, 0)


@elementwise
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return te.select(x < 0, x * alpha, x)


@elementwise
def sigmoid(x: Expr) -> Expr:
    require_float(x)
    wide = te.widen(x)
    # The bound changes no result, and spares `exp` its work on subnormal ones.
    power = te.exp(te.maximum(-wide, least_normal_exponent(wide.dtype)))
    return (1 / (1 + power)).astype(x.dtype)
