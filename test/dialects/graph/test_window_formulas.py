"""Convolution and pooling over odd geometry, against NumPy's sliding windows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import stepwell as sw
from checking import check, random
from stepwell.dialects.graph import contractions, pooling


@st.composite
def geometries(draw):
    rank = draw(st.sampled_from([1, 2, 2, 3]))

    def numbers(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, dilations, strides = numbers(1, 3), numbers(1, 2), numbers(1, 3)
    pads = [draw(st.integers(0, k - 1)) for k in kernel * 2]
    spare = numbers(0, 12 // rank)
    sizes = [(k - 1) * d + 1 + more for k, d, more in zip(kernel, dilations, spare, strict=True)]
    return sizes, kernel, {"strides": strides, "dilations": dilations, "pads": pads}


def windows(data, fill, kernel, strides, dilations, pads):
    """(batch, channels, pixels..., taps)."""
    rank = len(kernel)
    widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = sliding_window_view(
        np.pad(data, widths, constant_values=fill), spans, range(2, 2 + rank)
    )
    view = view[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
    return view.reshape(*view.shape[: 2 + rank], -1)


@settings(max_examples=12)
@given(geometries(), st.integers(1, 3), st.sampled_from([1, 3, 8]), st.sampled_from([1, 5, 17]))
def test_conv(geometry, groups, depth, width):
    sizes, kernel, walk = geometry
    data, weight = random([2, groups * depth, *sizes]), random([groups * width, depth, *kernel])
    taps = windows(data, 0, kernel, **walk)
    expected = np.einsum(
        "ngc...t,gkct->ngk...",
        taps.reshape(2, groups, depth, *taps.shape[2:]),
        weight.reshape(groups, width, depth, -1),
    ).reshape(2, groups * width, *taps.shape[2:-1])
    y = contractions.conv(sw.var("x", data.shape), weight, groups=groups, **walk)
    check(y, {"x": data}, expected, opt_levels=[0, 3], atol=1e-4)


@settings(max_examples=10)
@given(geometries(), st.sampled_from([1, 3, 9]), st.booleans())
def test_pools(geometry, channels, count_padding):
    sizes, kernel, walk = geometry
    data = random([1, channels, *sizes])
    x = sw.var("x", data.shape)
    peaks = pooling.max_pool(x, kernel=kernel, **walk)
    means = pooling.avg_pool(x, kernel=kernel, count_include_pad=count_padding, **walk)
    expected = [
        windows(data, -np.inf, kernel, **walk).max(-1),
        np.nanmean(windows(data, 0 if count_padding else np.nan, kernel, **walk), -1),
    ]
    check([peaks, means], {"x": data}, expected, opt_levels=[0, 3])
