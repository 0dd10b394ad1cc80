"""`net_call` and the header's macros, from C, for a library and for the C form."""

import subprocess
from functools import partial

import numpy as np
import pytest
from handmade import lookup_chain, outer_sums
from machines import OTHER_SYSTEMS, compiler, lines_of, tool

import stepwell as sw
from stepwell import targets
from stepwell.driver.export import export

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZE = ["-fsanitize=undefined,address", "-fno-sanitize-recover=all"]
FORMS = ["x86-64-v2", "rasp4b", "c", *OTHER_SYSTEMS]

BUMP = r"""
#include <stdio.h>
#include <string.h>
#include "net.h"

typedef struct { unsigned char *next; size_t left; } heap;

static void *bump(void *context, size_t bytes) {
  heap *own = context;
  bytes = (bytes + 63) / 64 * 64;
  if (!bytes || bytes > own->left) return NULL;
  own->left -= bytes;
  own->next += bytes;
  return memset(own->next - bytes, 0xFF, bytes);
}

static unsigned char memory[1 << 20] __attribute__((aligned(64)));

static inline int call(net_tensor inputs[], net_tensor outputs[], size_t bytes, int threads) {
  heap own = {memory, bytes};
  int status = net_call(inputs, outputs, bump, &own, threads);
  if (status) printf("%d %.60s\n", (status >= net_STATUS_FIRST_SHAPE), net_error(status));
  return status;
}
"""

FIXED = r"""
int main(void) {
  int32_t x[net_INPUT_0_EXTENT_0] = {0, 0, 7};
  net_tensor input = {x, {net_INPUT_0_EXTENT_0}}, output;
  if (sizeof x != net_INPUT_0_BYTES || net_WORKSPACE_BYTES != net_workspace_size(1)) return 1;
  if (call(&input, &output, net_CALL_BYTES, 1)) return 1;
  printf("%d %g\n", (int)output.shape[0], ((float *)output.data)[61]);
  if (call(&input, &output, net_CALL_BYTES - 1, 1) != net_STATUS_NO_MEMORY) return 1;
  input.shape[0] = 63;
  call(&input, &output, net_CALL_BYTES, 1);
  return 0;
}
"""

OPEN = r"""
#if defined(net_INPUT_0_EXTENT_0) || defined(net_CALL_BYTES) || net_OUTPUT_0_RANK != 2
#error "The macros are wrong."
#endif

int main(void) {
  static float x[200] = {1, 2}, z[200] = {10, 20, 30};
  const int64_t sizes[][2] = {
      {2, 3}, {200, 200}, {0, 3}, {3, 1}, {2, -1},
      {(1ll << 32) + 2, 1ll << 40}, {1 << 20, 1 << 20}};
  net_tensor inputs[2] = {{x, {0}}, {z, {0}}}, y;
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    inputs[0].shape[0] = sizes[i][0], inputs[1].shape[0] = sizes[i][1];
    inputs[0].data = sizes[i][0] ? x : NULL;
    if (call(inputs, &y, sizeof memory, 2)) continue;
    const float *row = y.data ? (float *)y.data + y.shape[1] : z;
    printf("%dx%d %g\n", (int)y.shape[0], (int)y.shape[1], row[2]);
  }
  inputs[0].shape[0] = inputs[1].shape[0] = 200;
  for (size_t bytes = 0; bytes < 500000; bytes += 200000)
    if (call(inputs, &y, bytes, 1) != net_STATUS_NO_MEMORY) return 1;
  inputs[1].data = NULL;
  net_release();
  return call(inputs, &y, sizeof memory, 1) != 2 || net_call(inputs, &y, NULL, NULL, 1) != 2;
}
"""
NO_MEMORY = "0 `allocate` gave no memory"


def printed(folder, module, target, main, cpu=None, defines=()):
    library = "net.c" if target == "c" else f"net{targets.lookup(target).system.library_suffix}"
    (module.export if isinstance(module, sw.Model) else partial(export, module))(folder / library)
    (folder / "main.c").write_text(BUMP + main)
    cpu = cpu or target
    command = [tool("cc"), *SANITIZE] if cpu == "c" else [compiler(cpu)]
    command += *STRICT, *defines, "main.c", f"./{library}", "-lm", "-o", "main.exe"
    subprocess.run(command, cwd=folder, check=True)
    if cpu == "c":
        return subprocess.check_output(["./main.exe"], cwd=folder, text=True).splitlines()
    return lines_of(folder / "main.exe", cpu)


def assert_begin(lines, starts):
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


@pytest.mark.parametrize("target", FORMS)
def test_a_fixed_model_needs_what_its_macros_say(tmp_path, target):
    lines = printed(tmp_path, lookup_chain(target=target)[0], target, FIXED)
    assert_begin(lines, ["64 52", NO_MEMORY, '1 input "indices */ "" must be 64'])


@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        *((target, None) for target in ("x86-64-v2", "rasp4b", "rasp5", "c")),
        ("c", "rasp4b"),
        *(pytest.param(*each.values, None, id=each.id) for each in OTHER_SYSTEMS),
        *(pytest.param("c", *each.values, id=f"c-{each.id}") for each in OTHER_SYSTEMS),
    ],
)
def test_an_open_model_takes_any_size_or_says_why_not(tmp_path, target, cpu):
    module = outer_sums('{n} reaches 2 else "too few" from "pool"', target=target)
    too_long = "x" if "rasp4b" in (target, cpu) else "z"
    assert_begin(
        printed(tmp_path, module, target, OPEN, cpu),
        [
            *("2x3 35", "200x200 35", "0x3 30", "1 pool: too few", '1 input "z" must be n'),
            *(f'1 input "{too_long}" must be', "1 outer: at these sizes"),
            *[NO_MEMORY] * 3,
            "0 a pointer is null",
        ],
    )


GROWING = r"""
#if defined(net_CALL_BYTES) || defined(net_OUTPUT_0_EXTENT_0) || net_OUTPUT_0_EXTENT_1 != 2
#error "The macros are wrong."
#endif

int main(void) {
  const int64_t counts[] = {0, 3, 20000, -1, 1ll << 40, 1000000};
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
    int64_t count = counts[i];
    net_tensor input = {&count, {0}}, rows;
    if (call(&input, &rows, sizeof memory, 2)) continue;
    const int32_t *data = rows.data;
    printf("%d %d\n", (int)rows.shape[0], count ? data[2 * count - 1] + data[2 * (count / 2)] : 0);
  }
  return 0;
}
"""

ENDLESS = r"""
#ifdef _WIN32
#include <windows.h>

static DWORD WINAPI stop(void *unused) {
  for (;; Sleep(20)) net_interrupt();
  return unused != NULL;
}
#define KEEP_STOPPING() CreateThread(NULL, 0, stop, NULL, 0, NULL)
#define LEAVE_OFF()
#else
#include <signal.h>
#include <unistd.h>

static void stop(int number) {
  net_interrupt();
  signal(number, stop);
  ualarm(20000, 0);
}
#define KEEP_STOPPING() stop(SIGALRM)
#define LEAVE_OFF() signal(SIGALRM, SIG_IGN)
#endif

int main(void) {
  float x = 3, y, noise[2];
  const void *inputs[] = {&x};
  void *outputs[] = {&y, noise};
  if (net_WORKSPACE_BYTES != net_workspace_size(1)) return 1;
  net_seed(7, 0);
  for (int i = 0; i < 2; i++) {
    if (net_run(inputs, outputs, memset(memory, 0xFF, net_WORKSPACE_BYTES), 1)) return 1;
    printf("%g %.7f\n", y, noise[1]);
  }
  x = 1e30f;
  KEEP_STOPPING();
  const int status = net_run(inputs, outputs, memory, 1);
  LEAVE_OFF();
  puts(net_error(status));
  return status != net_STATUS_INTERRUPTED;
}
"""


@pytest.mark.parametrize("target", FORMS)
def test_a_loop_of_many_trips_fits_a_bump_allocator(tmp_path, target):
    count = sw.extent_of(sw.var("count", (), "int64"))
    _, rows = sw.while_loop(
        lambda state, _: state[0] < count,
        lambda state, rows: (state + 1, sw.concatenate([rows, state[None]], 0)),
        (np.int32([0, 5]), sw.zeros((0, 2), "int32")),
    )
    lines = printed(tmp_path, sw.compile(rows, target=target), target, GROWING)
    refused = "1 test_call_abi.py"
    assert_begin(lines, ["0 0", "3 8", "20000 30004", refused, refused, NO_MEMORY])


@pytest.mark.parametrize("target", FORMS)
def test_a_loop_of_fixed_shapes_needs_no_heap_and_can_be_interrupted(tmp_path, target):
    small = sw.while_loop(lambda x: x > 0, lambda x: x - 1, sw.var("x", ()))
    model = sw.compile([small, sw.random_uniform(2)], target=target)
    lines = printed(tmp_path, model, target, ENDLESS, defines=["-D_DEFAULT_SOURCE"])
    model.seed(7)
    expected = [f"0 {model(3.0)[1][1]:.7f}" for _ in range(2)]
    assert lines == [*expected, "the call was interrupted"]
    assert lines[0] != lines[1]
