"""`tvm.relay.testing.dcgan`: DCGAN's generator, from a random code to a 64x64 image."""

from collections.abc import Sequence
from typing import Any

from .....errors import require
from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)


def get_net(
    batch_size: int,
    random_len: int = 100,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    code: Any = None,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> relay.Function:
    require(tuple(oshape[1:]) == (64, 64), f"oshape must be (channels, 64, 64), not {oshape}")
    require(layout in ("NCHW", "NHWC"), f"the layout is NCHW or NHWC, not {layout!r}")
    is_first = layout == "NCHW"
    doubling = {"kernel_size": 4, "strides": 2, "padding": 1, "data_layout": layout}
    doubling["kernel_layout"] = "IOHW" if is_first else "HWOI"
    norm = {"epsilon": 1e-5 + 1e-12, "scale": False, "axis": layout.index("C")}
    x = relay.var("data", shape=(batch_size, random_len), dtype=dtype) if code is None else code
    x = relay.nn.relu(relay.nn.dense(x, relay.var("dense_weight"), units=8 * ngf * 4 * 4))
    x = relay.reshape(x, (-1, 8 * ngf, 4, 4) if is_first else (-1, 4, 4, 8 * ngf))
    for name, channels in ("g2", 4 * ngf), ("g3", 2 * ngf), ("g4", ngf):
        x = layers.conv2d_transpose(x, name=f"{name}_deconv", channels=channels, **doubling)
        x = layers.norm_relu(x, f"{name}_batch_norm", **norm)
    x = layers.conv2d_transpose(x, name="g5_deconv", channels=oshape[0], **doubling)
    return layers.network(relay.tanh(x))


def get_workload(
    batch_size: int,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Any:
    return create_workload(get_net(batch_size, random_len, oshape, ngf, None, layout, dtype))
