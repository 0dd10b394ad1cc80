"""Cores and memory."""

import os

import pytest
from this_system import needs_linux

from stepwell import Error
from stepwell.runtime import system
from stepwell.runtime.hosts import procfs


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": f"{quota}\n", f"{group}/cpu.cfs_period_us": "100000\n"}


UNIFIED = ["/ {root} rw shared:4 - cgroup2 cgroup2 rw"]
APART = [
    "/ {root}/cpuset rw - cgroup cgroup rw,cpuset",
    "/ {root}/cpu rw - cgroup cgroup rw,cpu",
    "/ {root}/memory rw - cgroup cgroup rw,memory",
]
CONTAINER = ["/docker/7f {root}/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct"]


@needs_linux("control groups")
@pytest.mark.parametrize(
    ("membership", "mounts", "files", "expected"),
    [
        ("0::/pod/job", UNIFIED, {}, []),
        ("0::/pod/job", UNIFIED, {"cpu.max": "max 100000\n"}, []),
        ("0::/", UNIFIED, {"cpu.max": "150000 100000\n"}, [2]),
        (
            "0::/pod/job",
            UNIFIED,
            {"pod/cpu.max": "50000 100000\n", "pod/job/cpu.max": "400000 100000\n"},
            [1, 4],
        ),
        ("1:cpu:/", APART, version_1("cpu", -1), []),
        (
            "3:memory:/other\n2:cpuset:/other\n1:cpu:/own\n0::/other",
            APART,
            version_1("cpu/own", 300000) | version_1("cpu/other", 100000),
            [3],
        ),
        ("4:cpu,cpuacct:/docker/7f", CONTAINER, version_1("cpu,cpuacct", 200000), [2]),
        ("4:cpuacct,cpu:/docker/7f/job", CONTAINER, version_1("cpu,cpuacct/job", 200000), [2]),
    ],
)
def test_quotas_of_both_versions_and_of_parents(tmp_path, membership, mounts, files, expected):
    root = tmp_path / "control groups"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    lines = [f"30 20 0:33 {line}\n".format(root=str(root).replace(" ", "\\040")) for line in mounts]
    (tmp_path / "mountinfo").write_text("".join(lines))
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    assert sorted(procfs.quotas(tmp_path)) == expected


def test_no_proc_means_no_quota(tmp_path):
    assert procfs.quotas(tmp_path) == []


@needs_linux("sched_setaffinity")
def test_default_threads_follow_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert system.default_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("size", [1, 1000, 3 << 20])
def test_blocks_are_aligned_and_writable(size):
    block = system.allocate(size)
    block[:] = 1
    assert (block.sum(), block.ctypes.data % 64) == (size, 0)


def test_too_much_memory_is_an_error():
    with pytest.raises(Error, match="bytes of memory"):
        system.allocate(2**62)
