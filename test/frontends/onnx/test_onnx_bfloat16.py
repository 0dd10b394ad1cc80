"""A float32 stands for each bfloat16, and is rounded where the model casts or returns it."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import parse

import stepwell as sw
from checking import check

pytestmark = pytest.mark.host_only
# Two ties, one past a tie, an overflow, a NaN whose upper half is an infinity, and a subnormal.
GIVEN = np.uint32([0x3F808000, 0x3F818000, 0xBF808001, 0x7F7FFFFF, 0x7F800001, 0x00018000])
NEAREST = np.uint32([0x3F80, 0x3F82, 0xBF81, 0x7F80, 0x7FC0, 0x0002]) << 16
X, ROUNDED = GIVEN.view(np.float32), NEAREST.view(np.float32)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("y = Cast<to=16>(x)", "bfloat16"),
        ("b = Cast<to=16>(x) y = Cast<to=1>(b)", "float"),
        ("b = Cast<to=16>(x) n = Neg(b) c = CastLike(x, n) y = Cast<to=1>(c)", "float"),
        ("b = Cast<to=16>(x) i = BitCast<to=5>(b) y = BitCast<to=16>(i)", "bfloat16"),
    ],
)
def test_a_cast_rounds_to_the_nearest_even(body, result):
    source = parse(f"g (float[6] x) => ({result}[6] y) {{ {body} }}", 26)
    check(source, {"x": X}, ROUNDED, opt_levels=[3], rtol=0, atol=0)


def test_a_cast_like_a_widened_value_does_not_round():
    body = "b = Cast<to=16>(x) f = Cast<to=1>(b) y = CastLike(x, f)"
    source = parse(f"g (float[6] x) => (float[6] y) {{ {body} }}", 21)
    check(source, {"x": X}, X, opt_levels=[], rtol=0, atol=0)


@pytest.mark.parametrize(
    "values", [{"int32_data": [0x3F80, 0xBF80]}, {"raw_data": bytes.fromhex("803F80BF")}]
)
def test_only_outputs_are_rounded(values):
    body = "k = Constant<value_int=0>() s = Add(x, w) d = Sub(s, k)"
    source = parse(f"g (bfloat16[2] x) => (bfloat16[2] s, bfloat16[2] d) {{ {body} }}", 21)
    weight = TensorProto(name="w", dims=[2], data_type=TensorProto.BFLOAT16, **values)
    source.graph.initializer.append(weight)
    source.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("value", weight))
    x = np.float32([2**-10, 3])
    check(source, {"x": x}, [np.float32([1, 2]), x], opt_levels=[0, 3], rtol=0, atol=0)


def test_an_array_of_onnxs_own_type_is_taken():
    """From onnx 1.19 on, that is the bfloat16 of `ml_dtypes`. Before, it is float32."""
    x = np.array([1.5, -3], helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    model = sw.compile(parse("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }", 21))
    np.testing.assert_array_equal(model(x), [-1.5, 3])
