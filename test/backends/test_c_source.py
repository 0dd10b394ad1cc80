"""The C form, compiled strictly and run under the sanitizers. `CC` chooses the compiler."""

import json
import os
import subprocess

import numpy as np
import pytest
from handmade import launch, lookup_chain, parse
from machines import tool
from numpy.testing import assert_array_equal
from test_llvm_primitives import ROUNDED, cases, kernel_module, model

from stepwell import Error, targets
from stepwell.backends import c
from stepwell.dialects import plan
from stepwell.dialects.array import Constant, ConstantAttr
from stepwell.evaluator.primitives import primitive
from stepwell.lowering.launches import summarise

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
UNDEFINED = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
SANITIZE = [*UNDEFINED, "-fsanitize=address"]
PLAIN, NATIVE = ["-DSW_VECTORS=0"], ["-O1", "-march=native"]

# usage: driver THREADS INPUT_COUNT BYTES... Tensors come from stdin, and go to stdout.
DRIVER = """
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include "net.h"

int main(int argc, char **argv) {
  static void *data[4096], *workspace;
  int threads = atoi(argv[1]), inputs = atoi(argv[2]), count = argc - 3, status;
  if (posix_memalign(&workspace, 64, net_workspace_size(threads))) return 99;
  for (int i = 0; i < count; i++) {
    size_t size = atol(argv[i + 3]);
    data[i] = malloc(size);
    if (i < inputs && fread(data[i], 1, size, stdin) != size) return 99;
  }
  status = net_run((const void *const *)data, data + inputs, workspace, threads);
  fputs(status ? net_error(status) : net_manifest(), stderr);
  for (int i = inputs; i < count && !status; i++) fwrite(data[i], 1, atol(argv[i + 3]), stdout);
  net_release();
  return status;
}
"""


class Program:
    def __init__(self, module, folder, flags=SANITIZE):
        self.path, self.ports = folder / "driver", summarise(module).outputs
        c.export(module, folder / "net.c")
        (folder / "driver.c").write_text(DRIVER)
        command = [tool(os.environ.get("CC", "cc")), *STRICT, *flags, "driver.c", "net.c"]
        done = subprocess.run([*command, "-lm", "-o", "driver"], cwd=folder, capture_output=True)
        assert (done.returncode, done.stderr.decode()[:3000]) == (0, "")

    def start(self, *inputs, threads=1):
        sizes = [np.empty(port.shape, port.dtype).nbytes for port in self.ports]
        arguments = map(str, [threads, len(inputs), *[x.nbytes for x in inputs], *sizes])
        return subprocess.run(
            [self.path, *arguments],
            input=b"".join(x.tobytes() for x in inputs),
            capture_output=True,
            env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0", "OMP_WAIT_POLICY": "passive"},
        )

    def __call__(self, *inputs, threads=1):
        done = self.start(*inputs, threads=threads)
        assert not done.returncode, done.stderr.decode()[:3000]
        record = np.dtype([("", port.dtype, port.shape) for port in self.ports])
        return list(np.frombuffer(done.stdout, record)[0])


@pytest.mark.parametrize(
    ("lanes", "flags"),
    [(8, [*PLAIN, *UNDEFINED]), (8, []), (8, NATIVE)],
    ids=["plain", "baseline", "native"],
)
def test_primitives_on_edge_values(lanes, flags, tmp_path):
    """The plain form of a vector helper calls the scalar one, which is thus tested too."""
    target = targets.lookup("c")
    all_cases, wrong = list(cases(target)), []
    with np.errstate(all="ignore"):
        module, inputs = model(target, all_cases, lanes)
        for case, got in zip(all_cases, Program(module, tmp_path, flags)(*inputs), strict=True):
            expected = primitive(case.name, case.operands(), case.result)
            same = got == expected
            if got.dtype.kind == "f":
                if ROUNDED.match(case.name):
                    same = np.isclose(got, expected, rtol=4 * np.finfo(got.dtype).eps, atol=0)
                elif case.name not in ("min", "max"):  # Which zero those give is left open.
                    same &= np.signbit(got) == np.signbit(expected)
                same |= np.isnan(got) & np.isnan(expected)
            if not same.all():
                at = np.argmin(same)
                wrong.append((case, [x[at] for x in case.operands()], got[at], expected[at]))
    assert not wrong


@pytest.mark.parametrize("flags", [[], ["-fopenmp"]], ids=["serial", "openmp"])
def test_launches_scratch_and_statuses(flags, tmp_path):
    module, formula = lookup_chain(target="c")
    program, indices = Program(module, tmp_path, [*SANITIZE, *flags]), np.arange(64, dtype="int32")
    for threads in 1, 3, 70:
        assert_array_equal(program(indices, threads=threads)[0], formula(indices))
    assert program.start(indices, threads=0).stderr.startswith(b"a pointer is null")
    indices[50] = 100
    failed = program.start(indices, threads=3)
    assert failed.stderr.startswith(b"embedding/gather: an index is out of range")


def test_indices_loops_and_branches(tmp_path):
    """y[i] = Fibonacci(x[i]), negated if that is odd, plus divisions that floor."""
    terms = "((d0 - 1) floordiv 3 + 2) * 1000 + (d0 mod 7) * -100 + d0 ceildiv 5"
    body = f"""
        %zero = scalar.constant 0 : index
        %one = scalar.constant 1 : index
        affine.for %i = 0 to 64 {{
          %v = affine.load %x[%i] : memref<64xi32>
          %n = scalar.cast %v : index
          %unused = scalar.div %n, %zero : index
          plan.prefetch %x[%n] : memref<64xi32>
          %g, %f, %idle = scf.for %j = %zero to %n step %one
              iter_args(%b = %one, %a = %zero, %c = %n) -> (index, index, index) {{
            %sum = scalar.add %a, %b : index
            scf.yield %sum, %b, %j : index, index, index
          }}
          %bit = scalar.and %f, %one : index
          %odd = scalar.cast %bit : i1
          %signed = scf.if %odd -> (index) {{
            %minus = scalar.neg %f : index
            scf.yield %minus : index
          }} else {{
            scf.yield %f : index
          }}
          %k = affine.apply affine_map<(d0, d1) -> ({terms} + d1)>(%n, %signed)
          %w = scalar.cast %k : i32
          affine.store %w, %y[%i] : memref<64xi32>
          affine.yield
        }}"""
    x = np.arange(-32, 32, dtype="int32")
    f = np.round(((1 + 5**0.5) / 2) ** np.maximum(x, 0) / 5**0.5)
    expected = np.where(f % 2, -f, f) + ((x - 1) // 3 + 2) * 1000 - x % 7 * 100 - (-x // 5)
    assert_array_equal(Program(kernel_module(body, target="c"), tmp_path)(x)[0], expected)


@pytest.mark.parametrize("flags", [[], PLAIN], ids=["extension", "plain"])
def test_lanes_move_and_any_byte_is_a_bool(flags, tmp_path):
    body = """
        %v = affine.vector_load %x[1] : memref<9xi1>, vector<8xi1>
        %first = affine.load %x[1] : memref<9xi1>
        %all = scalar.pack %first : vector<8xi1>
        %m = scalar.shuffle [0, 1, 2, 8, 4, 5, 6, -1] %v, %all : vector<8xi1>
        %w = scalar.cast %m : vector<8xi32>
        %c = scalar.constant [10, 11, 12, 13, 14, 15, 16, -2147483648] : vector<8xi32>
        %s = scalar.shuffle [9, 0, 1, 2] %w, %c : vector<4xi32>
        %a = scalar.shuffle [15] %w, %c : i32
        %b = scalar.shuffle [3] %w : i32
        %p = scalar.pack %a, %b : vector<2xi32>
        %h = scalar.constant [1.0, -2.0, 0.0, 0.0] : vector<4xf16>
        %q = scalar.bitcast %h : vector<2xi32>
        affine.vector_store %s, %y[0] : memref<8xi32>, vector<4xi32>
        affine.vector_store %p, %y[4] : memref<8xi32>, vector<2xi32>
        affine.vector_store %q, %y[6] : memref<8xi32>, vector<2xi32>"""
    module = kernel_module(body, "memref<8xi32>", "memref<9xi1>", "c")
    (y,) = Program(module, tmp_path, [*SANITIZE, *flags])(np.uint8([0, 2, 0, 255, 0, 0, 0, 0, 0]))
    assert y.tolist() == [11, 1, 0, 1, -(2**31), 1, *np.float16([1, -2, 0, 0]).view("int32")]


def test_a_product_and_a_sum_are_not_fused(tmp_path):
    body = """
        %v = affine.load %x[0] : memref<1xf32>
        %c = scalar.constant -1.0 : f32
        %p = scalar.mul %v, %v : f32
        %s = scalar.add %p, %c : f32
        affine.store %s, %y[0] : memref<1xf32>"""
    module, x = kernel_module(body, "memref<1xf32>", "memref<1xf32>", "c"), np.float32([1.0001])
    program = Program(module, tmp_path, ["-std=gnu11", "-O3", "-march=native"])
    assert_array_equal(program(x)[0], x * x - 1)


def test_odd_names_and_every_byte_of_weights(tmp_path):
    name = '*/ /* "??/\n\\ %s {0} é\0 ' * 300
    spelled = "".join(f"\\{byte:02X}" for byte in name.replace("é", "e").encode())
    pairs = np.stack(np.meshgrid(*[np.arange(256, dtype="uint8")] * 2), -1)
    weights = np.append(pairs, np.frombuffer(b"??/??'7", "uint8"))
    type_ = f"memref<{weights.size}xui8>"
    module = parse(
        f"""
        func.func @main() {{
          %x = plan.input "x" : memref<1xi1>
          %y = plan.output "y" : {type_}
          %w = plan.constant 0 : tensor<{weights.size}xui8>
          %none = plan.constant [] : tensor<0xf32>
          {launch('"int */"', "%x, %w, %none, %y", source=spelled)}
          func.return
        }}
        func.func @"int */"(
            %x: memref<1xi1>, %w: {type_}, %none: memref<0xf32>, %y: {type_}, %b: index, %e: index
        ) {{
          %go = affine.load %x[0] : memref<1xi1>
          plan.check %go
          affine.for %for = 0 to {weights.size} {{
            %int = affine.load %w[%for] : {type_}
            affine.store %int, %y[%for] : {type_}
            affine.yield
          }}
          func.return
        }}""",
        "c",
    )
    x, _, w, *_ = plan.main_function(module).body.block.ops
    x.properties["label"] = type(x.label)(name)
    w.properties["value"] = ConstantAttr(Constant(weights))
    program = Program(module, tmp_path)
    assert_array_equal(program(np.array([True]))[0], weights)
    assert json.loads(program.start(np.array([True])).stderr)["inputs"][0]["name"] == name
    said = name.replace("é", "e").replace("\0", "\\0")
    assert program.start(np.array([False])).stderr.decode().startswith(said)
    assert c.source(module, "net") == (tmp_path / "net.c").read_text()


def test_an_llvm_intrinsic_is_an_error_and_writes_nothing(tmp_path):
    body = """
        %v = affine.load %x[0] : memref<64xi32>
        %w = scalar.call "llvm.ctpop.i32" %v : i32"""
    with pytest.raises(Error, match=r"C cannot call llvm\.ctpop"):
        c.export(kernel_module(body, target="c"), tmp_path / "net.c")
    assert not list(tmp_path.iterdir())
