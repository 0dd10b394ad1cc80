"""Bytes as C objects. They are string literals, which compile far faster than lists of numbers."""

from collections.abc import Iterator

import numpy as np

from ...dialects.plan import ALIGNMENT
from ...runtime.rounding import ceil_div

# With every byte escaped, a row still fits the 4095 characters that C99 promises for a line.
ROW_BYTES = 1000
_ROWS_AT_ONCE = 1024

PRELUDE = f"""\
/* Rows of bytes with no terminators between them, aligned for any element. */
#define SW_BYTES(n, width) static const union {{ char rows[n][width]; uint64_t u; double d; }}
#if defined(__GNUC__)
#define SW_ALIGNED __attribute__((aligned({ALIGNMENT})))
#else
#define SW_ALIGNED
#endif
#if defined(__has_warning)
#if __has_warning("-Wunterminated-string-initialization")
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif
#elif defined(__GNUC__) && __GNUC__ >= 15
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif
"""


def _escape(byte: int) -> str:
    """An escape has all three digits, so that a digit after it is not read as part of it."""
    if chr(byte) in '"\\?':
        return f"\\{chr(byte)}"
    return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"


_ESCAPES = np.array([_escape(byte) for byte in range(256)], "S4")


def literal(data: bytes) -> str:
    return '"' + "".join(map(_escape, data)) + '"'


def definition(name: str, data: bytes | memoryview) -> Iterator[str]:
    """An object that starts with these bytes, in pieces. `&name` is their address."""
    count = max(ceil_div(len(data), ROW_BYTES), 1)
    width = max(ceil_div(len(data), count), 1)
    yield f"SW_BYTES({count}, {width}) {name} SW_ALIGNED = {{{{\n"
    for start in range(0, max(len(data), 1), width * _ROWS_AT_ONCE):
        escapes = _ESCAPES[np.frombuffer(data[start : start + width * _ROWS_AT_ONCE], np.uint8)]
        rows = (escapes[i : i + width].tobytes() for i in range(0, max(len(escapes), 1), width))
        yield b"".join(b'"%b",\n' % row.translate(None, b"\0") for row in rows).decode()
    yield "}};\n"
