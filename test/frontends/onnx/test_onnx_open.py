"""One import for all sizes, against the import at each size and against onnxruntime."""

import functools
import itertools
import re

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_graphs import parse
from open_checking import agrees_with_fixed, inputs_for, lowered, open_module, outcome, random_sizes

import stepwell as sw
from checking import onnxruntime_results, random
from stepwell import evaluator
from stepwell.dialects.signature import open_sizes
from stepwell.driver.sources import output_types
from stepwell.frontends.source import NeedsPins
from stepwell.runtime.extents import symbol

LAST = 2**63 - 1
WEIGHTS = {
    "w": (4, 2, 3, 3),
    "square": (2, 2, 3, 3),
    "up": (2, 3, 3, 4),
    "gain": (2,),
    "lw": (2, 12, 2),
    "lr": (2, 12, 3),
    "gw": (1, 9, 2),
    "gr": (1, 9, 3),
}


def model_of(body, inputs="float[n, 2, h, v] x", output="float", opset=18):
    """`@1,2` in the body stands for a constant vector of int64, and `@@1` for a scalar."""
    words = body.replace("(", "( ").replace(")", " )").replace(", ", " , ").split()
    constants = {}
    for i, word in enumerate(words):
        if word.startswith("@"):
            numbers = np.array(
                [(float if "." in word else int)(n) for n in word.strip("@").split(",")]
            )
            numbers = numbers.astype(np.float32 if "." in word else np.int64)
            constants[f"c{i}"] = numbers[0] if word.startswith("@@") else numbers
            words[i] = f"c{i}"
        elif word in WEIGHTS:
            constants[word] = random(WEIGHTS[word], seed=i)
    model = parse(f"g ({inputs}) => ({output}[] y) {{ {' '.join(words)} }}", opset)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()
    )
    return model


def is_empty(sizes):
    return 0 in sizes.values()


HEIGHT = "s = Shape <start = 2, end = 3> (x)"
EXACT = [
    "y = Conv <strides = [2, 3], pads = [0, 1, 2, 0], dilations = [2, 1]> (x, w)",
    'y = Conv <strides = [2, 4], auto_pad = "SAME_UPPER"> (x, w)',
    'y = Conv <strides = [3, 2], auto_pad = "SAME_LOWER"> (x, w)',
    "y = MaxPool <kernel_shape = [3, 2], strides = [2, 3], ceil_mode = 1, pads = [1, 1, 1, 1]> (x)",
    "y = AveragePool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1> (x)",
    "y = AveragePool <kernel_shape = [3, 3], pads = [1, 2, 1, 0]> (x)",
    "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (x)",
    'y = AveragePool <kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_UPPER"> (x)',
    "y = GlobalAveragePool (x)",
    "y = InstanceNormalization (x, gain, gain)",
    "y = Softmax <axis = 2> (x)",
    "y = Flatten <axis = 2> (x)",
    "y = Reshape (x, @0,-1)",
    "y = Slice (x, @1,-3, @-1,7, @2,3)",
    f"y = Slice (x, @-2,{LAST}, @-{LAST},1, @2,3, @-1,-2)",
    f"y = Slice (x, @-9,2, @{LAST},{LAST}, @2,3, @3,2)",
    f"{HEIGHT} e = Sub (s, @4) y = Slice (x, @0, e, @3)",
    f"{HEIGHT} e = Neg (s) y = Slice (x, e, @{LAST}, @3)",
    f"{HEIGHT} y = Slice (x, s, @0, @3, @-1)",
    f"{HEIGHT} e = Div (s, @2) y = Slice (x, e, s, @2)",
    f"{HEIGHT} e = Neg (s) r = Mod (e, @4) p = Concat <axis = 0> (@0, r) y = Pad (x, p, , @2)",
    f"{HEIGHT} f = Cast <to = 1> (s) g = Div (f, @3.0) k = Ceil (g) e = Cast <to = 7> (k)"
    " y = Slice (x, @0, e, @2)",
    f"{HEIGHT} f = Cast <to = 1> (s) g = Mul (f, @1.5) e = Cast <to = 7> (g)"
    " y = ConstantOfShape (e)",
    f"{HEIGHT} f = Cast <to = 1> (s) r = Sqrt (f) y = Mul (x, r)",
    f"{HEIGHT} b = Greater (s, @5) e = Where (b, @5, s) y = Slice (x, @0, e, @2)",
    f"{HEIGHT} r = Concat <axis = 0> (@1,2,1, s) y = Tile (x, r)",
    f"{HEIGHT} e = Squeeze (s) r = Range (e, @@1, @@-2) y = Cast <to = 1> (r)",
    f"{HEIGHT} q = Squeeze (s) e = Cast <to = 1> (q) y = Range (@@1.0, e, @@2.0)",
    "s = Shape (x) p = ReduceProd (s) y = Reshape <allowzero = 1> (x, p)",
    "s = Shape (x) m = ReduceMax <keepdims = 1> (x, @2,3) e = Equal (s, @-1) k = Where (e, @1, s)"
    " y = Expand (m, k)",
    "a, y = Split <axis = 2, num_outputs = 2> (x)",
    'y = Pad <mode = "edge"> (x, @0,0,2,1,0,0,0,3)',
    "y = Trilu (x, @@1)",
    "y = CumSum <reverse = 1, exclusive = 1> (x, @@3)",
    "y, i = TopK <axis = 2> (x, @3)",
    f"{HEIGHT} y, i = TopK <axis = 2, largest = 0> (x, s)",
    "y = Gather <axis = 2> (x, @@-2)",
    "q, k, z = DynamicQuantizeLinear (x) y = DequantizeLinear (q, k, z)",
    'y = Einsum <equation = "nchw,ncgw->nhg"> (x, x)',
    "p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) u = Resize (p, , @1.,1.,2.,2.)"
    " y = Concat <axis = 1> (u, x)",
]
# An import at fixed sizes passes some empty tensors through these.
UNLESS_EMPTY = [
    "y = ConvTranspose <strides = [2, 3], pads = [1, 0, 2, 1], output_padding = [1, 0]> (x, up)",
    'y = ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, up)',
    "s = Shape (x) t = Gather (s, @3,1,0,2) y = Reshape (x, t)",
    "y = SpaceToDepth <blocksize = 2> (x)",
    "y = Hardmax <axis = 2> (x)",
    "r = Reshape (x, @0,2,-1) t = Transpose <perm = [2, 0, 1]> (r) y = LSTM <hidden_size = 3,"
    ' direction = "bidirectional"> (t, lw, lr)',
    "r = Reshape (x, @0,2,-1) t = Transpose <perm = [2, 0, 1]> (r)"
    " a, y = GRU <hidden_size = 3> (t, gw, gr)",
]


@pytest.mark.parametrize("body", EXACT + UNLESS_EMPTY)
def test_a_graph_means_the_same_at_every_size(body):
    model = model_of(body)
    agrees_with_fixed(
        model,
        [*random_sizes("nhv", largest=9), {"n": 1, "h": 6, "v": 4}],
        may_refuse=is_empty if body in UNLESS_EMPTY else None,
        reference=functools.partial(onnxruntime_results, model),
    )


# Each takes `T` to `U`, and keeps two channels.
LINKS = [
    "U = Conv <strides = [2, 1], pads = [1, 1, 1, 1]> (T, square)",
    'U = Conv <strides = [1, 3], auto_pad = "SAME_LOWER"> (T, square)',
    "U = ConvTranspose <strides = [2, 2], pads = [1, 1, 0, 1]> (T, square)",
    "U = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (T)",
    "U = AveragePool <kernel_shape = [3, 1], strides = [2, 1], pads = [1, 0, 1, 0]> (T)",
    "U = GlobalAveragePool (T)",
    "U = Transpose <perm = [0, 1, 3, 2]> (T)",
    "U = Slice (T, @1,-5, @-1,6, @2,3)",
    f"U = Slice (T, @-1, @-{LAST}, @3, @-2)",
    "U = Pad (T, @0,0,1,-1,0,0,2,0)",
    "U = Resize (T, , @1.,1.,2.,0.5)",
    "U = Reshape (T, @0,0,-1,2)",
    "U = Add (T, x)",
    "U = Concat <axis = 2> (T, x)",
    "U = MatMul (T, x)",
    'Us = Shape (x) U = Resize <mode = "linear"> (T, , , Us)',
    "Us = Shape (x) U = Expand (T, Us)",
    "Us = Shape (x) U = Reshape (T, Us)",
    "Us = Shape (x) Ut = Shape (T) Ud = Sub (Us, Ut) Ua = Div (Ud, @2) Ub = Sub (Ud, Ua)"
    " Up = Concat <axis = 0> (Ua, Ub) U = Pad (T, Up)",
    "Us = Shape <start = 2> (x) U = Slice (T, @0,0, Us, @2,3)",
]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_is_never_silently_wrong(seed):
    """It may refuse more than a fixed import, as where a 1 meets an extent that it must equal."""
    chosen = np.random.default_rng(seed).choice(LINKS, 4)
    names = ["x", "a", "b", "c", "y"]
    body = " ".join(
        re.sub(r"\bU", new, re.sub(r"\bT\b", old, link))
        for link, old, new in zip(chosen, names, names[1:], strict=False)
    )
    squares = [{"n": 1, "h": size, "v": size} for size in (2, 4, 7)]
    sizes = [*random_sizes("nhv", 6, 9, seed), *squares]
    model = model_of(body)
    if isinstance(error := outcome(open_module, model), sw.Error):
        assert not isinstance(error, NeedsPins), error
    else:
        agrees_with_fixed(model, sizes, may_refuse=lambda sizes: True, least=0)


def test_attention_between_codes_stays_in_integers():
    def coded(name):
        return (
            f"{name}q = QuantizeLinear ({name}, @@0.05)"
            f" {name}d = DequantizeLinear ({name}q, @@0.05)"
        )

    body = f"{coded('a')} {coded('b')} y = MatMul (ad, bd)"
    model = model_of(body, "float[n, 3, length] a, float[n, length, 8] b")
    module = lowered(open_module(model), "graph")
    assert 'out_dtype = "int32"' in str(module)
    feeds = inputs_for(model, {"n": 2, "length": 21})
    expected = onnxruntime_results(model, feeds)["y"]
    np.testing.assert_allclose(sw.compile(model).run(feeds)["y"], expected, atol=1e-4)
    with pytest.raises(sw.Error, match="overflow"):
        evaluator.evaluate_module(module, [*inputs_for(model, {"n": 1, "length": 40000}).values()])


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_from_the_data_may_be_longer_than_it(mode):
    model = model_of(f'y = Pad <mode = "{mode}"> (x, @0,0,4,1,0,0,0,3)', opset=19)
    pads = (0, 0), (0, 0), (4, 0), (1, 3)
    agrees_with_fixed(model, random_sizes("nhv"), reference=lambda f: np.pad(f["x"], pads, mode))


TRANSFORMATIONS = (
    *("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    *("half_pixel_symmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
FILTERS = (
    *(
        f'nearest_mode = "{way}"'
        for way in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    ),
    *('mode = "linear"', 'mode = "linear", antialias = 1', 'mode = "cubic", exclude_outside = 1'),
    'mode = "cubic"',
)


@pytest.mark.parametrize(("transformation", "how"), [*itertools.product(TRANSFORMATIONS, FILTERS)])
def test_resizing_has_the_same_ties(transformation, how):
    head = f'y = Resize <coordinate_transformation_mode = "{transformation}", axes = [0, 1], {how}>'
    region = "@0.25,-0.5,1.25,1." if "crop" in transformation else ""
    inputs = "float[h, v] x, float[a, b] like"
    for tail in ", @3.,0.75)", ", , s)", ", , twice)":
        body = f"s = Shape (like) t = Shape (x) twice = Mul (t, @2,1) {head} (x, {region} {tail}"
        sizes = random_sizes("hvab", count=5, largest=8, seed=len(body))
        agrees_with_fixed(model_of(body, inputs, opset=19), sizes, may_refuse=is_empty)


def test_nearest_resizing_by_whole_factors_only_repeats():
    text = str(open_module(model_of("y = Resize (x, , @1.,1.,2.,3.)")))
    assert text.count("graph.repeat") == 2
    assert "graph.gather" not in text


def test_shape_arithmetic_leaves_no_ops_and_what_is_fixed_is_constant():
    body = "s = Shape (x) c = Gather (s, @@1) f = Cast <to = 1> (c) r = Sqrt (f) y = Div (x, r)"
    assert [op.name for op in open_module(model_of(body)).walk()][2:-1] == [
        *("graph.constant", "graph.cast", "graph.sqrt", "graph.divide"),
    ]


def test_extents_that_a_node_ties_become_one_symbol():
    inputs = "float[batch, past, size] old, float[rows, length, 8] new"
    module = open_module(model_of("y = Concat <axis = 1> (old, new)", inputs))
    shape = symbol("batch"), symbol("past") + symbol("length"), 8
    assert output_types(module) == [(shape, "float32")]
    assert len(open_sizes(module).symbols) == 5
    with pytest.raises(sw.Error, match=r"y \(Concat\): the parts must .* size == 8"):
        evaluator.evaluate_module(module, [random((2, 3, 7)), random((2, 1, 8))])


@pytest.mark.parametrize(
    ("first", "second", "is_tied"),
    [("n, 3", "n, 3", True), ("n, 3", "m, 3", False), ("any, any", "any, 3", False)],
)
def test_extents_broadcast_unless_they_have_one_name(first, second, is_tied):
    module = open_module(model_of("y = Add (a, b)", f"float[{first}] a, float[{second}] b"))
    a, b = random((4, 3)), random((1, 3), seed=1)
    if is_tied:
        with pytest.raises(sw.Error, match="must agree"):
            evaluator.evaluate_module(module, [a, b])
    else:
        np.testing.assert_array_equal(evaluator.evaluate_module(module, [a, b])[0], a + b)
    with pytest.raises(sw.Error, match=r"y \(Add\)"):
        evaluator.evaluate_module(module, [a, random((2, 3))])


def test_an_extent_that_is_typically_one_still_broadcasts():
    model = model_of("m = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x) y = Mul (x, m)")
    x = random((1, 2, 4, 5))
    (y,) = evaluator.evaluate_module(open_module(model, [(1, 2, 4, 4)]), [x])
    np.testing.assert_allclose(y, onnxruntime_results(model, {"x": x})["y"], atol=1e-6)


def branching(bound):
    branches = (
        "then_branch = t () => (float[] a) { a = Neg (c) }, "
        "else_branch = e () => (float[] b) { b = Abs (c) }"
    )
    return model_of(f"c = Conv (x, w) {HEIGHT} k = Greater (s, @{bound}) y = If <{branches}> (k)")


def test_a_branch_that_the_demands_decide_needs_no_pin():
    agrees_with_fixed(branching(2), random_sizes("nhv"))


@pytest.mark.parametrize(
    "model",
    [
        branching(5),
        model_of("y = Resize (x, , @1.,1.,1.,0.6)"),
        model_of(
            f"{HEIGHT} f = Cast <to = 1> (s) g = Mul (f, @0.1) e = Cast <to = 7> (g)"
            " y = ConstantOfShape (e)"
        ),
    ],
)
def test_what_no_formula_gives_is_computed_in_the_call(model):
    agrees_with_fixed(model, random_sizes("nhv"))


def test_a_pin_names_its_axes_and_its_node():
    with pytest.raises(NeedsPins, match="Squeeze") as caught:
        open_module(model_of("y = Squeeze (x)"))
    assert list(caught.value.axes) == [(0, 0)]


def test_an_error_that_no_size_mends_is_no_pin():
    with pytest.raises(sw.Error, match="the input has 5 channels") as caught:
        open_module(model_of("y = Conv (x, w)", "float[n, 5, h, v] x"))
    assert not isinstance(caught.value, NeedsPins)


def test_a_later_window_shows_that_earlier_arithmetic_is_positive():
    """PyTorch computes a convolution's size by a division that would truncate a negative one."""
    body = (
        f"{HEIGHT} a = Sub (s, @3) b = Div (a, @2) e = Add (b, @1)"
        " k = Concat <axis = 0> (@0,0, e, @0) c = Conv <strides = [2, 2]> (x, w) y = Reshape (c, k)"
    )
    model = model_of(body)
    assert "max(" not in str(open_module(model))
    agrees_with_fixed(model, random_sizes("nhv"))


def test_formulas_that_must_agree_tie_the_extents_of_one_name():
    body = "t = Slice (b, @0, @512, @0) y = Concat <axis = 1> (a, t)"
    module = open_module(model_of(body, "float[length, 2] a, float[length, 3] b"))
    assert output_types(module) == [((symbol("length"), 5), "float32")]
    assert "b.shape" not in str(next(iter(module.ops)).function_type)
