"""Ops, passes and importers, written as a user would."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import TensorProto, helper
from xdsl.passes import ModulePass

import stepwell as sw
from checking import check, random
from stepwell import extend, te
from stepwell.dialects import scalar
from stepwell.tools import cli, opt


@extend.op
def distances(points, centres, *, scale=1.0):
    if points.shape[1] != centres.shape[1]:
        raise sw.Error("points and centres need the same number of features")

    def element(i, j):
        return te.sum(points.shape[1], lambda k: abs(points[i, k] - centres[j, k])) * scale

    return te.compute([points.shape[0], centres.shape[0]], element)


POINTS, CENTRES = random((7, 5)), random((19, 5), seed=1)
DISTANCES = np.abs(POINTS[:, None] - CENTRES).sum(-1)


def test_an_op_runs_everywhere():
    y = distances(sw.var("x", (7, 5)), CENTRES, scale=0.5) + 1
    check(y, {"x": POINTS}, DISTANCES / 2 + 1, opt_levels=[0, 3])
    check(y, {"x": POINTS}, DISTANCES / 2 + 1, opt_levels=[3], targets=["c", "rasp5"])


def test_an_op_is_fused_vectorised_folded_and_stored():
    model = sw.compile(sw.nn.relu(distances(sw.var("x", (7, 5)), CENTRES) - 4))
    assert model.ir("loop").count("plan.launch") == 1
    assert "vector<" in model.ir("affine")
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy(POINTS), np.maximum(DISTANCES - 4, 0), atol=1e-5)
    assert "graph.distances" not in sw.compile(distances(POINTS, CENTRES)).ir("graph")


def test_a_misfit_is_reported_at_its_line():
    with pytest.raises(sw.Error, match=r"passes.py:\d+: distances.*same number of features"):
        distances(sw.var("x", (7, 4)), CENTRES)


def test_an_op_can_be_defined_again_but_no_built_in_one():
    def define(amount):
        return extend.op(lambda x: te.compute(x.shape, lambda i: x[i] + amount), "nudge")

    for amount in 1, 2:
        model = sw.compile(define(amount)(sw.var("x", (3,))))
        assert model(np.zeros(3)).tolist() == [amount] * 3
    with pytest.raises(sw.Error, match="built-in graph op named relu"):
        extend.op(lambda x: x, "relu")


class Double(extend.Pass):
    matches = ("conv",)
    opt_level = 2

    def rewrite(self, op, data, weight):
        return extend.rebuild(op, data, weight * 2.0)


def small_conv():
    return sw.nn.conv2d(sw.var("x", (1, 1, 5, 5)), np.ones((1, 1, 3, 3), "f"), strides=2)


@pytest.mark.parametrize(("level", "expected"), [(1, 9), (2, 18)])
def test_a_pass_runs_once_from_its_level_and_keeps_attributes(level, expected):
    model = sw.compile(small_conv(), passes=[Double()], opt_level=level)
    assert model(np.ones((1, 1, 5, 5))).tolist() == [[[[expected] * 2] * 2]]


def test_checking_names_the_pass_that_changes_the_result():
    sw.compile(small_conv(), check=True)
    with pytest.raises(sw.Error, match='pass "double" changed output "output0"'):
        sw.compile(small_conv(), passes=[Double()], check=True)


def test_what_a_pass_requires_runs_first_at_any_level():
    seen = []

    class First(extend.Pass):
        opt_level, requires = 3, ("fold-batch-norm",)

        def rewrite(self, op, *inputs):
            seen.append(op.name)

    class Second(extend.Pass):
        requires = ("first",)

        def rewrite(self, op, *inputs):
            seen.append("second")

    ones = np.ones(2, "f")
    y = sw.nn.batch_norm(sw.var("x", (1, 2, 3)), ones, ones, ones, ones)
    sw.compile(y, passes=[First(), Second()], opt_level=0)
    assert "graph.multiply" in seen[: seen.index("second")]
    assert "graph.batch_norm" not in seen


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"rewrite": lambda self, op, *x: 1 / 0}, r"failed: \S+passes.py:\d+: ZeroDivisionError"),
        ({"rewrite": lambda self, op, *x: x[0]}, "failed: graph.conv gives .* cannot replace"),
        ({"rewrite": lambda self, op, *x: np.ones(3)}, "failed: only expressions"),
        ({"matches": ("conv2d",)}, "failed: there is no graph op 'conv2d'"),
        ({"requires": ("graph-to-te",)}, "failed: it rewrites the graph"),
        ({"requires": ("affine-to-llvm",)}, "cannot follow affine-to-llvm"),
        ({"requires": ("nothing",)}, 'requires "nothing"'),
        (
            {"rewrite": lambda self, op, x, w: extend.rebuild(op, x, w, as_op=distances)},
            "failed: .*distances has no attribute 'strides'",
        ),
    ],
)
def test_errors_name_the_pass(members, said):
    with pytest.raises(sw.Error, match=f'pass "bad-pass" {said}'):
        sw.compile(small_conv(), passes=[type("BadPass", (extend.Pass,), members)()])


def test_invalid_ir_names_the_pass():
    class Shuffle(ModulePass):
        name = "shuffle"

        def apply(self, ctx, op):
            conv = next(inner for inner in op.walk() if inner.name == "graph.conv")
            conv.operands = conv.operands[::-1]

    with pytest.raises(sw.Error, match='pass "shuffle" left invalid IR'):
        sw.compile(small_conv(), passes=[Shuffle()])


@pytest.mark.parametrize("after", ["te-to-loop", "loop-to-affine"])
def test_kernels_that_a_pass_edits_are_compiled_afresh(after):
    @dataclass(frozen=True)
    class Edit(ModulePass):
        name, requires = "edit", (after,)
        number: float

        def apply(self, ctx, op):
            for inner in op.walk():
                if isinstance(inner, scalar.ConstantOp) and inner.values == [0.75]:
                    inner.numbers = scalar.NumbersAttr.of([self.number], "float32")

    for number in 0.75, 2.0, 3.0:
        model = sw.compile(sw.var("x", (3,)) + 0.75, passes=[Edit(number)])
        assert model(np.zeros(3)).tolist() == [number] * 3


@pytest.mark.parametrize("stage", ["loop", "affine"])
def test_kernels_edited_in_a_file_are_compiled_afresh(stage):
    text = sw.compile(sw.var("x", (3,)) + 0.75).ir(stage)
    for number in 0.75, 2.5:
        model = sw.compile(text.replace("0.75", str(number)).encode())
        assert model(np.zeros(3)).tolist() == [number] * 3


@pytest.mark.parametrize("stage", ["graph", "te", "loop", "affine", "llvm"])
def test_names_beyond_ascii_parse_back(stage, tmp_path, capsys):
    name = 'é "名" \\ \N{SNOWMAN}'
    with sw.graph.source(name):
        y = distances(sw.var(name, (7, 5)), CENTRES[:2])
    text = sw.compile({f"{name}!": y}, target="x86-64-v2").ir(stage)
    (path := tmp_path / "model.mlir").write_text(text, encoding="utf-8")
    assert opt.main([str(path)]) == 0
    assert capsys.readouterr().out.strip() == text.strip()
    if stage != "llvm":
        model = sw.compile(path)
        assert (model.inputs[0].name, model.outputs[0].name) == (name, f"{name}!")


def custom_model(op_type, **attributes):
    node = helper.make_node(op_type, ["x"], ["y"], domain="org.example", **attributes)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [7, 5]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("org.example", 1)]
    return helper.make_model(helper.make_graph([node], "g", [x], [y]), opset_imports=opsets)


def test_an_onnx_importer():
    with pytest.raises(sw.Error, match=r"Distances.*extend\.onnx_op"):
        sw.compile(custom_model("Distances", scale=2.0))

    @extend.onnx_op("Distances", domain="org.example")
    def convert(node, x, *, scale=1.0):
        return distances(x, CENTRES, scale=scale)

    check(custom_model("Distances", scale=2.0), {"x": POINTS}, DISTANCES * 2, opt_levels=[3])
    with pytest.raises(sw.Error, match='attribute "other"'):
        sw.compile(custom_model("Distances", other=2.0))


def test_an_error_in_a_converter_names_its_line():
    extend.onnx_op("Distances", domain="org.example")(lambda node, x: x.absent)
    with pytest.raises(sw.Error, match=r"\(org.example.*passes.py:\d+: AttributeError"):
        sw.compile(custom_model("Distances"))


PLUGIN = """
from stepwell import extend, te

@extend.op
def plugged_square(x):
    return te.compute(x.shape, lambda *i: x[i] * x[i])

@extend.onnx_op("Square", domain="org.example")
def square(node, x):
    return plugged_square(x)

@extend.schedule(plugged_square)
def by_rows(loops):
    loops.vectorise(loops.spatial[1])

class AddOne(extend.Pass):
    matches = (plugged_square,)

    def rewrite(self, op, x):
        return extend.rebuild(op, x) + 1.0
"""


def test_a_plugin_in_both_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "m.onnx").write_bytes(custom_model("Square").SerializeToString())
    np.save("x.npy", POINTS)
    run = ["run", "m.onnx", "-i", "x.npy", "-o", "y.npy", "--plugin", "mine.py"]
    assert cli.main(run) == 0
    np.testing.assert_allclose(np.load("y.npy"), POINTS**2 + 1, rtol=1e-6)
    assert cli.main([*run, "--check"]) == 1
    assert 'pass "add-one" changed output "y"' in capsys.readouterr().err

    assert cli.main(["compile", "m.onnx", "-o", "m.mlir", "--plugin", "mine.py"]) == 0
    words = ["m.mlir", "--plugin", "mine.py", "-p", "add-one,graph-to-te,choose-strategies"]
    assert opt.main(words) == 0
    assert 'schedule <"by_rows" [d0, vector d1] fixed>' in capsys.readouterr().out
    assert opt.main([*words, "--check"]) == 1
    assert 'pass "add-one" changed output "y"' in capsys.readouterr().err
