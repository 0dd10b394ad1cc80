"""Each primitive of the `scalar` dialect, as a C expression of `a`, `b` and `c`.

None is undefined for any operand: integers wrap in an unsigned type, and what would trap is tested.
"""

from ...dialects.element import limits
from .types import Type, number

_LIBM = """
    pow sqrt floor ceil exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh
"""
_ANY = {"eq": "a == b", "ne": "a != b", "lt": "a < b", "le": "a <= b", "select": "a ? b : c"}

# {f} ends the name of a libm function.
_FLOAT = {
    **_ANY,
    **{name: f"{name}{{f}}({'a, b' if name == 'pow' else 'a'})" for name in _LIBM.split()},
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "rem": "fmod{f}(a, b)",
    "neg": "-a",
    "abs": "fabs{f}(a)",
    "min": "a < b || a != a ? a : b",
    "max": "a > b || a != a ? a : b",
    "fma": "SW_FMA{F}(a, b, c)",
    "not_nan": "a",
    "round": "rint{f}(a)",
}
# {u} is an unsigned type that is not promoted to int, and {own} the one of the operands' width.
_UNSIGNED = {
    **_ANY,
    "half_range": "a",
    "add": "({u})a + ({u})b",
    "sub": "({u})a - ({u})b",
    "mul": "({u})a * ({u})b",
    "div": "b == 0 ? 0 : a / b",
    "rem": "b == 0 ? 0 : a % b",
    "neg": "0 - ({u})a",
    "abs": "a",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "not": "~a",
    "shl": "({own})b < {bits} ? ({u})a << b : 0",
    "shr": "b < {bits} ? a >> b : 0",
    "popcount": "sw_popcount(({own})a)",
}
_SIGNED = {
    **_UNSIGNED,
    "div": "b == 0 ? 0 : b == -1 ? 0 - ({u})a : ({u})(a / b)",
    "rem": "b == 0 || b == -1 ? 0 : a % b",
    "abs": "a < 0 ? 0 - ({u})a : ({u})a",
    "shr": "({own})b < {bits} ? (a < 0 ? ~(~a >> b) : a >> b) : -(a < 0)",
}
_BOOL = {**_UNSIGNED, "not": "!a"}

# The same on whole vectors, in the extension of GCC and Clang. {u} and {s} are the unsigned and the
# signed vector of the same width. A primitive that is not here goes lane by lane.
_WHOLE_FLOAT = {
    **{name: _FLOAT[name] for name in ("add", "sub", "mul", "div", "neg")},
    "abs": "({u})a << 1 >> 1",
    "min": "SW_BLEND({s}, (a < b) | (a != a), a, b)",
    "max": "SW_BLEND({s}, (a > b) | (a != a), a, b)",
}
_WHOLE_UNSIGNED = {
    **{name: _UNSIGNED[name] for name in ("add", "sub", "mul", "and", "or", "xor", "not", "abs")},
    "neg": "-({u})a",
    "min": "SW_BLEND({s}, a < b, a, b)",
    "max": "SW_BLEND({s}, a > b, a, b)",
    "shl": "(({u})a << (({u})b & {last})) & ({u})(({u})b <= {last})",
    "shr": "(a >> (b & {last})) & ({u})(b <= {last})",
}
_WHOLE_SIGNED = {
    **_WHOLE_UNSIGNED,
    "abs": "SW_BLEND({s}, a < 0, -({u})a, a)",
    "shr": "a >> ((b | ({s})(({u})b > {last})) & {last})",
}
_WHOLE_MASK = {name: _UNSIGNED[name] for name in ("and", "or", "xor", "not")}

COMPARISONS = {name: text for name, text in _ANY.items() if name != "select"}


def on_scalars(name: str, type_: Type) -> str:
    if type_.is_float:
        suffix = "f" * (type_.bits == 32)
        return _FLOAT[name].format(f=suffix, F=suffix.upper())
    table = _BOOL if type_.dtype == "bool" else _SIGNED if type_.is_signed else _UNSIGNED
    unsigned = "size_t" if type_.dtype == "index" else f"uint{max(type_.bits, 32)}_t"
    return table[name].format(u=unsigned, own=f"uint{type_.bits}_t", bits=type_.bits)


def on_vectors(name: str, type_: Type) -> str | None:
    """A template over `{u}`, `{s}` and `{last}`, the number of a lane's last bit."""
    if type_.is_float:
        return _WHOLE_FLOAT.get(name)
    table = _WHOLE_MASK if type_.is_mask else _WHOLE_SIGNED if type_.is_signed else _WHOLE_UNSIGNED
    return table.get(name)


def cast(source: Type, result: Type) -> str:
    if result.dtype == "bool":
        return "a != 0"
    if not source.is_float or result.is_float:
        return "a"
    dtype = result.dtype.replace("index", "int64")
    low, high = limits(dtype)
    below, beyond = (number(float(limit), source.dtype) for limit in (low, high + 1))
    return (
        f"a != a ? 0 : a <= {below} ? {number(low, dtype)} : "
        f"a >= {beyond} ? {number(high, dtype)} : ({dtype}_t)a"
    )
