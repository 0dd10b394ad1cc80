"""Targets as people write them, and linking with their own compilers."""

import json

import numpy as np
import pytest

import stepwell as sw
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.contrib import cc
from stepwell.compat.tvm.target import Target

ARM32, ARM64 = "llvm -mtriple=armv7l-linux-gnueabihf", "llvm -mtriple=aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("llvm --system-lib --runtime=c++ -libs=cblas", "host"),
        ("llvm -mtriple=arm-poky-linux-gnueabi -mfloat-abi=hard -mcpu=cortex-a7", "armv7"),
        ("llvm -mcpu skylake-avx512 -num-cores 4", "x86-64-v4"),
        ("llvm --mcpu = 'core-avx2'", "x86-64-v3"),
        ('llvm -mtriple="aarch64-none-linux-gnu" -mattr="+neon, +dotprod"', "rasp5"),
        ("llvm -mcpu=cascadelake -mattr=-avx512vnni", "x86-64-v4"),
        ("llvm -mcpu=cascadelake -mattr -avx512f", "x86-64-v3"),
        ("llvm -mcpu=haswell -mattr=-sse4.1", "x86-64"),
        ("llvm -mcpu=haswell -mattr=-fma -mattr=+fma", "x86-64-v3"),
        (f"{ARM64} -mcpu=neoverse-v1 -mattr=-sve,-i8mm", "rasp5"),
        (f"{ARM32} -mcpu=cortex-a72 -mattr=-fp-armv8", "armv7"),
        (f"{ARM64} -host=llvm", "aarch64"),
        ("raspberry-pi/4b-aarch64", "rasp4b64"),
        ("aws/cpu/c5.12xlarge", "cascadelake"),
        ({"kind": "llvm", "mcpu": "core2", "mattr": ["+avx2"]}, "x86-64-v3"),
        (json.dumps({"kind": "llvm", "host": ARM64}), "aarch64"),
        ("c -keys=cpu -mcpu=cortex-m4", "c"),
    ],
)
def test_spellings(given, name):
    assert Target(given).name == Target(Target(given)).name == name


def test_members():
    target = Target(f"{ARM64} -num-cores 4 -mattr=+neon -mcpu=cortex-a72", host="llvm")
    assert (target.kind.name, target.mcpu, target.mattr) == ("llvm", "cortex-a72", ["+neon"])
    assert (target.keys, target.attrs["num-cores"], target.threads) == (["arm_cpu", "cpu"], 4, 4)
    assert str(Target(str(target))) == str(target) and Target("llvm").threads is None
    assert str(target.host) == "llvm -keys=cpu"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("llvm -mtriple=arm64-linux-android", f'Android .* "{ARM64}"'),
        ("llvm -mtriple=armv7a-linux-androideabi", f'Android .* "{ARM32}"'),
        ("llvm -mtriple=armv6l-linux-gnueabihf", f'ARMv6 .* "{ARM32}"'),
        (f"{ARM32} -mcpu=arm1176jzf-s", f'ARMv6 .* "{ARM32}"'),
        ("llvm -mtriple=armv7l-linux-gnueabi", f'soft float .* "{ARM32}"'),
        (f"{ARM32} -mfloat-abi=soft", "soft float"),
        ("llvm -mtriple=arm64-apple-ios", f'iOS .* "{ARM64}"'),
        ("llvm -mtriple=x86_64-pc-cygwin", 'Cygwin .* "llvm -mtriple=x86_64-linux-gnu"'),
        ("llvm -fast-math", "-fast-math is not supported"),
        ("llvm -mtriple=riscv64-unknown-linux-gnu -mabi=lp64d", 'RISC-V .* "c"'),
        ("llvm -mtriple=wasm32-unknown-unknown-wasm", 'WebAssembly .* "c"'),
        ("llvm -mtriple=thumbv7em-none-eabi", 'bare metal.* "c"'),
        (f"{ARM32} -mattr=-neon", "without neon"),
        ("llvm -num-cores", "needs a value"),
        ("llvm -num-cores=all", "whole number"),
        ("llvm -mcpu='x", "cannot be read"),
        ({"kind": "llvm", "mcpu": "haswell", "host": ARM64}, "another architecture"),
    ],
)
def test_a_refusal_says_what_is_near(given, said):
    with pytest.raises(sw.Error, match=said):
        Target(given)


@pytest.mark.host_only
def test_a_build_takes_a_host_and_a_collection_of_one_target():
    module = tvm.IRModule.from_expr(-relay.var("x", shape=(2,)))
    assert "armv7" in relay.build(module, {"cpu": "llvm"}, target_host=ARM32).get_source()
    assert "armv7" in relay.vm.compile(module, ["llvm"], target_host=ARM32).lib.get_source()
    with pytest.raises(sw.Error, match="for one target, not for 2"):
        relay.build(module, ["llvm", ARM32])


@pytest.mark.host_only
@pytest.mark.skipif(cc.get_cc() is None, reason="it needs a C compiler")
def test_fcompile_links_the_library(tmp_path):
    library = relay.build(tvm.IRModule.from_expr(-relay.var("x", shape=(2,))), "llvm")
    path, chart = tmp_path / "net.so", tmp_path / "net.map"
    for faulty in cc.cross_compiler("no-such-gcc"), lambda *files, options: None, lambda: None:
        with pytest.raises(sw.Error, match="no-such-gcc is not installed|fcompile"):
            library.export_library(path, faulty)
    assert not path.exists()
    library.export_library(path, cc.cross_compiler(cc.get_cc(), [f"-Wl,-Map={chart}"]))
    assert chart.exists() and sw.load(path)(np.float32([1, -2])).tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("triple", "start", "system"),
    [
        ("x86_64-pc-windows-msvc", b"\x64\x86", "windows"),
        ("x86_64-w64-mingw32", b"\x64\x86", "windows"),
        ("arm64-apple-darwin22.1.0", b"\xcf\xfa\xed\xfe", "macos"),
        ("aarch64-alpine-linux-musl", b"\x7fELF", "musl"),
    ],
)
def test_a_triple_names_the_system_of_an_export(tmp_path, triple, start, system):
    x = relay.var("x", shape=(4,))
    built = relay.build(relay.Function([x], relay.nn.relu(x)), f"llvm -mtriple={triple}")
    built.export_library(tmp_path / "net.o")
    written = (tmp_path / "net.o").read_bytes()
    assert written.startswith(start)
    assert f'"system": "{system}"'.encode() in written


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("name", "start"), [("cortex-m4", b"\x7fELF"), ("apple-m1", b"\xcf\xfa\xed\xfe")]
)
def test_a_named_target_keeps_its_system(name, start, tmp_path):
    module = tvm.IRModule.from_expr(relay.nn.relu(relay.var("x", shape=(4,))))
    relay.build(module, target=name).export_library(tmp_path / "net.o")
    assert (tmp_path / "net.o").read_bytes().startswith(start)
