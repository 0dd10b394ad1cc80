"""Exports for Windows, musl and macOS. Those that only Zig links are in `zig_linking.py`."""

import math
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from exported import ABI, EXPECTED_BY_C, WEIGHTS, X, assert_runs, calling_c, network, shown
from machines import IS_X86, MUSL, OTHER_SYSTEMS, WINDOWS, compiler, lines_of, under
from xdsl.dialects.builtin import ModuleOp

import stepwell as sw
from stepwell import targets
from stepwell.backends import machine
from stepwell.lowering.llvm_builder import ModuleBuilder
from stepwell.lowering.plan_to_llvm import systems
from stepwell.runtime.coff import Coff
from stepwell.runtime.image import Image
from stepwell.tools import cli

MATHS = ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan")
MATHS += ("sinh", "cosh", "tanh", "asinh", "atanh")
SMALL = sw.nn.dense(sw.var("x", (2, 256)), sw.const(WEIGHTS))


def library_name(target):
    return f"net{target.system.library_suffix}"


@pytest.mark.parametrize("target", OTHER_SYSTEMS)
@pytest.mark.parametrize("is_object", [False, True])
def test_a_c_program_gets_the_right_result_on_any_threads(tmp_path, target, is_object):
    file = "net.o" if is_object else library_name(target)
    network(target.name).export(tmp_path / file, system=target.system.name)
    linked = file.replace(".dll", ".lib")
    manifest = assert_runs(tmp_path, [compiler(target), f"./{linked}"], target)
    assert manifest["system"] == target.system.name


def test_rasp3_runs_on_a_cortex_a53(tmp_path):
    network("rasp3").export(tmp_path / "net.so")
    assert_runs(tmp_path, [compiler("rasp3"), "./net.so"], "rasp3", cpu="cortex-a53")


@pytest.mark.parametrize("target", OTHER_SYSTEMS)
def test_a_users_c_function_goes_with_the_model(tmp_path, target):
    model = calling_c(target)
    model.export(tmp_path / library_name(target))
    assert_runs(tmp_path, [compiler(target), f"./{library_name(target)}"], target, EXPECTED_BY_C)
    model.export(tmp_path / "net.o")
    model.export(tmp_path / "other.o")
    assert_runs(tmp_path, [compiler(target), "other.o", "net.o"], target, EXPECTED_BY_C)


def whole_maths_library(target):
    """Every function that generated code may call for, and forms that LLVM respells."""
    x, ns = sw.var("x", (96,)), (X.ravel()[:96] * 8).astype(np.int32)
    total, expected = 0, 0
    for dtype in "float32", "float64":
        own, value = x.astype(dtype) * 0.4 + 0.5, X.ravel()[:96].astype(float) * 0.4 + 0.5
        terms = [getattr(sw, name)(own) for name in MATHS]
        values = [getattr(np, re.sub("^a", "arc", name))(value) for name in MATHS]
        terms += sw.acosh(own + 1), sw.erf(own), own**own, 2**own, 10**own, sw.floor(own * 9.1)
        values += np.arccosh(value + 1), [*map(math.erf, value)], value**value, 2**value
        values += 10**value, np.floor(value * 9.1)
        terms.append(2 ** (x * 8).astype("int32").astype(dtype))
        total += sum(terms).astype("float32")
        expected += np.sum([*values, 2.0**ns], 0)
    return sw.compile(total, target=target, specialize=False), expected


@pytest.mark.parametrize("target", OTHER_SYSTEMS)
def test_the_system_has_the_whole_maths_library(tmp_path, target):
    model, expected = whole_maths_library(target)
    model.export(tmp_path / library_name(target))
    assert_runs(tmp_path, [compiler(target), f"./{library_name(target)}"], target, expected)


@pytest.mark.parametrize("target", ["x86-64", "rasp5"])
@pytest.mark.parametrize("system", ["macos", "windows"])
def test_no_function_of_gnus_alone_is_called_elsewhere(tmp_path, target, system):
    whole_maths_library(target)[0].export(tmp_path / "net.o", system=system)
    called = shown("llvm-nm", "--undefined-only", "--just-symbol-name", tmp_path / "net.o")
    assert re.search(r"^_?atanh$", called, re.MULTILINE)
    assert not re.search(r"^_?(sincos|exp10|getauxval)f?$", called, re.MULTILINE)
    assert "ldexpf" not in called.split()  # On Windows it is only in a header.


def test_a_musl_library_needs_nothing_of_glibc(tmp_path):
    compiler(MUSL)
    network(MUSL).export(tmp_path / "net.so")
    tables = shown("llvm-readelf", "--dynamic", "--dyn-syms", "-V", tmp_path / "net.so")
    # musl's loader answers to this name, whatever its own file is called.
    assert re.findall(r"NEEDED.*\[(.*)\]", tables) == ["libc.so"]
    assert "GLIBC" not in tables
    with pytest.raises(sw.Error, match='for musl on .* runs linux. Export .* system="linux"'):
        sw.load(tmp_path / "net.so")


@pytest.mark.parametrize(
    ("target", "system", "form"),
    [
        ("x86-64-v4", "macos", "Mach-O 64-bit x86-64"),
        ("neoverse-v1", "macos", "Mach-O arm64"),
        ("apple-m1", None, "Mach-O arm64"),
        ("alderlake", "windows", "COFF-x86-64"),
        ("rasp5", "windows", "COFF-ARM64"),
        ("rasp4b", "musl", "elf32-littlearm"),
    ],
)
def test_an_object_needs_no_compiler_and_holds_its_weights(
    tmp_path, monkeypatch, target, system, form
):
    path, table = tmp_path / "net.o", np.arange(70_001, dtype=np.int32)
    model = sw.compile(sw.take(sw.const(table), sw.var("i", (3,), "int32"), 0), target=target)
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        model.export(path, system=system)
    assert f"Format: {form}\n" in shown("llvm-readobj", "--relocations", path)
    public = shown("llvm-nm", "--extern-only", "--defined-only", "--just-symbol-name", path)
    assert {name[name.index("net_") :] for name in public.split() if "net_" in name} == ABI
    (section,) = re.findall(r" (\S*weights) ", shown("llvm-objdump", "--section-headers", path))
    dump = shown("llvm-objdump", "--full-contents", f"--section={section}", path)
    rows = re.findall(r"^ \w+ (.{35})", dump, re.MULTILINE)
    assert bytes.fromhex("".join(rows)).startswith(table.tobytes())


@pytest.mark.parametrize("system", ["macos", "windows"])
def test_x18_is_left_to_the_system(system):
    """On Linux, a convolution has enough rows to need it."""
    x = sw.var("x", (1, 16, 30, 30))
    layer = sw.nn.conv2d(x, sw.const(WEIGHTS[:16, :144].reshape(16, 16, 3, 3)), strides=2)
    linux, own = (sw.compile(layer, target=under(s, "rasp5")).ir("asm") for s in ("linux", system))
    assert re.search(r"\b[wx]18\b", linux)
    assert not re.search(r"\b[wx]18\b", own)


@pytest.mark.parametrize(
    ("target", "file", "system", "message"),
    [
        ("x86-64", "net.so", "windows", r"a file for windows ends in \.dll or \.o"),
        ("x86-64", "net.dll", "macos", r"a file for macos ends in \.dylib or \.o"),
        ("x86-64", "net.dylib", "musl", r"a file for musl ends in \.so or \.o"),
        ("x86-64", "net.o", "Windows", "unknown system 'Windows'. Did you mean windows"),
        ("x86-64", "net.o", 3, "unknown system 3"),
        ("rasp4b", "net.dll", None, "rasp4b is arm, and code for Windows is x86_64 or aarch64"),
        ("c", "net.dll", None, 'a .c file goes with target "c"'),
        ("x86-64", 'a"b.dll', None, "Windows allows no file the name"),
    ],
)
def test_a_mismatch_is_refused(tmp_path, target, file, system, message):
    with pytest.raises(sw.Error, match=message):
        sw.compile(SMALL, target=target).export(tmp_path / file, system=system)
    assert not list(tmp_path.iterdir())


def test_weights_that_no_library_could_load_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Coff, "MOST_WEIGHT_BYTES", 1000)
    with pytest.raises(sw.Error, match="81,920 bytes, and a file for Windows holds 1,000"):
        sw.compile(SMALL, target="x86-64").export(tmp_path / "net.o", system="windows")


def test_a_saved_stage_keeps_its_system(tmp_path):
    sw.compile(SMALL, target=under("windows", "rasp5")).save(tmp_path / "net.mlir", "loop")
    sw.compile(tmp_path / "net.mlir").export(tmp_path / "net.o")
    assert "COFF-ARM64" in shown("llvm-readobj", tmp_path / "net.o")
    assert targets.for_system(under("windows", "rasp5"), targets.SYSTEMS["linux"]) == (
        targets.lookup("rasp5")
    )


def test_a_stage_is_printed_for_a_system(tmp_path, capsys):
    sw.compile(SMALL).save(tmp_path / "model.mlir")
    options = "--target", "rasp5", "--system", "macos", "--emit", "llvm-ir"
    assert cli.main(["compile", str(tmp_path / "model.mlir"), *options]) == 0
    assert 'target triple = "arm64-apple-macosx11.0.0"' in capsys.readouterr().out


@pytest.mark.parametrize(("sample", "system"), [("pe", "windows"), ("macho", "macos")])
def test_a_stored_checksum(sample, system):
    """Never write the samples again: users have files just like them."""
    whole = (Path(__file__).parents[1] / "samples" / f"library-1.{sample}").read_bytes()
    assert Image(whole).system == system
    with pytest.raises(sw.Error, match="changed since it was exported"):
        Image(whole.replace(np.arange(8, dtype=np.int32).tobytes(), bytes(32)))


@pytest.fixture(scope="module")
def dll(tmp_path_factory):
    compiler(WINDOWS)
    folder = tmp_path_factory.mktemp("dll")
    sw.compile(SMALL).save(folder / "model.mlir")
    options = "--target", "x86-64-v2", "--system", "windows", "-o", str(folder / "net.dll")
    assert cli.main(["compile", str(folder / "model.mlir"), *options]) == 0
    return folder / "net.dll"


def test_a_dll_exports_the_abi_and_needs_only_windows(dll):
    exports = re.findall(r"Name: (\S+)", shown("llvm-readobj", "--coff-exports", dll))
    imports = re.findall(r"Name: (\S+)", shown("llvm-readobj", "--coff-imports", dll))
    assert set(exports) == ABI
    assert set(imports) == {"KERNEL32.dll", "msvcrt.dll"}
    assert "RuntimeFunction" in shown("llvm-readobj", "--unwind", dll)


def test_a_dll_is_described_here_and_not_run(dll, capsys):
    described = sw.info(dll)
    assert (described.target, described.weight_bytes) == ("x86-64-v2", WEIGHTS.nbytes)
    assert "x86_64 library for windows" in " ".join(str(described).split())
    assert cli.main(["run", str(dll)]) == 1
    assert "net.dll: it is a library for windows on x86_64, and " in capsys.readouterr().err


def test_a_damaged_dll_is_refused_and_a_stripped_one_is_not(dll, tmp_path):
    whole = dll.read_bytes()
    spans = Coff(whole).spans()
    for span in spans:
        damaged = bytearray(whole)
        damaged[span.offset + span.size // 2] ^= 1
        with pytest.raises(sw.Error, match="changed since|damaged"):
            Image(bytes(damaged))
    for size in range(0, len(whole), 509):
        with pytest.raises(sw.Error, match="cut short"):
            Image(whole[:size])
    for at in range(min(span.offset for span in spans)):  # Nothing in a header ends in a crash.
        try:
            Image(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        except sw.Error:
            continue
    shown("llvm-strip", dll, "-o", tmp_path / "stripped.dll")
    assert sw.info(tmp_path / "stripped.dll").target == "x86-64-v2"


def test_an_import_library_replaces_only_one_of_ours(dll, tmp_path):
    model = sw.compile(SMALL, target="x86-64")
    (tmp_path / "net.lib").write_bytes(b"!<arch>\nmine")
    with pytest.raises(sw.Error, match=r"its import library would replace .*net\.lib"):
        model.export(tmp_path / "net.dll")
    (tmp_path / "net.lib").write_bytes(dll.with_suffix(".lib").read_bytes())
    model.export(tmp_path / "net.dll", "other")
    assert "other_run" in shown("llvm-nm", tmp_path / "net.lib")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.dll", "net.h", "net.lib"]


DEEP = r"""
#include <stdio.h>
long long deep(long long words);
int main(void) {
  for (long long words = 1; words < 100000; words *= 7) printf("%lld\n", deep(words));
  return 0;
}
"""

if IS_X86:

    def test_a_frame_of_many_pages_is_probed(tmp_path):
        systems.add_support(module := ModuleBuilder(WINDOWS))
        with module.function("deep", [module.word], module.word, linkage="external") as b:
            (count,) = b.arguments
            words, total = b.stack(count), b.stack(1)
            with b.range(0, count) as i:
                b.store(i, b.field(words, i))
            b.store(0, total)
            with b.range(0, count) as i:
                b.store(b.op("add", b.load(total, b.word), b.read(words, i)), total)
            b.return_(b.load(total, b.word))
        code = machine.object_code(ModuleOp(list(module.symbols.values())), WINDOWS)
        (tmp_path / "deep.o").write_bytes(code)
        (tmp_path / "main.c").write_text(DEEP)
        subprocess.run([compiler(WINDOWS), "main.c", "deep.o"], cwd=tmp_path, check=True)
        sums = [str(sum(range(7**power))) for power in range(6)]
        assert lines_of(tmp_path / "a.exe", WINDOWS) == sums

    @pytest.mark.parametrize(
        "flags",
        [["-march=native"], ["-fopenmp", "-static"], ["-DSW_PTHREADS=1", "-pthread", "-static"]],
    )
    def test_mingw_builds_the_c_form(tmp_path, flags):
        network("c").export(tmp_path / "net.c")
        strict = "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror"
        assert_runs(tmp_path, [compiler(WINDOWS), "net.c", *strict, *flags], WINDOWS)
