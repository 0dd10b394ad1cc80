"""What Linux tells in /proc and /sys. The machine may be a device, and this one any system."""

import contextlib
import math
import os
import re
from collections.abc import Callable
from itertools import count
from pathlib import Path

# For versions 1 and 2 of control groups: the line of /proc/PID/cgroup that names the group, the
# line of /proc/PID/mountinfo that says which group is mounted where, and the files of a quota.
_MOUNT = r"^\S+ \S+ \S+ (\S+) (\S+) .* - "
_HIERARCHIES = (
    (
        r"^\d+:(?:[^:]*,)?cpu(?:,[^:]*)?:(.*)",
        _MOUNT + r"cgroup \S* (?:\S*,)?cpu(?:,|$)",
        ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ),
    (r"^0::(.*)", _MOUNT + "cgroup2 ", ("cpu.max",)),
)


def text_of(path: str) -> str:
    """That of a file on this machine, or none."""
    try:
        return Path(path).read_text()
    except (OSError, ValueError):
        return ""


def cache_kib(read: Callable[[str], str], core: int = 0) -> dict[int, int]:
    """The size of a core's data cache at each level. `read` is as `text_of`."""
    sizes = {}
    for index in count():
        folder = f"/sys/devices/system/cpu/cpu{core}/cache/index{index}"
        if not (level := read(f"{folder}/level").strip()).isdecimal():
            break
        kib = read(f"{folder}/size").strip().removesuffix("K")
        if kib.isdecimal() and int(kib) and read(f"{folder}/type").strip() != "Instruction":
            sizes[int(level)] = int(kib)
    return sizes


def quotas(process: Path) -> list[int]:
    """The limit, in cores, of each control group that holds a process, by its folder in /proc."""
    found = []
    for group, names in _cpu_groups(process):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
            found += [math.ceil(quota / period)] if quota > 0 else []
    return found


def _cpu_groups(process: Path) -> set[tuple[Path, tuple[str, ...]]]:
    """The folders of the process's groups and of their parents, each with the files of its quota.

    A container often has only a part of the hierarchy mounted, under a name of its own.
    """
    try:
        memberships, mounts = (
            os.fsdecode((process / name).read_bytes()) for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return set()
    groups: set[tuple[Path, tuple[str, ...]]] = set()
    for membership, mount, names in _HIERARCHIES:
        for own in map(Path, re.findall(membership, memberships, re.MULTILINE)):
            for fields in re.findall(mount, mounts, re.MULTILINE):
                top, folder = (Path(_unescaped(field)) for field in fields)
                below = own.relative_to(top) if own.is_relative_to(top) else Path()
                groups |= {(folder / group, names) for group in (below, *below.parents)}
    return groups


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)
