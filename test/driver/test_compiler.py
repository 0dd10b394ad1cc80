"""The arguments of `compile`, and what `Model` does with shapes."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from xdsl.passes import ModulePass

import stepwell as sw
from checking import assert_same, check, random
from onnx_models import WEIGHT, layer, layer_result, pair, parse
from stepwell.driver import build

X = random((2, 12))
RESHAPE = "g (float[2, 6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"


@pytest.fixture
def builds(monkeypatch):
    """The options of each compile that happens."""
    seen, real = [], build.build
    monkeypatch.setattr(build, "build", lambda *given: seen.append(given[1]) or real(*given))
    return seen


def described(specs):
    return [(spec.name, spec.shape, spec.dtype) for spec in specs]


def test_every_level_matches_onnxruntime():
    check(layer(), {"x": X})


def test_a_model_is_known_by_its_content_and_is_not_changed(tmp_path):
    proto = layer()
    data, path = proto.SerializeToString(), tmp_path / "café model.MLIR"
    path.write_bytes(data)
    text = sw.compile(proto).ir("graph")
    for given in (proto, data, bytearray(data), path, str(path)):
        model = sw.compile(given)
        assert model.ir("graph") == text
    assert_same(model.run({"x": X}), layer_result(X))
    assert proto.SerializeToString() == data


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04", "PyTorch"),
        (b"\x7fELF", "stepwell.load"),
        (b'node {\n name: "x" }', "text form"),
        ("func.func".encode("utf-16"), "UTF-8"),
        (bytes(range(1, 200)), ""),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, says):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(sw.Error, match=f"net.onnx.*{says}"):
        sw.compile(tmp_path / "net.onnx")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"opt_level": 4}, "opt_level"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"target": "rasp6"}, "rasp5"),
        ({"passes": [ModulePass]}, "ModulePass objects"),
        ({"outputs": ["nowhere"]}, "nowhere"),
        ({"outputs": []}, "one or more"),
        ({"params": {"z": X}}, 'no input "z"'),
        ({"params": {"x": X.T}}, '"x" must be n x 12'),
        ({"shapes": {"z": (1, 12)}}, 'no input "z"'),
        ({"shapes": {"x": (1, 13)}}, "fixes that extent"),
        ({"shapes": {"x": (-1, 12)}}, "not a shape"),
        ({"shapes": {"x": "1x12"}}, "not a shape"),
        ({"shapes": (1, 12)}, "must be a dict"),
        ({"shapes": {"x": (2**40, 12)}}, "limit is 64 GiB"),
        ({"shapes": [{"x": (None, 12)}]}, "needs fixed shapes"),
        ({"typical": {"z": (1, 12)}}, 'no input "z"'),
        ({"typical": {"x": (1, 13)}}, '"x" must be n x 12'),
        ({"typical": [(1, 12)]}, "typical must be a dict"),
    ],
)
def test_wrong_arguments(options, says):
    with pytest.raises(sw.Error, match=says):
        sw.compile(layer("n"), **options)


@pytest.mark.parametrize("model", [None, 3, [], "no/such.onnx", ".", "a\0b", np.zeros(3)])
def test_what_is_no_model(model):
    with pytest.raises(sw.Error):
        sw.compile(model)


def test_a_compiled_model_is_not_a_source():
    with pytest.raises(sw.Error, match="compiled already"):
        sw.evaluate(sw.compile(layer("n")), {"x": X})


def test_outputs_are_inferred_and_may_be_intermediate():
    model = sw.compile(layer(), outputs=["h", "y", "x"])
    assert described(model.inputs) == [("x", (2, 12), "float32")]
    assert [spec.shape for spec in model.outputs] == [(2, 8), (2, 8), (2, 12)]
    assert_same(model.run({"x": X}), [X @ WEIGHT, layer_result(X), X])
    assert not np.shares_memory(model(X)[2], X)


def test_params_are_copied_and_close_named_dimensions():
    a, b = random((4, 3)), random((4, 3), seed=1)
    given = b.copy()
    model = sw.compile(pair(), params={"b": given})
    given[:] = 0
    assert described(model.inputs) == [("a", (4, 3), "float32")]
    assert_same(pickle.loads(pickle.dumps(model)).run({"a": a}), [a + b, a - b])
    assert_same(sw.compile(pair(), params={"a": a, "b": b}).run({}), [a + b, a - b])


def test_extents_that_follow_no_one_dimension_are_none():
    graph = """g (float[n, m] x) => (float[1] twice, float[1] head) {
        twice = Concat<axis = 1>(x, x)
        head = Slice(x, zero, ten, zero) }"""
    model = sw.compile(parse(graph, zero=np.array([0]), ten=np.array([10])))
    assert [spec.shape for spec in model.outputs] == [("n", None), (None, "m")]


def test_a_dict_of_shapes_closes_dimensions():
    model = sw.compile(layer("n"), shapes={"x": (2, 12)})
    assert model.outputs[0].shape == (2, 8)
    with pytest.raises(sw.Error, match="as a list"):
        model(X[:1])


def test_a_service_never_compiles_in_a_request(builds):
    model = sw.compile(layer("n"), shapes=[{"x": (1, 12)}, {"x": (2, 12)}], specialize=False)
    for served in (model, pickle.loads(pickle.dumps(model))):
        before = len(builds)
        assert_same(served.run({"x": X[:1]}), layer_result(X[:1]))
        with pytest.raises(sw.Error, match='3x12.*takes "x" 1x12; or "x" 2x12'):
            served(random((3, 12)))
        assert len(builds) == before == 4


def test_values_that_decide_a_shape_are_read_in_the_call(builds):
    model, x = sw.compile(parse(RESHAPE), specialize=False), random((2, 6))
    assert described(model.outputs) == [("y", (None, None), "float32")]
    for to in ([3, 4], [12, 1]):
        assert_same(model.run({"x": x, "to": to}), x.reshape(to))
    assert len(builds) == 1
    with pytest.raises(sw.Error, match="make_y"):
        model(x, [5, 5])


def test_values_that_decide_an_axis_are_compiled_in(builds):
    source = parse("g (float[2, 6] x, int64[1] at) => (float[a, b, c] y) { y = Unsqueeze(x, at) }")
    model, x = sw.compile(source), random((2, 6))
    assert model.outputs[0].shape is None
    for at in 0, 2, 0:
        assert_same(model.run({"x": x, "at": [at]}), np.expand_dims(x, at))
    assert len(builds) == 2
    assert_same(sw.evaluate(source, {"x": x, "at": [1]}), x[:, None])
    with pytest.raises(sw.Error, match="make_y"):
        model(x, [5])
    with pytest.raises(sw.Error, match='"at".*params'):
        sw.compile(source, specialize=False)


def test_export_needs_one_set_of_shapes(tmp_path):
    two = sw.compile(layer("n"), shapes=[{"x": (1, 12)}, {"x": (2, 12)}], target="rasp5")
    with pytest.raises(sw.Error, match="one set"):
        two.export(tmp_path / "net.o")
    assert not list(tmp_path.iterdir())


def test_another_target_builds_nothing_until_it_is_needed(builds, tmp_path):
    sw.compile(layer(), target="rasp4b").export(tmp_path / "net.o")
    assert not builds
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.h", "net.o"]


def test_a_tensor_over_2_gib_is_refused_on_32_bits_only():
    wide = sw.sum(sw.broadcast_to(sw.var("x", (1,)), (2**29,)))
    assert sw.compile(wide, target="aarch64").outputs[0].shape == ()
    with pytest.raises(sw.Error, match="2 GiB on a 32-bit target"):
        sw.compile(wide, target="armv7")


def test_a_users_pass_is_run():
    seen = []

    @dataclass(frozen=True)
    class Note(ModulePass):
        name = "note"

        def apply(self, context, module):
            seen.extend(op.name for op in module.walk())

    sw.compile(layer(), passes=[Note()])
    assert "graph.relu" in seen


def test_a_pickle_finds_its_own_host(builds):
    data = pickle.dumps(sw.compile(layer()))
    assert_same(pickle.loads(data).run({"x": X}), layer_result(X))
    assert (builds[-1].target, builds[-1].threads) == ("host", None)


def test_stages_and_the_profile():
    model = sw.compile(layer())
    marks = {"graph": "graph.", "te": "te.", "loop": "plan.launch", "affine": "affine."}
    for stage, mark in (
        marks | {"llvm": "llvm.func", "llvm-ir": "define ", "asm": ".text"}
    ).items():
        assert mark in model.ir(stage)
    with pytest.raises(sw.Error, match="llvm-ir"):
        model.ir("mlir")
    profile = model.profile({"x": X})
    assert sum(kernel.macs for kernel in profile.kernels) >= 2 * 12 * 8
    assert profile.seconds > 0
    assert "GMAC/s" in str(profile)
    assert "make_h" in str(profile)


def test_evaluate_checks_its_feeds():
    with pytest.raises(sw.Error, match='"x" must be 2x12'):
        sw.evaluate(layer(), {"x": X.T})
