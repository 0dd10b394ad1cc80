"""Layers multiply in 16 bits only where the model's type or the user allows it."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper
from portable import pretended

import stepwell as sw
from checking import random, skip_unless_runnable
from onnx_models import parse
from stepwell import targets
from stepwell.driver.options import Options
from stepwell.driver.sources import import_model
from stepwell.reports.checking import verify

pytestmark = pytest.mark.host_only
ICELAKE = targets.lookup("icelake-server")
ZEN4 = replace(ICELAKE, cpu="znver4", features=ICELAKE.features | {"avx512bf16"})
ROWS, MATRIX = random((7, 64)), random((37, 64), seed=1) / 8
IMAGE, FILTERS = random((2, 32, 5, 6)), random((34, 32, 3, 3), seed=1) / 16
# A product's rounding error is half a last place, and that of 32 in a row about four times as much.
ERRORS = {"float16": 2**-9, "bfloat16": 2**-8}


def convolved(image):
    padded = np.pad(np.float64(image), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    return np.einsum("ncyxrs,kcrs->nkyx", windows, FILTERS)


def layers():
    rows, image = sw.var("rows", ("n", 64)), sw.var("image", IMAGE.shape)
    return [
        sw.graph.contractions.matmul(rows, MATRIX.T),
        sw.nn.conv2d(image, FILTERS, strides=2, padding=1),
    ]


def assert_near(got, expected, precision):
    errors = np.linalg.norm((got - expected).reshape(len(got), -1), axis=1)
    sizes = np.linalg.norm(expected.reshape(len(got), -1), axis=1)
    assert (errors <= ERRORS[precision] * sizes).all()


@pytest.mark.parametrize(
    ("target", "precision", "instruction"),
    [
        ("rasp5", "float16", "fmla_half"),
        ("neoverse-v1", "bfloat16", "bfdot"),
        (None, "bfloat16", "vdpbf16ps"),
    ],
)
def test_data_of_any_size_keeps_its_digits(target, precision, instruction, monkeypatch):
    target = target or pretended(monkeypatch, 64, "avx512bf16")
    skip_unless_runnable(target)
    model = sw.compile(layers(), target=target, precision=precision, specialize=False)
    rows = ROWS * np.float32([1, 1e-20, 1e-6, 0, 7e4, 1e9, 1e30])[:, None]
    image = IMAGE * np.float32([1e-7, 1e7])[:, None, None, None]
    product, mapped = model.run({"rows": rows, "image": image}).values()
    assert model.ir("te").count(f'using "{instruction}"') == 2
    assert_near(np.float64(product), np.float64(rows) @ MATRIX.T, precision)
    assert_near(mapped, convolved(image), precision)


def test_the_largest_products_do_not_overflow_and_an_infinity_stays_in_its_window():
    skip_unless_runnable("rasp5")
    image, filters = (
        np.full((1, 32, 1, 9), 65504, "float32"),
        np.full((32, 32, 1, 1), 32, "float32"),
    )
    image[0, 0, 0, 0] = np.inf
    layer = sw.nn.conv2d(sw.var("x", image.shape), filters)
    (got,) = sw.compile(layer, target="rasp5", precision="float16").run({"x": image}).values()
    expected = np.broadcast_to(image.sum(1) * 32, got.shape)
    np.testing.assert_allclose(got, expected, rtol=ERRORS["float16"])


def onnx_layer(kind, stored=None):
    halves = MATRIX.T.astype("float16")
    bits = np.uint16(halves.astype("float32").view("uint32") >> 16)
    data = halves if TensorProto.FLOAT16 in (kind, stored) else bits
    name = "stored" if stored else "w"
    weight = helper.make_tensor(name, stored or kind, data.shape, data.tobytes(), raw=True)
    nodes = [helper.make_node("Cast", ["stored"], ["w"], to=kind)] * bool(stored)
    nodes.append(helper.make_node("MatMul", ["x", "w"], ["y"]))
    x, y = (helper.make_tensor_value_info(n, kind, [7, w]) for n, w in (("x", 64), ("y", 37)))
    graph = helper.make_graph(nodes, "layer", [x], [y], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


@pytest.mark.parametrize(
    ("dtype", "target", "instruction"),
    [
        (TensorProto.FLOAT16, "rasp5", ".8h, v"),
        (TensorProto.BFLOAT16, "neoverse-v1", "bfdot"),
        (TensorProto.BFLOAT16, ZEN4, "vdpbf16ps"),
    ],
)
def test_a_model_of_that_type_takes_them_unless_the_user_forbids_it(dtype, target, instruction):
    def uses(model, **options):
        return "graph.half_dense" in sw.compile(model, target=target, **options).ir("graph")

    assert instruction in sw.compile(onnx_layer(dtype), target=target).ir("asm")
    assert uses(onnx_layer(dtype))
    assert not uses(onnx_layer(dtype), precision="float32")
    assert not uses(onnx_layer(dtype), opt_level=2)
    assert not uses(onnx_layer(TensorProto.FLOAT, stored=dtype))


def test_the_builders_float16_still_adds_in_float32():
    x = sw.var("x", (7, 1, 64), "float16")
    weight = MATRIX.astype("float16")
    sums = [sw.nn.dense(x, weight), sw.sum(x * weight, axis=-1)]
    assert "fmla_half" not in sw.compile(sums, target="rasp5").ir("te")


def test_verify_and_check_allow_for_the_rounding():
    skip_unless_runnable("neoverse-v1")
    layer = sw.nn.dense(sw.var("x", ROWS.shape), MATRIX)
    options = Options("neoverse-v1", precision="bfloat16", check=True)
    report = verify(import_model(layer).module((ROWS.shape,), {}), [ROWS], options)
    assert 1e-3 < report.errors[0][1] < 1e-2


def test_an_unknown_precision_is_refused():
    with pytest.raises(sw.Error, match="precision must be one of float32, float16, bfloat16"):
        sw.compile(layers(), precision="half")


@pytest.mark.parametrize(
    "nodes",
    [
        "v = Cast<to = 1>(w)  y = MatMul(x, v)",
        'v = Cast<to = 1>(w)  y = Einsum<equation = "ij,jk->ik">(x, v)',
        """v = Cast<to = 1>(w)  y = If<then_branch = a () => (float[] p) { p = MatMul(x, v) },
            else_branch = b () => (float[] q) { n = Neg(x)  q = MatMul(n, v) }>(c)""",
    ],
)
def test_one_float32_layer_keeps_the_model_in_float32(nodes):
    ports = "g (float[7, 64] x, float16[7, 64] h, bool c) => (float[] y, float16[] z)"
    source = parse(f"{ports} {{ {nodes}  z = MatMul(h, w) }}", w=MATRIX.T.astype("float16"))
    assert "half_dense" not in sw.compile(source, target="rasp5").ir("graph")
    assert "half_dense" in sw.compile(source, target="rasp5", outputs=["z"]).ir("graph")


def test_a_saved_graph_keeps_its_precision(tmp_path):
    skip_unless_runnable("rasp5")
    path, layer = tmp_path / "net.mlir", sw.nn.dense(sw.var("x", ROWS.shape), MATRIX)
    sw.compile(layer, target="rasp5", precision="float16").save(path)
    assert verify(import_model(path).module((ROWS.shape,), {}), [ROWS], Options("rasp5")).errors
    with pytest.raises(sw.Error, match=r"its layers are float16\. For float32, compile the model"):
        sw.compile(path, precision="float32")
    sw.compile(onnx_layer(TensorProto.FLOAT16), target="rasp5", precision="float32").save(path)
    assert "half_dense" not in sw.compile(path, target="rasp5").ir("graph")


def test_a_bright_pixel_costs_the_others_of_a_pointwise_layer_no_digits():
    skip_unless_runnable("rasp5")
    image, filters = IMAGE.copy(), FILTERS[..., :1, :1]
    image[:, :, 0, 0] *= 1e12
    layer = sw.nn.conv2d(sw.var("x", image.shape), filters)
    got = sw.compile(layer, target="rasp5", precision="float16")(image)
    expected = np.einsum("ncyx,kc->nyxk", np.float64(image), filters[..., 0, 0])
    assert_near(got.transpose(0, 2, 3, 1).reshape(60, 34), expected.reshape(60, 34), "float16")
