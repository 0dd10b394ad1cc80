"""Export for every system with no C compiler on PATH, by the `ziglang` extra.

Zig builds its libraries at its first use of each target, so `.ci/zig.sh` runs this file, and
`make test` does not.
"""

import hashlib
import os
import re
import shutil
import struct
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from exported import (
    ABI,
    EXPECTED,
    EXPECTED_BY_C,
    WEIGHTS,
    X,
    assert_runs,
    calling_c,
    network,
    shown,
)
from machines import IS_X86, MUSL, WINDOWS, compiler, tool

import stepwell as sw
from stepwell.driver.emulating import load_or_emulate
from stepwell.runtime.image import Image


def export(model, path, **options):
    with mock.patch.dict(os.environ, PATH=""):
        model.export(path, "net", **options)
    return path


def test_linux(tmp_path):
    library = export(network("host"), tmp_path / "net.so")
    np.testing.assert_allclose(sw.load(library)(X), EXPECTED, rtol=2e-5)
    versions = re.findall(r"GLIBC_2\.(\d+)", shown("llvm-readelf", "-V", library))
    assert max(map(int, versions)) <= 28


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_the_firmware_that_emulates_a_cortex_m(target, tmp_path):
    (tmp_path / "qemu-system-arm").symlink_to(tool("qemu-system-arm"))
    model = sw.compile(sw.sin(sw.var("x", X.shape)), target=target)  # It has steps in float64.
    with mock.patch.dict(os.environ, PATH=str(tmp_path)):
        np.testing.assert_allclose(model(X), np.sin(X), rtol=1e-6)


def test_musl_on_64_bit_arm(tmp_path):
    """Under qemu it is loaded by our own driver, as it would be on a device."""
    library = export(network("rasp3"), tmp_path / "net.so", system="musl")
    tables = shown("llvm-readelf", "--dynamic", "--dyn-syms", "-V", library)
    assert re.findall(r"NEEDED.*\[(.*)\]", tables) == ["libc.so"]
    assert "GLIBC" not in tables
    if IS_X86:
        np.testing.assert_allclose(load_or_emulate(library, threads=2)(X), EXPECTED, rtol=2e-5)
    else:
        assert_runs(tmp_path, [compiler(MUSL), "./net.so"], MUSL)


if IS_X86:

    @pytest.mark.parametrize(
        ("make", "expected"), [(network, EXPECTED), (calling_c, EXPECTED_BY_C)]
    )
    def test_windows(tmp_path, make, expected):
        """A program finds the library under its whole name, whichever file it was linked with."""
        export(make("x86-64-v3"), tmp_path / "my net.v2.dll")
        (tmp_path / "my net.v2.h").rename(tmp_path / "net.h")
        for linked in "my net.v2.dll", "my net.v2.lib":
            assert_runs(tmp_path, [compiler(WINDOWS), linked], WINDOWS, expected)


@pytest.fixture(scope="module", params=["neoverse-v1", "x86-64-v4"])
def dylib(request, tmp_path_factory):
    return export(network(request.param), tmp_path_factory.mktemp("macos") / "my, net.dylib")


def described(dylib, *options):
    return shown("llvm-objdump", "--macho", *options, dylib)


def test_a_dylib_exports_the_abi_and_needs_only_the_system(dylib):
    commands = described(dylib, "--private-headers")
    assert re.findall(r" name (.*\.dylib)", commands) == [
        "@rpath/my, net.dylib",
        "/usr/lib/libSystem.B.dylib",
    ]
    assert re.search(r"platform macos\n.*\n +minos 11\.0", commands)
    exported = re.findall(r"^0x\w+ +(\S+)", described(dylib, "--exports-trie"), re.MULTILINE)
    assert {name[1:] for name in exported if not name.startswith("__")} == ABI
    imports = shown("llvm-nm", "--undefined-only", "-m", dylib).splitlines()
    assert all(line.endswith("(from libSystem)") for line in imports)
    assert any("_sysctlbyname" in line for line in imports)
    code = described(dylib, "--disassemble", "--no-show-raw-insn")
    assert "_net_run:" in code
    assert not re.search(r"\b[wx]18\b", code)


def test_a_dylib_is_described_and_checked(dylib):
    assert sw.info(dylib).weight_bytes >= WEIGHTS.nbytes
    with pytest.raises(sw.Error, match="it is a library for macos"):
        load_or_emulate(dylib)
    whole = dylib.read_bytes()
    commands = described(dylib, "--private-headers")
    for size, offset in re.findall(r" size (0x\w+)\n +offset (\d+)", commands):
        if int(offset):
            at = int(offset) + int(size, 16) - 1
            with pytest.raises(sw.Error, match="changed since|damaged"):
                Image(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    for size in range(0, len(whole), 509):
        with pytest.raises(sw.Error, match="cut short"):
            Image(whole[:size])
    for at in range(2048):  # Nothing in a header ends in a crash.
        try:
            Image(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        except sw.Error:
            continue


def test_a_dylib_may_be_given_another_install_name(dylib, tmp_path):
    copy = shutil.copy(dylib, tmp_path)
    # Debian puts this tool on PATH only under a name with its version.
    program = Path(tool("llvm-objcopy")).resolve().with_name("llvm-install-name-tool")
    shown(program, "-id", "/opt/somewhere/else/libnet.dylib", copy)
    assert sw.info(copy).weight_bytes == sw.info(dylib).weight_bytes


def test_the_signature_holds_once_the_checksum_is_written(tmp_path):
    """As the kernel checks it: each page's SHA-256 is in the code directory."""
    dylib = export(network("apple-m1"), tmp_path / "net.dylib")
    whole = dylib.read_bytes()
    assert re.search(rb'"checksum": "[0-9a-f]{8}"', whole)
    found = re.search(r"SIGNATURE\n.*\n +dataoff (\d+)", described(dylib, "--private-headers"))
    directory = whole[whole.index(b"\xfa\xde\x0c\x02", int(found[1])) :]
    hashes_at, _, _, count, limit = struct.unpack_from(">5I", directory, 16)
    page, signed = 1 << directory[39], whole[:limit]
    digests = [hashlib.sha256(signed[at : at + page]).digest() for at in range(0, limit, page)]
    assert (limit, count) == (int(found[1]), len(digests))
    assert directory[hashes_at:].startswith(b"".join(digests))


@pytest.mark.parametrize("file", ["net.dylib", "net.o"])
def test_a_users_c_function_goes_into_a_file_for_macos(tmp_path, file):
    path = export(calling_c("apple-m1"), tmp_path / file)
    needed = shown("llvm-nm", "--undefined-only", path)
    assert "_cbrtf" in needed
    assert "scaled" not in needed
