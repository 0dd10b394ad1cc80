"""The types and inline functions that kernels are written in, each defined on its first use.

The preprocessor gives a vector one of three forms: the vector extension of GCC and Clang, a pair of
halves where it is wider than a register, or in standard C a struct of lanes. Memory is read and
written as bytes, so that the arena may hold any type in turn.
"""

from collections.abc import Callable, Sequence

from ...dialects.element import limits
from ...dialects.foreign import Callee
from ...dialects.scalar import PRIMITIVES
from . import functions, prelude, primitives
from .types import Type, number

Choice = tuple[str, str]  # A condition for the preprocessor, and the statements under it.

_NEVER_SPLIT_BYTES = 16
_FUSED = {
    "f32x4": {"__FMA__": "_mm_fmadd_ps(a, b, c)", "__aarch64__": "vfmaq_f32(c, a, b)"},
    "f64x2": {"__FMA__": "_mm_fmadd_pd(a, b, c)", "__aarch64__": "vfmaq_f64(c, a, b)"},
    "f32x8": {"__FMA__": "_mm256_fmadd_ps(a, b, c)"},
    "f64x4": {"__FMA__": "_mm256_fmadd_pd(a, b, c)"},
}


class Helpers:
    """Each method gives a C name, and sees to it that `text` defines that name."""

    def __init__(self) -> None:
        self._types: dict[str, str] = {}
        self._functions: dict[str, str] = {}
        self.callees: dict[str, Callee] = {}

    def text(self) -> str:
        types = "\n".join(self._types.values())
        return "\n\n".join(filter(None, [types, *self._functions.values()]))

    def type(self, type_: Type) -> str:
        name = type_.spelling
        if type_.lanes and name not in self._types:
            element = "int32_t" if type_.is_mask else type_.element.spelling
            pair = _split(
                [type_], lambda: f"typedef struct {{ {self.type(type_.half)} half[2]; }} {name};"
            )
            self._types[name] = _choose(pair, f"SW_VECTOR({name}, {element}, {type_.lanes});")
        return name

    def fixed(self, name: str) -> str:
        self._functions[name] = prelude.FUNCTIONS[name]
        return name

    def foreign(self, callee: Callee) -> str:
        """A user's function, which is only declared here. `callees` go at the end of the file."""
        self.callees[name := callee.symbol()] = callee
        self._functions[name] = f"static {functions.wrapper(name, callee)};"
        return name

    def _define(
        self,
        name: str,
        result: Type | None,
        parameters: Sequence[Type | str],
        body: Callable[[], str],
        names: Sequence[str] = "abc",
    ) -> str:
        if name not in self._functions:
            lines = [line if line[0] == "#" else f"  {line}" for line in body().splitlines()]
            types = [p if isinstance(p, str) else f"{self.type(p)} " for p in parameters]
            listed = ", ".join(map(str.__add__, types, names))
            head = f"SW_INLINE {self.type(result) if result else 'void'} {name}({listed}) {{"
            self._functions[name] = "\n".join([head, *lines, "}"])
        return name

    # Arithmetic

    def primitive(self, name: str, type_: Type, result: Type) -> str:
        """`type_` is that of the last operand."""
        operands = [type_] * PRIMITIVES[name].arity
        if name == "select":
            operands[0] = type_.like("bool")

        def on_half(k: int) -> str:
            halves = [f"{self._half(t)}({x}, {k})" for t, x in zip(operands, "abc", strict=False)]
            return f"{self.primitive(name, type_.half, result.half)}({', '.join(halves)})"

        def body() -> str:
            choices = _split([*operands, result], lambda: self._joined(result, on_half))
            if name == "bitcast":
                return _choose(choices, self._copied(result, "&a"))
            if not type_.lanes:
                return self._on_scalars(name, type_, result)
            if name == "fma":
                choices.append(
                    (f"SW_VECTORS && !SW_HAS_FMA{'F' * (type_.bits == 32)}", "return a * b + c;")
                )
                for macro, call in _FUSED.get(type_.name, {}).items():
                    choices.append((f"SW_VECTORS && defined({macro})", f"return {call};"))
            has_width = "index" not in (type_.dtype, result.dtype)
            if has_width and (whole := self._whole(name, type_, result)):
                choices.append(("SW_VECTORS", _returned(result, whole)))
            each = self.primitive(name, type_.element, result.element)

            def value(i: str) -> str:
                lanes = (_lane(t, x, i) for t, x in zip(operands, "abc", strict=False))
                return f"{'-' * result.is_mask}{each}({', '.join(lanes)})"

            loop = f"for (int i = 0; i < {result.lanes}; i++) SW_LANE(r, i) = {value('i')};"
            looped = f"{self.type(result)} r = SW_LANES(0);\n{loop}\nreturn r;"
            choices.append(("SW_VECTORS", looped))
            # Spelled out, the lanes become scalars. In a loop, GCC would keep them in memory.
            values = ",\n    ".join(value(str(i)) for i in range(type_.lanes))
            return _choose(choices, f"return ({self.type(result)})SW_LANES(\n    {values});")

        suffix = f"_{result.name}" if PRIMITIVES[name].result == "any" else ""
        return self._define(f"{type_.name}_{name}{suffix}", result, operands, body)

    def _on_scalars(self, name: str, type_: Type, result: Type) -> str:
        if name == "cast":
            return _returned(result, primitives.cast(type_, result))
        if name == "popcount":
            self.fixed("sw_popcount")
        text = primitives.on_scalars(name, type_)
        return f"return {text};" if type_.is_float else _returned(result, text)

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

    # Lanes

    def splat(self, type_: Type) -> str:
        def body() -> str:
            return f"return {self.pack(type_)}({', '.join('a' * (type_.lanes or 1))});"

        return self._define(f"{type_.name}_splat", type_, [type_.element], body)

    def pack(self, type_: Type) -> str:
        names = [f"a{i}" for i in range(type_.lanes or 1)]
        halves = names[: len(names) // 2], names[len(names) // 2 :]

        def on_half(k: int) -> str:
            return f"{self.pack(type_.half)}({', '.join(halves[k])})"

        def body() -> str:
            lanes = ", ".join("-" * type_.is_mask + name for name in names)
            whole = f"return ({self.type(type_)})SW_LANES({lanes});"
            return _choose(_split([type_], lambda: self._joined(type_, on_half)), whole)

        return self._define(f"{type_.name}_pack", type_, [type_.element] * len(names), body, names)

    def lane(self, type_: Type) -> str:
        def of_half() -> str:
            count = type_.half.lanes
            return f"return {self.lane(type_.half)}(a.half[b / {count}], b % {count});"

        def body() -> str:
            return _choose(_split([type_], of_half), f"return {_lane(type_, 'a', 'b')};")

        return self._define(f"{type_.name}_lane", type_.element, [type_, "int "], body)

    def _half(self, type_: Type) -> str:
        def body() -> str:
            copied = self._copied(type_.half, "(const char *)&a + b * sizeof r")
            return _choose(_split([type_], lambda: "return a.half[b];"), copied)

        return self._define(f"{type_.name}_half", type_.half, [type_, "int "], body)

    def _joined(self, type_: Type, on_half: Callable[[int], str]) -> str:
        """A statement that returns the vector of two halves."""

        def body() -> str:
            pair = _split([type_], lambda: f"return ({type_.name}){{{{a, b}}}};")
            halves = f"const {self.type(type_.half)} halves[] = {{a, b}};"
            return _choose(pair, f"{halves}\n{self._copied(type_, 'halves')}")

        join = self._define(f"{type_.name}_join", type_, [type_.half] * 2, body)
        return f"return {join}(\n    {on_half(0)},\n    {on_half(1)});"

    # Memory

    def _copied(self, type_: Type, address: str) -> str:
        return f"{self.type(type_)} r;\nmemcpy(&r, {address}, sizeof r);\nreturn r;"

    def load(self, type_: Type) -> str:
        def on_half(k: int) -> str:
            return f"{self.load(type_.half)}(a{f' + {type_.half.lanes}' * k})"

        def body() -> str:
            if type_.dtype == "bool":
                stored = type_.like("uint8")
                return f"return {self.primitive('cast', stored, type_)}({self.load(stored)}(a));"
            halves = _split([type_], lambda: self._joined(type_, on_half))
            return _choose(halves, self._copied(type_, "a"))

        pointer = f"const {type_.element.spelling} *"
        return self._define(f"{type_.name}_load", type_, [pointer], body)

    def store(self, type_: Type) -> str:
        def halves() -> str:
            store = self.store(type_.half)
            return f"{store}(a, b.half[0]);\n{store}(a + {type_.half.lanes}, b.half[1]);"

        def body() -> str:
            if type_.is_mask:
                stored = type_.like("uint8")
                return f"{self.store(stored)}(a, {self.primitive('cast', type_, stored)}(b));"
            return _choose(_split([type_], halves), "memcpy(a, &b, sizeof b);")

        pointer = f"{type_.element.spelling} *"
        return self._define(f"{type_.name}_store", None, [pointer, type_], body)


def _lane(type_: Type, vector: str, position: str = "i") -> str:
    """One lane, as a scalar, of a vector that is not a pair."""
    return f"SW_LANE({vector}, {position}){' & 1' * type_.is_mask}"


def _returned(type_: Type, value: str) -> str:
    return f"return ({type_.spelling})({value});"


def _split(types: Sequence[Type], statements: Callable[[], str]) -> list[Choice]:
    """The choice that serves where one of these types is a pair, if any can be."""
    size = max((type_.lanes or 1) * type_.bits // 8 for type_ in types)
    return [(f"SW_SPLIT({size})", statements())] if size > _NEVER_SPLIT_BYTES else []


def _choose(choices: Sequence[Choice], otherwise: str) -> str:
    lines = [f"#{'elif' if i else 'if'} {test}\n{text}" for i, (test, text) in enumerate(choices)]
    return "\n".join([*lines, "#else", otherwise, "#endif"]) if lines else otherwise
