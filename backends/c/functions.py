"""Users' C functions as text: each behind a wrapper that generated code calls."""

from collections.abc import Mapping

from ...dialects.foreign import Callee
from ...errors import require
from .types import Type

# Without these, a call that does not fit its function would only be warned of.
_STRICT = [
    f'#pragma GCC diagnostic error "-W{name}"'
    for name in ("implicit-function-declaration", "incompatible-pointer-types", "int-conversion")
]


def _parameters(callee: Callee) -> list[str]:
    """float16 is passed as its bits."""
    names = [Type(dtype.replace("float16", "uint16")).spelling for dtype in callee.dtypes]
    if callee.pointers is not None:
        pairs = zip(names, callee.pointers, strict=True)
        return [f"{name} {'*' * is_pointer}" for name, is_pointer in pairs]
    return [f"{'const ' * bool(number)}{name} *" for number, name in enumerate(names)]


def prototype(callee: Callee) -> str:
    return f"void {callee.function.name}({', '.join(map(str.strip, _parameters(callee)))})"


def wrapper(symbol: str, callee: Callee) -> str:
    parameters = [f"{type_}sw_{number}" for number, type_ in enumerate(_parameters(callee))]
    return f"void {symbol}({', '.join(parameters) or 'void'})"


def definitions(callees: Mapping[str, Callee], linkage: str, *, own_lines: bool = False) -> str:
    """The sources come late, so that their macros reach no more of ours than a wrapper.

    An intrinsic's function gets a static prototype before them, so that the C compiler refuses one
    with other types. With `own_lines`, its messages count lines from the start of each source.
    """
    sources: dict[str, str] = {}
    parts, last = list[str](), list[str]()
    for symbol, callee in callees.items():
        name, source = callee.function.name, callee.function.source
        is_same = sources.setdefault(name, source) == source
        require(is_same, f"two different C functions are named {name}. Rename one.")
        arguments = ", ".join(f"sw_{number}" for number in range(len(callee.dtypes)))
        calling = f"{linkage} {wrapper(symbol, callee)} {{ {name}({arguments}); }}"
        if callee.pointers is None:
            parts += [f"static {prototype(callee)};", calling]
        else:
            last += [*([] if last else _STRICT), calling]
    for source, name in {source: name for name, source in sources.items()}.items():
        parts += [f'#line 1 "{name}.c"' if own_lines else "", source]
    return "".join(f"{part}\n" for part in (*parts, *last))
