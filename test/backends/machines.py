"""The CPUs and systems that tests run generated code on, and the tools that each needs."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from this_system import C_COMPILER

from stepwell import targets

TRIPLES = {
    "x86_64": "x86_64-linux-gnu",
    "aarch64": "aarch64-linux-gnu",
    "arm": "arm-linux-gnueabihf",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepwell-tests"
_WINE = {
    "WINEPREFIX": str(CACHE / "wine-programs"),
    "WINEDEBUG": "-all",
    # Wine would offer to download .NET and a browser, and open a debugger at a crash.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",
}


def under(system, target):
    return targets.for_system(targets.lookup(target), targets.SYSTEMS[system])


IS_X86 = platform.machine() == "x86_64"
WINDOWS = under("windows", "x86-64-v2")
MUSL = under("musl", "x86-64-v2" if IS_X86 else "aarch64")
# Those that this machine runs beside Linux with glibc. Wine runs only its own CPU's code.
OTHER_SYSTEMS = [pytest.param(t, id=t.system.name) for t in [MUSL, *[WINDOWS] * IS_X86]]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def compiler(target):
    target = targets.lookup(target)
    return tool(target.system.platforms[target.architecture].compiler)


def lines_of(program, target, cpu="max", arguments=()):
    """What a program for this target prints. One for glibc runs under qemu, on this CPU."""
    system = targets.lookup(target).system.name
    start = [tool("wine")] if system == "windows" else []
    start += emulator(target, cpu) if system == "linux" else []
    CACHE.mkdir(parents=True, exist_ok=True)
    said, complaints = program.with_suffix(".txt"), program.with_suffix(".errors")
    # Not pipes, which Wine's services would hold open.
    with said.open("w") as stdout, complaints.open("w") as stderr:
        files = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        done = subprocess.run(
            [*start, program, *arguments], cwd=program.parent, env=os.environ | _WINE, **files
        )
    assert done.returncode == 0, complaints.read_text()
    return said.read_text().splitlines()


def emulator(target, cpu):
    architecture = targets.lookup(target).architecture
    root = [] if architecture == platform.machine() else ["-L", f"/usr/{TRIPLES[architecture]}"]
    return [tool(f"qemu-{architecture}"), "-cpu", cpu, *root]


def need(target):
    """Skip unless code for this target can run here."""
    if target == "c":
        tool(C_COMPILER)
    elif not targets.runs_on_host(targets.lookup(target)):
        compiler(target)
        emulator(target, "max")
