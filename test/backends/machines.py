"""The CPUs that tests run generated code on, and the tools that each needs."""

import platform
import shutil

import pytest

from stepwell import targets

TRIPLES = {
    "x86_64": "x86_64-linux-gnu",
    "aarch64": "aarch64-linux-gnu",
    "arm": "arm-linux-gnueabihf",
}


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def compiler(target):
    return tool(f"{TRIPLES[targets.lookup(target).architecture]}-gcc")


def emulator(target, cpu):
    architecture = targets.lookup(target).architecture
    root = [] if architecture == platform.machine() else ["-L", f"/usr/{TRIPLES[architecture]}"]
    return [tool(f"qemu-{architecture}"), "-cpu", cpu, *root]


def need(target):
    """Skip unless code for this target can run here."""
    if target == "c":
        tool("cc")
    elif not targets.runs_on_host(targets.lookup(target)):
        compiler(target)
        emulator(target, "max")
