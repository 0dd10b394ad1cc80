"""Files as they come, what is refused, and converters that users add."""

import ast
import os
import pickle
import re
from random import Random
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import floats, ints, parse, single
from this_system import needs_posix

import stepwell as sw
from checking import random
from stepwell.dialects import graph
from stepwell.frontends import onnx as importer
from stepwell.frontends.source import NeedsValues

X = floats(1, -2, 3)
WEIGHT = random(3)


def result(model, x=X, **options):
    (only,) = sw.evaluate(model, {"x": x}, **options).values()
    return only


def convert(model):
    source = importer.read(model)
    feeds = {i.name: graph.var(i.name, i.shape, i.dtype) for i in source.inputs}
    return source.convert(feeds, source.output_names)


def weighted():
    model = parse("g (float[3] x) => (float[3] y) { t = Mul(x, w) y = Relu(t) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


def test_an_untidy_file_means_the_same():
    model = weighted()
    model.graph.node.reverse()
    model.graph.node.append(helper.make_node("Unknown", ["t"], ["unused"], domain="org.example"))
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.INT8, [9, 9]))
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 77
    model.opset_import[0].domain = "ai.onnx"
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 99))
    before = model.SerializeToString()
    for form in model, before, SimpleNamespace(model_proto=model):
        np.testing.assert_array_equal(result(form), np.maximum(X * WEIGHT, 0))
    assert [declared.name for declared in importer.read(model).inputs] == ["x"]
    assert model.SerializeToString() == before


def test_a_source_pickles_and_shares_its_weights():
    source = pickle.loads(pickle.dumps(importer.read(weighted())))
    first, second = (source.convert({"x": graph.var("x", (n, 3))}, ["t"])[0] for n in (1, 2))
    assert first.node.operands[1].constant is second.node.operands[1].constant


def test_sparse_and_narrow_weights():
    model = parse(
        "g (float[3] x) => (float[3] y) { c = Cast<to=1>(q) t = Add(x, s) y = Mul(t, c) }"
    )
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [3], [-8, 7, 2]))
    parts = numpy_helper.from_array(floats(5), "s"), numpy_helper.from_array(ints(1))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    assert result(model).tolist() == [-8, 21, 6]


@pytest.fixture
def split_file(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        weighted(), folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    return folder / "m.onnx"


@needs_posix("symbolic links without a privilege")
def test_side_files_are_found_beside_the_model_or_its_link(split_file, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "m.onnx").symlink_to(split_file)
    for path in split_file, snapshot / "m.onnx":
        np.testing.assert_array_equal(result(path, outputs=["t"]), X * WEIGHT)
    (snapshot / "w").symlink_to(split_file.with_name("w").rename(split_file.with_name("blob")))
    np.testing.assert_array_equal(result(snapshot / "m.onnx", outputs=["t"]), X * WEIGHT)


def cached(file, snapshot, is_shared):
    """Move a file into a snapshot's place in Hugging Face's cache."""
    repository = next(p.parent for p in snapshot.parents if p.name == "snapshots")
    own, shared = repository / "blobs", repository.parent / "blobs" / file.name[0]
    for folder in snapshot, own, shared:
        folder.mkdir(parents=True, exist_ok=True)
    blob = own / f"{file.name}-hash"
    file.rename(shared / blob.name if is_shared else blob)
    if is_shared:
        blob.symlink_to(os.path.relpath(shared / blob.name, own))
    (snapshot / file.name).symlink_to(os.path.relpath(blob, snapshot))
    return snapshot / file.name


@pytest.mark.parametrize("model_is_shared", [False, True])
@pytest.mark.parametrize("side_is_shared", [False, True])
@needs_posix("symbolic links without a privilege")
def test_side_files_in_hugging_faces_cache(split_file, tmp_path, model_is_shared, side_is_shared):
    snapshot = tmp_path / "hub/models--me--net/snapshots/revision/onnx"
    side = cached(split_file.with_name("w"), snapshot, side_is_shared)
    (tmp_path / "link.onnx").symlink_to(cached(split_file, snapshot, model_is_shared))
    for path in snapshot / "m.onnx", tmp_path / "link.onnx":
        np.testing.assert_array_equal(result(path, outputs=["t"]), X * WEIGHT)
    blob = side.resolve()
    blob.symlink_to(blob.rename(tmp_path / "hub/token"))
    with pytest.raises(sw.Error, match="outside the model's folder"):
        importer.read(snapshot / "m.onnx")


@needs_posix("symbolic links without a privilege")
def test_a_side_file_that_links_to_itself_is_missing(split_file):
    split_file.with_name("w").unlink()
    split_file.with_name("w").symlink_to("w")
    with pytest.raises(sw.Error, match='"w" is missing'):
        importer.read(split_file)


@pytest.mark.parametrize("location", ["../outside", "{}/outside", "link"])
@needs_posix("symbolic links without a privilege")
def test_side_files_outside_the_folder_are_not_read(split_file, tmp_path, location):
    split_file.with_name("w").rename(tmp_path / "outside")
    split_file.with_name("link").symlink_to(tmp_path / "outside")
    model = onnx.load(split_file, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    split_file.write_bytes(model.SerializeToString())
    with pytest.raises(sw.Error, match="outside the model's folder"):
        importer.read(split_file)


def test_a_side_file_that_cannot_be_had_is_named(split_file):
    with pytest.raises(sw.Error, match=r'side file "w".*stepwell.compile\("path'):
        importer.read(split_file.read_bytes())
    split_file.with_name("w").write_bytes(b"short")
    with pytest.raises(sw.Error, match="m.onnx.*ends before"):
        importer.read(split_file)
    split_file.with_name("w").unlink()
    with pytest.raises(sw.Error, match='"w" is missing'):
        importer.read(split_file)


def test_what_is_not_a_model_is_told_what_to_do():
    with pytest.raises(sw.Error, match="git lfs pull"):
        importer.read(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(sw.Error, match="torch.export.export"):
        sw.compile(SimpleNamespace(forward=None, state_dict=None))


def test_damaged_files_raise_nothing_but_our_error():
    operands = random((1, 2, 4, 4)), random((2, 2, 1, 1))
    whole = single("Conv", 13, *operands, strides=[1, 2], auto_pad="VALID")[0].SerializeToString()
    for length in range(len(whole) - 1):
        with pytest.raises(sw.Error):
            convert(whole[:length])
    rng, refused = Random(0), 0
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        try:
            source = importer.read(damaged)
            source.convert({i.name: graph.var(i.name, (1, 2, 4, 4)) for i in source.inputs}, ["y0"])
        except sw.Error:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Relu<slope=1.0>(x)", 18, 'no attribute "slope"'),
        ("y = LeakyRelu<alpha=[1]>(x)", 18, '"alpha" must be FLOAT'),
        ("y = Add<broadcast=1>(x, x)", 6, '"broadcast" is not supported'),
        ("y = Concat(x, x)", 18, '"axis" is missing'),
        ("y = Add(x)", 18, r'node "y" \(Add\): its input 1 \(b\) is missing'),
        ("y = Squeeze(x, x)", 11, "at most 1 inputs"),
        ("y = Dropout(x)", 6, "version_converter"),
        ("y = Relu(x)", 99, "opset 99 is unknown"),
        ("y = Cast<to=8>(x)", 18, "cast to string"),
        ("y = Relu(nowhere)", 18, '"nowhere", which nothing defines'),
        ("t = Relu(y) y = Relu(t)", 18, "depends on its own result"),
        ("y = Relu(x) y = Neg(x)", 18, "defined twice"),
        (
            "s = Constant<value_ints=[2, 2]>() y = Reshape(x, s)",
            18,
            r"\(3,\) cannot take.*\(2, 2\)",
        ),
        ("s = Constant<value_ints=[999999999999]>() y = ConstantOfShape(s)", 18, "the limit is"),
        ("y = SplitToSequence(x)", 18, "is a sequence"),
    ],
)
def test_bad_nodes(nodes, opset, message):
    with pytest.raises(sw.Error, match=f"(?s)the ONNX model: .*{message}"):
        convert(parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", opset))


def cut_of(error):
    return ast.literal_eval(re.search(r"outputs=(\[.*\])", str(error.value))[1])


def test_one_message_lists_every_refusal_and_a_cut_that_works():
    model = parse(
        """g (float[3] x) => (float[3] kept, int64[N] y) {
            kept = Neg(x)  a = Relu(x)  b = Abs(x)  shape = Shape(a)
            [first] p = ImageDecoder(a)  q = ImageDecoder(b)  parts = SplitToSequence(kept)
            [mine] r = org.example.Shimmer(p, q, shape, parts)  y = com.microsoft.nchwc.Conv(r)
        }""",
        domains=', "org.example": 1, "com.microsoft.nchwc": 1',
    )
    with pytest.raises(sw.Error) as error:
        sw.compile(model)
    for part in 'ImageDecoder (2 nodes, such as "first")', 'org.example.Shimmer (1 node, "mine")':
        assert part in str(error.value)
    assert "unoptimised" in str(error.value)
    assert cut_of(error) == ["kept", "a", "b"]
    assert sw.evaluate(model, {"x": X}, outputs=cut_of(error))["b"].tolist() == [1, 2, 3]


def test_inputs_that_decide_axes_are_asked_for_together():
    model = parse("""g (float[6] x, int64[2] s, int64[1] f) => (float[?] y, float[?] z) {
        t = Abs(s)  y = Unsqueeze(x, t)  z = ReduceSum(x, f) }""")
    with pytest.raises(NeedsValues) as error:
        convert(model)
    assert error.value.names == ("s", "f")


def test_an_axis_that_depends_on_data_is_refused_with_a_cut():
    model = parse("""g (float[3] x) => (float[?] y) {
        a = Relu(x)  n = ArgMax(a)  y = Unsqueeze(a, n) }""")
    with pytest.raises(sw.Error, match="Unsqueeze.*depends on the data") as error:
        convert(model)
    assert cut_of(error) == ["a", "n"]


def test_shape_arithmetic_may_use_non_zero_and_sequences():
    model = parse("""g (float[N] x) => (float[?] y) {
        s = Shape(x)  ones = ConstantOfShape<value = int64[1] {1}>(s)  count = NonZero(ones)
        parts = SplitToSequence<keepdims = 0>(x)  last = Constant<value_int = -1>()
        end = SequenceAt(parts, last)  fewer = SequenceErase(parts)
        zero = Constant<value_int = 0>()  turned = SequenceInsert(fewer, end, zero)
        z = ConcatFromSequence<axis = 0, new_axis = 1>(turned)  y = Gather(z, count) }""")
    assert result(model).tolist() == [[3, 1, -2]]


def test_only_the_branch_that_is_taken_is_converted():
    model = parse("""g (float[N] x) => (float[?] y) {
        n = Size(x)  three = Constant<value_int = 3>()  c = Equal(n, three)
        y = If(c) <then_branch = a () => (float[?] t) { t = Add(x, late) },
                   else_branch = b () => (float[?] e) { e = TfIdfVectorizer(x) }>
        late = Abs(x) }""")
    assert result(model).tolist() == [2, 0, 6]
    with pytest.raises(sw.Error, match="TfIdfVectorizer"):
        result(model, X[:2])


def test_a_taken_branch_is_refused_whole_with_a_cut():
    model = parse("""g (float[N] x) => (float[?] y) {
        c = Constant<value = bool {1}>()  early = Abs(x)
        y = If(c) <then_branch = a () => (float[?] t) {
                       r = ImageDecoder(early)  t = TfIdfVectorizer(r) },
                   else_branch = b () => (float[?] e) { e = Neg(early) }> }""")
    with pytest.raises(sw.Error, match=r'(?s)ImageDecoder.*TfIdfVectorizer.*outputs=\["early"\]'):
        result(model)


def with_functions(nodes, *functions):
    header = '<domain: "f", opset_import: ["": 18, "f": 1]>\n'
    text = f"g (float[3] x) => (float[3] y) {{ {nodes} }}\n"
    return parse(text + "\n".join(header + f for f in functions), domains=', "f": 1')


def test_local_functions_are_inlined():
    model = with_functions(
        "t = f.Outer<slope = 0.5>(x)  y = f.Inner(t)",
        "Outer <slope> (x) => (y) { y = f.Inner<rate: float = @slope>(x) }",
        "Inner <rate: float = 3.0> (x, top) => (y)"
        "{ t = LeakyRelu<alpha: float = @rate>(x)  y = Clip(t, , top) }",
    )
    assert result(model).tolist() == [1, -3, 3]


def test_functions_cannot_hide_an_op_or_grow_without_end():
    with pytest.raises(sw.Error, match="ImageDecoder"):
        convert(with_functions("y = f.F(x)", "F (x) => (y) { y = ImageDecoder(x) }"))
    with pytest.raises(sw.Error, match="call themselves"):
        convert(with_functions("y = f.F(x)", "F (x) => (y) { y = f.F(x) }"))
    doubling = [f"F{i} (x) => (y) {{ t = f.F{i + 1}(x)  y = f.F{i + 1}(t) }}" for i in range(40)]
    with pytest.raises(sw.Error, match="nodes, and the limit"):
        convert(with_functions("y = f.F0(x)", *doubling, "F40 (x) => (y) { y = Neg(x) }"))


def test_a_long_chain_needs_no_recursion():
    chain = " ".join(f"s{i + 1} = Abs(s{i})" for i in range(1500))
    model = parse(f"g (float[3] x) => (float[3] y) {{ s0 = Shape(x) {chain} y = Tile(x, s1500) }}")
    model.graph.node.reverse()
    assert convert(model)[0].shape == (9,)


def test_a_user_adds_an_op_in_versions():
    @importer.converter("Scale", domain="org.example.test")
    def scale(node, data, bias=None, *, factor=2.0):
        return data * factor if bias is None else data * factor + bias

    @importer.converter("Scale", domain="org.example.test", since=3)
    def divide(node, data, *, factor):
        return data / factor

    def model(attributes, version):
        text = f"g (float[3] x) => (float[3] y) {{ y = org.example.test.Scale{attributes}(x) }}"
        return parse(text, domains=f', "org.example.test": {version}')

    assert result(model("", 2)).tolist() == [2, -4, 6]
    assert result(model("<factor = 2.0>", 4)).tolist() == [0.5, -1, 1.5]
    with pytest.raises(sw.Error, match='"offset" is not supported'):
        result(model("<offset = 2.0>", 1))
