"""`compare` finds the layers of exported programs, under their modules' names."""

import copy

import pytest
import torch

import stepwell as sw


@pytest.mark.host_only
def test_the_layer_that_changed_is_named():
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 4))
    other, x = copy.deepcopy(net), torch.randn(5, 6)
    other[1].weight.data *= 2
    first, second = (torch.export.export(each, (x,)) for each in (net, other))
    found = sw.compare(first, second, x.numpy())
    assert (found.passed, found.parting[0].name) == (False, "1")
