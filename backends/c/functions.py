"""Users' C functions as text: each is made static, behind a wrapper that generated code calls."""

from collections.abc import Mapping

from ...dialects.foreign import Callee
from ...errors import require
from .types import Type


def _pointers(callee: Callee) -> list[str]:
    """float16 is passed as its bits."""
    names = [Type(dtype.replace("float16", "uint16")).spelling for dtype in callee.dtypes]
    return [f"{'const ' * bool(number)}{name} *" for number, name in enumerate(names)]


def prototype(callee: Callee) -> str:
    return f"void {callee.function.name}({', '.join(_pointers(callee))})"


def wrapper(symbol: str, callee: Callee) -> str:
    parameters = [f"{pointer}sw_{number}" for number, pointer in enumerate(_pointers(callee))]
    return f"void {symbol}({', '.join(parameters)})"


def definitions(callees: Mapping[str, Callee], linkage: str, *, own_lines: bool = False) -> str:
    """The sources come last, so that their macros reach nothing of ours.

    The prototypes before them make the C compiler refuse a function with other types. With
    `own_lines`, its messages count lines from the start of each source.
    """
    sources: dict[str, str] = {}
    parts = []
    for symbol, callee in callees.items():
        name, source = callee.function.name, callee.function.source
        is_same = sources.setdefault(name, source) == source
        require(is_same, f"two different C functions are named {name}. Rename one.")
        arguments = ", ".join(f"sw_{number}" for number in range(len(callee.dtypes)))
        parts += [
            f"static {prototype(callee)};",
            f"{linkage} {wrapper(symbol, callee)} {{ {name}({arguments}); }}",
        ]
    for source, name in {source: name for name, source in sources.items()}.items():
        parts += [f'#line 1 "{name}.c"' if own_lines else "", source]
    return "".join(f"{part}\n" for part in parts)
