"""C compilers, which link our object files and build the C form."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ..errors import Error, require
from ..targets import Target, is_host_architecture

_GNU_TRIPLES = {
    "x86_64": "x86_64-linux-gnu",
    "aarch64": "aarch64-linux-gnu",
    "arm": "arm-linux-gnueabihf",
}
# Zig links against this release of glibc, so that a library loads on older systems too.
WEIGHTS_SECTION = ".stepwell.weights"
_OLDEST_GLIBC = "2.28"
# Code reaches its variables by 32-bit offsets, so weights this large must not lie between the two.
FAR_BYTES = 1 << 30
_FAR_ADDRESS = 1 << 30


def link_library(object_file: Path, library: Path, target: Target, weight_bytes: int = 0) -> None:
    flags = ["-pthread", "-lm", "-Wl,-z,defs", *_page_flags(target)]
    if weight_bytes > FAR_BYTES and target.index_bits == 64:
        flags.append(f"-Wl,--section-start={WEIGHTS_SECTION}={_FAR_ADDRESS:#x}")
    _run(target, ["-shared", object_file, "-o", library, *flags])


def _page_flags(target: Target) -> list[str]:
    """ARM kernels have pages of up to 64 KiB, and load no library that was laid out for less."""
    return ["-Wl,-z,max-page-size=65536"] if target.architecture in ("aarch64", "arm") else []


def link_program(sources: list[Path], program: Path, target: Target) -> None:
    """A static program, which runs with no libraries of the target at hand."""
    flags = ["-pthread", "-lm", "-s", *_page_flags(target)]
    _run(target, ["-static", *sources, "-o", program, *flags], is_static=True)


def compile_library(source: Path, library: Path, target: Target) -> None:
    """Build the C form: for this machine, unless the target is another CPU."""
    _run(target, ["-std=c99", "-O2", "-fPIC", "-shared", source, "-o", library, "-lm"])


def compile_object(source: Path, object_file: Path, target: Target) -> None:
    """Build a user's C for the target. As in our own code, only a written `fma` is fused."""
    flags = ["-O3", "-ffp-contract=off", "-fPIC", "-fvisibility=hidden", *_feature_flags(target)]
    _run(target, [*flags, "-c", source, "-o", object_file])


def join_objects(parts: list[Path], whole: Path, target: Target) -> None:
    _run(target, ["-r", "-nostdlib", *parts, "-o", whole])


def _feature_flags(target: Target) -> list[str]:
    features = sorted(target.features)
    if "ziglang" in _compiler(target, False):
        return ["-mcpu=baseline" + "".join(f"+{re.sub('[.-]', '_', name)}" for name in features)]
    if target.architecture == "x86_64":
        return [f"-m{name}" for name in features]
    if target.architecture == "aarch64":
        more = "".join(f"+{name.removeprefix('full')}" for name in features if name != "neon")
        return [f"-march=armv8.2-a{more}" if more else "-march=armv8-a"]
    if target.has("fp-armv8"):
        return ["-march=armv8-a", "-mfpu=neon-fp-armv8"]
    return ["-march=armv7-a", "-mfpu=neon-vfpv4" if target.has("vfp4") else "-mfpu=neon"]


def _compiler(target: Target, is_static: bool) -> list[str]:
    triple = _GNU_TRIPLES.get(target.architecture)
    is_native = triple is None or is_host_architecture(target)
    for name in ("cc", "gcc", "clang") if is_native else (f"{triple}-gcc",):
        if found := shutil.which(name):
            return [found]
    if importlib.util.find_spec("ziglang"):
        zig = [sys.executable, "-m", "ziglang", "cc"]
        if triple is None:
            return zig
        system = triple.replace("gnu", "musl") if is_static else f"{triple}.{_OLDEST_GLIBC}"
        return [*zig, "-target", system]
    package = "gcc" if is_native else f"gcc-{triple}".replace("_", "-")
    raise Error(
        f"target {target.name} needs a C compiler here, and none is installed. Install one "
        f"(`apt install {package}`, or `pip install 'stepwell[ziglang]'`), or export a "
        f"{'.o' if triple else '.c'} file, which needs one only for your own C functions."
    )


def _run(target: Target, arguments: list[str | Path], *, is_static: bool = False) -> None:
    compiler = _compiler(target, is_static)
    # A relative path could begin with a dash.
    words = [word.absolute() if isinstance(word, Path) else word for word in arguments]
    done = subprocess.run([*compiler, *words], capture_output=True, check=False)
    said = done.stderr.decode(errors="replace").strip()[-2000:]
    require(done.returncode == 0, f"`{' '.join(compiler)}` failed for {target.name}:\n{said}")
