"""One network that every system must get right, and what shows it from outside."""

import json
import subprocess

import numpy as np
from machines import lines_of, tool

import stepwell as sw
from checking import random
from stepwell import extend, te

X = (np.arange(96 * 256) % 17 - 8).reshape(96, 256).astype(np.float32) / 8
WEIGHTS = random((80, 256)) / 8
_PRODUCT = X.astype(np.float64) @ WEIGHTS.T
# In float64 these are calls of the C library, which LLVM spells its own way for each system.
EXPECTED = np.sin(_PRODUCT) + np.cos(_PRODUCT) + 10 ** np.tanh(_PRODUCT) + np.arctan(_PRODUCT)
EXPECTED = EXPECTED.sum(1)

FUNCTIONS = "call", "error", "manifest", "release", "resume", "run", "workspace_size"
ABI = {f"net_{name}" for name in FUNCTIONS}

MAIN = r"""
#include <stdio.h>
#include "net.h"

static float x[96 * 256], y[96];
static unsigned char workspace[1 << 20] __attribute__((aligned(64)));

int main(void) {
  const void *inputs[] = {x};
  void *outputs[] = {y};
  for (int i = 0; i < 96 * 256; i++) x[i] = (float)(i % 17 - 8) / 8;
  for (int call = 0; call < 24; call++) {
    if (net_workspace_size(4) > sizeof workspace) return 1;
    if (net_run(inputs, outputs, workspace, 1 + call % 4)) return 2;
    if (call % 7 == 0) net_release();
    if (call >= 20) {
      for (int i = 0; i < 96; i++) printf("%.9g ", y[i]);
      puts("");
    }
  }
  net_release();
  return puts(net_manifest()) < 0;
}
"""

_SCALED = """
#include <math.h>
static void scaled(float *to, const float *from, int count) {
  for (int i = 0; i < count; i++) to[i] = cbrtf(from[i]) * (float)count;
}
"""
EXPECTED_BY_C = np.cbrt(X.ravel()[:96]) * 96


def network(target):
    product = sw.nn.dense(sw.var("x", X.shape), sw.const(WEIGHTS))
    product = product.astype("float64")
    terms = sw.sin(product) + sw.cos(product) + 10 ** sw.tanh(product) + sw.atan(product)
    total = sw.sum(terms, 1).astype("float32")
    return sw.compile(total, target=target, threads=4, specialize=False)


def calling_c(target):
    """With the same ports as `network`."""
    x, y = te.Tensor((X.size,), "float32"), te.Tensor((96,), "float32")
    windows = (extend.Window(tensor, [0], [96], [1]) for tensor in (y, x))
    call = extend.Call(extend.CFunction("scaled", _SCALED), [*windows, te.const(96, "int32")])
    return sw.compile(extend.Procedure("scale", {"x": x}, {"y": y}, [call]), target=target)


def assert_runs(folder, command, target, expected=EXPECTED, cpu="max"):
    """Build `MAIN` by a command that names the export, and run it. Gives the manifest."""
    (folder / "main.c").write_text(MAIN)
    compiler, *arguments = command
    subprocess.run([compiler, "main.c", *arguments, "-o", "main.exe"], cwd=folder, check=True)
    *results, manifest = lines_of(folder / "main.exe", target, cpu)
    assert results == results[:1] * 4, "the result depends on the threads"
    np.testing.assert_allclose(np.array(results[0].split(), float), expected, rtol=2e-5, atol=1e-6)
    return json.loads(manifest)


def shown(program, *arguments):
    """What one of LLVM's tools prints. It refuses a file that is not well formed."""
    done = subprocess.run([tool(program), *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
