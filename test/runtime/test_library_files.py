"""What `load` makes of a library's file: damaged, stripped, oddly named, or for another CPU."""

import os
import pickle
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from this_system import LIBRARY, needs_linux

import stepwell as sw
from checking import skip_unless_runnable
from stepwell.driver.emulating import load_or_emulate
from stepwell.runtime import image
from stepwell.runtime.elf import Elf

SAMPLES = Path(__file__).parent.parent / "samples"
TABLE = np.arange(5000, dtype=np.float32) + 1
INDICES = np.int32([0, 2500, 4999])
STRIPS = {
    "host": "strip",
    "rasp5": "aarch64-linux-gnu-strip",
    "rasp4b": "arm-linux-gnueabihf-strip",
}


def exported(path, target="host", table=TABLE):
    skip_unless_runnable("c" if target == "host" else target)
    sw.compile(gather_named("i", table), target=target).export(path)
    return path


@pytest.fixture(scope="module", params=STRIPS)
def library(request, tmp_path_factory):
    return request.param, exported(tmp_path_factory.mktemp("export") / "net.so", request.param)


def is_refused(data):
    try:
        image.Image(bytes(data))
    except sw.Error:
        return True
    return False


@needs_linux("ELF libraries of its own")
def test_damage_to_anything_that_is_loaded_is_refused(library):
    whole = library[1].read_bytes()
    assert not is_refused(whole)
    for section in Elf(whole).loaded_sections():
        for at in section.offset, section.offset + section.size - 1:
            damaged = bytearray(whole)
            damaged[at] ^= 0x10
            assert is_refused(damaged), at
    for start in range(0, len(whole), 4096):
        assert is_refused(whole[:start].ljust(len(whole), b"\0")), start


@needs_linux("ELF libraries of its own")
def test_a_segment_that_maps_other_bytes_is_refused(tmp_path):
    whole = bytearray(exported(tmp_path / "net.so").read_bytes())
    start, size, count = struct.unpack_from("<32xQ14xHH", whole)
    headers = range(start, start + size * count, size)
    for header in (at for at in headers if struct.unpack_from("<I", whole, at) == (1,)):
        for field in 4, 8, 16:  # Its rights, offset and address.
            damaged = whole.copy()
            damaged[header + field] ^= 4
            assert is_refused(damaged)


@needs_linux("ELF libraries of its own")
def test_variables_and_code_are_never_made_read_only(library):
    """The layout is readelf's. GNU_RELRO is the range that the loader protects."""
    whole = library[1].read_bytes()
    listing = subprocess.check_output(["readelf", "-lSW", library[1]], text=True)
    rows = [row.split() for row in re.findall(r"^  [A-Z_]+ +0x.*", listing, re.MULTILINE)]
    index, row = next((i, row) for i, row in enumerate(rows) if row[0] == "GNU_RELRO")
    start, size = int(row[2], 16), int(row[5], 16)
    variables = int(re.findall(r"\.bss +NOBITS +(\w+)", listing)[0], 16)
    # The ELF specification's p_vaddr and p_memsz, in a table that follows the file's header.
    word, address_at, size_at = ("<Q", 16, 40) if whole[4] == 2 else ("<I", 8, 20)
    header = 64 + 56 * index if whole[4] == 2 else 52 + 32 * index
    assert struct.unpack_from(word, whole, header + size_at) == (size,)
    changes = [(size_at, variables + 4096 - start), (size_at, size ^ 1 << 30)]
    for at, value in *changes, (address_at, 0), (address_at, start ^ 1 << 30):
        damaged = bytearray(whole)
        struct.pack_into(word, damaged, header + at, value)
        assert is_refused(damaged), (at, value)


@pytest.mark.parametrize("flags", ["--strip-unneeded", "-s -R .comment -R .note.gnu.build-id"])
@needs_linux("ELF libraries of its own")
def test_a_stripped_library_loads_and_is_still_checked(library, flags, tmp_path):
    target, path = library
    strip = shutil.which(STRIPS[target]) or shutil.which("strip")
    subprocess.run([strip, *flags.split(), path, "-o", tmp_path / "net.so"], check=True)
    stripped = (tmp_path / "net.so").read_bytes()
    assert len(stripped) < path.stat().st_size
    assert_array_equal(load_or_emulate(tmp_path / "net.so", threads=2)(INDICES), INDICES + 1)
    (tmp_path / "net.so").write_bytes(stripped.replace(TABLE[99:].tobytes(), bytes(4 * 4901)))
    with pytest.raises(sw.Error, match=r"net\.so: its code or weights have changed"):
        sw.load(tmp_path / "net.so")


def test_a_stored_checksum_of_format_1():
    """Never write the sample again: users have files just like it."""
    whole = (SAMPLES / "library-1.elf").read_bytes()
    assert image.Image(whole).inputs == (image.Port("i", (3,), "int32"),)
    assert is_refused(whole.replace(TABLE[:8].tobytes(), bytes(32)))


@needs_linux("ELF libraries of its own")
def test_a_library_with_no_checksum_loads_unless_its_end_is_missing(tmp_path):
    skip_unless_runnable("c")
    sw.compile(sw.var("x", (2,)) + sw.const(1.0)).export(tmp_path / "net.o")
    subprocess.run(
        ["cc", "-shared", "net.o", "-o", "net.so", "-pthread", "-lm"], cwd=tmp_path, check=True
    )
    assert sw.load(tmp_path / "net.so")([1.0, 2.0]).tolist() == [2, 3]
    whole = (tmp_path / "net.so").read_bytes()
    assert is_refused(whole[:-512] + bytes(512))


@pytest.mark.parametrize("end", ["", "\0", "[" * 5000], ids=["whole", "ended", "deep"])
def test_names_and_weights_may_imitate_a_manifest(tmp_path, end):
    skip_unless_runnable("c")
    manifest = (SAMPLES / "manifest-1.json").read_text().strip()
    name = (manifest.partition("1")[0] if "[" in end else manifest) + end
    table = np.frombuffer(f"\0{manifest}\0".encode(), np.uint8)
    model = gather_named(name, table)
    sw.compile(model).export(tmp_path / LIBRARY)
    loaded = sw.load(tmp_path / LIBRARY)
    assert_array_equal(loaded.run({name: [1, 2, 3]})["y"], table[1:4])
    with pytest.raises(sw.Error, match="format_version.*out of range"):
        loaded([1, 2, 9999])
    assert sw.compile(gather_named(name, TABLE), target="c")([1, 2, 3]).tolist() == [2, 3, 4]


def gather_named(name, table):
    """Its input and its node have this name."""
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", name], ["y"], name)],
        "graph",
        [helper.make_tensor_value_info(name, TensorProto.INT32, [3])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(table, "table")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@needs_linux("/proc")
def test_loading_keeps_no_descriptor_and_needs_no_memfd_create(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    versions = [exported(tmp_path / "net.so", table=TABLE * i).read_bytes() for i in (1, 2)]
    before, models = sorted(Path("/proc/self/fd").iterdir()), []
    for data in versions:
        (tmp_path / "net.so").write_bytes(data)
        models.append(sw.load(tmp_path / "net.so"))
    assert sorted(Path("/proc/self/fd").iterdir()) == before
    models += pickle.loads(pickle.dumps(models))
    assert [model(INDICES)[0] for model in models] == [1, 2, 1, 2]


@pytest.mark.parametrize("target", ["rasp5", "rasp4b"])
def test_arm_libraries_suit_pages_of_64_kib(tmp_path, target):
    path = exported(tmp_path / "net.so", target)
    listing = subprocess.check_output(["readelf", "-lW", path], text=True)
    loads = [line.split() for line in listing.splitlines() if line.split()[:1] == ["LOAD"]]
    assert loads
    assert all((int(row[2], 16) - int(row[1], 16)) % 65536 == 0 for row in loads)


@pytest.mark.parametrize(("old", "new"), [(b'"sse2"', b"123456"), (b'"name": "i"', b'"name": [1]')])
def test_a_manifest_with_no_checksum_must_still_hold_names(old, new, tmp_path):
    whole = (SAMPLES / "library-1.elf").read_bytes().replace(b"74590974", b"unsealed")
    assert not is_refused(whole)
    (tmp_path / "net.so").write_bytes(whole.replace(old, new))
    with pytest.raises(sw.Error, match=r"net\.so: its manifest is damaged"):
        sw.info(tmp_path / "net.so")
