"""A float convolution, then a one-bit convolution with a ReLU: here, and for a Raspberry Pi 4."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import stepwell as sw

generator = np.random.default_rng(0)
picture = generator.integers(-3, 4, (1, 32, 32, 3)).astype(np.float32)
filters = generator.integers(-2, 3, (3, 3, 3, 32)).astype(np.float32)
bits = generator.integers(0, 2, (3, 3, 32, 32), dtype=np.uint8)

window = {"padding": 1, "data_layout": "NHWC", "kernel_layout": "HWIO"}
features = sw.nn.relu(sw.nn.conv2d(sw.var("picture", picture.shape), filters, **window))
# The layer reads the lowest bit of each activation, and takes a weight's bit as -1 or +1.
network = sw.nn.relu(sw.nn.bitserial_conv2d(features.astype("int16"), bits, **window))


def layer(data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    padded = np.pad(data, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
    return np.maximum(np.einsum("nhwcrs,rsck->nhwk", windows, weight), 0)


model = sw.compile(network)
np.testing.assert_array_equal(model(picture), layer(layer(picture, filters) % 2, 2.0 * bits - 1))
print(model.profile({"picture": picture}))

assembly = sw.compile(network, target="rasp4b").ir("asm")
print(f"The result is exact. The code for rasp4b has {assembly.count('vcnt')} vcnt instructions.")
