"""`torch.compile(net, backend="stepwell")` against eager PyTorch."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import stepwell as sw
from stepwell.compat.dynamo import variant

pytestmark = pytest.mark.host_only


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The models that a test has compiled."""
    torch.manual_seed(0)
    torch.compiler.reset()
    models = []

    def counted(*arguments, **options):
        models.append(sw.compile(*arguments, **options))
        return models[-1]

    monkeypatch.setattr(variant, "compile_model", counted)
    return models


def compiled(net, **options):
    return torch.compile(net, backend="stepwell", **options)


def small():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Dropout())
    net(torch.randn(4, 3, 6, 6))
    return net.eval()


@torch.no_grad()
def test_weights_are_compiled_in_and_tensors_are_not_copied(compiles, monkeypatch):
    net, x = small(), torch.randn(2, 3, 6, 6)
    ours = compiled(net, options={"threads": 1})
    assert_close(ours(x), net(x))
    (model,), seen = compiles, []
    assert len(model.inputs) == 1
    assert "0 (convolution)" in model.ir("graph")
    call = type(model).__call__
    monkeypatch.setattr(
        type(model), "__call__", lambda *given: seen.extend([given[1], y := call(*given)]) or y
    )
    y = ours(x)
    assert [array.ctypes.data for array in seen] == [x.data_ptr(), y.data_ptr()]


@torch.no_grad()
def test_changed_weights_are_noticed(compiles):
    net, x = nn.Linear(8, 4), torch.randn(3, 8)
    ours = compiled(net)
    for change in (
        lambda: None,
        lambda: net.weight[3, 7].add_(1),
        lambda: net.weight.data.mul_(2),
        lambda: setattr(net.bias, "data", torch.randn(4)),
        lambda: setattr(net, "bias", nn.Parameter(torch.randn(4))),
    ):
        change()
        for _ in range(2):
            assert_close(ours(x), net(x))
    assert len(compiles) == 5


@torch.no_grad()
def test_a_buffer_that_each_call_replaces_becomes_an_input(compiles):
    class Smoothing(nn.Linear):
        def forward(self, x):
            self.level = self.level / 2 + super().forward(x)
            return self.level

    net, x = Smoothing(8, 4), torch.randn(8)
    net.register_buffer("level", torch.zeros(4))
    twin, ours = copy.deepcopy(net), compiled(net)
    for _ in range(5):
        assert_close(ours(x), twin(x))
    assert len(compiles) == 2


@torch.inference_mode()
def test_two_modules_of_one_class_keep_their_own_weights(compiles):
    nets, x = [nn.Sequential(nn.Linear(8, 4)) for _ in range(2)], torch.randn(3, 8)
    for net in nets * 2:
        assert_close(compiled(net)(x), net(x))
    assert len(compiles) == 2


@torch.no_grad()
def test_dynamic_sizes_share_one_model(compiles):
    net = small()
    ours = compiled(net, dynamic=True)
    for shape in (2, 3, 7, 9), (5, 3, 11, 6), (3, 3, 8, 12):
        assert_close(ours(x := torch.randn(shape)), net(x))
    assert len(compiles) == 1


def test_numbers_that_change_from_call_to_call():
    def function(x, count, factor):
        return nn.functional.leaky_relu(x[:count], factor) * count + factor

    ours, x = compiled(function), torch.randn(9, 4)
    for count, factor in (3, 0.5), (4, 0.25), (6, 0.125), (-2, 0.125), (1, 2.0):
        assert_close(ours(x, count, factor), function(x, count, factor))


def test_gradients_are_refused_when_they_are_asked_for():
    net, x = small(), torch.randn(2, 3, 6, 6)
    y = compiled(net)(x)
    assert y.requires_grad
    assert_close(y.mul_(2), net(x) * 2)
    with pytest.raises(sw.Error, match="gives no gradients"):
        y.sum().backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x * 1, w.relu_())[1],
        lambda x, w: x.copy_(w * 2),
        lambda x, w: (w[:, None] * x).t(),
    ],
)
def test_no_gradient_goes_around_a_write_or_a_view(function):
    y = compiled(function)(torch.ones(2), torch.ones(2, requires_grad=True) - 3)
    with pytest.raises(sw.Error, match="gives no gradients"):
        y.sum().backward()


def test_gradients_are_recorded_where_the_function_says():
    def function(w):
        with torch.enable_grad():
            y = w * 2
        torch.set_grad_enabled(True)
        return y, w.detach(), w[1:]

    with torch.no_grad():
        results = compiled(function)(torch.ones(2, requires_grad=True))
        assert torch.is_grad_enabled()
    assert [y.requires_grad for y in results] == [True, False, True]


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_eagers_strides_and_share_its_memory(dynamic):
    def function(x):
        y = x + 1
        return y, y[1:, 1], x.t() * 2, (x[0] * 3).expand(4, -1)

    ours = compiled(function, dynamic=dynamic)
    for x in torch.randn(2, 3), torch.randn(5, 7):
        got, right = ours(x), function(x)
        got[1].zero_(), right[1].zero_()
        assert_close(got, right, check_stride=True)


@torch.inference_mode()
def test_changes_that_pytorch_does_not_count_are_seen_in_inference_mode():
    net, x = small(), torch.randn(2, 3, 6, 6)
    for _ in range(2):
        assert_close(compiled(net)(x), net(x))
        net[0].weight[0, 0] += 1


def test_a_write_to_inputs_that_overlap_is_refused():
    ours, x = compiled(lambda a, b: a.add_(1) + b), torch.zeros(4)
    assert_close(ours(x[::2], x[1::2]), torch.ones(2))
    with pytest.raises(sw.Error, match="overlaps another"):
        ours(x[:3], x[1:])


def test_assertions_on_tensors_hold():
    def checked(x):
        torch._assert_async((x > 0).all(), "not positive")  # As Dynamo writes `assert`.

    for function in checked, lambda x: checked(x) or x * 2:
        compiled(function)(torch.ones(2))
        with pytest.raises(sw.Error, match="not positive"):
            compiled(function)(-torch.ones(2))


def test_a_number_is_rounded_before_it_is_compared_with_half_floats():
    def function(x):
        return x == 0.1, x > 0.1, x <= 0.3, torch.full_like(x, 0.1) - x

    x = torch.tensor([0.1, 0.3]).bfloat16()
    assert_close(compiled(function)(x), function(x), rtol=0, atol=0)


def test_training_mode_is_refused():
    with pytest.raises(sw.Error, match=r"training mode. Call `.eval\(\)`"):
        compiled(small().train())(torch.randn(2, 3, 6, 6))


@torch.no_grad()
def test_writes_reach_inputs_buffers_and_views():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            self.total += x.relu_().sum(0)
            return x[1:].t(), self.total * 2

    net, x = Counting(), torch.randn(3, 4)
    twin, same = copy.deepcopy(net), x.clone()
    for _ in range(2):
        got, right = compiled(net)(x), twin(same)
        assert_close(got, right)
        got[0].sub_(1), right[0].sub_(1)
        assert_close((x, net.total), (same, twin.total))


@torch.no_grad()
def test_a_graph_break_and_half_floats():
    net = nn.Linear(8, 4).bfloat16()

    def function(x):
        y = net(x)
        return y.tanh() if y.sum() > 0 else -y

    x = torch.randn(8, 3).bfloat16().t()
    assert_close(compiled(function)(x), function(x))


@torch.no_grad()
def test_autocast_inside_a_graph_sets_the_types_of_results():
    net, x = nn.Linear(8, 4), torch.randn(3, 8)

    def function(x):
        with torch.autocast("cpu"):
            y = net(x)
        return y, net(x)

    assert_close(compiled(function)(x), function(x))


def test_threads_may_make_the_first_call_together():
    net, inputs = nn.Linear(8, 4).requires_grad_(False), [*torch.randn(4, 3, 8)]
    with ThreadPoolExecutor(4) as pool:
        assert_close([*pool.map(compiled(net), inputs)], [*map(net, inputs)])


def test_an_unsupported_op_and_an_unknown_option_are_named():
    with pytest.raises(sw.Error, match=r"not supported: aten\.lgamma"):
        compiled(lambda x: x.lgamma())(torch.ones(3))
    with pytest.raises(Exception, match='no option "speed"'):
        compiled(lambda x: x + 1, options={"speed": 11})(torch.ones(3))
