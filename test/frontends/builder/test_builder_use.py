"""Mistakes, printing, and expressions as a source."""

import pickle
import re
import traceback

import numpy as np
import pytest
from onnx import TensorProto, helper

import stepwell as sw
from checking import random
from stepwell.frontends.builder import as_source

IMAGE = sw.var("image", (1, 4, 8, 8))


@sw.graph.define
def builder_test_twice(data):
    return sw.te.compute(data.shape, lambda *i: data[i] * 2)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: IMAGE + sw.var("y", (3,)), "do not broadcast"),
        (lambda: IMAGE * sw.var("y", (), "int8"), "float32 and int8"),
        (lambda: IMAGE * sw.var("y"), '"y" needs a shape'),
        (lambda: IMAGE[0, 4], "out of range"),
        (lambda: IMAGE[:, [4]], "within an extent of 4"),
        (lambda: IMAGE[0, :, [1]], "two steps"),
        (lambda: IMAGE[::0], "step"),
        (lambda: 1 if IMAGE > 0 else 0, "`where`"),
        (lambda: IMAGE.astype("half a float"), "not an element type"),
        (lambda: sw.nn.conv2d(IMAGE, random((6, 2, 3, 3))), "Was groups=2 meant?"),
        (lambda: sw.nn.conv2d(IMAGE, random((6, 4, 3, 3)), channels=5), "channels is 5"),
        (lambda: sw.nn.conv2d(IMAGE, random((6, 4, 3, 3)), kernel_size=5), "kernel_size"),
        (lambda: sw.nn.conv2d(IMAGE, random((6, 4, 3, 3)), padding=(1, 2, 3)), "padding"),
        (lambda: sw.nn.conv2d(IMAGE, random((6, 4, 3, 3)), stride=2), "stride"),
        (lambda: sw.nn.conv2d(IMAGE, sw.var("w")), 'the shape of "w" is unknown'),
        (lambda: sw.nn.max_pool2d(IMAGE, layout="NCWW"), "letters"),
        (lambda: sw.nn.relu(sw.split(IMAGE, 2, 1)), "one expression is needed"),
        (lambda: sw.reshape(IMAGE, (3, -1)), "cannot take the shape"),
        (lambda: sw.sum(IMAGE, axis=4), "out of range"),
        (lambda: sw.var("y", (1, 2.5)), "whole numbers"),
        (lambda: builder_test_twice(IMAGE, factor=3), "no attribute"),
    ],
)
def test_a_mistake_names_its_line(mistake, words):
    with pytest.raises(sw.Error, match=re.escape(words)) as caught:
        mistake()
    assert str(caught.value).startswith(f"{__file__}:{mistake.__code__.co_firstlineno}: ")


def test_print_lists_each_op_with_its_line():
    line = traceback.extract_stack()[-1].lineno + 1
    y = builder_test_twice(sw.nn.max_pool2d(IMAGE, 2, 2) + 1)
    place = f"# test_builder_use.py:{line}"
    assert str(y).splitlines() == [
        "graph(%image: float32 1x4x8x8):",
        f"  %0 = max_pool(%image, kernel=(2, 2), strides=(2, 2)) : float32 1x4x4x4  {place} "
        "(max_pool2d)",
        f"  %1 = add(%0, 1.0) : float32 1x4x4x4  {place} (add)",
        f"  %2 = builder_test_twice(%1) : float32 1x4x4x4  {place} (builder_test_twice)",
        "  return %2",
    ]


def test_expressions_hash_by_identity():
    twin = sw.var("image", IMAGE.shape)
    assert {IMAGE: 1, twin: 2}[IMAGE] == 1
    assert IMAGE not in (None, "image")


def test_inputs_stand_in_the_order_they_were_made_in():
    a, b = sw.var("z", (2,)), sw.var("y", (2,))
    source = as_source([b - a, a])
    assert [declared.name for declared in source.inputs] == ["z", "y"]
    assert source.output_names == ("output0", "output1")
    assert [value.name for value in sw.free_vars(b - a)] == ["y", "z"]


def test_two_inputs_cannot_share_a_name():
    with pytest.raises(sw.Error, match='2 different inputs are named "image"'):
        as_source(IMAGE + sw.var("image", ()))


def test_a_layer_gives_its_parameters_their_shapes():
    y = sw.nn.conv2d(IMAGE, sw.var("w"), channels=6, kernel_size=(3, 2), kernel_layout="HWIO")
    y = sw.nn.dense(sw.nn.bias_add(y, sw.var("b")), sw.var("m"), units=5)
    assert [value.shape for value in sw.free_vars(y)[1:]] == [(3, 2, 4, 6), (6,), (5, 7)]


def test_a_constant_is_a_copy():
    array = np.ones(3, np.float32)
    constant = sw.const(array)
    array[:] = 7
    assert sw.evaluate(constant + 1, {})["output0"].tolist() == [2, 2, 2]


def test_a_deep_graph_pickles_with_its_own_ops():
    x = sw.var("x", (2,))
    y = builder_test_twice(x)
    for _ in range(20_000):
        y = -y
    source = pickle.loads(pickle.dumps(as_source({"y": y})))
    (again,) = source.convert({"x": x}, ["y"])
    assert str(again) == str(y)


def scaling_model():
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 3]) for n in "xsy"]
    nodes = [helper.make_node("Mul", ["x", "s"], ["y"])]
    return helper.make_model(helper.make_graph(nodes, "scaling", ports[:2], ports[2:]))


def test_an_expression_feeds_an_imported_model():
    frame = sw.var("frame", (2, 3), "uint8")
    y = sw.from_onnx(scaling_model(), inputs={"x": frame.astype("float32")}, shapes={"s": (2, 3)})
    feeds = {"frame": random((2, 3), "uint8"), "s": random((2, 3))}
    np.testing.assert_array_equal(sw.evaluate(y, feeds)["output0"], feeds["frame"] * feeds["s"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": {"z": IMAGE}}, 'no input "z"'),
        ({"inputs": {"x": IMAGE}}, "not float32 1x4x8x8"),
        ({"inputs": {"x": sw.var("x", (1, 3), "uint8")}}, "not uint8 1x3"),
    ],
)
def test_an_imported_model_checks_what_feeds_it(options, words):
    with pytest.raises(sw.Error, match=words):
        sw.from_onnx(scaling_model(), **options)
