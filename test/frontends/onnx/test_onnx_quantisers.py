"""Floats of 8 bits, onnxruntime's dynamic layers, and OpenVINO's quantiser."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx_graphs import agrees, evaluate, floats, parse, single

import stepwell as sw
from checking import assert_same, check, onnxruntime_results, random

MICROSOFT = {"domain": "com.microsoft"}
FLOAT8 = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
# Every finite float16, among which are all the ties.
HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
HALVES = np.append(HALVES[np.isfinite(HALVES)], floats(np.nan, 1e30, -1e30, 1e-40))


def stored(name, type_name, codes, shape):
    return TensorProto(
        name=name, data_type=getattr(TensorProto, type_name), dims=shape, raw_data=bytes(codes)
    )


def there_and_back(type_name, options="", opset=21):
    to = getattr(TensorProto, type_name)
    body = f"small = Cast<to={to} {options}>(x)\n y = Cast<to=1>(small)"
    return parse(f"g (float[n] x) => (float[n] y) {{ {body} }}", opset)


@pytest.mark.parametrize("name", FLOAT8)
@pytest.mark.parametrize("saturate", [0, 1])
def test_casts_to_float8(name, saturate):
    model = there_and_back(name, f", saturate={saturate}")
    levels = [3] * (name == FLOAT8[saturate])
    expected = onnxruntime_results(model, {"x": HALVES})["y"]
    # Just past the largest number, onnxruntime departs from the standard's table.
    if (name, saturate) == ("FLOAT8E4M3FN", 0):
        expected[abs(HALVES) > 464] = np.nan
    if (name, saturate) == ("FLOAT8E5M2", 0):
        expected = np.where(abs(HALVES) >= 61440, np.copysign(np.inf, HALVES), expected)
    check(model, {"x": HALVES}, expected, opt_levels=levels, rtol=0, atol=0)


@pytest.mark.parametrize("name", FLOAT8)
def test_every_float8_weight_and_its_quantiser(name):
    model = parse(
        """g (float[2, 128] x) => (float[2, 128] w, float[2, 128] y) <float[2] s = {0.5, 3}> {
            w = DequantizeLinear<axis=0>(codes, s)
            q = QuantizeLinear<axis=0>(x, s, zero)
            y = DequantizeLinear<axis=0>(q, s, zero)
        }""",
        21,
    )
    tensors = stored("codes", name, range(256), [2, 128]), stored("zero", name, [0, 0], [2])
    model.graph.initializer.extend(tensors)
    check(model, {"x": random((2, 128)) * 300}, opt_levels=[], rtol=0, atol=0)


def test_float4_and_powers_of_two():
    x = floats(0.25, 0.3, 0.75, 1.25, -2.5, 3.5, 5, 99)
    fours = floats(0, 0.5, 1, 1, -2, 4, 4, 6)
    assert_same(sw.evaluate(there_and_back("FLOAT4E2M1", opset=23), {"x": x}), fours, 0, 0)
    model = parse("g () => (float[3] y) { y = Cast<to=1>(w) }", 23)
    model.graph.initializer.append(stored("w", "FLOAT4E2M1", [0xF1, 0x05], [3]))
    assert_same(sw.evaluate(model, {}), floats(0.5, -6, 3), 0, 0)
    if hasattr(TensorProto, "FLOAT8E8M0"):
        for mode, powers in ("up", [1, 2, 2]), ("down", [1, 1, 1]), ("nearest", [1, 1, 2]):
            model = there_and_back("FLOAT8E8M0", f', round_mode="{mode}"', 24)
            assert_same(sw.evaluate(model, {"x": floats(1, 1.25, 1.5)}), floats(*powers), 0, 0)


def scales(*shape):
    return np.asarray(abs(random(shape, seed=5)) / 400 + 0.002, np.float32)


@pytest.mark.parametrize("columns", [(), (48,)])
@pytest.mark.parametrize("has_past", [False, True])
def test_attention_on_codes(columns, has_past):
    data, weight = random((2, 5, 16), "uint8"), random((16, 48), "int8", 1) // 2
    mask = np.int32([[1] * 8, [0] + [1] * 7]) if has_past else np.int32([5, 3])
    zeros = np.uint8(120), np.zeros(columns, np.int8)
    past = [random((2, 2, 2, 3, 8))] * has_past
    operands = data, weight, random(48), np.float32(0.01), scales(*columns), mask, *zeros, *past
    options = {"num_heads": 2, "unidirectional": int(has_past), "outputs": 1 + has_past}
    agrees("QAttention", 17, *operands, **options, **MICROSOFT)


@pytest.mark.parametrize("columns", [(), (24,)])
def test_an_lstm_on_codes(columns):
    """onnxruntime also rounds the state to 8 bits, so with no recurrence the two are the same."""
    weight, recurrence = random((2, 10, 24), "int8") // 2, random((2, 6, 24), "int8", 1) // 2
    parameters = [scales(2, *columns), np.zeros((2, *columns), np.int8)] * 2
    options = {"direction": "bidirectional", "hidden_size": 6, "outputs": 3, **MICROSOFT}
    for factor, tolerance in (0, 2e-5), (1, 5e-3):
        operands = random((4, 3, 10)), weight, recurrence * factor, random((2, 48)), *[None] * 4
        agrees("DynamicQuantizeLSTM", 17, *operands, *parameters, **options, tolerance=tolerance)


@pytest.mark.parametrize("has_segments", [False, True])
def test_embeddings_in_codes(has_segments):
    tokens = np.int32([[1, 8, 3], [0, 2, 2]])
    tables = [random(shape, "uint8", 2) for shape in ((9, 8), (4, 8), (2, 8), 8, 8)]
    steps, zeros = list(scales(5)), list(random(5, "uint8"))
    if not has_segments:
        tables[2] = steps[2] = zeros[2] = None
    operands = tokens % 2 if has_segments else None, *tables, np.int32([[1, 1, 0], [1, 0, 0]])
    options = {"outputs": 2, "epsilon": 1e-5, **MICROSOFT}
    agrees("QEmbedLayerNormalization", 17, tokens, *operands, *steps, *zeros, **options)


def fake_quantised(x, low, high, first, last, levels):
    """OpenVINO's definition."""
    with np.errstate(all="ignore"):
        inside = np.rint((x - low) / (high - low) * (levels - 1)) / (levels - 1)
    above = np.where(x > np.maximum(low, high), last, inside * (last - first) + first)
    return np.float32(np.where(x <= np.minimum(low, high), first, above))


@pytest.mark.parametrize(
    ("ranges", "levels"),
    [
        ([-1, 1, -1, 1], 256),
        ([0, 1.5, -3, 12], 16),
        ([0, 0, -1, 1], 2),
        ([1, -1, 0, 2], 5),
        ([[[-1], [-2]], [[1], [0.5]], 0, [[1], [3]]], 65536),
    ],
)
@pytest.mark.parametrize("fed", [1, 5])
def test_fake_quantize(ranges, levels, fed):
    x, bounds = np.append(random((2, 40)), np.zeros((2, 1), "f"), 1), [*map(np.float32, ranges)]
    options = {"levels": levels, "fed": fed, "domain": "org.openvinotoolkit"}
    (y,) = evaluate("FakeQuantize", 13, x, *bounds, **options)
    np.testing.assert_allclose(y, fake_quantised(x, *bounds, levels), atol=1e-6)


def test_fake_quantised_layers_run_on_codes():
    model = parse(
        """g (float[1, 16, 6, 6] x) => (float[1, 8, 4, 4] y) {
            a = org.openvinotoolkit.FakeQuantize<levels=256>(x, low, high, low, high)
            b = org.openvinotoolkit.FakeQuantize<levels=255>(w, least, most, least, most)
            y = Conv(a, b)
        }""",
        13,
        ', "org.openvinotoolkit": 1',
    )
    x, w = random((1, 16, 6, 6)), random((8, 16, 3, 3), seed=1)
    most = abs(w).max(axis=(1, 2, 3), keepdims=True)
    low, high = np.full((1, 1, 1, 1), -2.3 * 128 / 127, "f"), np.full((1, 1, 1, 1), 2.3, "f")
    arrays = {"w": w, "low": low, "high": high, "least": -most, "most": most}
    model.graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), arrays))
    a, b = fake_quantised(x, low, high, low, high, 256), fake_quantised(w, *[-most, most] * 2, 255)
    (expected,) = onnxruntime_results(*single("Conv", 13, a, b)).values()
    compiled = sw.compile(model)
    assert_same(compiled.run({"x": x}), expected, 1e-4, 1e-4)
    assert 'out_dtype = "int32"' in sw.compile(model, opt_level=1).ir("graph")
