"""macOS, as far as another system can play it: with made-up answers, and with Mach-O kernels."""

import ctypes
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_allclose

import stepwell as sw
from checking import random
from stepwell import targets
from stepwell.backends import jit
from stepwell.driver import kernels
from stepwell.runtime import library
from stepwell.runtime.hosts import macos
from stepwell.runtime.macho import MachO
from stepwell.targets import detect

pytestmark = pytest.mark.host_only

M1 = {
    "machdep.cpu.brand_string": b"Apple M1\0",
    "hw.perflevel0.logicalcpu": ctypes.c_int32(4),
    "hw.perflevel0.physicalcpu": ctypes.c_int32(4),
    "hw.perflevel0.l1dcachesize": ctypes.c_int32(128 << 10),
    "hw.perflevel0.l2cachesize": ctypes.c_int32(12 << 20),
    "hw.perflevel0.cpusperl2": ctypes.c_int32(4),
    # Those of the efficiency cores.
    "hw.l1dcachesize": ctypes.c_int64(64 << 10),
    "hw.l2cachesize": ctypes.c_int64(4 << 20),
    "hw.optional.arm.FEAT_I8MM": ctypes.c_int32(0),
}
M2 = M1 | {f"hw.optional.arm.FEAT_{name}": ctypes.c_int32(1) for name in ("I8MM", "BF16")}
INTEL = {"hw.l1dcachesize": ctypes.c_int64(32 << 10), "hw.l2cachesize": ctypes.c_int64(256 << 10)}
INTEL_WITH_LEVELS = INTEL | {
    "hw.perflevel0.logicalcpu": ctypes.c_int32(8),
    "hw.perflevel0.physicalcpu": ctypes.c_int32(4),
    "hw.perflevel0.cpusperl2": ctypes.c_int32(2),
}


def mac(monkeypatch, values):
    def sysctlbyname(name, value, size, new_value, new_size):
        assert (new_value, new_size.value) == (None, 0)
        if name.decode() not in values:
            return -1
        answer = bytes(values[name.decode()])
        ctypes.memmove(value, answer, len(answer))
        size._obj.value = len(answer)
        return 0

    monkeypatch.setattr(macos, "libc", SimpleNamespace(sysctlbyname=sysctlbyname))
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    return macos.MacOS()


@pytest.mark.parametrize(
    ("values", "cores", "caches"),
    [
        (M1, 4, {1: 128, 2: 3072}),
        (INTEL, 8, {1: 32, 2: 256}),
        (INTEL_WITH_LEVELS, 8, {1: 32, 2: 256}),
        ({}, 8, {}),
    ],
)
def test_cores_and_caches_are_those_of_the_fast_cores(values, cores, caches, monkeypatch):
    host = mac(monkeypatch, values)
    assert (host.cores(), host.cache_kib()) == (cores, caches)


@pytest.mark.parametrize(("values", "more"), [(M1, set()), (M2, {"i8mm", "bf16"})])
def test_apple_silicon_is_a_target(values, more, monkeypatch):
    monkeypatch.setattr(detect, "HOST", host := mac(monkeypatch, values))
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "apple-m1")
    target = detect.host.__wrapped__()
    assert target.features == {"neon", "dotprod", "fullfp16", *more}
    assert (target.cpu, target.l1_bytes, host.cpu_name()) == ("apple-m1", 128 << 10, "Apple M1")
    assert target.triple.startswith("arm64-apple-macos")
    assert targets.lookup(target) == target


def test_mach_o_kernels_link_and_run(monkeypatch):
    """Our kernels are called alike on Linux, and JITLink is the linker that a Mac would use."""
    link = jit._link
    target = targets.for_system(targets.host(), targets.SYSTEMS["macos"])

    def link_either(code, name, imports):
        """On a Mac, LLVM adds these underscores."""
        if not code.startswith(MachO.MAGIC) or targets.host().system is target.system:
            return link(code, name, imports)
        return link(code, f"_{name}", {f"_{each}": at for each, at in imports.items()})

    monkeypatch.setattr(jit, "_link", link_either)
    monkeypatch.setattr(kernels, "in_this_process", lambda _: target)
    monkeypatch.setattr(kernels, "_loaded", type(kernels._loaded)())
    given, weight = random((64, 48)), random((40, 48), seed=1)
    dense = sw.nn.dense(sw.var("x", given.shape), sw.const(weight))
    model = sw.compile([sw.nn.softmax(dense), sw.power(abs(dense), 0.3)], threads=2)
    product = given @ weight.T
    softmax = np.exp(product) / np.exp(product).sum(1, keepdims=True)
    assert_allclose(model(given), [softmax, abs(product) ** 0.3], atol=1e-4)
    functions = [each.function for each in kernels._loaded.values()]
    assert all(function.object_code.startswith(MachO.MAGIC) for function in functions)
    assert any("powf" in function.imported for function in functions)


def test_a_library_loads_from_a_named_copy_that_is_then_removed(monkeypatch, tmp_path):
    x = sw.var("x", (4,))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(library.HOST, "private_file", macos.MacOS().private_file)
    path, models = tmp_path / f"net{targets.host().system.library_suffix}", []
    for factor in 2.0, 3.0:
        sw.compile(x * factor).export(path)
        models.append(sw.load(path))
    assert not [*temporary.iterdir()]
    assert [model([1.0, 2.0, 3.0, 4.0])[-1] for model in models] == [8, 12]


@pytest.mark.parametrize(("status", "found"), [(0, "/usr/bin/cc"), (2, None)])
def test_apples_compiler_counts_only_once_it_is_installed(monkeypatch, status, found):
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(returncode=status))
    assert macos.MacOS().compiler("cc") == found
