"""Building Relay, and running it at any size on the virtual machine."""

import numpy as np
import pytest

import stepwell as sw
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.contrib import graph_executor
from stepwell.compat.tvm.relay.build_module import bind_params_by_name
from stepwell.compat.tvm.runtime.vm import Executable, VirtualMachine
from stepwell.frontends.builder import as_source

pytestmark = pytest.mark.host_only
X = np.arange(-4, 8, dtype="float32").reshape(3, 4)
W = np.array([1, 2, 3, 4], "float32")


def shifted(rows=3):
    x, w = relay.var("x", shape=(rows, 4)), relay.var("w", shape=(4,))
    return tvm.IRModule.from_expr(relay.Function([x, w], x + w * w))


def evaluated(body, **feeds):
    source = as_source(body, relay.analysis.free_vars(body))
    return sw.evaluate(source, feeds)["output0"]


@pytest.fixture(scope="module")
def executable():
    pair = relay.TupleType([relay.TensorType((relay.Any(), 4)), relay.TensorType((4,))])
    p, unused = relay.var("p", pair), relay.var("unused", shape=())
    x, w = relay.TupleGetItem(p, 0), relay.TupleGetItem(p, 1)
    body = relay.Tuple([x + w, relay.Tuple([relay.argwhere(x > w)])])
    return relay.vm.compile(tvm.IRModule.from_expr(relay.Function([unused, p], body)), "llvm")


def check(result, x):
    total, (found,) = result
    np.testing.assert_array_equal(total.numpy(), x + W)
    np.testing.assert_array_equal(found.numpy(), np.argwhere(x > W))
    assert found.dtype == "int32"


def test_tuples_go_in_and_come_out_at_any_size(executable):
    vm = VirtualMachine(executable, tvm.cpu())
    check(vm.run(0.0, (X, W)), X)
    check(vm.invoke("main", 0.0, p=[tvm.nd.array(X[1:]), W]), X[1:])
    vm.set_input("main", (X[:1], W), unused=0.0)
    vm.invoke_stateful("main")
    check(vm.get_outputs(), X[:1])
    assert len(vm.benchmark(tvm.cpu(), repeat=2, number=1).results) == 2


def test_an_executable_is_saved_and_loaded(executable, tmp_path):
    code, lib = executable.save()
    lib.export_library(tmp_path / "lib.so")
    loaded = tvm.runtime.load_module(tmp_path / "lib.so")
    for given in loaded, Executable.load_exec(code, loaded):
        check(VirtualMachine(given, tvm.cpu()).run(0.0, (X, W)), X)
    with pytest.raises(sw.Error, match="not the JSON"):
        Executable.load_exec(b"\xff" + code, loaded)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("main", 0.0), r"no value is given for p\.0, p\.1"),
        (("main", 0.0, X, W, W), "too many"),
        (("main", 0.0, X.T, W), r'"p\.0" has shape'),
        (("other",), 'only "main"'),
    ],
)
def test_bad_calls(executable, arguments, said):
    with pytest.raises(sw.Error, match=said):
        VirtualMachine(executable, tvm.cpu()).invoke(*arguments)


def test_shapes_may_be_tensors():
    x = relay.var("x", shape=(relay.Any(), 4))
    shape, n = relay.shape_of(x), relay.var("n", shape=(2,), dtype="int32")
    rows = relay.concatenate([relay.strided_slice(shape, [0], [1]), relay.const([2, -1])], 0)
    assert relay.reshape(x, rows).op.name == "dyn.reshape"
    np.testing.assert_array_equal(evaluated(relay.reshape(x, rows), x=X), X.reshape(3, 2, 2))
    inner = relay.strided_slice(x, [0, 0], shape - relay.const(1))
    np.testing.assert_array_equal(evaluated(inner, x=X), X[:-1, :-1])
    ones = evaluated(relay.ones(n, "float32"), n=np.array([2, 5], "int32"))
    np.testing.assert_array_equal(ones, np.ones((2, 5)))
    with pytest.raises(sw.Error, match="must be integers"):
        relay.arange(relay.sum(x))


def test_pools_take_any_image():
    image = relay.var("x", shape=(1, 1, relay.Any(), relay.Any()))
    pooled = evaluated(relay.nn.max_pool2d(image, (2, 2), (2, 2), ceil_mode=False), x=X[None, None])
    np.testing.assert_array_equal(pooled[0, 0], X[1:2, 1::2])


def test_params_may_be_bound_before_the_build_and_given_again(monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "1")
    mod = shifted(relay.Any())
    mod["main"] = bind_params_by_name(mod["main"], {"w": W})
    choices = relay.backend.Executor("graph", {"link-params": True}), relay.backend.Runtime("cpp")
    lib = relay.build(mod, "llvm", None, *choices, params={"w": W})
    runner = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    for x in X, X[:2]:
        runner.run(x=x, w=W)
        np.testing.assert_array_equal(runner.get_output(0).numpy(), x + W * W)
    with pytest.raises(sw.Error, match="other values"):
        runner.set_input(w=-W)


def test_other_executors_and_runtimes_say_what_to_use():
    with pytest.raises(sw.Error, match="export_library"):
        relay.backend.Executor("aot")
    with pytest.raises(sw.Error, match="system-lib"):
        relay.backend.Runtime("cpp", {"system-lib": True})


def test_optimize_binds_and_folds():
    mod, params = relay.optimize(shifted(), "llvm", {"w": W})
    assert relay.analysis.list_op_freqs(mod) == {"add": 1}
    assert not params
    np.testing.assert_array_equal(evaluated(mod["main"].body, x=X), X + W * W)


def test_instruments_see_a_build_and_cannot_skip_it():
    seen = []

    @tvm.instrument.pass_instrument
    class Never:
        def should_run(self, mod, info):
            return info.name == "InferType"

        def run_after_pass(self, mod, info):
            seen.append(info.name)

    with tvm.transform.PassContext(instruments=[Never()]):
        lib = relay.build(shifted(), "c", params={"w": W})
    assert seen == ["InferType", "stepwell.compile"]
    assert [spec.name for spec in lib.model.inputs] == ["x"]


def test_disabled_passes_reach_the_compiler():
    x, ones = relay.var("x", shape=(1, 2, 4, 4)), relay.const(np.ones(2, "float32"))
    y = relay.nn.conv2d(x, relay.const(np.ones((2, 2, 1, 1), "float32")))
    y = relay.nn.batch_norm(y, ones, ones, ones, ones)[0]
    for disabled in [], ["FoldScaleAxis"], ["fold-batch-norm"]:
        with tvm.transform.PassContext(opt_level=3, disabled_pass=disabled):
            text = relay.build(y, "c").model.ir("graph")
        assert ("graph.batch_norm" in text) == bool(disabled)
