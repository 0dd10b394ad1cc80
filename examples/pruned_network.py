"""A mobile block with pruned weights: found by the compiler, and then given to it as CSR."""

import numpy as np

import stepwell as sw

generator = np.random.default_rng(0)


def weights(*shape, zeros=0.0):
    array = generator.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[1]))
    return array * (np.abs(array) >= np.quantile(np.abs(array), zeros))


expand, project = weights(512, 128, 1, 1, zeros=0.9), weights(128, 512, 1, 1, zeros=0.9)
image = generator.standard_normal((1, 128, 14, 14), np.float32)

# Ordinary layers, whose weights happen to be mostly zeros. An ONNX file needs no more than this.
x = sw.var("x", image.shape)
expanded = sw.nn.relu(sw.nn.conv2d(x, expand))
mixed = sw.nn.relu(sw.nn.conv2d(expanded, weights(512, 1, 3, 3), padding=1, groups=512))
block = x + sw.nn.conv2d(mixed, project)
model = sw.compile(block)
print(model.profile({"x": image}))
(expected,) = sw.evaluate(block, {"x": image}).values()
np.testing.assert_allclose(model(image), expected, atol=1e-4)

# The first layer again, from (data, indices, indptr). A SciPy CSR or BSR matrix would do as well.
matrix = expand.reshape(512, 128)
rows, columns = np.nonzero(matrix)
csr = matrix[rows, columns], columns, np.searchsorted(rows, np.arange(513))
layer = sw.compile(sw.nn.sparse_conv2d(x, csr, kernel_size=1))
np.testing.assert_allclose(layer(image), np.einsum("kc,ncyx->nkyx", matrix, image), atol=1e-4)
print(f"CSR: {len(columns)} of {matrix.size} weights")
