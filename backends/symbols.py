"""The outside functions that generated code may call."""

from collections.abc import Collection

from ..dialects.scalar import PRIMITIVES
from ..errors import require

# LLVM respells some calls: pow(2, x) as exp2(x), or a sine and a cosine together as sincos.
_RESPELT = {"exp2", "exp10", "ldexp", "sincos", "cbrt", "log2", "log10"}
_LIBM = {*PRIMITIVES, "fmod", *_RESPELT}
_LIBC = {
    *("memset", "memcpy", "memmove"),
    *("clock_gettime", "sched_yield", "getpid", "getauxval", "sigfillset", "sigdelset"),
}
# Beside threads: the helpers for division and 64-bit numbers on 32-bit ARM, and a linker's symbol.
_PREFIXES = ("pthread_", "__aeabi_", "_GLOBAL_OFFSET_TABLE_")


def require_known(undefined: Collection[str]) -> None:
    """Refuse other symbols. LLVM turns a misspelt intrinsic into a call of one."""
    unknown = [
        name
        for name in sorted(undefined)
        if not ({name, name.removesuffix("f")} & _LIBM or name in _LIBC)
        and not name.startswith(_PREFIXES)
    ]
    require(
        not unknown,
        f"generated code calls {', '.join(unknown)}, which neither LLVM nor the C library has. "
        "Check the names of intrinsics.",
    )
