"""Small members of the families that people export, each at sizes that it was not traced at."""

import pytest
import timm
import torch
import torchvision
import transformers
from test_pytorch_ops import Calling, check

pytestmark = pytest.mark.host_only


def with_statistics(net):
    """A batch's own, so that values neither vanish nor explode."""
    for layer in net.modules():
        layer.momentum = 1.0
    net(torch.randn(4, 3, 96, 96))
    return Calling(lambda own, x: own(x), net)


def test_a_segmenter_of_torchvision():
    torch.manual_seed(0)
    net = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    inputs = (torch.randn(1, 3, *size) for size in ((96, 96), (80, 120)))
    check(with_statistics(net), *zip(inputs), open_axes=[(2, 3)], tolerance=1e-3)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_a_classifier_of_timm(name):
    torch.manual_seed(0)
    inputs = ((torch.randn(batch, 3, 96, 96),) for batch in (2, 1))
    check(with_statistics(timm.create_model(name)), *inputs, open_axes=[(0,)], tolerance=1e-4)


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_a_transformer(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 100, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(
        kind, num_attention_heads=4, num_key_value_heads=2, use_cache=False, **sizes
    )

    def inputs(batch, length):
        mask = torch.arange(length) < length - torch.arange(batch)[:, None]
        return torch.randint(100, (batch, length)), mask.long()

    net = Calling(lambda own, *given: own(*given)[0], transformers.AutoModel.from_config(config))
    check(net, inputs(2, 9), inputs(3, 14), inputs(1, 5), open_axes=[(0, 1)] * 2, compiles=True)
