"""Where Relay's meaning is not the builder's. The listed results are those of TVM 0.19."""

import re

import numpy as np
import pytest

import stepwell as sw
from checking import check, random
from stepwell import targets
from stepwell.compat import tvm
from stepwell.compat.tvm import relay

LEAST = np.finfo("float32").min


@pytest.mark.parametrize(("rank", "layout"), [(1, "OIW"), (3, "OIDHW")])
def test_a_transposed_weight_has_its_inputs_first(rank, layout):
    data, weight = random((1, 2, *[1] * rank)), random((2, 2, *[3] * rank), seed=1)
    x, name = relay.var("x", shape=data.shape), f"conv{rank}d_transpose"
    both = [getattr(nn, name)(x, weight, kernel_layout=layout) for nn in (relay.nn, sw.nn)]
    expected = [np.einsum(f"i,{axes}...->o...", data.ravel(), weight) for axes in ("io", "oi")]
    check(both, {"x": data}, [array[None] for array in expected], opt_levels=[])


@pytest.mark.parametrize(
    ("window", "maxima", "means"),
    [
        ({"pool_size": 2, "padding": 1, "ceil_mode": True}, [1, 3, 5, LEAST], [1, 2.5, 4.5, 0]),
        ({"pool_size": 2, "ceil_mode": True}, [2, 4, 5], [1.5, 3.5, 5]),
        ({"pool_size": 1, "padding": (2, 0)}, [LEAST, 1, 3, 5], [0, 1, 3, 5]),
    ],
)
@pytest.mark.parametrize("layout", ["NCW", "NWC"])
def test_a_window_with_no_data(window, maxima, means, layout):
    shape = [-1 if letter == "W" else 1 for letter in layout]
    data = np.float32([1, 2, 3, 4, 5]).reshape(shape)
    x, pools = relay.var("x", shape=data.shape), (relay.nn.max_pool1d, relay.nn.avg_pool1d)
    outputs = [pool(x, strides=2, layout=layout, **window) for pool in pools]
    expected = [np.float32(row).reshape(shape) for row in (maxima, means)]
    check(outputs, {"x": data}, expected, opt_levels=[3])


def test_a_half_extent_rounds_to_even():
    assert relay.nn.upsampling(relay.var("x", shape=(1, 1, 3, 5)), 1.5, 1.5).shape == (1, 1, 4, 8)


def test_a_misfit_names_the_users_line():
    with pytest.raises(sw.Error, match=r"meanings.py:\d+: max_pool2d"):
        relay.nn.max_pool2d(relay.var("x", shape=(3,)))


def test_generic_is_this_architectures_baseline():
    baselines = {"x86_64": "x86-64", "aarch64": "aarch64", "arm": "cortex-a9"}
    architecture = targets.host().architecture
    for text in "llvm -mcpu=generic", "llvm -mattr=+neon":
        assert tvm.target.Target(text).name == baselines[architecture]
    foreign = "aarch64" if architecture == "x86_64" else "x86_64"
    with pytest.raises(sw.Error, match="this machine's triple"):
        tvm.target.Target(f"llvm -mtriple={foreign}-linux-gnu -mcpu=native")


@pytest.mark.parametrize(
    ("target", "later"), [("x86-64", "round[ps]s|pmulld|pmaxsd|pshufb"), ("cortex-a9", "vfma")]
)
def test_a_baseline_has_no_later_instructions(target, later):
    floats, whole = random((8, 16)) * 5, random(64, "int32")
    x, n = sw.var("x", floats.shape), sw.var("n", whole.shape, "int32")
    outputs = [sw.floor(x), sw.nn.dense(x, x), sw.maximum(n * n, n)]
    assert not re.search(later, sw.compile(outputs, target=target).ir("asm"))
    expected = [np.floor(floats), floats @ floats.T, np.maximum(whole * whole, whole)]
    check(outputs, {"x": floats, "n": whole}, expected, opt_levels=[3], targets=[target], atol=1e-4)
