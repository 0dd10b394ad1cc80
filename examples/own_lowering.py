"""An op of your own, and a pattern that lowers it by a cheaper route than its formula."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import stepwell as sw
from stepwell import extend, te


@extend.op
def box_blur(image, *, size):
    """The mean of each window. This is what the op means, and what `evaluate` computes."""
    height, width = (extent - size + 1 for extent in image.shape)
    return te.compute(
        [height, width],
        lambda i, j: te.sum([size, size], lambda r, s: image[i + r, j + s]) / size**2,
    )


@extend.lowering(box_blur)
def separably(image, *, size):
    """box_blur -> sums along rows, then down columns: 2 * size loads for size * size."""
    if size <= 3:
        return None  # A second stage would cost more than it saves, so the formula lowers it.
    height, width = (extent - size + 1 for extent in image.shape)
    rows = te.compute(
        [image.shape[0], width], lambda i, j: te.sum(size, lambda s: image[i, j + s]), name="rows"
    )
    return te.compute(
        [height, width], lambda i, j: te.sum(size, lambda r: rows[i + r, j]) / size**2
    )


picture = np.random.default_rng(0).random((96, 128), np.float32)
for size in 3, 9:
    # With `check`, a pattern that disagrees with the formula is an error.
    model = sw.compile(box_blur(sw.var("picture", picture.shape), size=size), check=True)
    expected = sliding_window_view(picture, (size, size)).mean((2, 3))
    np.testing.assert_allclose(model(picture), expected, rtol=1e-5)
    route = "in two stages" if "box_blur.rows" in model.ir("te") else "by its formula"
    print(f"{size}x{size}: lowered {route}, and matches NumPy")
