"""Each primitive of the `scalar` dialect, as LLVM instructions. None traps or gives poison.

LLVM's integers have no sign, so a rule gets the operands' `dtype` beside their values. A float16
is carried as an i16, so that a CPU without half floats never calls a helper to move one.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from xdsl.ir import Attribute, SSAValue

from ...dialects.element import FLOATS, dtype_of, itemsize, lanes_of, limits, value_type
from ...errors import require
from ..llvm_builder import Builder, like, mangled
from .helium import compare, fenced

Rule = Callable[..., SSAValue]  # (builder, dtype, *operands)


def llvm_type(dtype: str, lanes: int | None = None) -> Attribute:
    return value_type("int16" if dtype == "float16" else dtype.removeprefix("u"), lanes)


def _is_signed(dtype: str) -> bool:
    return dtype.startswith("int")


def _by_kind(floats: Rule, signed: Rule, unsigned: Rule | None = None) -> Rule:
    """Choose a rule by the operands' type. A bool is unsigned."""

    def rule(b: Builder, dtype: str, *operands: SSAValue) -> SSAValue:
        chosen = floats if dtype in FLOATS else signed if _is_signed(dtype) else unsigned or signed
        return chosen(b, dtype, *operands)

    return rule


def _instruction(name: str) -> Rule:
    return lambda b, _, *operands: b.op(name, *operands)


def _intrinsic(name: str) -> Rule:
    return lambda b, _, *operands: b.math(name, *operands)


def _comparison(floats: str, signed: str, unsigned: str) -> Rule:
    return _by_kind(
        lambda b, _, x, y: compare(b, floats, x, y),
        lambda b, _, x, y: b.icmp(signed, x, y),
        lambda b, _, x, y: b.icmp(unsigned, x, y),
    )


def _libm(name: str, b: Builder, dtype: str, *operands: SSAValue) -> SSAValue:
    """One call of the C library for each lane."""
    callee, element = name + "f" * (dtype == "float32"), value_type(dtype)
    lanes = lanes_of(operands[0].type)
    if lanes is None:
        return b.call(callee, element, *operands)
    results = [b.call(callee, element, *(b.extract(x, i) for x in operands)) for i in range(lanes)]
    return b.pack(results, operands[0].type)


def _divide(name: str, b: Builder, dtype: str, x: SSAValue, y: SSAValue) -> SSAValue:
    """Divide by 1 in place of the divisors that trap, then put their results in."""
    if not {0, -1} & set(b.known.get(y, [0])):
        return b.op(name, x, y)
    is_zero = traps = b.icmp("eq", y, 0)
    if _is_signed(dtype):
        is_minus_one = b.icmp("eq", y, -1)
        traps = b.op("or", is_zero, is_minus_one)
        x = b.select(is_minus_one, b.op("sub", 0, x), x)
    result = b.op(name, x, b.select(traps, 1, y))
    return result if name.endswith("rem") else b.select(is_zero, 0, result)


def _bitwise(name: str, b: Builder, dtype: str, x: SSAValue, y: SSAValue) -> SSAValue:
    """With no vector unit, lanes that fill a core register go as one. LLVM would part them."""
    size = (lanes_of(x.type) or 0) * itemsize(dtype)
    if dtype == "bool" or not size == b.target.vector_bytes == b.module.word_bytes:
        return b.op(name, x, y)
    words = (b.cast("bitcast", each, b.word) for each in (x, y))
    return b.cast("bitcast", b.op(name, *words), x.type)


def _shift(name: str, b: Builder, dtype: str, x: SSAValue, count: SSAValue) -> SSAValue:
    width = 8 * itemsize(dtype)
    if all(0 <= known < width for known in b.known.get(count, [-1])):
        return b.op(name, x, count)
    if name == "ashr":
        return b.op(name, x, b.math("umin", count, width - 1))
    return b.select(b.icmp("ult", count, width), b.op(name, x, count), 0)


def _extremum(name: str, b: Builder, dtype: str, x: SSAValue, y: SSAValue) -> SSAValue:
    """A float `maximum` or `minimum` that propagates NaN."""
    is_neon = b.target.architecture == "arm" and dtype == "float32" and (lanes_of(x.type) or 1) > 1
    if is_neon or b.target.architecture == "aarch64":
        return b.math(name, x, y)
    if not _is_number(b, x):  # An accumulator comes first, and so waits for no test.
        x, y = y, x
    # This is x86's `maxps` or `minps`, which gives its second operand if either is NaN.
    result = b.select(compare(b, "ogt" if name == "maximum" else "olt", x, y), x, y)
    if _is_number(b, x):
        return result
    if not lanes_of(x.type):
        return b.select(compare(b, "une", x, x), x, result)
    bits = like(x.type, dtype.replace("float", "int"))
    nans = b.cast("sext", compare(b, "une", x, x), bits)
    return b.cast("bitcast", b.op("or", b.cast("bitcast", result, bits), nans), x.type)


def _is_number(b: Builder, value: SSAValue) -> bool:
    return value in b.known and not np.isnan(b.known[value]).any()


def _fma(b: Builder, dtype: str, x: SSAValue, y: SSAValue, z: SSAValue) -> SSAValue:
    is_fused = b.target.architecture == "aarch64" or b.target.has("fma") or b.target.has("vfp4")
    if is_fused or (b.target.is_microcontroller and dtype == "float32"):
        return b.math("fma", x, y, z)
    return b.op("fadd", b.op("fmul", x, y), z)


def _round(name: str, b: Builder, dtype: str, x: SSAValue) -> SSAValue:
    """`roundeven`, `floor` or `ceil`, without a call for each lane where no instruction has it."""
    if b.target.architecture == "aarch64" or b.target.has("sse4.1") or b.target.has("fp-armv8"):
        return b.math(name, x)
    # From here up every float is whole, so adding this number rounds half to even.
    whole, size = 2.0 ** np.finfo(dtype).nmant, b.math("fabs", x)
    result = b.math("copysign", b.op("fsub", b.op("fadd", size, whole), whole), x)
    if name != "roundeven":
        overshoots, step = ("ogt", -1.0) if name == "floor" else ("olt", 1.0)
        stepped = b.math("copysign", b.op("fadd", result, step), x)
        result = b.select(compare(b, overshoots, result, x), stepped, result)
    return b.select(compare(b, "olt", size, whole), result, x)


def _saturate(b: Builder, source: str, x: SSAValue, dtype: str) -> SSAValue:
    """A float as an integer: truncated, saturated, and 0 for NaN."""
    type_, name = llvm_type(dtype, lanes_of(x.type)), "fptosi" if _is_signed(dtype) else "fptoui"
    if b.target.architecture == "aarch64":  # Elsewhere LLVM does this one lane at a time.
        callee = f"llvm.{name}.sat.{mangled(type_)}.{mangled(x.type)}"
        return b.intrinsic(callee, [x], type_).results[0]
    low, high = limits(dtype)
    if low < 0:
        x = b.select(compare(b, "oeq", x, x), x, 0)
    x = b.select(compare(b, "ogt", x, low), x, low)
    if high < 2 ** np.finfo(source).nmant:
        return b.cast(name, b.select(compare(b, "olt", x, high), x, high), type_)
    return b.select(compare(b, "olt", x, high + 1), b.cast(name, x, type_), high)


def half_fma(b: Builder, *operands: SSAValue) -> SSAValue:
    """The one primitive that a target may have for float16, whose values travel as their bits."""
    bits = operands[0].type
    result = b.math("fma", *(b.cast("bitcast", x, like(bits, "float16")) for x in operands))
    return b.cast("bitcast", result, bits)


def _cast_half(b: Builder, source: str, x: SSAValue, dtype: str) -> SSAValue:
    require(
        b.target.converts_half_floats and "float32" in (source, dtype),
        f"target {b.target.name} has no cast from {source} to {dtype}. Expand float16 first.",
    )
    half = like(x.type, "float16")
    if source == "float16":
        return b.cast("fpext", b.cast("bitcast", x, half), like(x.type, dtype))
    return b.cast("bitcast", b.cast("fptrunc", x, half), like(x.type, "int16"))


def cast(b: Builder, source: str, x: SSAValue, dtype: str) -> SSAValue:
    type_ = llvm_type(dtype, lanes_of(x.type))
    if source == dtype:
        return x
    if "float16" in (source, dtype):
        return _cast_half(b, source, x, dtype)
    if dtype == "bool":
        return compare(b, "une", x, 0) if source in FLOATS else b.icmp("ne", x, 0)
    if source in FLOATS and dtype in FLOATS:
        return b.cast("fpext" if dtype == "float64" else "fptrunc", x, type_)
    if source in FLOATS:
        return _saturate(b, source, x, dtype)
    if dtype in FLOATS:
        return fenced(b, b.cast("sitofp" if _is_signed(source) else "uitofp", x, type_))
    if itemsize(dtype) < itemsize(dtype_of(x.type)):
        return b.cast("trunc", x, type_)
    return b.cast("sext" if _is_signed(source) else "zext", x, type_)


def _absolute(b: Builder, _: str, x: SSAValue) -> SSAValue:
    return b.math("abs", x, b.constant(False, value_type("bool")))


_LIBM = "pow exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

# `cast` and `bitcast` also need their result's type, and so are not in the table.
RULES: dict[str, Rule] = {
    "add": _by_kind(_instruction("fadd"), _instruction("add")),
    "sub": _by_kind(_instruction("fsub"), _instruction("sub")),
    "mul": _by_kind(_instruction("fmul"), _instruction("mul")),
    "div": _by_kind(_instruction("fdiv"), partial(_divide, "sdiv"), partial(_divide, "udiv")),
    "rem": _by_kind(partial(_libm, "fmod"), partial(_divide, "srem"), partial(_divide, "urem")),
    "neg": _by_kind(_instruction("fneg"), lambda b, _, x: b.op("sub", 0, x)),
    "abs": _by_kind(_intrinsic("fabs"), _absolute, lambda b, _, x: x),
    "min": _by_kind(partial(_extremum, "minimum"), _intrinsic("smin"), _intrinsic("umin")),
    "max": _by_kind(partial(_extremum, "maximum"), _intrinsic("smax"), _intrinsic("umax")),
    "fma": _fma,
    "not_nan": lambda b, _, x: x,
    "half_range": lambda b, _, x: x,
    "sqrt": _intrinsic("sqrt"),
    "floor": partial(_round, "floor"),
    "ceil": partial(_round, "ceil"),
    "round": partial(_round, "roundeven"),
    **{name: partial(_libm, name) for name in _LIBM.split()},
    "and": partial(_bitwise, "and"),
    "or": partial(_bitwise, "or"),
    "xor": partial(_bitwise, "xor"),
    "not": lambda b, _, x: b.op("xor", x, -1),
    "shl": partial(_shift, "shl"),
    "shr": lambda b, dtype, *xs: _shift("ashr" if _is_signed(dtype) else "lshr", b, dtype, *xs),
    "popcount": _intrinsic("ctpop"),
    "eq": _comparison("oeq", "eq", "eq"),
    "ne": _comparison("une", "ne", "ne"),
    "lt": _comparison("olt", "slt", "ult"),
    "le": _comparison("ole", "sle", "ule"),
    "select": lambda b, _, condition, x, y: b.select(condition, x, y),
}
