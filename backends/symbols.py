"""The outside functions that generated code may call."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from ..dialects.scalar import PRIMITIVES
from ..errors import require
from ..targets import System

# LLVM respells some calls: pow(2, x) as exp2(x), or a sine and a cosine together as sincos.
_RESPELT = {"exp2", "exp10", "ldexp", "sincos", "cbrt", "log2", "log10"}
_LIBM = {*PRIMITIVES, "fmod", *_RESPELT}


def require_known(undefined: Collection[str], system: System) -> None:
    """Refuse other symbols. LLVM turns a misspelt intrinsic into a call of one."""
    unknown = [
        name
        for name in sorted(undefined)
        if not {name, name.removesuffix("f")} & _LIBM
        and not any(fnmatchcase(name, pattern) for pattern in system.calls)
    ]
    require(
        not unknown,
        f"generated code calls {', '.join(unknown)}, which neither LLVM nor the C library has. "
        "Check the names of intrinsics.",
    )
