"""C compilers, which link our object files and build the C form."""

import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import Error, require
from ..runtime.elf import Elf
from ..runtime.hosts import HOST
from ..targets import SYSTEMS, System, Target
from ..targets.systems import LINUX, MUSL

# Code reaches its variables by 32-bit offsets, so weights this large must not lie between the two.
FAR_BYTES = 1 << 30
_FAR_ADDRESS = 1 << 30
_ZIG = (sys.executable, "-m", "ziglang", "cc")


@dataclass(frozen=True)
class Interface:
    """What a library shows to programs: the name of the file that they load, and its functions."""

    file_name: str
    functions: Sequence[str]


def system_of(target: Target) -> System:
    """What a compiler builds for. For target "c", that is this machine."""
    return SYSTEMS.get(HOST.name, LINUX) if target.architecture == "c" else target.system


def import_library_beside(library: Path) -> Path:
    return library.with_suffix(".lib")


def link_library(
    objects: Sequence[Path],
    library: Path,
    target: Target,
    interface: Interface,
    weight_bytes: int = 0,
) -> None:
    """Where the system has import libraries, this writes one beside the library."""
    system, flags = target.system, _library_flags(target, interface.file_name)
    if weight_bytes > FAR_BYTES and target.index_bits == 64 and system.object_format == "elf":
        flags.append(f"-Wl,--section-start={Elf.WEIGHTS_SECTION}={_FAR_ADDRESS:#x}")
    if system.has_import_library:
        _link_with_import_library([*objects, *flags], library, target, interface)
    else:
        _run(target, [*objects, "-o", library, *flags])


def _link_with_import_library(
    arguments: list[str | Path], library: Path, target: Target, interface: Interface
) -> None:
    """Some linkers take the library's name from its `.def` file, and others from their output."""
    require(
        not re.search(r'[\0-\x1f"*:<>?\\|\ud800-\udfff]', interface.file_name),
        f"Windows allows no file the name {interface.file_name!r}. Choose another.",
    )
    definition = library.with_suffix(".def")
    # On Windows, MinGW cannot write a file whose name its code page lacks.
    named = library.with_name(interface.file_name) if interface.file_name.isascii() else library
    lines = f'LIBRARY "{interface.file_name}"', "EXPORTS", *interface.functions
    definition.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    imports = "-Xlinker", "--out-implib", "-Xlinker", import_library_beside(library)
    _run(target, [definition, *arguments, *imports, "-o", named])
    named.replace(library)


def _library_flags(target: Target, file_name: str) -> list[str | Path]:
    own = (flag.format(name=file_name) for flag in system_of(target).library_flags)
    return [*own, *_link_flags(target)]


def _link_flags(target: Target) -> Iterable[str]:
    platform = target.system.platforms.get(target.architecture)
    return platform.link_flags if platform else ()


def link_program(sources: list[Path], program: Path, target: Target) -> None:
    """A static program for Linux, which runs with no libraries of the target at hand."""
    flags = ["-pthread", "-lm", "-s", *_link_flags(target)]
    _run(target, ["-static", *sources, "-o", program, *flags], is_static=True)


def link_firmware(sources: Sequence[Path], script: Path, program: Path, target: Target) -> None:
    """A program for bare metal, which brings its own start-up code and linker script."""
    flags = ["-O1", "-nostartfiles", "-Wl,--gc-sections", *_feature_flags(target)]
    # On bare metal Zig has no libm, and some of its functions among its own helpers.
    libraries = [] if _is_zig(target) else ["-lm"]
    _run(target, [*flags, "-T", script, *sources, "-o", program, *libraries])


def compile_library(source: Path, library: Path, target: Target) -> None:
    """Build the C form: for this machine, unless the target is another CPU."""
    flags = _library_flags(target, library.name)
    _run(target, ["-std=c99", "-O2", "-fPIC", source, "-o", library, *flags])


def compile_object(source: Path, object_file: Path, target: Target) -> None:
    """Build a user's C for the target. As in our own code, only a written `fma` is fused."""
    flags = ["-O3", "-ffp-contract=off", "-fvisibility=hidden", *_feature_flags(target)]
    flags += ["-fPIC"] if target.system.relocation == "pic" else []
    # Apart from our `.text`, which on Helium is marked as holding no constants.
    flags += ["-ffunction-sections"] if target.is_microcontroller else []
    _run(target, [*flags, "-c", source, "-o", object_file])


def join_objects(parts: Sequence[Path], whole: Path, target: Target) -> None:
    require(
        target.system.object_format != "coff" or not _is_zig(target),
        "Zig cannot put your C functions into an object file for Windows. Export a .dll, or "
        "install MinGW.",
    )
    _run(target, ["-r", "-nostdlib", *parts, "-o", whole])


def _feature_flags(target: Target) -> list[str]:
    features = sorted(target.features)
    least = "cortex-m55" if target.has("mve") else "cortex-m4"
    if _is_zig(target):
        names = [least if target.is_microcontroller else "baseline", *features]
        return ["-mcpu=" + re.sub("[.-]", "_", "+".join(names))]
    if target.is_microcontroller:
        return [f"-mcpu={least}"]
    if target.architecture == "x86_64":
        return [f"-m{name}" for name in features]
    if target.architecture == "aarch64":
        more = "".join(f"+{name.removeprefix('full')}" for name in features if name != "neon")
        return [f"-march=armv8.2-a{more}" if more else "-march=armv8-a"]
    if target.has("fp-armv8"):
        return ["-march=armv8-a", "-mfpu=neon-fp-armv8"]
    return ["-march=armv7-a", "-mfpu=neon-vfpv4" if target.has("vfp4") else "-mfpu=neon"]


def _is_zig(target: Target) -> bool:
    return "ziglang" in _compiler(target, False)


def _compiler(target: Target, is_static: bool) -> list[str]:
    """The system's own compiler, else a cross compiler, else Zig."""
    system, is_c = system_of(target), target.architecture == "c"
    architecture = HOST.architecture() if is_c else target.architecture
    platform = system.platforms.get(architecture)
    is_own_cpu = architecture == HOST.architecture() or system.has_universal_compiler
    is_native = is_c or (system.name == HOST.name and is_own_cpu)
    names = [*system.own_compilers] if is_native else []
    names += [platform.compiler] if platform and platform.compiler else []
    if found := next(filter(None, map(HOST.compiler, names)), None):
        return [found, *(platform.compiler_flags if platform else ())]
    if importlib.util.find_spec("ziglang"):
        if is_c:
            return [*_ZIG]
        # Zig links glibc only as a shared library.
        if zig_target := (MUSL if is_static else system).platforms[architecture].zig_target:
            return [*_ZIG, "-target", zig_target]
    package = "gcc" if is_native else platform and platform.package
    ways = [f"`apt install {package}`"] if package and HOST.name == LINUX.name else []
    ways.append("`pip install 'stepwell[ziglang]'`")
    raise Error(
        f"target {target.name} needs a C compiler for {system.title} here, and none is installed. "
        f"Install one ({', or '.join(ways)}), or export a {'.c' if is_c else '.o'} file, which "
        "needs one only for your own C functions."
    )


def _run(target: Target, arguments: list[str | Path], *, is_static: bool = False) -> None:
    compiler = _compiler(target, is_static)
    # MinGW cannot spell every folder's name, such as a user's own, so it runs among its files.
    paths = {word: word.absolute() for word in arguments if isinstance(word, Path)}
    folder = os.path.commonpath([path.parent for path in paths.values()])
    # A bare name could begin with a dash.
    spelt = {word: f"./{path.relative_to(folder).as_posix()}" for word, path in paths.items()}
    words = [spelt[word] if isinstance(word, Path) else word for word in arguments]
    command = [str(Path(compiler[0]).absolute()), *compiler[1:], *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    said = done.stderr.decode(errors="replace").strip()[-2000:]
    require(done.returncode == 0, f"`{' '.join(compiler)}` failed for {target.name}:\n{said}")
