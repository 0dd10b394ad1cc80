"""`relay.testing`'s networks. The checksums and the weights are those of TVM 0.19."""

import zlib

import numpy as np
import pytest

import stepwell as sw
from stepwell.compat.tvm.relay import testing


@pytest.mark.parametrize(
    ("name", "options", "checksum", "last_weight"),
    [
        ("mlp", {"batch_size": 1}, 0xF3C478B0, 0.257017),
        (
            "dqn",
            {"batch_size": 1, "image_shape": (36, 36, 4), "layout": "NHWC"},
            0xFF7D200F,
            0.006784535,
        ),
        ("dcgan", {"batch_size": 1, "ngf": 2}, 0x22F6D0B7, 0.04655713),
        ("squeezenet", {"version": "1.1"}, 0x2EBF2D89, 0.02675481),
        ("mobilenet", {}, 0xD7BE1D28, 0.05054771),
        ("resnet", {"num_layers": 20, "image_shape": (3, 28, 28)}, 0xD35CCD9F, 0.06287953),
        ("resnet_3d", {"num_layers": 8, "image_shape": (3, 4, 16, 16)}, 0x3C599B2F, 0.05540281),
        ("densenet", {}, 0xC517CFA4, -0.0008901151),
        ("inception_v3", {}, 0xD258985A, 0.005368863),
    ],
)
def test_parameters_have_relays_names_order_and_values(name, options, checksum, last_weight):
    _, params = getattr(testing, name).get_workload(**options)
    listed = "".join(f"{key}{tuple(value.shape)}" for key, value in params.items())
    assert zlib.crc32(listed.encode()) == checksum
    weights = [value for key, value in params.items() if key.endswith("weight")]
    assert weights[-1].numpy().flat[-1] == pytest.approx(last_weight, rel=1e-6)


def test_vgg_16_has_its_published_size():
    net = testing.vgg.get_net(1, (3, 224, 224), 1000, "float32", num_layers=16)
    assert sum(each.size for each in net.params[1:]) == 138_357_544


def test_initialisers():
    net = testing.mlp.get_net(1)
    _, equal = testing.create_workload(net, testing.init.Constant())
    np.testing.assert_array_equal(equal["fc2_weight"].numpy(), 1 / (64 * 128))
    _, drawn = testing.create_workload(net, testing.init.Xavier("uniform", "out", 16))
    assert 0.49 < drawn["fc2_weight"].numpy().max() <= (16 / 64) ** 0.5


def test_an_unknown_depth_lists_the_known_ones():
    with pytest.raises(sw.Error, match="18, 34, 50"):
        testing.resnet.get_workload(num_layers=19)
