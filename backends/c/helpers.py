"""The types and inline functions that kernels are written in, each defined on its first use.

A vector is the vector extension of GCC and Clang where `SW_VECTORS` is set, and otherwise a struct
of lanes. Memory is read and written as bytes, so that the arena may hold any type in turn.
"""

from collections.abc import Callable, Sequence

from ...dialects.element import limits
from ...dialects.scalar import PRIMITIVES
from . import primitives
from .types import Type, number

PRELUDE = """\
#if defined(__FAST_MATH__)
#error "This model relies on exact rounding. Compile it without -ffast-math or -Ofast."
#endif

/* A product and a sum are fused only where the model says so. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif

/* Define SW_VECTORS as 0 for standard C alone. */
#ifndef SW_VECTORS
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9)
#define SW_VECTORS 1
#else
#define SW_VECTORS 0
#endif
#endif

#if SW_VECTORS
#pragma GCC diagnostic ignored "-Wpsabi" /* No vector crosses this file's edge. */
#ifdef __FMA__
#include <immintrin.h>
#endif
#define SW_INLINE static inline __attribute__((always_inline, unused))
#define SW_KERNEL static __attribute__((noinline))
#define SW_VECTOR(name, type, n) typedef type name __attribute__((vector_size(n * sizeof(type))))
#define SW_LANE(vector, i) (vector)[i]
#define SW_LANES(...) {__VA_ARGS__}
#define SW_BLEND(type, mask, a, b) (((type)(mask) & (type)(a)) | (~(type)(mask) & (type)(b)))
#define SW_PREFETCH(buffer, i) \\
  __builtin_prefetch((const void *)((uintptr_t)(buffer) + (size_t)(i) * sizeof *(buffer)), 0, 2)
#else
#define SW_INLINE static inline
#define SW_KERNEL static
#define SW_VECTOR(name, type, n) typedef struct { type lane[n]; } name
#define SW_LANE(vector, i) (vector).lane[i]
#define SW_LANES(...) {{__VA_ARGS__}}
#define SW_PREFETCH(buffer, i) ((void)(buffer), (void)(i))
#endif

/* Without the instruction, libm's fma is far too slow. */
#if defined(FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define SW_HAS_FMAF 1
#define SW_FMAF(a, b, c) fmaf(a, b, c)
#else
#define SW_HAS_FMAF 0
#define SW_FMAF(a, b, c) ((a) * (b) + (c))
#endif
#if defined(FP_FAST_FMA) || defined(__FMA__) || defined(__aarch64__)
#define SW_HAS_FMA 1
#define SW_FMA(a, b, c) fma(a, b, c)
#else
#define SW_HAS_FMA 0
#define SW_FMA(a, b, c) ((a) * (b) + (c))
#endif
"""

_FIXED = {
    "sw_floordiv": """\
SW_INLINE ptrdiff_t sw_floordiv(ptrdiff_t a, ptrdiff_t b) {
  return a < 0 ? -1 - (-1 - a) / b : a / b;
}""",
    "sw_mod": """\
SW_INLINE ptrdiff_t sw_mod(ptrdiff_t a, ptrdiff_t b) {
  return a < 0 ? b - 1 - (-1 - a) % b : a % b;
}""",
    "sw_popcount": """\
SW_INLINE int sw_popcount(uint64_t a) {
  a -= (a >> 1) & 0x5555555555555555u;
  a = (a & 0x3333333333333333u) + ((a >> 2) & 0x3333333333333333u);
  return (int)((((a + (a >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u) >> 56);
}""",
}
_X86_FMA = {128: "_mm_fmadd_p", 256: "_mm256_fmadd_p"}


class Helpers:
    """Each method gives a C name, and sees to it that `text` defines that name."""

    def __init__(self) -> None:
        self._types: dict[str, str] = {}
        self._functions: dict[str, str] = {}

    def text(self) -> str:
        types = "\n".join(sorted(self._types.values()))
        return "\n\n".join(filter(None, [types, *self._functions.values()]))

    def type(self, type_: Type) -> str:
        name = type_.spelling
        if type_.lanes and name not in self._types:
            element = "int32_t" if type_.is_mask else type_.element.spelling
            self._types[name] = f"SW_VECTOR({name}, {element}, {type_.lanes});"
        return name

    def fixed(self, name: str) -> str:
        self._functions[name] = _FIXED[name]
        return name

    def _define(
        self,
        name: str,
        result: Type | None,
        parameters: Sequence[Type | str],
        body: Callable[[], list[str]],
    ) -> str:
        """Parameters are named `a`, `b` and `c`."""
        if name not in self._functions:
            lines = [line if line[0] == "#" else f"  {line}" for line in body()]
            types = [p if isinstance(p, str) else f"{self.type(p)} " for p in parameters]
            listed = ", ".join(map(str.__add__, types, "abc"))
            head = f"SW_INLINE {self.type(result) if result else 'void'} {name}({listed}) {{"
            self._functions[name] = "\n".join([head, *lines, "}"])
        return name

    # Arithmetic

    def primitive(self, name: str, type_: Type, result: Type) -> str:
        """`type_` is that of the last operand."""
        operands = [type_] * PRIMITIVES[name].arity
        if name == "select":
            operands[0] = type_.like("bool")

        def body() -> list[str]:
            if name == "bitcast":
                return [f"{self.type(result)} r;", "memcpy(&r, &a, sizeof r);", "return r;"]
            if not type_.lanes:
                if name == "popcount":
                    self.fixed("sw_popcount")
                is_cast = name == "cast"
                text = (
                    primitives.cast(type_, result)
                    if is_cast
                    else primitives.on_scalars(name, type_)
                )
                return [f"return {text};" if result.is_float else _returned(result, text)]
            each = self.primitive(name, type_.element, result.element)
            values = ", ".join(map(lane, operands, "abc"))
            by_lane = self._by_lane(result, f"{each}({values})")
            choices = self._fma(type_) if name == "fma" else []
            has_width = "index" not in (type_.dtype, result.dtype)
            if has_width and (whole := self._whole(name, type_, result)):
                choices.append(("", _returned(result, whole)))
            return _choose(choices, by_lane)

        suffix = f"_{result.name}" if PRIMITIVES[name].result == "any" else ""
        return self._define(f"{type_.name}_{name}{suffix}", result, operands, body)

    def _by_lane(self, result: Type, value: str) -> list[str]:
        sign = "-" * result.is_mask
        return [
            f"{self.type(result)} r = SW_LANES(0);",
            f"for (int i = 0; i < {result.lanes}; i++) SW_LANE(r, i) = {sign}{value};",
            "return r;",
        ]

    def _fma(self, type_: Type) -> list[tuple[str, str]]:
        is_single = type_.bits == 32
        choices = [(f"!SW_HAS_FMA{'F' * is_single}", "return a * b + c;")]
        if stem := _X86_FMA.get(type_.bits * (type_.lanes or 1)):
            choices.append(("defined(__FMA__)", f"return {stem}{'ds'[is_single]}(a, b, c);"))
        return choices

    def _whole(self, name: str, type_: Type, result: Type) -> str | None:
        """The primitive on whole vectors, if the extension has a way."""
        signed, unsigned = (type_.like(f"{sign}int{type_.bits}") for sign in ("", "u"))
        if name == "cast":
            return self._convert("a", type_, result)
        if name == "select":
            mask = self._convert("a", type_.like("int32"), signed)
            return f"SW_BLEND({self.type(signed)}, {mask}, b, c)"
        if name in primitives.COMPARISONS and not type_.is_mask:
            mask = f"({self.type(signed)})({primitives.COMPARISONS[name]})"
            return self._convert(mask, signed, type_.like("int32"))
        template = primitives.on_vectors(name, type_)
        if template is None:
            return None
        used = {
            k: self.type(t) for k, t in (("s", signed), ("u", unsigned)) if f"{{{k}}}" in template
        }
        return template.format(last=type_.bits - 1, **used)

    def _convert(self, value: str, source: Type, result: Type) -> str | None:
        """A cast of a whole vector, by steps of one doubling: GCC does others lane by lane."""
        words = source.like("int32")
        if source == result:
            return value
        if source.is_mask:
            return self._convert(f"({value} & 1)", words, result)
        if result.is_mask:
            signed = source.like(f"int{source.bits}")
            return self._convert(f"({self.type(signed)})({value} != 0)", signed, words)
        if source.is_float and not result.is_float:
            return self._saturate(value, source, result)
        step = result
        if not source.is_float and result.bits > 2 * source.bits:
            step = source.like(f"int{2 * source.bits}")
        elif not source.is_float and not result.is_float and 2 * result.bits < source.bits:
            step = source.like(f"int{source.bits // 2}")
        elif not source.is_float and result.is_float and source.bits < 32:
            step = words
        return self._convert(f"__builtin_convertvector({value}, {self.type(step)})", step, result)

    def _saturate(self, value: str, source: Type, result: Type) -> str | None:
        """float32 as a narrow integer, which is how a quantised layer ends."""
        if source.bits != 32 or result.bits > 16:
            return None
        words, splat = source.like("int32"), self.splat(source)
        value = f"({self.type(source)})(({self.type(words)}){value} & ({value} == {value}))"
        for name, limit in zip(("max", "min"), limits(result.dtype), strict=True):
            bound = f"{splat}({number(limit, source.dtype)})"
            value = f"{self.primitive(name, source, source)}({value}, {bound})"
        return self._convert(f"__builtin_convertvector({value}, {words.name})", words, result)

    # Lanes and memory

    def splat(self, type_: Type) -> str:
        def body() -> list[str]:
            return [f"return {self.vector(type_, ['a'] * (type_.lanes or 1))};"]

        return self._define(f"{type_.name}_splat", type_, [type_.element], body)

    def vector(self, type_: Type, scalars: Sequence[str]) -> str:
        """An expression: the vector of these scalars."""
        lanes = [f"-({scalar})" for scalar in scalars] if type_.is_mask else scalars
        return f"({self.type(type_)})SW_LANES({', '.join(lanes)})"

    def load(self, type_: Type) -> str:
        def body() -> list[str]:
            if type_.dtype == "bool":
                stored = type_.like("uint8")
                return [f"return {self.primitive('cast', stored, type_)}({self.load(stored)}(a));"]
            return [f"{self.type(type_)} r;", "memcpy(&r, a, sizeof r);", "return r;"]

        pointer = f"const {type_.element.spelling} *"
        return self._define(f"{type_.name}_load", type_, [pointer], body)

    def store(self, type_: Type) -> str:
        def body() -> list[str]:
            if type_.is_mask:
                stored = type_.like("uint8")
                return [f"{self.store(stored)}(a, {self.primitive('cast', type_, stored)}(b));"]
            return ["memcpy(a, &b, sizeof b);"]

        pointer = f"{type_.element.spelling} *"
        return self._define(f"{type_.name}_store", None, [pointer, type_], body)


def lane(type_: Type, vector: str, position: int | str = "i") -> str:
    """An expression: one lane, as a scalar."""
    return f"SW_LANE({vector}, {position}){' & 1' * type_.is_mask}"


def _returned(type_: Type, value: str) -> str:
    return f"return ({type_.spelling})({value});"


def _choose(choices: Sequence[tuple[str, str]], otherwise: list[str]) -> list[str]:
    """The first statement whose condition holds with the extension on, or else the plain lines."""
    lines = []
    for position, (condition, statement) in enumerate(choices):
        test = " && ".join(filter(None, ["SW_VECTORS", condition]))
        lines += [f"#{'elif' if position else 'if'} {test}", statement]
    return [*lines, "#else", *otherwise, "#endif"] if lines else otherwise
