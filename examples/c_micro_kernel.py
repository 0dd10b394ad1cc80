"""An int8 convolution whose inner block is your own C function, built as one portable C file.

Both inputs are bound as constants. A schedule claims the op, so it is compiled and not folded.
"""

import tempfile
from pathlib import Path

import numpy as np

import stepwell as sw
from stepwell import extend, te

SOURCE = """
#include <stdint.h>

/* Five neighbouring pixels, against one row of each of 16 filters. */
void row_of_five(int32_t *sums, const int8_t *pixels, const int8_t *taps) {
  for (int step = 0; step < 5; step++)
    for (int lane = 0; lane < 16; lane++) sums[lane] += pixels[step] * taps[step * 16 + lane];
}
"""


@extend.intrinsic(extend.CFunction("row_of_five", SOURCE), ((5,), "int8"), ((5, 16), "int8"))
def row_of_five(pixels, taps):
    def product(lane, step):
        return pixels[step].astype("int32") * taps[step, lane].astype("int32")

    return te.compute([16], lambda lane: te.sum(5, lambda step: product(lane, step)))


@extend.schedule("conv")
def with_micro_kernel(loops):
    if [(t.dtype, t.rank) for t in loops.operands] != [("int8", 4)] * 2:
        return False
    (n, k, y, x), (c, r, s) = loops.spatial, loops.reduction
    if loops.extent(s) != 5:
        return False
    loops.pack(loops.operands[1], (0, 16), 1, 2, 3, 0)
    filters, lanes = loops.split(k, 16)
    loops.reorder(n, y, filters, x, c, r, s, lanes)
    loops.parallelise(n, y)
    loops.tensorize(lanes, s, row_of_five)
    return True


def main():
    random = np.random.default_rng(0)
    images = random.integers(0, 5, (2, 3, 256, 256), dtype="int8")
    filters = random.integers(0, 5, (32, 3, 5, 5), dtype="int8")

    x, w = sw.var("images", images.shape, "int8"), sw.var("filters", filters.shape, "int8")
    y = sw.nn.conv2d(x, w, padding=2)
    bound = {"images": images, "filters": filters}

    padded = np.pad(images.astype("int32"), [(0, 0), (0, 0), (2, 2), (2, 2)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (2, 3))
    expected = np.einsum("ncyxrs,kcrs->nkyx", windows, filters.astype("int32")).astype("int8")

    for target in "host", "c":
        model = sw.compile(y, params=bound, target=target)
        np.testing.assert_array_equal(model(), expected)
        print(f"On target {target}, the result matches NumPy.")

    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "conv.c"))
        print(f"{path.name} holds the micro-kernel: {SOURCE in path.read_text('utf-8')}")


if __name__ == "__main__":
    main()
