"""Elementwise ops. They broadcast as NumPy does, and never convert types unasked."""

import functools
from collections.abc import Callable, Sequence

from ...errors import Error, require
from .. import te
from ..element import FLOATS, dtype_name, least_normal_exponent
from ..te import Expr, Index, Tensor
from .definition import define
from .value import Definition

# The ops that `elementwise` made, for rewrites that look through them.
ELEMENTWISE: set[Definition] = set()


def require_float(operand: Expr | Tensor) -> None:
    require(operand.dtype in FLOATS, "the input must be a float. Cast it first.")


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    rank = max(map(len, shapes), default=0)
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    result = []
    for extents in zip(*aligned, strict=True):
        wide = set(extents) - {1}
        if len(wide) > 1:
            raise Error(f"the shapes do not broadcast: {' and '.join(map(str, sorted(wide)))} meet")
        result.append(wide.pop() if wide else 1)
    return tuple(result)


def broadcast_indices(shape: Sequence[int], indices: Sequence[Index]) -> list[Index | int]:
    """Where a tensor of this shape is read, for an element of the broadcast result."""
    own = indices[len(indices) - len(shape) :]
    return [0 if extent == 1 else index for index, extent in zip(own, shape, strict=True)]


def elementwise(formula: Callable[..., Expr], name: str | None = None) -> Definition:
    """Define a graph op by its formula on single elements."""

    @functools.wraps(formula)
    def body(*operands: Tensor, **attributes: object) -> Tensor:
        return te.compute(
            broadcast_shape(*(operand.shape for operand in operands)),
            lambda *i: formula(*(x[broadcast_indices(x.shape, i)] for x in operands), **attributes),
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
