"""One compile for every size: when it happens, what it is scheduled for, and what is pinned."""

import pickle
import re
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from this_system import LIBRARY
from xdsl.passes import ModulePass

import stepwell as sw
from checking import assert_same, random, skip_unless_runnable
from onnx_models import layer, layer_result, pair, parse
from stepwell.dialects import signature
from stepwell.dialects.element import shape_of
from stepwell.driver import build, specialise
from stepwell.runtime.model import TensorSpec
from stepwell.runtime.typical import typical_shapes

JOIN = "g (float[n, 2] a, float[m, 3] b) => (float[n, 5] y) { y = Concat<axis = 1>(a, b) }"


@dataclass(frozen=True)
class CountsRows(ModulePass):
    """A user's pass that takes the first extent for a number."""

    name = "counts-rows"

    def apply(self, context, module):
        range(shape_of(signature.named_inputs(module)[0][1].type)[0])


@pytest.fixture
def builds(monkeypatch):
    """The typical sizes of each compile that succeeds."""
    seen, real = [], build.build

    def noted(module, *rest):
        typical, executable = signature.open_sizes(module).typical, real(module, *rest)
        seen.append(typical)
        return executable

    monkeypatch.setattr(build, "build", noted)
    return seen


def assert_serves(model, *counts):
    for rows in counts:
        assert_same(model.run({"x": random((rows, 12))}), layer_result(random((rows, 12))))


@pytest.mark.parametrize("target", ["host", "c", "rasp4b"])
def test_one_compile_at_the_first_call_serves_every_size(builds, target):
    skip_unless_runnable(target)
    model = sw.compile(layer("batch"), target=target)
    assert (model.outputs[0].shape, model.pinned, builds) == (("batch", 8), {}, [])
    assert_serves(model, 7, 1, 0, 100, 7)
    assert builds == [{"batch": 8}]


@pytest.mark.parametrize(
    ("options", "typical"), [({"specialize": False}, 1), ({"typical": {"x": (24, 12)}}, 24)]
)
def test_a_compile_need_not_wait_for_a_call(builds, options, typical):
    model = sw.compile(layer("n"), **options)
    assert builds == [{"n": typical}]
    assert_serves(model, 3, 50)
    assert len(builds) == 1


def test_a_pickle_is_scheduled_as_its_original(builds):
    assert_serves(model := sw.compile(layer("n")), 16)
    assert_serves(pickle.loads(pickle.dumps(model)), 1)
    assert builds == [{"n": 16}] * 2


def test_a_size_outside_the_list_runs_open_code(builds):
    assert_serves(sw.compile(layer("n"), shapes=[{"x": (9, 12)}]), 9, 2, 3, 9)
    assert builds == [{}, {"n": 2}]


@pytest.mark.parametrize(
    ("shapes", "dtype", "call", "expected"),
    [
        ([("b", "n")], "int64", [(1, 3)], [(1, 32)]),
        ([("b", 3, None, None)], "float32", [(3, 3, 224, 600)], [(4, 3, 256, 512)]),
        ([("b", 3, None, None)], "uint8", None, [(1, 3, 256, 256)]),
        ([("b", "n"), ("b", "n")], "int64", None, [(1, 64), (1, 64)]),
        ([("b", "n"), ("b", "n")], "int64", [(2, 9), (2, 1)], [(2, 32), (2, 1)]),
        ([("n", 4), (4, "n")], "float32", [(2, 4), (4, 2)], [(2, 4), (4, 2)]),
        ([("?", "?")], "float32", [(1, 1)], [(1, 32)]),
        ([None], "float32", [(0, 100)], [(1, 128)]),
    ],
)
def test_typical_sizes(shapes, dtype, call, expected):
    specs = [TensorSpec.of(str(number), shape, dtype) for number, shape in enumerate(shapes)]
    assert list(typical_shapes(specs, {}, call)) == expected


@pytest.mark.parametrize(
    ("node", "shape", "typical"),
    [
        ("SpaceToDepth<blocksize = 3>", (1, 1, 6, 9), {"h": 33, "w": 33}),
        ("MaxPool<kernel_shape = [1, 600]>", (1, 1, 2, 601), {"h": 32, "w": 600}),
    ],
)
def test_typical_sizes_are_ones_that_the_model_takes(builds, node, shape, typical):
    source = parse(f"g (float[1, 1, h, w] x) => (float[1] y) {{ y = {node}(x) }}")
    feeds = {"x": random(shape)}
    assert_same(sw.compile(source, check=True).run(feeds), sw.evaluate(source, feeds))
    assert builds == [typical]


def test_one_name_on_several_axes_is_no_error():
    graph = parse(
        "g (float[n, n] a, float[n] b) => (float[1] c, float[1] d) {c = Neg(a) d = Abs(b)}"
    )
    a, b = random((2, 3)), random((4,))
    for shapes in None, {"a": (2, 3)}, {"a": (2, 3), "b": (4,)}:
        assert_same(sw.compile(graph, shapes=shapes).run({"a": a, "b": b}), [-a, np.abs(b)])


@pytest.mark.parametrize("specialize", [True, False])
def test_sizes_that_do_not_fit_name_the_node(builds, specialize):
    model = sw.compile(parse(JOIN), specialize=specialize)
    with pytest.raises(sw.Error, match="make_y"):
        model(random((2, 2)), random((3, 3)))
    with pytest.raises(sw.Error, match='"b" must be m x 3'):
        model(random((2, 2)), random((2, 4)))
    assert model(random((4, 2)), random((4, 3))).shape == (4, 5)
    assert len(builds) == 1


def test_a_call_that_breaks_an_assumption_gets_code_of_its_own(builds):
    model, a = sw.compile(pair()), random((4, 3))
    for b in a * 2, a[:1], a[:1], a:
        assert_same(model.run({"a": a, "b": b}), [a + b, a - b])
    assert [bool(typical) for typical in builds] == [True, False]
    with pytest.raises(sw.Error, match="make_total"):
        sw.compile(pair(), specialize=False)(a, a[:1])


def test_a_pinned_extent_costs_a_compile_and_the_others_stay_open(builds, monkeypatch):
    monkeypatch.setattr(specialise, "KEPT_SPECIALISATIONS", 2)
    graph = parse("g (float[n, m] x) => (float[n, m] y) { y = Neg(x) }")
    model, counts = sw.compile(graph, passes=[CountsRows()], opt_level=0), []
    for shape in (1, 5), (2, 5), (1, 9), (3, 1), (1, 2), (2, 5):
        assert_same(model.run({"x": random(shape)}), -random(shape))
        counts.append(len(builds))
    assert counts == [1, 2, 2, 3, 3, 4]
    assert list(model.pinned) == ["n"]
    assert "counts-rows" in model.pinned["n"]
    assert model.outputs[0].shape == ("n", "m")


def test_a_pin_is_an_error_where_no_call_may_compile(tmp_path):
    says = '"n".*counts-rows.*shapes='
    with pytest.raises(sw.Error, match=says):
        sw.compile(layer("n"), passes=[CountsRows()], specialize=False)
    with pytest.raises(sw.Error, match=says):
        sw.compile(layer("n"), passes=[CountsRows()]).export(tmp_path / LIBRARY)
    assert not list(tmp_path.iterdir())


def test_an_input_of_any_rank_is_compiled_once_for_each(builds):
    graph = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    graph.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, None))
    model = sw.compile(graph)
    assert list(model.pinned) == ["x.ndim"]
    for shape in (3,), (2, 5), (9,), (1, 1), ():
        assert_same(model.run({"x": random(shape)}), -random(shape))
    assert len(builds) == 3


def test_an_export_serves_every_size(tmp_path):
    sw.compile(layer("n")).export(tmp_path / LIBRARY)
    model = sw.load(tmp_path / LIBRARY)
    assert (model.inputs[0].shape, model.outputs[0].shape, model.pinned) == (
        ("n", 12),
        ("n", 8),
        {},
    )
    assert_serves(model, 1, 0, 33)
    out = {"y": np.empty((5, 8), np.float32)}
    assert model.run({"x": random((5, 12))}, out=out)["y"] is out["y"]
    assert not re.search(r"\bnet_run\b", (tmp_path / "net.h").read_text())


@pytest.mark.parametrize("stage", ["graph", "te", "kernels", "loop", "affine"])
def test_each_stage_is_saved_open(tmp_path, builds, stage):
    sw.compile(layer("n")).save(tmp_path / "net.mlir", stage)
    model = sw.compile(tmp_path / "net.mlir")
    assert model.outputs[0].shape == ("n", 8)
    assert_serves(model, 1, 13)
    assert len(builds) == 1
    assert_serves(sw.compile(tmp_path / "net.mlir", shapes={"x": (3, 12)}), 3)


def test_a_profile_counts_the_work_of_its_call():
    model = sw.compile(layer("n"))
    for rows in 3, 40:
        profile = model.profile({"x": random((rows, 12))})
        assert sum(kernel.macs for kernel in profile.kernels) == rows * 12 * 8
