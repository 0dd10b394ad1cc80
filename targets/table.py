"""The named targets, one row each."""

from .features import with_implied
from .systems import BARE_METAL, LINUX, MACOS, System
from .target import Architecture, Target


def triple_for(system: System, architecture: str, features: frozenset[str]) -> str:
    """Target "c" has none."""
    if architecture == "c":
        return ""
    is_armv8 = not features.isdisjoint({"fp-armv8", "mve"})
    return system.platforms[architecture].triples[-1 if is_armv8 else 0]


def row(
    name: str,
    architecture: Architecture,
    cpu: str,
    features: str,
    l1_kib: int,
    l2_kib: int,
    system: System = LINUX,
    **costs: int,
) -> Target:
    """A target whose triple and registers follow from its features. `costs` are other fields."""
    has = with_implied(architecture, features.split())
    triple = triple_for(system, architecture, has)
    if has >= {"avx512f", "avx512bw", "avx512dq", "avx512vl"}:
        width, registers = 64, 32
    elif "avx2" in has or architecture == "c":
        width, registers = 32, 16
    elif architecture == "cortex-m":  # Without Helium, a float register stands for a vector.
        width, registers = (16, 8) if "mve" in has else (4, 32)
    else:
        width, registers = 16, 32 if architecture == "aarch64" else 16
    caches = l1_kib * 1024, l2_kib * 1024
    return Target(name, architecture, triple, cpu, has, width, registers, *caches, **costs)


def _microcontroller(cpu: str, features: str) -> Target:
    """One thread, one instruction at a time, and all of its memory as near as a cache."""
    costs, kib = {"pipes": 1, "latency": 1, "least_threaded_cycles": 2**30}, 1 << 20
    return row(cpu, "cortex-m", cpu, features, kib, kib, BARE_METAL, **costs)


_V2 = "sse4.2 popcnt"
_V3 = f"{_V2} avx2 fma f16c bmi bmi2"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_ICELAKE = f"{_V4} avx512vnni avx512vbmi avx512bitalg avx512vpopcntdq"

# Where cores share an L2, as on the Raspberry Pi 4, the figure is a fair part of it.
TARGETS = {
    target.name: target
    for target in (
        row("x86-64", "x86_64", "x86-64", "sse2", 32, 256),
        row("x86-64-v2", "x86_64", "x86-64-v2", _V2, 32, 256),
        row("x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, 256),
        row("alderlake", "x86_64", "alderlake", f"{_V3} avxvnni", 48, 1280),
        row("x86-64-v4", "x86_64", "x86-64-v4", _V4, 32, 1024),
        row("cascadelake", "x86_64", "cascadelake", f"{_V4} avx512vnni", 32, 1024),
        row("icelake-server", "x86_64", "icelake-server", _ICELAKE, 48, 1280),
        row("aarch64", "aarch64", "generic", "neon", 32, 256),
        row("rasp3", "aarch64", "cortex-a53", "neon", 32, 256),
        row("rasp4b64", "aarch64", "cortex-a72", "neon", 32, 256),
        row("rasp5", "aarch64", "cortex-a76", "dotprod fullfp16", 64, 512),
        row("neoverse-v1", "aarch64", "neoverse-v1", "dotprod fullfp16 i8mm bf16", 64, 1024),
        row("apple-m1", "aarch64", "apple-m1", "dotprod fullfp16", 128, 3072, MACOS, pipes=4),
        row("cortex-a9", "arm", "cortex-a9", "neon", 32, 256),
        row("armv7", "arm", "generic", "neon vfp4", 32, 256),
        row("rasp3b", "arm", "cortex-a53", "neon vfp4 hwdiv-arm fp-armv8", 32, 256),
        row("rasp4b", "arm", "cortex-a72", "neon vfp4 hwdiv-arm fp-armv8", 32, 256),
        _microcontroller("cortex-m4", ""),
        _microcontroller("cortex-m55", "mve"),
        row("c", "c", "generic", "", 32, 256),
    )
}
