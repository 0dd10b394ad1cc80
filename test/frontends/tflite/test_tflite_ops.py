"""Each op in floats against LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers
from lite_files import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    File,
    check_file,
    fed,
    fixed,
    litert,
    single,
    state,
)

import stepwell as sw
from checking import assert_same, random
from stepwell.frontends.tensorflow.schema import graph_def_class
from stepwell.frontends.tflite.structure import OPS

X, Y = random((2, 6, 5, 4)), random((5, 1), seed=1)
INTS, FLAGS = random((3, 4), "int8").astype("int32"), random((3, 4), "bool")
SOME = np.int32([[0, 2], [1, 1]])
POOL = {"padding": SAME, "strideH": 2, "strideW": 1, "filterHeight": 3, "filterWidth": 2}
CUBE = {"padding": SAME, "strideD": 1, "strideH": 2, "strideW": 1}


def weight(*shape, seed=3):
    return fixed(random(shape, seed=seed) / 2)


def files():
    unary = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1"
    for kind in f"{unary} RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE".split():
        yield single(kind, [X * 3])
    for kind in "LOG", "RSQRT", "SQRT":
        yield single(kind, [abs(X)])
    binary = "FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE"
    yield from (single(kind, [X, Y]) for kind in binary.split())
    for kind in "ADD", "SUB", "MUL", "DIV":
        yield single(kind, [X, Y], "float32", kind.title(), fusedActivationFunction=RELU_N1_TO_1)
        yield single(kind, [INTS, [3]], "int32", kind.title(), fusedActivationFunction=RELU)
    for kind in "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL":
        yield single(kind, [INTS // 60, [0]], "bool")
    yield from (single(kind, [FLAGS, FLAGS[0]], "bool") for kind in ("LOGICAL_AND", "LOGICAL_OR"))
    yield single("LOGICAL_NOT", [FLAGS], "bool")
    yield from (
        single(kind, [INTS, abs(INTS) % 5], "int32") for kind in ("BITWISE_XOR", "RIGHT_SHIFT")
    )
    yield single("POW", [abs(X), Y])
    yield single("ATAN2", [*np.float32(np.meshgrid(*[[-2, -0.0, 0, 1, np.inf]] * 2))])
    yield single("ADD_N", [X, X * 2, -X / 3])
    yield from (single("GELU", [X], "float32", "Gelu", approximate=a) for a in (False, True))
    yield single("LEAKY_RELU", [X], "float32", "LeakyRelu", alpha=0.3)
    yield single("SOFTMAX", [X], "float32", "Softmax", beta=0.7)
    yield single(
        "L2_NORMALIZATION", [X * np.float32([0, 1])[:, None, None, None]], options="L2Norm"
    )
    yield single("FAKE_QUANT", [X], options="FakeQuant", min=-1.1, max=2.0, numBits=5)
    yield single("CUMSUM", [X, fixed(1)], options="Cumsum", exclusive=True, reverse=True)
    yield single("BUCKETIZE", [X], "int32", "Bucketize", boundaries=[-1.0, 0.0, 0.5])
    yield single("CAST", [X * 9], "int32")
    yield single("BITCAST", [X], "uint32")
    yield single("DEQUANTIZE", [X.astype("float16")])
    for kind in "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD":
        yield single(kind, [X, [1, -1, 1]], options="Reducer", keepDims=kind == "SUM")
    for kind in "REDUCE_ALL", "REDUCE_ANY":
        yield single(kind, [FLAGS, fixed(0)], "bool", "Reducer")
    yield single("ARG_MAX", [X, [2]], "int64", "ArgMax", outputType=4)
    yield single("ARG_MIN", [X, fixed(-1)], "int32", "ArgMin", outputType=2)
    yield single("TOPK_V2", [X, fixed(3)], ["float32", "int32"])
    yield single("SEGMENT_SUM", [X[0], np.int32([0, 0, 1, 2, 2, 2])])
    for kind in "SUM", "PROD", "MAX", "MIN":
        yield single(f"UNSORTED_SEGMENT_{kind}", [X[0], np.int32([2, 0, -1, 2, 0, 0]), fixed(4)])
    yield single("SELECT", [FLAGS[:, 0], INTS, -INTS], "int32")
    yield single("SELECT_V2", [FLAGS[0], X, Y])

    window = {"strideH": 2, "strideW": 1, "dilationWFactor": 2, "fusedActivationFunction": RELU6}
    for padding in SAME, VALID:
        layer = [X, weight(6, 3, 2, 2), weight(6)]
        yield single("CONV_2D", layer, options="Conv2D", padding=padding, **window)
        layer = [X, weight(1, 2, 2, 8), weight(8)]
        window_ = {"padding": padding, "depthMultiplier": 2, **window}
        yield single("DEPTHWISE_CONV_2D", layer, options="DepthwiseConv2D", **window_)
        layer = [[2, 13 - (padding == SAME), 15, 3], weight(3, 3, 3, 4), X, weight(3)]
        strides = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU}
        yield single("TRANSPOSE_CONV", layer, options="TransposeConv", **strides)
    yield single("CONV_3D", [X[None], weight(2, 3, 2, 4, 3), weight(3)], options="Conv3D", **CUBE)
    layer = [[1, 2, 12, 5, 3], weight(2, 3, 2, 3, 4), X[None]]
    yield single("CONV_3D_TRANSPOSE", layer, options="Conv3D", **CUBE)
    for kind in "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D":
        yield single(kind, [X], options="Pool2D", fusedActivationFunction=RELU_N1_TO_1, **POOL)
    yield single("FULLY_CONNECTED", [X, weight(7, 20), None], options="FullyConnected")
    layer = [X, weight(7, 4), weight(7)]
    yield single("FULLY_CONNECTED", layer, options="FullyConnected", keepNumDims=True)
    yield single(
        "BATCH_MATMUL",
        [X, X[0, :, :3].repeat(2, 2)[..., :5]],
        options="BatchMatMul",
        adjX=True,
        adjY=True,
    )
    for kind, options in (
        ("BILINEAR", "ResizeBilinear"),
        ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    ):
        for how in {}, {"alignCorners": True}, {"halfPixelCenters": True}:
            yield single(f"RESIZE_{kind}", [X, [4, 12]], options=options, **how)

    yield single("RESHAPE", [X, [-1, 8]])
    yield single("RESHAPE", [X, np.int32([3, -1])])
    yield single("RESHAPE", [X], options="Reshape", newShape=[12, -1])
    yield single("SQUEEZE", [Y[None]], options="Squeeze", squeezeDims=[-1])
    yield single("EXPAND_DIMS", [X, [-2]])
    yield single("TRANSPOSE", [X, [2, 0, 3, 1]])
    yield single("CONCATENATION", [X, X[:, :2]], options="Concatenation", axis=-3)
    yield single("PACK", [X, -X], options="Pack", valuesCount=2, axis=2)
    yield single("UNPACK", [X], ["float32"] * 4, "Unpack", num=4, axis=-1)
    yield single("SPLIT", [fixed(1), X], ["float32"] * 3, "Split", numSplits=3)
    yield single("SPLIT_V", [X, [1, -1], fixed(2)], ["float32"] * 2, "SplitV", numSplits=2)
    for bounds in fixed, fed:
        begin, size = bounds(np.int32([1, 2, 0, 1])), bounds(np.int32([1, -1, 3, 2]))
        yield single("SLICE", [X, begin, size])
        begin, end = bounds(np.int32([1, -2, 1, 0])), bounds(np.int32([2, 0, 9, 3]))
        masks = {"shrinkAxisMask": 1, "endMask": 2, "beginMask": 8}
        yield single(
            "STRIDED_SLICE", [X, begin, end, [1, -2, 2, 1]], options="StridedSlice", **masks
        )
        masks = {"ellipsisMask": 1, "newAxisMask": 4, "shrinkAxisMask": 2}
        yield single("STRIDED_SLICE", [X, begin, end, [1] * 4], options="StridedSlice", **masks)
        yield single("PAD", [Y, bounds(SOME)])
        yield single("FILL", [bounds(np.int32([2, 3])), np.array(1.5, "float32")])
        yield single("TILE", [Y, bounds(np.int32([2, 3]))])
        yield single("RANGE", [bounds(np.array(n, "int32")) for n in (7, -2, -3)], "int32")
    yield single("STRIDED_SLICE", [Y, [1, 0], [3, 1], [1, 1]], options="StridedSlice", offset=True)
    yield single("PADV2", [Y, fixed(SOME), fixed(2.5)])
    yield single("MIRROR_PAD", [X[0, 0], fixed(SOME)], options="MirrorPad", mode=1)
    yield single("BROADCAST_TO", [Y, [2, 5, 3]])
    yield single("BROADCAST_ARGS", [[3, 1], [2, 1, 5]], "int32")
    yield single("REVERSE_V2", [X, [1]])
    lengths = np.int32([3, 5])
    yield single("REVERSE_SEQUENCE", [X, lengths], options="ReverseSequence", seqDim=2, batchDim=0)
    yield single("DEPTH_TO_SPACE", [X], options="DepthToSpace", blockSize=2)
    yield single("SPACE_TO_DEPTH", [X[:, :, :4]], options="SpaceToDepth", blockSize=2)
    yield single("BATCH_TO_SPACE_ND", [X, [2, 1], fixed(SOME)])
    yield single("GATHER", [X, SOME], options="Gather", axis=2, batchDims=1)
    yield single("GATHER_ND", [X, SOME])
    yield single("EMBEDDING_LOOKUP", [SOME[0], weight(4, 5)])
    yield single("SCATTER_ND", [np.int32([[1], [3], [1]]), X[0, 0, :3], [5, 4]])
    yield single("SPARSE_TO_DENSE", [SOME, [2, 4], Y[:2, 0], fixed(9.0)], options="SparseToDense")
    yield single("DYNAMIC_UPDATE_SLICE", [X[0], X[1, :2, :3], np.int32([1, 9, -1])])
    yield single("ONE_HOT", [SOME, fixed(3), fixed(1.0), fixed(-1.0)], options="OneHot", axis=1)
    yield single("MATRIX_DIAG", [X])
    yield single("MATRIX_SET_DIAG", [X, X[..., 0, :]])
    yield single("SHAPE", [X], "int64", "Shape", outType=4)
    yield single("RANK", [X], "int32")
    yield single("WHERE", [FLAGS], "int64")
    yield single("UNIQUE", [INTS.ravel() // 50], ["int32", "int32"], "Unique")
    for part in "COMPLEX_ABS", "REAL", "IMAG":
        spectrum = File()
        complex_ = spectrum.main.op("RFFT2D", [X, [4, 8]], "complex64")
        spectrum.main.op(part, [spectrum.main.op("RESHAPE", [complex_, [12, -1]], "complex64")])
        yield spectrum


def kind_of(file):
    return OPS[file.model.operatorCodes[-1].builtinCode]


@pytest.mark.parametrize("file", [*files()], ids=kind_of)
def test_an_op_means_what_it_does_in_litert(file):
    content = file.bytes()
    assert_same(sw.evaluate(content, file.feeds), litert(content)(file.feeds))


def test_local_response_normalisation():
    """The reference kernel's window lacks its last channel, and those that users run have it."""
    norm = {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.75}
    file = single("LOCAL_RESPONSE_NORMALIZATION", [X], options="LocalResponseNormalization", **norm)
    usual = litert(file.bytes(), OpResolverType.AUTO)
    assert_same(sw.evaluate(file.bytes(), file.feeds), usual(file.feeds))


def lstm_operands(units, features, *, coupled=False, peepholes=False, projected=0, seed=0):
    """The 17 weights of one direction."""
    seeds = iter(range(seed, seed + 17))

    def each(count, *shape, is_given=True, has_input_gate=True):
        made = [weight(*shape, seed=next(seeds)) if is_given else None for _ in range(count)]
        return [None, *made[1:]] if coupled and has_input_gate else made

    return [
        *each(4, units, features),
        *each(4, units, projected or units),
        *each(3, units, is_given=peepholes),
        *each(4, units),
        *([weight(projected, units), weight(projected)] if projected else [None, None]),
    ]


@pytest.mark.parametrize(
    ("cell", "options", "is_normalised"),
    [
        ({}, {"fusedActivationFunction": TANH, "cellClip": 0.6}, False),
        (
            {"coupled": True, "peepholes": True},
            {"fusedActivationFunction": RELU, "timeMajor": True},
            False,
        ),
        (
            {"projected": 3, "peepholes": True},
            {"fusedActivationFunction": TANH, "projClip": 0.4},
            True,
        ),
        ({"coupled": True}, {"fusedActivationFunction": RELU6, "cellClip": 0.6}, False),
    ],
)
def test_an_lstm_over_a_sequence(cell, options, is_normalised):
    batch = 5 if options.get("timeMajor") else 6
    states = [state((batch, cell.get("projected", 7))), state((batch, 7))]
    norms = [weight(7, seed=n) if is_normalised else None for n in range(4)]
    operands = [X[0], *lstm_operands(7, 4, **cell), *states, *norms]
    kind, name = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    check_file(single(kind, operands, options=name, **options))


@pytest.mark.parametrize("merged", [False, True])
def test_a_bidirectional_lstm(merged):
    weights = [*lstm_operands(7, 4), *lstm_operands(7, 4, seed=20)]
    operands = [X[0], *weights, *(state((6 - merged, 7)) for _ in range(4)), *[None] * 9]
    options = {"fusedActivationFunction": TANH, "timeMajor": merged, "mergeOutputs": merged}
    kind, name = "BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM"
    check_file(single(kind, operands, ["float32"] * (2 - merged), name, **options))


@pytest.mark.parametrize("activation", [NONE, TANH, RELU6])
def test_a_simple_recurrent_layer(activation):
    operands = [X[0], weight(7, 4), weight(7, 7), weight(7), state((6, 7))]
    kind = "UNIDIRECTIONAL_SEQUENCE_RNN"
    check_file(single(kind, operands, options="SequenceRNN", fusedActivationFunction=activation))


def test_a_layer_of_one_step_keeps_its_state_in_a_stream():
    operands = [X[0, 0], *lstm_operands(7, 4), state((5, 7)), state((5, 7)), *[None] * 4]
    content = single("LSTM", operands, options="LSTM", fusedActivationFunction=TANH).bytes()
    model, theirs = sw.compile(content, carry={"*.next": "*"}), litert(content)
    x, *states = (spec.name for spec in model.inputs)
    stream = model.stream({name: np.zeros((5, 7), "float32") for name in states})
    for row in X[1]:
        assert_same(stream.run({x: row}), theirs({x: row}))


def detector(dtype, **options):
    anchors = np.float32(np.random.default_rng(0).uniform(0.2, 0.6, (60, 4)))
    operands = [random((1, 60, 4)), abs(random((1, 60, 4), seed=1)) / 3, fixed(anchors)]
    if dtype == "uint8":
        operands = [
            fed(random((1, 60, 4), "uint8"), 0.02, 128),
            fed(
                np.random.default_rng(1).permutation(240).astype("uint8").reshape(1, 60, 4), 1 / 256
            ),
            fixed((anchors * 255).astype("uint8"), 1 / 255),
        ]
    usual = {"max_detections": 8, "max_classes_per_detection": 1, "num_classes": 3}
    usual |= {"nms_score_threshold": 0.25, "nms_iou_threshold": 0.4}
    usual |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    custom = bytes(flexbuffers.Dumps(usual | options))
    return single("TFLite_Detection_PostProcess", operands, ["float32"] * 4, custom=custom)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {}),
        ("uint8", {"max_classes_per_detection": 2}),
        ("float32", {"use_regular_nms": True, "detections_per_class": 4}),
        ("uint8", {"use_regular_nms": True, "nms_score_threshold": 233 / 256, "num_classes": 4}),
        ("float32", {"use_regular_nms": True, "nms_score_threshold": 9.0}),
    ],
)
def test_the_end_of_a_detector(dtype, options):
    check_file(detector(dtype, **options), opt_levels=[] if options else [3])


@pytest.mark.parametrize("more", [[], [fixed(0.0)]])
def test_non_maximum_suppression(more):
    corners = abs(random((30, 2)))
    boxes, scores = np.hstack([corners, corners + 1]), random([30], seed=1)
    results = ["int32", *["float32"] * len(more), "int32"]
    operands = [boxes, scores, fixed(12), fixed(0.3), fixed(-0.2), *more]
    check_file(single(f"NON_MAX_SUPPRESSION_V{4 + len(more)}", operands, results), opt_levels=[])


def test_mediapipes_transposed_convolution():
    filters, bias = weight(3, 2, 2, 4), weight(3)
    options = np.int32([1, 2, 2]).tobytes()
    file = single("Convolution2DTransposeBias", [X, filters, bias], custom=options)
    woven = np.einsum("nhwi,oyxi->nhywxo", X, filters.values).reshape(2, 12, 10, 3)
    assert_same(sw.evaluate(file.bytes(), file.feeds), woven + bias.values)


def test_a_flex_op_is_tensorflows():
    node = graph_def_class()().node.add(op="LeakyRelu")
    node.attr.add(key="alpha").value.f = 0.5
    options = flexbuffers.Dumps(["LeakyRelu", node.SerializeToString().decode("ascii")])
    file = single("FlexLeakyRelu", [X], custom=bytes(options))
    assert_same(sw.evaluate(file.bytes(), file.feeds), np.maximum(X, X / 2))


def test_a_list_of_flex_ops():
    file = File()

    def flex(name, operands, dtype):
        node = graph_def_class()().node.add(op=name)
        node.attr.add(key="element_dtype").value.type = 1
        options = flexbuffers.Dumps([name, node.SerializeToString().decode("ascii")])
        return file.main.op(f"Flex{name}", operands, dtype, custom=bytes(options))

    shape = [-1, *X.shape[1:]]
    blank = flex("TensorListReserve", [shape, fixed(2)], "variant")
    filled = flex("TensorListSetItem", [blank, fixed(1), X], "variant")
    flex("TensorListStack", [filled, shape], "float32")
    assert_same(sw.evaluate(file.bytes(), file.feeds), np.stack([0 * X, X]))


def test_a_shift_clamps_its_count():
    check_file(single("RIGHT_SHIFT", [INTS, np.int32([-30, -1, 32, 33])], "int32"))
