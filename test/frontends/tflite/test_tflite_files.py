"""What a `.tflite` file may hold besides ops, and files that cannot be compiled."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from damage import survives_damage
from lite_files import RELU, File, Subgraph, check_file, fed, fixed, litert, result, single

import stepwell as sw
from checking import assert_same, check, random
from stepwell.driver.recalled import Recalled
from stepwell.tools.cli import main

X = random((2, 6, 5, 4))
STEP = {"strideH": 1, "strideW": 1}


def convolution(x=X):
    file = File()
    halves = file.main.op("DEQUANTIZE", [fixed(random((8, 3, 3, 4), "float16"))])
    x = file.main.tensor(x, open_axes=(0, 1))
    y = file.main.op("CONV_2D", [x, halves, fixed(random([8]))], options="Conv2D", **STEP)
    file.main.op("MEAN", [y, [1, 2]], options="Reducer")
    return file


def test_a_file_is_told_by_content_and_may_have_metadata_appended(tmp_path):
    file, labels = convolution(), io.BytesIO()
    with zipfile.ZipFile(labels, "w") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    (path := tmp_path / "model.bin").write_bytes(file.bytes() + labels.getvalue())
    right = litert(file.bytes())(file.feeds)
    for model in path, bytearray(path.read_bytes()):
        assert_same(sw.evaluate(model, file.feeds), right)
    doubled = sw.from_tflite(path) * 2
    assert_same(sw.evaluate(doubled, file.feeds), right[0] * 2)


def test_open_extents_stay_open():
    file = convolution()
    model, theirs = sw.compile(file.bytes(), specialize=False), litert(file.bytes())
    ((name, shape),) = ((spec.name, spec.shape) for spec in model.inputs)
    assert shape == (None, None, 5, 4)
    for x in X, random((3, 9, 5, 4)):
        assert_same(model.run({name: x}), theirs({name: x}))


def test_a_model_pickles_and_gives_any_tensor():
    file = convolution()
    model = pickle.loads(pickle.dumps(sw.compile(file.bytes(), outputs=["t0_1"])))
    assert_same(model.run(file.feeds), random((8, 3, 3, 4), "float16").astype("float32"))
    with pytest.raises(sw.Error, match='no tensor "t9".*"t0_6"'):
        sw.compile(file.bytes(), outputs=["t9"])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    monkeypatch.setattr("stepwell.driver.cache.store.WORTH_STORING_SECONDS", 0)


def test_commands_take_a_file_and_the_cache_recalls_it(tmp_path, capsys, cache):
    file = single("ADD", [X, fixed(X[0])], options="Add")
    (path := tmp_path / "model.tflite").write_bytes(file.bytes())
    assert main(["bench", str(path), "--against", "litert"]) == 0
    assert "litert" in capsys.readouterr().out
    for _ in range(2):
        assert_same((model := sw.compile(path)).run(file.feeds), X + X[0])
    assert isinstance(model, Recalled)
    assert "graph.add" in model.ir("graph")


def test_a_signature_chooses_a_subgraph_and_names_its_tensors(tmp_path, capsys, cache):
    file = single("NEG", [X])
    other = Subgraph(file)
    other.op("SUB", [X, X], options="Sub")
    file.sign("negate", file.main, ["x"], ["y"])
    file.sign("subtract", other, ["left", "right"], ["difference"])
    file.model.signatureDefs[1].inputs.reverse()
    assert_same(sw.evaluate(file.bytes(), file.feeds), {"t0_1": -X})
    model = sw.compile(file.bytes(), signature="subtract")
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == [
        "left",
        "right",
        "difference",
    ]
    np.testing.assert_array_equal(model(X, -X), 2 * X)
    (path := tmp_path / "model.tflite").write_bytes(file.bytes())
    feeds = {"left": X, "right": X}
    assert sw.tune(path, tmp_path / "log", feeds=feeds, signature="subtract").is_exhausted
    assert main(["verify", str(path), "--signature", "decode"]) == 1
    assert 'no signature "decode". It has: "negate", "subtract"' in capsys.readouterr().err
    for is_cached in False, True:
        assert_same(sw.compile(path).run(file.feeds), {"t0_1": -X})
        assert_same(sw.compile(path, signature="negate").run({"x": X}), {"y": -X})
        model = sw.compile(path, signature="subtract")
        assert isinstance(model, Recalled) == is_cached
        np.testing.assert_array_equal(model(X, -X), 2 * X)
        assert "graph.subtract" in model.ir("graph")


def sparse(file, number, array, block):
    """Store a matrix, or a 1x1 filter, by the rows of its blocks that are not all zero."""
    tensor, rank = file.main.table.tensors[number], array.ndim
    rows, columns = array.shape[0] // block[0], array.shape[-1] // block[1]
    blocks = array.reshape(rows, block[0], columns, block[1]).transpose(0, 2, 1, 3)
    is_kept = blocks.any(axis=(2, 3))
    listed = schema.DimensionMetadataT(
        1,
        arraySegmentsType=1,
        arraySegments=schema.Int32VectorT(np.int32([0, *is_kept.sum(axis=1).cumsum()])),
        arrayIndicesType=3,
        arrayIndices=schema.Uint8VectorT(np.uint8(is_kept.nonzero()[1])),
    )
    before, after = (
        [schema.DimensionMetadataT(0, n) for n in side]
        for side in ([rows, *[1] * (rank - 2)], block)
    )
    tensor.sparsity = schema.SparsityParametersT(
        [*range(rank + 2)], [0, rank - 1], [*before, listed, *after]
    )
    file.model.buffers[tensor.buffer].data = np.frombuffer(blocks[is_kept].tobytes(), np.uint8)


def pruned(block):
    is_kept = np.random.default_rng(0).random((64 // block[0], 96 // block[1])) < 0.06
    weight = (random((64, 96)) * np.kron(is_kept, np.ones(block, bool)))[:, None, None]
    file = File()
    dense = file.main.op("DENSIFY", [fixed(weight)])
    sparse(file, 0, weight, block)
    operands = [random((1, 12, 12, 96)), dense, fixed(random([64]))]
    file.main.op("CONV_2D", operands, options="Conv2D", fusedActivationFunction=RELU, **STEP)
    return file


@pytest.mark.parametrize("block", [(1, 1), (4, 2)])
def test_sparse_constants_reach_the_sparse_kernels(block):
    file = pruned(block)
    check_file(file)
    assert "sparse" in sw.compile(file.bytes(), target="x86-64-v3").ir("te")


def branching():
    file = File()
    for kind in "ADD", "MUL":
        Subgraph(file).op(kind, [X, X], options=kind.title())
    operands = [np.array(True), X, X[::-1]]
    file.main.op("IF", operands, options="If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return file


def test_a_branch_is_taken_as_the_model_runs():
    model = sw.compile(branching().bytes(), specialize=False)
    np.testing.assert_array_equal(model(True, X, -X), X - X)
    np.testing.assert_array_equal(model(False, X, -X), X * -X)


def looping():
    """A recurrence over rows, which writes each as Keras's loops do: between two slices."""
    file, rows = File(), X[0, 0]
    carried = [np.array(0, "int32"), np.zeros(4, "float32"), np.zeros_like(rows), rows]
    test, body = Subgraph(file), Subgraph(file)
    counter, *_ = map(test.tensor, carried)
    test.op("LESS", [counter, fixed(len(rows))], "bool")
    counter, total, written, given = map(body.tensor, carried)
    following = body.op("ADD", [counter, fixed(1)], "int32", "Add")
    row = body.op("GATHER", [given, counter], options="Gather")
    total = body.op("TANH", [body.op("ADD", [total, row], options="Add")])

    def pair(first, second):
        return body.op("PACK", [first, fixed(second)], "int32", "Pack", valuesCount=2)

    before = body.op("SLICE", [written, [0, 0], pair(counter, -1)])
    after = body.op("SLICE", [written, pair(following, 0), [-1, -1]])
    parts = [before, body.op("RESHAPE", [total, [1, 4]]), after]
    body.table.outputs = [
        following,
        total,
        body.op("CONCATENATION", parts, options="Concatenation"),
        given,
    ]
    operands, types = [*map(fixed, carried[:3]), rows], ["int32", *["float32"] * 3]
    file.main.op("WHILE", operands, types, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    return file


def test_a_loop_keeps_fixed_shapes_where_it_slices_at_its_counter():
    file = looping()
    check_file(file)
    assert [spec.shape for spec in sw.compile(file.bytes()).outputs] == [(), (4,), (5, 4), (5, 4)]


def with_variable(first):
    """y = total = total + x."""
    file = File()
    start, named = Subgraph(file), {"options": "VarHandle", "sharedName": "total"}
    start.op("ASSIGN_VARIABLE", [start.op("VAR_HANDLE", [], "resource", **named), fixed(first)], [])
    start.table.outputs = []
    op = file.main.op
    op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = op("VAR_HANDLE", [], "resource", **named)
    before = op("READ_VARIABLE", [handle], [file.main.tensor(result(), shape=[4])])
    op("ASSIGN_VARIABLE", [handle, op("ADD", [*before, X[0, 0, 0]], options="Add")], [])
    return file


@pytest.mark.parametrize("first", [np.zeros(4, "float32"), X[1, 1, 1]])
def test_a_variable_is_a_state_that_zeros_start(first):
    file = with_variable(first)
    (name,), theirs = file.feeds, litert(file.bytes())
    stream = sw.compile(file.bytes(), carry={"*.next": "*"}).stream(
        {"total": np.zeros(4, "float32")}
    )
    for row in X[0, 0]:
        assert_same(stream.run({name: row}), theirs({name: row}))


def test_a_variable_that_another_signature_assigns_is_a_state():
    file, row = with_variable(X[1, 1, 1]), X[0, 0, 0]
    reader = Subgraph(file)
    reader.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = reader.op("VAR_HANDLE", [], "resource", "VarHandle", sharedName="total")
    (total,) = reader.op("READ_VARIABLE", [handle], [reader.tensor(result(), shape=[4])])
    reader.op("MUL", [total, row], options="Mul")
    file.sign("step", file.main, ["x"], ["y"])
    file.sign("infer", reader, ["x"], ["y"])
    content = file.bytes()
    theirs = Interpreter(model_content=content)
    theirs.get_signature_runner("step")(x=row)
    _, state = sw.compile(content, signature="step")(row, np.zeros(4, "float32"))
    got, kept = sw.compile(content, signature="infer")(row, state)
    np.testing.assert_array_equal(got, theirs.get_signature_runner("infer")(x=row)["y"])
    np.testing.assert_array_equal(kept, state)

    file.main.table.operators.pop()  # Now only the initialiser assigns it.
    assert [spec.name for spec in sw.compile(file.bytes(), signature="infer").inputs] == ["x"]


def test_tensors_with_no_name_or_one_name_get_their_own():
    file = single("SUB", [X, -X], options="Sub")
    for tensor, name in zip(file.main.table.tensors, ["x", "x", None], strict=True):
        tensor.name = name
    check(file.bytes(), {"x": X, "x_1": -X}, {"tensor2": 2 * X}, opt_levels=[])


def several_unknown():
    file = File()
    y = file.main.op("MyLayer", [file.main.op("NEG", [X])], custom=b"")
    y = file.main.op("FlexLgamma", [file.main.op("MyLayer", [y], custom=b"")], custom=b"")
    file.main.op("CAST", [file.main.op("SVDF", [y])], "string")
    return file


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (single("edgetpu-custom-op", [X], custom=b"").bytes(), "Edge TPU.*given to that compiler"),
        (
            several_unknown().bytes(),
            r'the custom op MyLayer \("t0_2" and 1 more\), TensorFlow.s op FlexLgamma .*SVDF '
            r".*CAST of string.*`outputs`",
        ),
        (convolution().bytes()[:-900], "damaged or cut short"),
        (
            single("ADD", [X, X[..., :3]], options="Add").bytes(),
            r'"t0_2" \(ADD\).*do not broadcast',
        ),
        (single("NEG", [X], "int32").bytes(), "gives float32, but"),
        (single("NEG", [result()]).bytes(), "nothing computes"),
        (single("QUANTIZE", [fed(X.astype("int32"), 1.0)], result("int8", 2.0)).bytes(), "32 bits"),
        (single("NEG", [fed(X.astype("int8"), -1.0)]).bytes(), "scale is negative"),
        (single("IF", [True], options="If").bytes(), "takes 0 inputs|nest more than"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_refusal_names_its_cause(content, words):
    with pytest.raises(sw.Error, match=f"the TFLite model: .*({words})"):
        sw.compile(content)


def test_the_part_before_an_unknown_op_compiles():
    file = several_unknown()
    assert_same(sw.evaluate(file.bytes(), file.feeds, outputs=["t0_1"]), -X)


def test_damaged_files_give_a_result_or_a_refusal():
    from test_tflite_ops import detector
    from test_tflite_quantised import network

    files = convolution(), pruned((4, 2)), looping(), with_variable(X[0, 0, 0]), branching()
    contents = [file.bytes() for file in (*files, network("int8"), detector("uint8"))]
    survives_damage("model", contents, trials=40)


def test_a_pool_far_wider_than_its_image_is_refused():
    def pool(width):
        return single(
            "MAX_POOL_2D", [X], options="Pool2D", filterHeight=2, filterWidth=width, **STEP
        )

    check_file(pool(40), opt_levels=[])
    with pytest.raises(sw.Error, match="a window of 100000000 is far wider than the image"):
        sw.compile(pool(10**8).bytes())


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_of_an_operator_code_names_the_op(unset):
    file = single("MUL", [X, -X], options="Mul")
    setattr(file.model.operatorCodes[0], unset, 0)
    check_file(file, opt_levels=[])
