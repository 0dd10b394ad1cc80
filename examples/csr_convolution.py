"""An op and a pass of your own: convolutions with pruned weights, computed from their CSR form.

Run it, or give it to a command: `stepwell bench pruned.onnx --plugin csr_convolution.py`.
"""

import numpy as np

import stepwell as sw
from stepwell import extend, te


@extend.op
def csr_conv(data, values, columns, row_starts, *, kernel, strides, dilations, pads):
    """Row k of the matrix is filter k, flattened. `pads` are top, left, bottom and right."""
    batch, channels, *image = data.shape
    strides, dilations, pads = strides or (1, 1), dilations or (1, 1), pads or (0, 0, 0, 0)
    reach = [(kernel[a] - 1) * dilations[a] + 1 for a in (0, 1)]
    pixels = [(image[a] + pads[a] + pads[a + 2] - reach[a]) // strides[a] + 1 for a in (0, 1)]
    filter_shape, entries = (channels, *kernel), values.size

    def element(n, k, y, x):
        def term(entry):
            column = te.as_index(columns[entry], int(np.prod(filter_shape)))
            c, r, s = te.unravel(column, filter_shape)
            row = y * strides[0] + r * dilations[0] - pads[0]
            col = x * strides[1] + s * dilations[1] - pads[1]
            return values[entry] * data.padded([n, c, row, col])

        bounds = [te.as_index(row_starts[k + side], entries + 1) for side in (0, 1)]
        return te.sum(entries, term, bounds=bounds)

    return te.compute([batch, row_starts.size - 1, *pixels], element)


class ConvToCsr(extend.Pass):
    """conv(x, w) -> csr_conv(x, ...), where w is a constant that is mostly zeros."""

    matches = ("conv",)
    opt_level = 1
    requires = ("fold-batch-norm",)

    def rewrite(self, op, data, weight):
        plain = op.attrs["groups"] == 1 and not op.attrs["pad_value"] and not op.attrs["out_dtype"]
        fits = data.rank == 4 and data.dtype == "float32" and not isinstance(op.attrs["pads"], str)
        if not (plain and fits) or weight.constant is None:
            return None
        matrix = weight.constant.array.reshape(weight.shape[0], -1)
        rows, columns = np.nonzero(matrix)
        if len(rows) > 0.3 * matrix.size:
            return None
        row_starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
        csr = matrix[rows, columns], columns.astype("int32"), row_starts.astype("int32")
        return extend.rebuild(op, data, *csr, as_op=csr_conv, kernel=weight.shape[2:])


def main():
    random = np.random.default_rng(0)
    image = random.standard_normal((1, 16, 28, 28), dtype="float32")
    filters = random.standard_normal((32, 16, 3, 3), dtype="float32")
    filters[random.random(filters.shape) < 0.9] = 0

    x = sw.var("image", image.shape)
    y = sw.nn.relu(sw.nn.conv2d(x, sw.const(filters), strides=2, padding=1))
    model = sw.compile(y, passes=[ConvToCsr()], check=True)
    print(model.ir("graph"))

    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    expected = np.maximum(np.einsum("ncyxrs,kcrs->nkyx", windows, filters), 0)
    np.testing.assert_allclose(model(image), expected, rtol=1e-5, atol=1e-5)
    print("The result matches NumPy.")


if __name__ == "__main__":
    main()
