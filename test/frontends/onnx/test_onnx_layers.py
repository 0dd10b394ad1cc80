"""Layers with many attributes, in seeded combinations, against onnxruntime."""

import itertools
from random import Random

import numpy as np
import pytest
from onnx_graphs import agrees, evaluate, floats, ints, single

import stepwell as sw
from checking import check, random

IMAGE = random((2, 4, 5, 7))


def some(rng, count, low, high):
    return [rng.randint(low, high) for _ in range(count)]


@pytest.mark.parametrize("seed", range(30))
def test_convolutions(seed):
    rng = Random(seed)
    rank, group = rng.randint(1, 3), rng.randint(1, 2)
    data, kernel = random([2, 2 * group, *some(rng, rank, 7, 8)]), some(rng, rank, 1, 4)
    strides = some(rng, rank, 1, 3)
    attributes = {"group": group, "strides": strides, "dilations": some(rng, rank, 1, 2)}
    attributes["pads"] = some(rng, 2 * rank, 0, 3)
    bias = random(3 * group)
    agrees("Conv", 11, data, random([3 * group, 2, *kernel]), bias, **attributes)
    attributes["output_padding"] = [rng.randrange(stride) for stride in strides]
    agrees("ConvTranspose", 11, data, random([2 * group, 3, *kernel]), bias, **attributes)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(auto_pad):
    weight, attributes = random((4, 4, 4, 3)), {"auto_pad": auto_pad, "strides": [1, 2]}
    agrees("Conv", 11, IMAGE, weight, **attributes)
    agrees("ConvTranspose", 11, IMAGE, weight, **attributes)
    agrees("MaxPool", 11, IMAGE, kernel_shape=[2, 3], **attributes)


def test_transposed_convolution_to_a_given_shape():
    for shape in [11, 15], [10, 12], [12, 16]:
        agrees("ConvTranspose", 11, IMAGE, random((4, 1, 3, 3)), strides=[2, 2], output_shape=shape)


@pytest.mark.parametrize("seed", range(12))
def test_pools(seed):
    rng = Random(seed)
    window = {"kernel_shape": some(rng, 2, 2, 3), "strides": some(rng, 2, 1, 3)}
    window |= {"pads": some(rng, 4, 0, 1), "ceil_mode": seed % 2}
    order, dilations = rng.randint(0, 1), some(rng, 2, 1, 2)
    agrees(
        "MaxPool", 22, IMAGE.round(), outputs=2, storage_order=order, dilations=dilations, **window
    )
    agrees("AveragePool", 22, IMAGE, count_include_pad=rng.randint(0, 1), **window)
    agrees("LpPool", 22, IMAGE, p=rng.randint(1, 3), **window)


def test_a_divisor_that_the_references_dispute_is_refused():
    window = {"kernel_shape": [2, 2], "strides": [3, 3], "dilations": [2, 2], "ceil_mode": 1}
    agrees("AveragePool", 19, IMAGE, **window)
    with pytest.raises(sw.Error, match="overhang"):
        evaluate("AveragePool", 19, IMAGE, count_include_pad=1, **window)


def test_folding_and_unpooling():
    agrees(
        "Col2Im", 18, random((2, 12, 9)), ints(4, 5), ints(2, 3), pads=[0, 1, 0, 1], strides=[1, 2]
    )
    places = ints(0, 3, 9, 14).reshape(1, 1, 2, 2)
    agrees("MaxUnpool", 11, random((1, 1, 2, 2)), places, kernel_shape=[2, 2], strides=[2, 2])


@pytest.mark.parametrize(
    "transformation",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_resize(transformation):
    modes = [
        {"nearest_mode": m} for m in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    ]
    modes += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]
    targets = [(floats(1, 1, 2, 3), None), (floats(1, 1, 0.6, 1.7), None), (None, ints(2, 4, 9, 3))]
    if transformation == "half_pixel_symmetric":
        # The centre of an odd length is a tie, which onnxruntime's rounding error decides.
        targets[1] = floats(1, 1, 0.9, 1.5), None
    for mode, target in itertools.product(modes, targets):
        agrees(
            "Resize",
            19,
            IMAGE,
            None,
            *target,
            coordinate_transformation_mode=transformation,
            **mode,
        )


def test_symmetric_resize_keeps_the_centre():
    attributes = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": "floor"}
    (result,) = evaluate("Resize", 19, floats(0, 1, 2, 3, 4), None, floats(0.6), **attributes)
    assert result.tolist() == [0, 2, 3]


def test_resize_options():
    small = None, None, ints(2, 4, 2, 3)
    for mode in "linear", "cubic":
        agrees("Resize", 18, IMAGE, *small, mode=mode, antialias=1)
    agrees(
        "Resize",
        18,
        IMAGE,
        None,
        None,
        ints(4, 4),
        axes=[2, 3],
        keep_aspect_ratio_policy="not_larger",
    )
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    region = floats(0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8)
    agrees("Resize", 13, IMAGE, region, None, ints(2, 4, 6, 4), mode="linear", **crop)
    agrees("Resize", 11, IMAGE, floats(), floats(), ints(2, 4, 10, 14))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_before_opset_11(mode):
    agrees("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    agrees("Upsample", 9, IMAGE, floats(1, 1, 3, 2), mode=mode)
    agrees("Resize", 10, IMAGE, floats(1, 1, 0.6, 2.5), mode=mode)


def test_nearest_by_a_whole_factor_needs_no_table():
    model, _ = single("Resize", 13, IMAGE, None, floats(1, 1, 2, 2))
    assert "graph.gather" not in sw.compile(model).ir("graph")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding):
    for corners in 0, 1:
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        agrees("GridSample", 20, IMAGE, random((2, 3, 6, 2)), fed=2, **attributes)


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize(("mode", "samples"), [("avg", 0), ("avg", 2), ("max", 1)])
def test_roi_align(opset, mode, samples):
    regions = floats(0, 0, 12, 8, 3, 1, 3.5, 9, -4, 2, 20, 5).reshape(3, 4)
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    agrees(
        "RoiAlign",
        opset,
        IMAGE,
        regions,
        ints(1, 0, 1),
        sampling_ratio=samples,
        fed=3,
        **attributes,
    )


def test_deformable_convolution_with_whole_offsets_is_a_shifted_one():
    weight, offsets = random((6, 2, 2, 3)), np.zeros((2, 2, 6, 2, 4, 5), np.float32)
    offsets[:, :, :, 1] = 1
    operands = IMAGE, weight, offsets.reshape(2, 24, 4, 5)
    (result,) = evaluate("DeformConv", 19, *operands, group=2, offset_group=2)
    shifted = np.pad(IMAGE[..., 1:], [(0, 0)] * 3 + [(0, 1)])
    np.testing.assert_allclose(result, evaluate("Conv", 19, shifted, weight, group=2)[0], atol=1e-5)


def recurrent_operands(op, direction, lengths):
    ways, width = 1 + (direction == "bidirectional"), {"RNN": 3, "GRU": 9, "LSTM": 12}[op]
    shapes = [(4, 3, 2), (ways, width, 2), (ways, width, 3), (ways, 2 * width), (ways, 3, 3)]
    shapes += [(ways, 3, 3), (ways, 9)] * (op == "LSTM")
    operands = [random(shape, seed=i) for i, shape in enumerate(shapes)]
    return [*operands[:4], lengths, *operands[4:]]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.array([4, 1, 0], np.int32)])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
    ],
)
def test_recurrent_layers(op, attributes, direction, lengths):
    operands, outputs = recurrent_operands(op, direction, lengths), 2 + (op == "LSTM")
    agrees(op, 14, *operands, outputs=outputs, direction=direction, hidden_size=3, **attributes)


def test_activations_take_their_parameters_in_turn():
    functions = {"activations": ["HardSigmoid", "Softsign", "LeakyRelu"]}
    functions |= {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    agrees("LSTM", 14, *recurrent_operands("LSTM", "forward", None), hidden_size=3, **functions)


def test_a_long_sequence_is_not_unrolled():
    operands = random((500, 1, 2)), random((1, 12, 2)), random((1, 12, 3))
    model, _ = single("LSTM", 14, *operands, hidden_size=3)
    assert sw.compile(model).ir("graph").count("graph.") < 30


@pytest.mark.parametrize("causal", [0, 1])
def test_attention(causal):
    query, key, value = random((2, 4, 3, 8)), random((2, 2, 3, 8), seed=1), random((2, 2, 3, 6))
    agrees("Attention", 23, query, key, value, random((3, 3)), is_causal=causal, fed=4)
    packed = random((2, 3, 8)), random((2, 3, 4), seed=1), random((2, 3, 4), seed=2)
    agrees("Attention", 23, *packed, q_num_heads=2, kv_num_heads=1, softcap=2.0, is_causal=causal)


def test_a_query_that_sees_no_key_gives_zeros():
    mask, data = np.array([[False, False], [False, True]]), random((1, 1, 2, 4))
    (result,) = evaluate("Attention", 23, data, data, data, mask, fed=4)
    np.testing.assert_array_equal(result[0, 0], [np.zeros(4), data[0, 0, 1]])


def test_onnxruntimes_fused_ops():
    def fused(op, *operands, **attributes):
        agrees(op, 17, *operands, domain="com.microsoft", **attributes)

    rows, vector, weight = random((2, 3, 4)), random(4, seed=1), random((4, 4, 1, 1))
    fused(
        "FusedConv", IMAGE, weight, vector, IMAGE, activation="Clip", activation_params=[0.0, 1.0]
    )
    fused("FusedGemm", rows[0], rows[1], transB=1, activation="LeakyRelu", activation_alpha=0.2)
    fused("FusedMatMul", rows, rows, transA=1, alpha=0.5)
    fused("FusedMatMul", rows, random((3, 4, 5)), transBatchA=1)
    fused("QuickGelu", rows)
    fused("Gelu", rows)
    fused("BiasGelu", rows, vector)
    fused("FastGelu", rows, vector)
    fused("SkipLayerNormalization", rows, rows * rows, vector, vector, vector)
    tokens, marks = np.array([[2, 0, 1]], np.int32), np.array([[1, 1, 0]], np.int32)
    tables = rows[0], rows[1], rows[:, 0], vector, vector
    fused("EmbedLayerNormalization", tokens, marks, *tables, marks, outputs=2)
    for mask in np.array([3, 1], np.int32), np.array([[1, 1, 1], [0, 1, 0]], np.int32):
        fused("Attention", rows, random((4, 12)), random(12), mask, num_heads=2)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("ConvTranspose", [IMAGE, random((4, 3, 3, 3))], {"strides": [2, 2], "pads": [1] * 4}),
        ("Resize", [IMAGE, None, floats(1, 1, 2, 1.5)], {"mode": "linear"}),
        ("GridSample", [IMAGE, random((2, 3, 3, 2))], {"fed": 2}),
        ("RoiAlign", [IMAGE, floats(1, 0, 6, 4)[None], ints(1)], {"fed": 3}),
        ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "pads": [1] * 4, "outputs": 2}),
        ("TopK", [random((2, 21)).round(), ints(3)], {"outputs": 2}),
        ("TopK", [random((2, 21)).round(), ints(20)], {"outputs": 2}),
        ("CumSum", [IMAGE, np.int64(2)], {}),
        ("ScatterND", [IMAGE, ints(1, -1)[None], IMAGE[:1, 0]], {"fed": 3}),
        ("Det", [random((2, 4, 4))], {}),
        (
            "GRU",
            recurrent_operands("GRU", "reverse", None),
            {"direction": "reverse", "hidden_size": 3},
        ),
        ("LSTM", recurrent_operands("LSTM", "forward", None), {"hidden_size": 3, "outputs": 3}),
    ],
)
def test_compiled(op, operands, attributes):
    check(*single(op, 20, *operands, **attributes), opt_levels=[3], atol=1e-4)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "words"),
    [
        ("LRN", [IMAGE], {"size": 2**31}, "far wider"),
        ("MaxPool", [IMAGE], {"kernel_shape": [1, 10**8], "auto_pad": "SAME_UPPER"}, "far wider"),
        ("RoiAlign", [IMAGE, floats(1, 0, 6, 4)[None], ints(1)], {"sampling_ratio": 2**40}, "1024"),
    ],
)
def test_an_attribute_cannot_ask_for_endless_work(op, operands, attributes, words):
    with pytest.raises(sw.Error, match=f'"node".*{words}'):
        sw.compile(single(op, 20, *operands, **attributes)[0])
