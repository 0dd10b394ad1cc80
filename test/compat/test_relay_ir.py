"""Expressions, their walks, and the machinery of passes. The orders of events are TVM 0.19's."""

import pytest

from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.ir.instrument import PassTimingInstrument, pass_instrument


def function(name="x", number=1.0):
    x = relay.var(name, shape=(2, 3))
    return relay.Function([x], relay.nn.softmax(x + relay.const(number), axis=0))


def module():
    return tvm.IRModule.from_expr(function())


def test_a_call_shows_its_parts_and_type():
    main = relay.transform.InferType()(module())["main"]
    assert (main.body.op.name, main.body.attrs.axis) == ("nn.softmax", 0)
    assert main.body.args[0].args[1].data.numpy() == 1
    assert main.body.checked_type == relay.TensorType((2, 3), "float32")
    assert "nn.softmax(%0, axis=0) /* ty=Tensor[(2, 3), float32] */" in str(main)


def test_structure_ignores_the_names_of_bound_variables():
    assert tvm.ir.structural_equal(function("x"), function("y"))
    assert tvm.ir.structural_hash(function("x")) == tvm.ir.structural_hash(function("y"))
    assert not tvm.ir.structural_equal(function().body, function().body)
    assert tvm.ir.structural_equal(function().body, function().body, map_free_vars=True)
    with pytest.raises(ValueError):
        tvm.ir.assert_structural_equal(function(), function(number=2.0))


def test_a_deep_network_is_walked_printed_and_rewritten():
    class Absolute(relay.ExprMutator):
        def visit_call(self, call):
            return relay.abs(self.visit(call.args[0]))

    y = relay.var("x", shape=(2,))
    for _ in range(2000):
        y = -y
    relay.ExprVisitor().visit(y)
    assert relay.ExprMutator().visit(y) is y
    changed = Absolute().visit(y)
    assert str(changed).count("abs(") == 2000
    assert not tvm.ir.structural_equal(changed, y)


@pass_instrument
class Log:
    def __init__(self, events, name="", fails="", skips=""):
        self.events, self.name, self.fails, self.skips = events, name, fails, skips

    def note(self, event):
        self.events.append(self.name + event)
        if event == self.fails:
            raise ValueError(event)

    def enter_pass_ctx(self):
        self.note("enter")

    def exit_pass_ctx(self):
        self.note("exit")

    def should_run(self, mod, info):
        return info.name != self.skips

    def run_before_pass(self, mod, info):
        self.note(info.name)


def events_of(passes, skips="", **context):
    events = []
    with tvm.transform.PassContext(instruments=[Log(events, skips=skips)], **context):
        tvm.transform.Sequential(passes)(module())
    return [each for each in events[2:-1] if each != "InferType"]


def test_a_context_chooses_the_passes():
    sharing = "EliminateCommonSubexpr"
    passes = [relay.transform.FoldConstant(), relay.transform.EliminateCommonSubexpr()]
    assert events_of(passes) == ["FoldConstant"]
    assert events_of(passes, opt_level=3, disabled_pass=["FoldConstant"]) == [sharing]
    assert events_of(passes, opt_level=0, required_pass=[sharing]) == [sharing]
    assert events_of(passes, skips="FoldConstant") == []
    layout = relay.transform.ConvertLayout({})
    assert events_of([layout], opt_level=3) == ["CanonicalizeOps", "ConvertLayout"]


def test_a_pass_of_ones_own_leaves_its_input_alone():
    @relay.transform.function_pass(opt_level=1)
    class Negate:
        def transform_function(self, func, mod, ctx):
            return relay.Function(func.params, -func.body)

    mod, timing = module(), PassTimingInstrument()
    with tvm.transform.PassContext(instruments=[timing]):
        assert Negate()(mod)["main"].body.op.name == "negative"
        assert timing.render().startswith("Negate: ")
    assert mod["main"].body.op.name == "nn.softmax"


@pytest.mark.parametrize(
    ("fails", "expected"),
    [("enter", "Aenter Benter Aexit"), ("exit", "Aenter Benter Center Aexit Bexit")],
)
def test_a_failing_instrument_drops_them_all(fails, expected):
    events = []
    logs = [Log(events, "A"), Log(events, "B", fails), Log(events, "C")]
    context = tvm.transform.PassContext(instruments=logs)
    with pytest.raises(ValueError), context:
        pass
    context.override_instruments([])
    assert events == expected.split()
