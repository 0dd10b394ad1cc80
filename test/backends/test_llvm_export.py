"""Exported libraries and objects: called from C, and loaded from Python."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from handmade import blanks, build, context, lookup_chain
from machines import compiler, emulator, tool
from xdsl.parser import Parser

from stepwell import Error, runtime, targets
from stepwell.backends import abi, machine, toolchain
from stepwell.driver.export import export
from stepwell.lowering.affine_to_llvm import AffineToLLVM
from stepwell.lowering.plan_to_llvm import PlanToLLVM
from stepwell.runtime import image

INDICES = np.arange(64, dtype=np.int32)
TWO_MODELS = r"""
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "first.h"
#include "second.h"

int main(void) {
  int x[64], status;
  float y[64];
  const void *inputs[] = {x};
  void *outputs[] = {y}, *workspace;
  size_t size = first_workspace_size(4) + second_workspace_size(4);
  for (int i = 0; i < 64; i++) x[i] = i;
  if (posix_memalign(&workspace, 64, size)) return 2;
  for (int threads = 1; threads <= 4; threads++) {
    memset(workspace, 0xFF, size);
    if ((status = first_run(inputs, outputs, workspace, threads))) {
      first_release();
      return puts(first_error(status)), 0;
    }
    printf("%g ", y[5]);
    if (second_run(inputs, outputs, workspace, threads)) return 3;
    printf("%g ", y[63]);
    if (threads % 2 == 0) first_release();
  }
  printf("\n%s\n", first_error(first_run(inputs, outputs, (char *)workspace + 4, 1)));
  printf("%s\n", first_error(first_run(NULL, outputs, workspace, 1)));
  x[60] = -1;
  printf("%s\n", second_error(second_run(inputs, outputs, workspace, 2)));
  printf("%s\n%s\n", first_error(-5), first_manifest());
  second_release();
  return 0;
}
"""


def run_two_models(folder, target, cpu):
    command = [compiler(target), "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c"]
    start = emulator(target, cpu)
    export(lookup_chain(target=target)[0], folder / "first.so")
    export(lookup_chain(steps=2, target=target, scale=2)[0], folder / "other.o", "second")
    (folder / "other.h").rename(folder / "second.h")
    (folder / "main.c").write_text(TWO_MODELS)
    subprocess.run([*command, "./first.so", "other.o", "-pthread"], cwd=folder, check=True)
    return subprocess.check_output([*start, "./a.out"], cwd=folder, text=True).splitlines()


@pytest.mark.parametrize(
    ("target", "cpu"),
    [("x86-64-v2", "Nehalem"), ("x86-64-v3", "max"), ("rasp5", "cortex-a76"), ("rasp4b", "max")],
)
def test_two_models_in_one_c_program(tmp_path, target, cpu):
    values, misaligned, null, failed, unknown, manifest = run_two_models(tmp_path, target, cpu)
    assert [float(value) for value in values.split()] == [58**2 + 3, 2 * 63**2 + 2] * 4
    assert "64-byte aligned" in misaligned
    assert "null" in null
    assert failed.startswith("embedding/gather: an index is out of range")
    assert unknown == "unknown status"
    manifest = json.loads(manifest)
    assert (manifest["format_version"], manifest["target"]) == (1, target)
    assert manifest["inputs"] == [{"name": 'indices */ "', "shape": [64], "dtype": "int32"}]


@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        ("x86-64-v2", "core2duo"),
        ("x86-64-v3", "Nehalem"),
        ("x86-64-v3", "max,-xsave"),
        ("icelake-server", "Haswell"),
        ("rasp5", "cortex-a72"),
        ("neoverse-v1", "cortex-a76"),
        ("rasp4b", "cortex-a7"),
        ("armv7", "cortex-a9"),
    ],
)
def test_an_older_cpu_gets_a_status(tmp_path, target, cpu):
    (message,) = run_two_models(tmp_path, target, cpu)
    assert message.startswith(f"this CPU lacks a feature of the model's target ({target}")


@pytest.mark.parametrize("target", ["host", "rasp5", "armv7"])
def test_the_llvm_stage_prints_parses_and_verifies(target):
    module = lookup_chain(target=target)[0]
    AffineToLLVM().apply(context(), module)
    PlanToLLVM().apply(context(), module)
    parsed = Parser(context(), str(module)).parse_module()
    parsed.verify()
    assert str(parsed) == str(module)
    before, after = (str(machine.optimised(m, targets.of_module(m))) for m in (module, parsed))
    assert after == before
    assert "store atomic" in after


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    tool("cc")
    path = tmp_path_factory.mktemp("déjà vu") / "2 nets.SO"
    export(lookup_chain()[0], path)
    return path


def call(loaded):
    outputs = blanks(loaded.outputs)
    loaded.run([INDICES], outputs)
    return outputs[0]


def test_load_takes_a_renamed_file_and_sees_it_overwritten(exported, tmp_path):
    path = tmp_path / "renamed"
    path.write_bytes(exported.read_bytes())
    old = runtime.load(path, 2)
    module, formula = lookup_chain(scale=5)
    export(module, tmp_path / "new.so", abi.symbol_prefix(exported))
    path.write_bytes((tmp_path / "new.so").read_bytes())
    assert np.array_equal(call(runtime.load(path)), formula(INDICES))
    assert np.array_equal(call(old), lookup_chain()[1](INDICES))
    assert old.inputs == (image.Port('indices */ "', (64,), "int32"),)
    with pytest.raises(Error, match="embedding/gather"):
        old.run([INDICES - 1], blanks(old.outputs))


def test_a_dropped_library_leaves_no_thread_file_or_mapping(exported):
    def count(folder):
        return len(list(Path("/proc/self", folder).iterdir()))

    def held():
        maps = Path("/proc/self/maps").read_text().count("memfd:stepwell")
        return maps, count("fd")

    before, threads = held(), count("task")
    for _ in range(20):
        call(runtime.load(exported, 3))
    assert held() == before
    assert count("task") <= threads + 2  # A joined thread may still be listed.


def test_load_needs_numpy_alone(exported):
    script = (
        "import sys; sys.modules.update(xdsl=None, llvmlite=None, onnx=None)\n"
        "from stepwell import runtime, targets\n"
        "print(runtime.load(sys.argv[1]).outputs[0].shape)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, exported], cwd="/", text=True)
    assert output.strip() == "(64,)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "empty or cut short"),
        (lambda data: data[:30], "cut short"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"\x08\x07onnx model", "not a shared library"),
        (lambda data: data.replace(b'"stepwell"', b'"somebody"'), "not one that Stepwell exported"),
        (lambda data: data.replace(b'_version": 1', b'_version": 5'), "format 5.*Upgrade"),
        (lambda data: data.replace(b'"inputs": [', b'"inputs": {'), "manifest is damaged"),
    ],
)
def test_load_refuses(exported, tmp_path, change, message):
    (tmp_path / "bad.so").write_bytes(change(exported.read_bytes()))
    with pytest.raises(Error, match=rf"bad\.so: .*{message}"):
        runtime.load(tmp_path / "bad.so")


def test_load_refuses_other_cpus_objects_and_missing_files(tmp_path):
    compiler("rasp4b")
    export(lookup_chain(target="rasp4b")[0], tmp_path / "pi.so")
    export(lookup_chain()[0], tmp_path / "net.o")
    refusals = {"pi.so": "for target rasp4b", "net.o": "not linked", "none.so": "cannot be read"}
    for name, row in targets.TARGETS.items():
        if targets.is_host_architecture(row) and not targets.runs_on_host(row):
            export(lookup_chain(target=name)[0], tmp_path / "newer.so")
            refusals["newer.so"] = "lacks a feature"
    for name, message in refusals.items():
        with pytest.raises(Error, match=message):
            runtime.load(tmp_path / name)


@pytest.mark.parametrize(
    ("file", "name", "message"),
    [
        ("net.exe", None, "must end in"),
        ("net.c", None, 'goes with target "c"'),
        ("net.o", "my net", "cannot prefix C symbols"),
        ("missing/net.o", None, "cannot write"),
    ],
)
def test_export_refuses(tmp_path, file, name, message):
    with pytest.raises(Error, match=message):
        export(lookup_chain()[0], tmp_path / file, name)
    assert not list(tmp_path.iterdir())


def test_with_no_tools_an_object_is_written_and_a_library_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(toolchain.importlib.util, "find_spec", lambda _: None)
    module = lookup_chain(target="rasp4b")[0]
    (tmp_path / "net.so").write_text("old")
    with pytest.raises(Error, match=r"apt install gcc-arm-linux-gnueabihf.*ziglang"):
        export(module.clone(), tmp_path / "net.so")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(Error, match="apt install qemu-user"):
        build(module)
    export(module, tmp_path / "net.o")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.h", "net.o", "net.so"]


def test_a_32_bit_target_refuses_two_gibibytes(tmp_path):
    with pytest.raises(Error, match="32-bit target armv7"):
        export(lookup_chain(2**28, target="armv7")[0], tmp_path / "net.o")
