"""Files of each stored format, as release a5fcbec wrote them. Never write them again.

Each holds `softmax(relu(x @ WEIGHT.T))`. The tuning log's test is with the tuner's.
"""

import inspect
import platform
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stepwell as sw
from checking import check
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.contrib import graph_executor
from stepwell.dialects.graph.value import DEFINITIONS

FILES = Path(__file__).with_name("samples") / "a5fcbec"
WEIGHT = np.sin(np.arange(80, dtype=np.float32)).reshape(8, 10)
X = np.cos(np.arange(20, dtype=np.float32)).reshape(2, 10)
POWERS = np.exp(np.maximum(X @ WEIGHT.T, 0))
EXPECTED = POWERS / POWERS.sum(axis=1, keepdims=True)


def test_a_graph_and_its_weights():
    check(FILES / "net.mlir", {"x": X}, {"y": EXPECTED}, opt_levels=[3])


def test_a_library():
    if platform.machine() != "x86_64":
        pytest.skip("the library is for x86-64")
    model = sw.load(FILES / "net.elf", threads=2)
    assert_allclose(model.run({"x": X})["y"], EXPECTED, rtol=1e-5)


def test_a_relay_graph_and_its_parameters():
    product = relay.nn.dense(relay.var("x", shape=X.shape), relay.var("w", shape=WEIGHT.shape))
    module = tvm.IRModule.from_expr(relay.nn.softmax(relay.nn.relu(product)))
    library = relay.build(module, "llvm", params={"w": WEIGHT}).get_lib()
    runner = graph_executor.create((FILES / "tvm-graph.json").read_text(), library, tvm.cpu())
    runner.load_params((FILES / "tvm.params").read_bytes())
    runner.run(x=X)
    assert_allclose(runner.get_output(0).numpy(), EXPECTED, rtol=1e-5)


def test_graph_ops_keep_their_names_attributes_and_defaults():
    """A stored graph leaves defaults unsaid, so it also needs any new attribute to have one."""
    for line in (FILES / "graph-ops.txt").read_text().splitlines():
        op, _, listed = line.partition(":")
        released = {attribute.strip() for attribute in listed.split(";") if attribute}
        defaults = DEFINITIONS[op].defaults
        required = {name for name, value in defaults.items() if value is inspect.Parameter.empty}
        optional = {f"{name}={value!r}" for name, value in defaults.items()}
        assert required <= released <= required | optional, op
