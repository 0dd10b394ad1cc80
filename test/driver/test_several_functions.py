"""Modules of more than one function, compiled and run."""

import numpy as np
import pytest
from xdsl.passes import ModulePass

import stepwell as sw
from checking import check, random, skip_unless_runnable

DATA = random((2, 5))
CALLS = b"""
func.func @main(%x: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %a = func.call @block(%x) : (tensor<2x5xf32>) -> tensor<2x5xf32>
  %b = func.call @block(%a) : (tensor<2x5xf32>) -> tensor<2x5xf32>
  func.return %b : tensor<2x5xf32>
}
func.func @block(%x: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %y = graph.tanh(%x) : tensor<2x5xf32>
  %z = graph.add(%x, %y) : tensor<2x5xf32>
  func.return %z : tensor<2x5xf32>
}
"""
# @twice keeps a buffer of its own, while its caller's %between is live.
PLANS = b"""
func.func @main() {
  %x = plan.input "x" : memref<2x5xf32>
  %y = plan.output "y" : memref<2x5xf32>
  %between = plan.arena : memref<10xf32>
  plan.call @twice(%x, %between)
  plan.call @twice(%between, %y)
  func.return
}
func.func @twice(%from: memref<10xf32>, %to: memref<10xf32>) {
  %own = plan.arena : memref<10xf32>
  plan.launch @step(%from, %own) {tasks = 1, sources = [], strategy = "", macs = 0}
  plan.launch @step(%own, %to) {tasks = 1, sources = [], strategy = "", macs = 0}
  func.return
}
func.func @step(%x: memref<10xf32>, %y: memref<10xf32>, %begin: index, %end: index) {
  loop.for %i < 10 {
    %one = scalar.constant 1.0 : f32
    %v = loop.load %x[9 - %i]
    %sum = scalar.add %v, %one : f32
    loop.store %sum, %y[%i]
    loop.yield
  }
  func.return
}
"""


def test_a_graph_that_calls_a_function():
    once = DATA + np.tanh(DATA)
    check(CALLS, {"x": DATA}, once + np.tanh(once))


@pytest.mark.parametrize("target", ["host", "rasp5", "c"])
def test_a_plan_that_calls_a_plan(target):
    skip_unless_runnable(target)
    np.testing.assert_allclose(sw.compile(PLANS, target=target)(DATA), DATA + 4, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CALLS.replace(b"graph.tanh(%x) :", b"func.call @block(%x) : (tensor<2x5xf32>) ->"),
            "itself",
        ),
        (PLANS.replace(b"%own = ", b"plan.call @twice(%to, %from)\n%own = "), "calls itself"),
        (PLANS.replace(b"(%x, %between)", b"(%x)"), ":6: plan.call: .* takes 1 buffers"),
        (PLANS.replace(b"%own = plan.arena : memref<10", b"%own = plan.arena : memref<9"), "given"),
    ],
)
def test_calls_that_cannot_run_are_refused(text, message):
    with pytest.raises(sw.Error, match=message):
        sw.compile(text)


@pytest.mark.parametrize("stage", ["te", "kernels", "loop", "affine"])
def test_a_saved_stage_compiles(stage, tmp_path):
    weight = random((40, 5), seed=1)
    sw.compile(sw.nn.dense(sw.var("x", DATA.shape), weight)).save(tmp_path / "net.mlir", stage)
    np.testing.assert_allclose(sw.compile(tmp_path / "net.mlir")(DATA), DATA @ weight.T, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"plan.call @twice(%x, %between)", b"plan.call @step(%x, %between)", "no plan @step"),
        (b"plan.launch @step(%from, %own)", b"plan.launch @main()", "no kernel @main"),
        (b"func.func @step", b"func.func private @other(memref<10xf32>)\nfunc.func @step", None),
    ],
)
def test_only_plans_are_called_and_only_kernels_launched(old, new, message):
    text = PLANS.replace(old, new)
    if message is None:
        text, message = text.replace(b"@twice(%between, %y)", b"@other(%y)"), "no plan @other"
    with pytest.raises(sw.Error, match=message):
        sw.compile(text)


@pytest.mark.parametrize("port", ["memref<2x4xf32>", "memref<2x5xi32>"])
def test_a_buffer_that_does_not_fit_a_kernel_in_te_is_refused(port):
    text = sw.compile(sw.nn.relu(sw.var("x", DATA.shape))).ir("kernels")
    edited = text.replace('"output0" : memref<2x5xf32>', f'"output0" : {port}')
    with pytest.raises(sw.Error, match=f"takes a memref<10xf32>, and is given a {port}"):
        sw.compile(edited.encode())


@pytest.mark.host_only
@pytest.mark.parametrize("after", ["fuse-rows", "outline-kernels", "plan-memory", "loop-to-affine"])
def test_a_users_pass_runs_once_on_whole_kernels(after):
    seen = []

    class Looking(ModulePass):
        name, requires = "looking", (after,)

        def apply(self, ctx, op):
            seen.append(sum(each.name == "scalar.max" for each in op.walk()))

    model = sw.compile(sw.nn.relu(sw.var("x", DATA.shape)), passes=[Looking()])
    np.testing.assert_array_equal(model(DATA), np.maximum(DATA, 0))
    assert len(seen) == 1
    assert seen[0] > 0
