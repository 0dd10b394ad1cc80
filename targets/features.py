"""The CPU features that generated code may use, and how a running program detects each.

Code is generated for an architecture's baseline plus a target's features, and for nothing that a
CPU's name implies. So testing these bits proves that the code can run.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from .target import Target


@dataclass(frozen=True)
class Feature:
    """A bit of a word that the machine reports: a result of `cpuid`, or of `getauxval`."""

    word: str
    bit: int
    implies: str = ""


# A `cpuid` word is named `leaf.subleaf.register`.
_X86 = {
    "sse2": Feature("1.0.edx", 26),
    "sse3": Feature("1.0.ecx", 0, "sse2"),
    "ssse3": Feature("1.0.ecx", 9, "sse3"),
    "sse4.1": Feature("1.0.ecx", 19, "ssse3"),
    "sse4.2": Feature("1.0.ecx", 20, "sse4.1"),
    "popcnt": Feature("1.0.ecx", 23),
    "avx": Feature("1.0.ecx", 28, "sse4.2"),
    "fma": Feature("1.0.ecx", 12, "avx"),
    "f16c": Feature("1.0.ecx", 29, "avx"),
    "avx2": Feature("7.0.ebx", 5, "avx"),
    "bmi": Feature("7.0.ebx", 3),
    "bmi2": Feature("7.0.ebx", 8),
    "avxvnni": Feature("7.1.eax", 4, "avx2"),
    "avx512f": Feature("7.0.ebx", 16, "avx2 fma f16c"),
    "avx512dq": Feature("7.0.ebx", 17, "avx512f"),
    "avx512cd": Feature("7.0.ebx", 28, "avx512f"),
    "avx512bw": Feature("7.0.ebx", 30, "avx512f"),
    "avx512vl": Feature("7.0.ebx", 31, "avx512f"),
    "avx512vbmi": Feature("7.0.ecx", 1, "avx512bw"),
    "avx512vnni": Feature("7.0.ecx", 11, "avx512f"),
    "avx512bf16": Feature("7.1.eax", 5, "avx512bw"),
    "avx512bitalg": Feature("7.0.ecx", 12, "avx512bw"),
    "avx512vpopcntdq": Feature("7.0.ecx", 14, "avx512f"),
}
_AARCH64 = {
    "neon": Feature("hwcap", 1),
    "fullfp16": Feature("hwcap", 10, "neon"),
    "dotprod": Feature("hwcap", 20, "neon"),
    "i8mm": Feature("hwcap2", 13, "neon"),
    "bf16": Feature("hwcap2", 14, "neon"),
}
_ARM = {
    "neon": Feature("hwcap", 12),
    "vfp4": Feature("hwcap", 16),
    "hwdiv-arm": Feature("hwcap", 17),
    # Linux has no bit for ARMv8's rounding instructions. CRC32 came with them, and stands in.
    "fp-armv8": Feature("hwcap2", 4, "vfp4"),
}
# Only privileged code may read what a Cortex-M has, so nothing tests these. Helium comes whole:
# with its float instructions, and with ARMv8.1-M's loops.
_CORTEX_M = {
    "dsp": Feature("", 0),
    "vfp4d16sp": Feature("", 0),
    "mve": Feature("", 0, "mve.fp lob"),
    "mve.fp": Feature("", 0, "mve"),
    "lob": Feature("", 0, "mve"),
}
FEATURES: dict[str, dict[str, Feature]] = {
    "x86_64": _X86,
    "aarch64": _AARCH64,
    "arm": _ARM,
    "cortex-m": _CORTEX_M,
    "c": {},
}
BASELINE = {
    "x86_64": "sse2",
    "aarch64": "neon",
    "arm": "neon",
    "cortex-m": "dsp vfp4d16sp",
    "c": "",
}
AUXILIARY_KEYS = {"hwcap": 16, "hwcap2": 26}  # AT_HWCAP and AT_HWCAP2

# The bits of XCR0 which say that the operating system saves these registers.
SAVED_STATE = {"avx": 0x06, "avx512f": 0xE6}

# The names that LLVM can tune its instruction order for.
_X86_CPUS = """
    generic x86-64 x86-64-v2 x86-64-v3 x86-64-v4 nehalem westmere sandybridge ivybridge haswell
    broadwell skylake skylake-avx512 cascadelake cooperlake icelake-client icelake-server tigerlake
    rocketlake sapphirerapids emeraldrapids graniterapids alderlake raptorlake meteorlake arrowlake
    lunarlake sierraforest silvermont goldmont goldmont-plus tremont znver1 znver2 znver3 znver4
    znver5
"""
_AARCH64_CPUS = """
    generic cortex-a35 cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a73 cortex-a75 cortex-a76
    cortex-a77 cortex-a78 cortex-a510 cortex-a710 cortex-a720 cortex-x1 cortex-x2 cortex-x3
    neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 ampere1 apple-m1 apple-m2 apple-m3 apple-m4
"""
CPUS = {
    "x86_64": _X86_CPUS.split(),
    "aarch64": _AARCH64_CPUS.split(),
    "arm": ["generic", "cortex-a7", "cortex-a9", "cortex-a15", "cortex-a53", "cortex-a72"],
    "cortex-m": [f"cortex-m{number}" for number in (4, 7, 33, 55, 85)],
    "c": ["generic"],
}


def with_implied(architecture: str, names: Iterable[str]) -> frozenset[str]:
    """These features, the architecture's baseline, and all that they imply."""
    found: set[str] = set()
    pending = [*names, *BASELINE[architecture].split()]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += FEATURES[architecture][name].implies.split()
    return frozenset(found)


def masks(target: Target) -> dict[str, int]:
    """The bits that each reported word has, on a CPU with the target's features."""
    found: dict[str, int] = {}
    for name in sorted(target.features):
        feature = FEATURES[target.architecture][name]
        found[feature.word] = found.get(feature.word, 0) | 1 << feature.bit
    return found


# What an intrinsic needs, by a part of its name. The first match decides.
_INTRINSIC_NEEDS = {
    r"\.x86\.avx512bf16": "avx512bf16",
    r"\.neon\.bf": "bf16",
    r"\.x86\.avx512\.vpdp\w+\.512": "avx512vnni",
    r"\.x86\.avx512\.vpdp": "avx512vnni|avxvnni",
    r"\.x86\.avx512\.(pmadd|pshuf\.b|pack|psad|pmul)": "avx512bw",
    r"\.x86\.avx512": "avx512f",
    r"\.x86\.avx2": "avx2",
    r"\.x86\.avx": "avx",
    r"\.x86\.sse4": "sse4.1",
    r"\.x86\.ssse3": "ssse3",
    r"\.neon\.(usdot|[us]+mmla)": "i8mm",
    r"\.neon\.[su]dot": "dotprod",
    r"\.neon\.": "neon",
    r"\.arm\.mve": "mve",
}
_INTRINSIC_FAMILIES = {"x86": ["x86_64"], "aarch64": ["aarch64"], "arm": ["arm", "cortex-m"]}


def can_select(target: Target, intrinsic: str) -> bool:
    """False for an LLVM intrinsic that the target is known to lack. LLVM would abort on it."""
    family = intrinsic.split(".")[1]
    if target.architecture not in _INTRINSIC_FAMILIES.get(family, [target.architecture]):
        return False
    for pattern, choices in _INTRINSIC_NEEDS.items():
        if re.search(pattern, intrinsic):
            return any(map(target.has, choices.split("|")))
    return True
