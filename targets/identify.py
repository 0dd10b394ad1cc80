"""The target for another machine's CPU, from what a program there can read."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

from ..errors import require
from ..runtime.hosts.procfs import cache_kib
from .detect import first_caches
from .features import BASELINE, CPUS, FEATURES, SAVED_STATE, with_implied
from .table import TARGETS, row
from .target import Target

# Arm's own cores by part number, from their reference manuals, roughly from slowest to fastest.
_ARM_IMPLEMENTER = 0x41
_ARM_PARTS = {
    0xC07: "cortex-a7",
    0xC09: "cortex-a9",
    0xC0F: "cortex-a15",
    0xD04: "cortex-a35",
    0xD03: "cortex-a53",
    0xD05: "cortex-a55",
    0xD46: "cortex-a510",
    0xD07: "cortex-a57",
    0xD08: "cortex-a72",
    0xD09: "cortex-a73",
    0xD0A: "cortex-a75",
    0xD0B: "cortex-a76",
    0xD0C: "neoverse-n1",
    0xD0D: "cortex-a77",
    0xD41: "cortex-a78",
    0xD44: "cortex-x1",
    0xD40: "neoverse-v1",
    0xD47: "cortex-a710",
    0xD49: "neoverse-n2",
    0xD81: "cortex-a720",
    0xD48: "cortex-x2",
    0xD4E: "cortex-x3",
    0xD4F: "neoverse-v2",
}


def identify(
    architecture: Literal["x86_64", "aarch64", "arm"],
    words: Mapping[str, int],
    read: Callable[[str], str],
) -> tuple[Target, str]:
    """The target, and the machine's own name. `read` gives the text of a file there, or none.

    `words` are those that `FEATURES` names, and on x86 also "xcr0".
    """
    features, cpuinfo = _features(architecture, words), read("/proc/cpuinfo")
    baseline = BASELINE[architecture]
    require(baseline in features, f"its CPU lacks {baseline.upper()}, which Stepwell's code needs")
    number, core = _fastest_core(cpuinfo)
    cpu = core if core in CPUS[architecture] else "generic"
    target = nearest(architecture, features, cpu)
    if architecture == "x86_64":  # Its levels stand for all makes.
        cpu = target.cpu
    if (target.cpu, target.features) != (cpu, features):
        label = f"{core or architecture}-device"
        caches = first_caches(cache_kib(read, number))
        target = row(label, architecture, cpu, " ".join(features), *caches)
    key = "model name" if architecture == "x86_64" else "Model"
    found = re.search(rf"^{key}\s*: *(.*)", cpuinfo, re.MULTILINE)
    name = found[1] if found else read("/proc/device-tree/model").rstrip("\0")
    return target, f"{name} ({core})" if name and core else name or core or architecture


def nearest(architecture: str, features: frozenset[str], cpu: str) -> Target:
    """The named target that makes the most of such a CPU."""
    rows = (t for t in TARGETS.values() if t.architecture == architecture)
    fitting = (t for t in rows if t.features <= features)
    return max(fitting, key=lambda target: (len(target.features), target.cpu == cpu))


def _features(architecture: str, words: Mapping[str, int]) -> frozenset[str]:
    """A feature counts only with all that it implies, which a hypervisor or the system may hide."""
    found = {name for name, at in FEATURES[architecture].items() if words[at.word] >> at.bit & 1}
    found -= {name for name, mask in SAVED_STATE.items() if words.get("xcr0", 0) & mask != mask}
    return frozenset(name for name in found if with_implied(architecture, [name]) <= found)


def _fastest_core(cpuinfo: str) -> tuple[int, str]:
    """Its number and its name, if it is one of Arm's."""
    pattern = r"CPU implementer\s*: (0x[0-9a-f]+).*?CPU part\s*: (0x[0-9a-f]+)"
    parts = [
        int(part, 16) if int(maker, 16) == _ARM_IMPLEMENTER else None
        for maker, part in re.findall(pattern, cpuinfo, re.DOTALL)
    ]
    known = (part for part in reversed(_ARM_PARTS) if part in parts)
    return next(((parts.index(part), _ARM_PARTS[part]) for part in known), (0, ""))
