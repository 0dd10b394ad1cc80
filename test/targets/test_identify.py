"""Another machine's target, from the words and the files that Linux gives there."""

import pytest

import stepwell as sw
from stepwell import targets
from stepwell.targets.identify import identify

# As Linux's hwcap.h files define them.
ARMV8 = {"hwcap": 0x887, "hwcap2": 0}  # fp asimd evtstrm crc32 cpuid
ARMV8_2 = {"hwcap": 0x10119FFF, "hwcap2": 0}  # With asimdhp and asimddp.
AARCH32 = {"hwcap": 0x3FB0D6, "hwcap2": 0x10}  # neon vfpv4 idiva, and crc32
HASWELL = {"1.0.edx": 0xBFEBFBFF, "1.0.ecx": 0x7FFAFBFF, "7.0.ebx": 0x27AB, "xcr0": 7}
HASWELL |= {"7.0.ecx": 0, "7.1.eax": 0}


def files(*parts, maker=0x41, **more):
    cores = (
        f"CPU implementer\t: {maker:#x}\nCPU variant\t: 0x0\nCPU part\t: {p:#x}\n" for p in parts
    )
    return lambda path: {"/proc/cpuinfo": "\n".join(cores), **more}.get(path, "")


@pytest.mark.parametrize(
    ("architecture", "words", "read", "name"),
    [
        ("aarch64", ARMV8, files(0xD03), "rasp3"),
        ("arm", AARCH32, files(0xD03), "rasp3b"),
        ("aarch64", ARMV8, files(0xD08), "rasp4b64"),
        ("arm", AARCH32, files(0xD08), "rasp4b"),
        ("aarch64", ARMV8_2, files(0xD05, 0xD0B), "rasp5"),
        ("aarch64", ARMV8, files(0xD08, maker=0x51), "aarch64"),
        ("x86_64", HASWELL, files(), "x86-64-v3"),
        ("x86_64", HASWELL | {"xcr0": 3, "7.0.ebx": 0x20}, files(), "x86-64-v2"),
    ],
)
def test_a_cpu_that_has_a_name(architecture, words, read, name):
    assert identify(architecture, words, read)[0] is targets.TARGETS[name]


def test_another_cpu_goes_by_its_features_and_caches():
    folder = "/sys/devices/system/cpu/cpu0/cache/index0"
    more = {f"{folder}/level": "1\n", f"{folder}/size": "64K\n", "/proc/device-tree/model": "Ox\0"}
    target, name = identify("aarch64", ARMV8_2, files(0xD0C, **more))
    assert (target.cpu, target.l1_bytes, name) == ("neoverse-n1", 65536, "Ox (neoverse-n1)")
    assert targets.lookup(target).features == {"neon", "fullfp16", "dotprod"}


def test_a_cpu_without_neon_is_refused():
    with pytest.raises(sw.Error, match="lacks NEON"):
        identify("arm", {"hwcap": 0xA0D6, "hwcap2": 0}, files(0xC09))
