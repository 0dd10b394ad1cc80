"""The operating systems that code is made for, one row each.

What generated code asks of a system, its threads, clock and CPU check, is in that system's file
under `lowering/plan_to_llvm/systems/`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Platform:
    """A system on one architecture, as each tool names it."""

    # LLVM's. 32-bit ARM and Cortex-M have a second, for ARMv8's instructions.
    triples: tuple[str, ...]
    # The cross compiler, and the Debian package that has it.
    compiler: str = ""
    package: str = ""
    zig_target: str = ""
    # For every run of a C compiler other than Zig.
    compiler_flags: tuple[str, ...] = ()
    # For every run that links.
    link_flags: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class System:
    """An operating system as data. One with no `library_suffix` takes only object files."""

    name: str
    title: str
    platforms: Mapping[str, Platform]
    object_format: Literal["elf", "coff", "macho"]
    library_suffix: str = ""
    relocation: Literal["pic", "static"] = "pic"
    # So that a linker can drop what is not used, and any linker script puts constants in flash.
    has_section_for_each_symbol: bool = False
    # The names that its own C compiler has, and whether that builds for all its architectures.
    own_compilers: tuple[str, ...] = ()
    has_universal_compiler: bool = False
    # What links a library. `{name}` stands for the name of its file.
    library_flags: tuple[str, ...] = ()
    # Whether a program links against a `.lib` beside the library, rather than the library itself.
    has_import_library: bool = False
    # The outside symbols that generated code may use, beside libm's. These are `fnmatch` patterns.
    calls: tuple[str, ...] = ()
    # In LLVM's words: for every function, and for those of an export, which debuggers walk through.
    function_attributes: str = ""
    export_attributes: str = ""
    # What the system calls each feature that it is asked about by name or by number.
    feature_keys: Mapping[str, str | int] = field(default_factory=dict)


# ARM kernels have pages of up to 64 KiB, and load no library that was laid out for less.
_LARGE_PAGES = ("-Wl,-z,max-page-size=65536",)
_MEMORY_CALLS = ("memset", "memcpy", "memmove")
_POSIX_CALLS = ("pthread_*", "clock_gettime", "sched_yield", "getpid", "sigfillset", "sigdelset")
# Zig links against this release of glibc, so that a library loads on older systems too.
_OLDEST_GLIBC = "2.28"
# The first release for Apple silicon.
_OLDEST_MACOS = "11.0"

LINUX = System(
    "linux",
    "Linux",
    {
        "x86_64": Platform(
            ("x86_64-unknown-linux-gnu",),
            "x86_64-linux-gnu-gcc",
            "gcc-x86-64-linux-gnu",
            f"x86_64-linux-gnu.{_OLDEST_GLIBC}",
        ),
        "aarch64": Platform(
            ("aarch64-unknown-linux-gnu",),
            "aarch64-linux-gnu-gcc",
            "gcc-aarch64-linux-gnu",
            f"aarch64-linux-gnu.{_OLDEST_GLIBC}",
            link_flags=_LARGE_PAGES,
        ),
        "arm": Platform(
            ("armv7-unknown-linux-gnueabihf", "armv8l-unknown-linux-gnueabihf"),
            "arm-linux-gnueabihf-gcc",
            "gcc-arm-linux-gnueabihf",
            f"arm-linux-gnueabihf.{_OLDEST_GLIBC}",
            link_flags=_LARGE_PAGES,
        ),
    },
    "elf",
    ".so",
    own_compilers=("cc", "gcc", "clang"),
    library_flags=("-shared", "-pthread", "-lm", "-Wl,-z,defs"),
    # The last two are the helpers for division and 64-bit numbers on 32-bit ARM, and the linker's.
    calls=(*_MEMORY_CALLS, *_POSIX_CALLS, "getauxval", "__aeabi_*", "_GLOBAL_OFFSET_TABLE_"),
)

MUSL = replace(
    LINUX,
    name="musl",
    title="Linux with musl",
    platforms={
        "x86_64": Platform(
            ("x86_64-unknown-linux-musl",),
            "x86_64-linux-musl-gcc",
            "musl-tools",
            "x86_64-linux-musl",
        ),
        "aarch64": Platform(
            ("aarch64-unknown-linux-musl",),
            "aarch64-linux-musl-gcc",
            zig_target="aarch64-linux-musl",
            link_flags=_LARGE_PAGES,
        ),
        "arm": Platform(
            ("armv7-unknown-linux-musleabihf", "armv8l-unknown-linux-musleabihf"),
            "arm-linux-musleabihf-gcc",
            zig_target="arm-linux-musleabihf",
            link_flags=_LARGE_PAGES,
        ),
    },
)

WINDOWS = System(
    "windows",
    "Windows",
    {
        "x86_64": Platform(
            ("x86_64-pc-windows-msvc",),
            "x86_64-w64-mingw32-gcc",
            "gcc-mingw-w64-x86-64",
            "x86_64-windows-gnu",
        ),
        "aarch64": Platform(
            ("aarch64-pc-windows-msvc",),
            "aarch64-w64-mingw32-gcc",
            zig_target="aarch64-windows-gnu",
        ),
    },
    "coff",
    ".dll",
    library_flags=("-shared", "-static-libgcc", "-s"),
    has_import_library=True,
    calls=(
        *_MEMORY_CALLS,
        *("CreateThread", "WaitForSingleObject", "CloseHandle", "SwitchToThread"),
        *("*SRWLock*", "*ConditionVariable*", "GetCurrentProcessId", "IsProcessorFeaturePresent"),
        *("QueryPerformanceCounter", "QueryPerformanceFrequency", "GetTickCount64"),
        # What touches each page of a large frame, and a mark that the code uses floats.
        *("__chkstk", "_fltused"),
    ),
    export_attributes="uwtable",
    # For `IsProcessorFeaturePresent`. Only the newest releases are asked about float16, and every
    # CPU with dot products has it.
    feature_keys={"dotprod": 43, "fullfp16": 43, "i8mm": 66, "bf16": 68},
)

MACOS = System(
    "macos",
    "macOS",
    {
        "x86_64": Platform(
            (f"x86_64-apple-macosx{_OLDEST_MACOS}.0",),
            zig_target=f"x86_64-macos.{_OLDEST_MACOS}",
            compiler_flags=("-arch", "x86_64", f"-mmacosx-version-min={_OLDEST_MACOS}"),
        ),
        "aarch64": Platform(
            (f"arm64-apple-macosx{_OLDEST_MACOS}.0",),
            zig_target=f"aarch64-macos.{_OLDEST_MACOS}",
            compiler_flags=("-arch", "arm64", f"-mmacosx-version-min={_OLDEST_MACOS}"),
        ),
    },
    "macho",
    ".dylib",
    own_compilers=("cc", "clang"),
    has_universal_compiler=True,
    # The padding leaves room for `install_name_tool` and `codesign`.
    library_flags=("-shared", "-install_name", "@rpath/{name}", "-Wl,-headerpad_max_install_names"),
    calls=(
        *_MEMORY_CALLS,
        *_POSIX_CALLS,
        "sysctlbyname",
        # LLVM's spellings there of clearing memory, a sine with its cosine, and a power of 10.
        *("bzero", "__bzero", "__sincos*_stret", "__exp10*"),
    ),
    # Apple's calling rules ask for a chain of frames.
    function_attributes='"frame-pointer"="non-leaf"',
    # For `sysctlbyname`. All Apple silicon has the ARM features that are not here.
    feature_keys={
        "i8mm": "hw.optional.arm.FEAT_I8MM",
        "bf16": "hw.optional.arm.FEAT_BF16",
        "avx512f": "hw.optional.avx512f",
    },
)

BARE_METAL = System(
    "bare-metal",
    "bare metal",
    {
        # For GNU's ABI, LLVM calls memcpy and memset by their C names.
        "cortex-m": Platform(
            ("thumbv7em-unknown-none-gnueabihf", "thumbv8.1m.main-unknown-none-gnueabihf"),
            "arm-none-eabi-gcc",
            "gcc-arm-none-eabi libnewlib-arm-none-eabi",
            "thumb-freestanding-eabihf",
            compiler_flags=("-mfloat-abi=hard",),
        ),
    },
    "elf",
    relocation="static",
    # The compiler's own library has the helpers for 64-bit numbers.
    calls=("memset", "memcpy", "__aeabi_*"),
    has_section_for_each_symbol=True,
)

SYSTEMS = {system.name: system for system in (LINUX, MUSL, WINDOWS, MACOS, BARE_METAL)}


def triples(architecture: str) -> dict[str, System]:
    """The triples of an architecture, each with its system."""
    return {
        triple: system
        for system in SYSTEMS.values()
        if architecture in system.platforms
        for triple in system.platforms[architecture].triples
    }
