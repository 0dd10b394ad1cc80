"""QONNX's quantisers, against values worked out from their definitions."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import stepwell as sw
from checking import check
from stepwell.frontends.onnx.converters.qonnx import DOMAINS

X = np.float32([-9, -2.5, -1.5, -0.4, 0, 0.5, 1.1, 1.5, 2.5, 9])


def model(op, constants, domain=DOMAINS[0], version=1, **attributes):
    names = [f"c{number}" for number in range(len(constants))]
    arrays = map(numpy_helper.from_array, (np.array(c, np.float32) for c in constants), names)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, X.shape) for name in "xy")
    node = helper.make_node(op, ["x", *names], ["y"], "quantiser", domain=domain, **attributes)
    opsets = [helper.make_opsetid("", 13)] + [helper.make_opsetid(domain, version)] * bool(version)
    graph = helper.make_graph([node], "g", [x], [y], list(arrays))
    return helper.make_model(graph, opset_imports=opsets)


def gives(quantiser, expected):
    check(quantiser, {"x": X}, np.float32(expected), opt_levels=[2], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("ROUND", [-8, -2, -2, 0, 0, 0, 1, 2, 2, 7]),
        ("floor", [-8, -3, -2, -1, 0, 0, 1, 1, 2, 7]),
        ("CEIL", [-8, -2, -1, 0, 0, 1, 2, 2, 3, 7]),
        ("UP", [-8, -3, -2, -1, 0, 1, 2, 2, 3, 7]),
        ("DOWN", [-8, -2, -1, 0, 0, 0, 1, 1, 2, 7]),
        ("HALF_UP", [-8, -3, -2, 0, 0, 1, 1, 2, 3, 7]),
        ("HALF_DOWN", [-8, -2, -1, 0, 0, 0, 1, 1, 2, 7]),
    ],
)
def test_rounding_modes(mode, expected):
    gives(model("Quant", [1, 0, 4], rounding_mode=mode), expected)


@pytest.mark.parametrize(
    ("constants", "signed", "narrow", "expected"),
    [
        ([1, 0, 2], 1, 1, [-1, -1, -1, 0, 0, 0, 1, 1, 1, 1]),
        ([1, 0, 2], 0, 1, [0, 0, 0, 0, 0, 0, 1, 2, 2, 2]),
        ([0.5, 1, 2], 0, 0, [-0.5, -0.5, -0.5, -0.5, 0, 0.5, 1, 1, 1, 1]),
        ([2, 0, 1], 1, 0, [-2, -2, -2, -2, 2, 2, 2, 2, 2, 2]),
    ],
)
def test_ranges(constants, signed, narrow, expected):
    gives(model("IntQuant", constants, signed=signed, narrow=narrow), expected)


@pytest.mark.parametrize(("domain", "version"), list(zip(DOMAINS, [2, 1, 0, 1], strict=True)))
def test_each_domain_even_with_no_opset(domain, version):
    gives(model("BipolarQuant", [3], domain, version), [-3] * 4 + [3] * 6)


def test_both_versions_of_trunc():
    gives(model("Trunc", [0.5, 0, 6, 4]), [-2.5, -1, -0.5, -0.5, 0, 0, 0, 0, 0.5, 2])
    gives(model("Trunc", [0.5, 0, 6, 2, 3], version=2), [-8, -4, -2, -2, 0, 0, 0, 0, 2, 6])


@pytest.mark.parametrize(
    ("bits", "mode", "words"), [(0, "ROUND", "bit width"), (4, "STOCHASTIC", "rounding_mode")]
)
def test_nonsense_names_the_node(bits, mode, words):
    with pytest.raises(sw.Error, match=f"quantiser.*{words}"):
        sw.compile(model("Quant", [1, 0, bits], rounding_mode=mode))
