"""`tvm.contrib.clang`, for an intrinsic's C. It stays C, and is built with the function."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ....errors import Error, require
from ..names import lacking, unsupported

__getattr__ = lacking(__name__)

_HEAD = "/* C, which Stepwell builds for the target. */\n"
# What TVM's own C file includes before the sources that it imports.
_INCLUDES = "#include <math.h>\n#include <stdbool.h>\n#line 1\n"
_TOKENS = re.compile(
    r"""(extern\s*"C"(?:\s*\{)?)|//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}]"""
)


def create_llvm(
    inputs: str | Sequence[str],
    output: str | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """What `pragma(axis, "import_llvm", ...)` takes. Each input is C text, or its file."""
    defines = []
    for option in options or ():
        if option.startswith("-D"):
            name, _, value = option[2:].partition("=")
            defines.append(f"#define {name} {value or 1}")
        elif not option.startswith(("-O", "-m", "-g", "-W", "-std=")):
            raise unsupported(f"the option {option}", "The C is built with -O3, for the target.")
    texts = map(_text, [inputs] if isinstance(inputs, str) else inputs)
    source = _HEAD + "\n".join([*defines, *texts])
    if output is not None:
        Path(output).write_text(source, encoding="utf-8")
    return source


def _text(given: Any) -> str:
    """Text, or what is in the file that it names."""
    require(isinstance(given, str | os.PathLike), f"C text or its file is needed, not {given!r}")
    if isinstance(given, str) and not re.fullmatch(r"[^\n;{}]*\.(c|cc|cpp|h|ll|bc)", given):
        return given
    try:
        return Path(given).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise Error(f"{given}: cannot be read: {error.strerror}") from None


def imported_source(given: Any, is_llvm: bool) -> str:
    """As plain C. Scripts write `extern "C"`, since TVM builds their sources as C++."""
    text = _text(given)
    if is_llvm and not text.startswith(_HEAD):
        raise unsupported("importing LLVM's own text", 'Give the C, with the pragma "import_c".')
    linkages: list[bool] = []

    def plain(token: re.Match[str]) -> str:
        is_linkage = bool(token[1])
        if token[0].endswith("{") and (is_linkage or token[0] == "{"):
            linkages.append(is_linkage)
        elif token[0] == "}" and linkages:
            is_linkage = linkages.pop()
        return "\n" * token[0].count("\n") if is_linkage else token[0]

    return _INCLUDES + _TOKENS.sub(plain, text)
