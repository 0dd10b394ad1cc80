"""From LLVM's triple, CPU and features to the nearest of Stepwell's targets that the CPU runs."""

import re
from collections.abc import Sequence

from ...errors import Error, require
from ...targets.detect import host, host_architecture
from ...targets.table import TARGETS

# For each architecture: a target of ours, and the `-mcpu` names that can run its code.
_CPUS = {
    "x86_64": {
        "x86-64": "generic x86-64 nocona core2 penryn atom bonnell k8 opteron amdfam10 "
        "barcelona athlon64 btver1",
        "x86-64-v2": "x86-64-v2 nehalem corei7 westmere sandybridge corei7-avx "
        "ivybridge core-avx-i silvermont slm goldmont goldmont-plus tremont btver2 bdver1 "
        "bdver2 bdver3",
        "x86-64-v3": "x86-64-v3 core-avx2 haswell broadwell skylake alderlake raptorlake "
        "meteorlake arrowlake lunarlake sierraforest gracemont knl knm "
        "bdver4 znver1 znver2 znver3",
        "x86-64-v4": "x86-64-v4 skylake-avx512 skx cannonlake",
        "cascadelake": "cascadelake cooperlake",
        "icelake-server": "icelake-server icelake-client tigerlake rocketlake sapphirerapids "
        "emeraldrapids graniterapids znver4 znver5",
    },
    "aarch64": {
        "aarch64": "generic cortex-a35 cortex-a53 cortex-a57 cortex-a73 carmel kryo falkor "
        "thunderx thunderxt88 thunderx2t99 a64fx apple-a7 cyclone",
        "rasp4b64": "cortex-a72",
        "rasp5": "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-x1 "
        "cortex-a65 cortex-a76ae cortex-a78c neoverse-n1 "
        "neoverse-e1 tsv110 apple-m1 apple-latest",
        "neoverse-v1": "neoverse-v1 neoverse-v2 neoverse-n2 cortex-a510 cortex-a710 cortex-x2 "
        "cortex-a520 cortex-a715 cortex-a720 cortex-x3 cortex-x4 neoverse-512tvb ampere1 grace "
        "apple-m2 apple-m3 apple-m4",
    },
    "arm": {
        "cortex-a9": "generic cortex-a8 cortex-a9",
        "armv7": "cortex-a5 krait cortex-a7 cortex-a12 cortex-a15 cortex-a17 cortex-a32 "
        "cortex-a35 cortex-a53",
        "rasp4b": "cortex-a55 cortex-a57 cortex-a72 cortex-a73 cortex-a75 cortex-a76",
    },
}
# `-mattr` features that raise a target to a later one in its architecture's table.
_FEATURES = {
    "+sse4.2": "x86-64-v2",
    "+avx": "x86-64-v2",
    "+avx2": "x86-64-v3",
    "+avx512f": "x86-64-v3",
    "+avx512bw": "x86-64-v4",
    "+avx512vnni": "cascadelake",
    "+vfp4": "armv7",
    "+neon-vfpv4": "armv7",
    "+dotprod": "rasp5",
    "+i8mm": "neoverse-v1",
}
# Code uses only the features in a target's row, and these: LLVM's own that come with one of those.
_COMES_WITH = {
    "sse2": "sse cmov x87 64bit",
    "sse4.2": "crc32",
    "neon": "fp-armv8 fpregs fp64 d32 vfp2 vfp3 vfp2sp vfp3d16 dsp",
    "vfp4": "fp16",
    "hwdiv-arm": "hwdiv",
    "avx512f": "evex512",
}
_TRIPLES = {
    "x86_64": "x86_64-linux-gnu",
    "aarch64": "aarch64-linux-gnu",
    "arm": "armv7l-linux-gnueabihf",
}
# The first part of a triple, by the architecture of ours that it is, or is nearest to.
_MACHINES = {
    "x86_64": "x86_64|amd64",
    "aarch64": "aarch64|arm64",
    "arm": "arm|(arm|thumb)v[78](-?a|h?l|ve)?",
}
_RELATIVES = {"x86_64": "i[3-6]86|x86", "aarch64": "(aarch64|arm64).+", "arm": "armv[4-7].*"}
# The rest of a triple, by our system that it names. The first that fits counts.
_SYSTEMS = {
    "musl": "linux.*musl",
    "linux": "linux",
    "windows": "windows|win32|mingw",
    "macos": "darwin|macos",
}
# What a triple may name that is not served. The first that fits is reported.
_UNSERVED = {
    "Android": "android",
    "Cygwin": "cygwin|cygnus",
    "iOS": "ios|tvos|watchos",
    "RISC-V": "^riscv",
    "WebAssembly": "^wasm",
    "ARMv6 or older": "^(arm|thumb)v[4-6](?!-?m)",
    "32-bit x86": "^i[3-6]86|gnux32",
    "bare metal, or a system other than Linux, Windows and macOS,": (
        f"^(?!.*({'|'.join(_SYSTEMS.values())}))"
    ),
}


def architecture_of(triple: str) -> str:
    machine = triple.partition("-")[0]
    own = [name for name, form in _MACHINES.items() if re.fullmatch(form, machine)]
    near = [name for name, form in _RELATIVES.items() if re.fullmatch(form, machine)]
    reasons = [reason for reason, form in _UNSERVED.items() if re.search(form, triple)]
    if reasons or not own:
        raise _unserved([*reasons, f"the architecture {machine}"][0], *own[:1] or near)
    return own[0]


def system_of(triple: str) -> str | None:
    return next((name for name, form in _SYSTEMS.items() if re.search(form, triple)), None)


def _unserved(what: str, nearest: str | None = None) -> Error:
    portable = 'target "c", which gives C source for that system\'s own compiler'
    if nearest is None:
        return Error(f"{what} is not supported. The nearest is the {portable}.")
    other = f'"llvm -mtriple={_TRIPLES[nearest]}"'
    return Error(f"{what} is not supported. The nearest is {other}. There is also the {portable}.")


def choose(triple: str, cpu: str, features: Sequence[str], float_abi: str) -> str:
    """The name of the target. Of a feature that is given twice, the last counts."""
    is_on = {feature.lstrip("+-"): not feature.startswith("-") for feature in features}
    require(
        not (cpu.startswith("cortex-m") or re.match(r"(arm|thumb)v[\d.]+e?-?m", triple)),
        'for a microcontroller on bare metal, give the target "cortex-m4" or "cortex-m55", and '
        'export a .o file. For a core with no FPU there is the target "c".',
    )
    architecture = architecture_of(triple) if triple else host_architecture()
    is_soft_triple = triple and architecture == "arm" and not triple.endswith("hf")
    float_abi = float_abi or ("soft" if is_soft_triple else "hard")
    if float_abi != "hard" or is_on.get("soft-float"):
        raise _unserved("soft float", architecture if triple else "arm")
    if re.match(r"arm(7|9|10|11)|mpcore", cpu):
        raise _unserved("ARMv6 or older", "arm")
    if cpu.startswith("cortex-r"):
        raise _unserved("a real-time core")
    if not (triple or cpu or features):
        return "host"
    off = {feature for feature, on in is_on.items() if not on}
    if cpu in ("native", "host"):
        require(architecture == host_architecture(), f"-mcpu={cpu} needs this machine's triple")
        if not _uses(host().features) & off:
            return "host"
        able = [name for name in _CPUS[architecture] if host().has(*TARGETS[name].features)]
        return _without(able, off)
    table = _table(architecture, cpu or "generic", is_fixed=bool(triple))
    named = [name for name, cpus in table.items() if (cpu or "generic") in cpus.split()]
    raised = [_FEATURES.get(f"+{feature}", "") for feature, on in is_on.items() if on]
    names = list(table)
    best = max(names.index(name) for name in named + raised if name in table)
    return _without(names[: best + 1], off)


def _table(architecture: str, cpu: str, is_fixed: bool) -> dict[str, str]:
    """Without a triple, the CPU's name tells the architecture."""
    tables = [_CPUS[architecture], *(() if is_fixed else _CPUS.values())]
    known = {name: table for table in tables[::-1] for name in " ".join(table.values()).split()}
    if cpu not in known:
        names = ", ".join(sorted(known))
        raise Error(f"unknown CPU {cpu!r}. Choose one that yours can stand in for: {names}.")
    return known[cpu]


def _uses(features: frozenset[str]) -> frozenset[str]:
    return features.union(*(_COMES_WITH.get(feature, "").split() for feature in features))


def _without(names: Sequence[str], off: set[str]) -> str:
    """The last of these targets that uses none of the features."""
    for name in reversed(names):
        used = _uses(TARGETS[name].features)
        if TARGETS[name].architecture == "arm" and not TARGETS[name].has("fp-armv8"):
            used -= {"fp-armv8"}  # It comes with NEON only on AArch64.
        if not (needed := used & off):
            return name
    raise _unserved(f"a CPU without {' or '.join(sorted(needed))}")
