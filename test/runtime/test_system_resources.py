"""Cores and memory."""

import os

import pytest

from stepwell import Error
from stepwell.runtime import system


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, []),
        ({"cpu.max": "max 100000\n"}, []),
        ({"cpu.max": "150000 100000\n"}, [2]),
        ({"pod/cpu.max": "50000 100000\n", "pod/job/cpu.max": "400000 100000\n"}, [1, 4]),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_quotas_of_both_versions_and_of_parents(tmp_path, files, expected):
    for name, text in {**files, "membership": "0::/pod/job\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sorted(system.quotas(tmp_path / "membership", tmp_path)) == expected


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
