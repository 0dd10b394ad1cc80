"""`relay.frontend.from_pytorch`."""

import warnings

import numpy as np
import pytest
import torch

import stepwell as sw
from stepwell.compat.tvm import relay


def traced(module, example):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch deprecates TorchScript.
        return torch.jit.trace(module, example)


@pytest.mark.host_only
@pytest.mark.parametrize("prepare", [traced, lambda module, example: module])
def test_a_module_runs_at_any_batch_under_the_users_names(prepare):
    module = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.ReLU()).eval()
    given = prepare(module, torch.zeros(1, 2, 5, 5))
    mod, _ = relay.frontend.from_pytorch(given, [("image", (relay.Any(), 2, 5, 5))])
    assert relay.analysis.list_op_freqs(mod) == {"nn.conv2d": 1, "nn.bias_add": 1, "nn.relu": 1}
    x = torch.randn(3, 2, 5, 5)
    got = sw.evaluate(mod["main"].body, {"image": x.numpy()})["output0"]
    np.testing.assert_allclose(got, module(x).detach().numpy(), atol=1e-5)


def test_refusals():
    module = torch.nn.Linear(2, 2)
    with pytest.raises(sw.Error, match="training mode"):
        relay.frontend.from_pytorch(module, [("x", (1, 2))])
    with pytest.raises(sw.Error, match="each of input_infos"):
        relay.frontend.from_pytorch(module.eval(), [(1, 2)])
    with pytest.raises(sw.Error, match="custom_convert_map"):
        relay.frontend.from_pytorch(module, [("x", (1, 2))], {"aten::linear": print})
