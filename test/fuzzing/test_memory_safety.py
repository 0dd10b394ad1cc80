"""Edge values, the sanitizers and huge tensors. Guard pages and poison are part of every trial."""

import mmap
import os
import shutil
import subprocess
from dataclasses import replace

import graphs
import numpy as np
import pytest

import stepwell as sw
from checking import check
from stepwell.dialects.graph import elementwise as ew
from stepwell.dialects.graph import movement, reductions
from stepwell.targets import TARGETS

SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# It takes the count of inputs, then the size of each input and output, and gives each just that.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(int argc, char **argv) {
  int inputs = atoi(argv[1]), count = argc - 2;
  void *data[count], *workspace;
  for (int i = 0; i < count; i++) {
    size_t size = atol(argv[i + 2]);
    if (posix_memalign(data + i, 64, size)) return 1;
    if (i < inputs && fread(data[i], 1, size, stdin) != size) return 1;
  }
  if (posix_memalign(&workspace, 64, model_workspace_size(1))) return 1;
  int status = model_run((const void *const *)data, data + inputs, workspace, 1);
  for (int i = inputs; i < count; i++) fwrite(data[i], 1, atol(argv[i + 2]), stdout);
  return status;
}
"""


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_edge_cases_have_their_documented_results(dtype):
    least, most, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    feeds = {
        "a": np.array([7, least, -7, 5, -5], dtype),
        "b": np.array([1, -1, 2, bits, bits + 1], dtype),
        "f": np.float32([np.nan, np.inf, -np.inf, 1e30, -2.9]),
    }
    a, b, f = (sw.var(name, [5], array.dtype) for name, array in feeds.items())
    expected = {
        a / b: [7, least, -3, 0, 0],
        ew.fmod(a, b): [0, 0, -1, 5, -5],
        a // b: [7, least, -4, 0, -1],
        a << b: [14, 0, -28, 0, 0],
        a >> b: [3, -1, -2, 0, -1],
        abs(a): [7, least, 7, 5, 5],
        f.astype(dtype): [0, most, least, most, -2],
    }
    check(
        [*expected], feeds, [np.array(row, dtype) for row in expected.values()], opt_levels=[0, 3]
    )


def run_sanitized(case, folder):
    module, inputs = case.module()
    target = replace(TARGETS["c"], least_threaded_cycles=50)
    sw.compile(module, target=target).export(folder / "model.c")
    (folder / "driver.c").write_text(DRIVER)
    subprocess.run(["cc", *SANITIZE, "driver.c", "model.c", "-lm"], cwd=folder, check=True)
    record = np.dtype([("", value.dtype, value.shape) for value in case.outputs])
    sizes = [array.nbytes for array in inputs] + [record[name].itemsize for name in record.names]
    done = subprocess.run(
        [folder / "a.out", *map(str, [len(inputs), *sizes])],
        input=b"".join(array.tobytes() for array in inputs),
        capture_output=True,
        env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert not done.returncode, done.stderr.decode()[:3000]
    case.compare([*np.ndarray([], record, done.stdout)[()]])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_as_c_under_the_sanitizers(seed, tmp_path):
    run_sanitized(graphs.generate(seed), tmp_path)


@pytest.mark.parametrize("level", [1, 3])
@pytest.mark.host_only
def test_elements_past_4_gib(level):
    """Only the pages that are touched take memory."""
    shape, rows = (5, 2**30), np.int64([4, 0, 2])
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0)
    data = np.ndarray(shape, np.int8, mmap.mmap(-1, 5 * 2**30, flags))
    data[:, -40:] = np.arange(-100, 100).reshape(5, 40)
    x = sw.var("x", shape, "int8")
    ends, flat = x[:, -40:], movement.reshape(x, shape=[data.size])
    outputs = [
        movement.gather(ends, sw.var("rows", [3], "int64")),
        reductions.max_(ends, axes=[0]),
        movement.gather(flat, sw.var("at", [2], "int64")),
        movement.pad(flat[2**30 - 1 :: 2**30], pads=[1, 1]),
    ]
    feeds = {"x": data, "rows": rows, "at": np.int64([-1, 2**32 - 1])}
    got = sw.compile(outputs, opt_level=level).run(feeds).values()
    expected = data[rows, -40:], data[4, -40:], [99, 59], [0, *data[:, -1], 0]
    for result, right in zip(got, expected, strict=True):
        np.testing.assert_array_equal(result, right)


def test_a_32_bit_target_refuses_a_tensor_of_2_gib():
    with pytest.raises(sw.Error, match="2 GiB on a 32-bit target"):
        sw.compile(-sw.var("x", [2**29]), target="armv7")
