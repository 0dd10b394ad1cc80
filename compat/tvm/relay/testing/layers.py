"""`tvm.relay.testing.layers`: layers that make their own parameters, named after `name`."""

from collections.abc import Callable
from typing import Any

from .....errors import require
from ... import relay
from ...names import lacking

__getattr__ = lacking(__name__)


def _parameter(given: Any, name: str | None, role: str) -> Any:
    if given is not None:
        return given
    require(name is not None, f"the layer needs a `name`, or else its {role}")
    return relay.var(f"{name}_{role}")


def _weighted(layer: Callable[..., Any]) -> Callable[..., Any]:
    def function(data: Any, weight: Any = None, *, name: str | None = None, **kwargs: Any) -> Any:
        return layer(data, _parameter(weight, name, "weight"), **kwargs)

    return function


conv2d = _weighted(relay.nn.conv2d)
conv3d = _weighted(relay.nn.conv3d)
conv2d_transpose = _weighted(relay.nn.conv2d_transpose)


def batch_norm_infer(
    data: Any,
    gamma: Any = None,
    beta: Any = None,
    moving_mean: Any = None,
    moving_var: Any = None,
    *,
    name: str | None = None,
    **kwargs: Any,
) -> Any:
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    parameters = [_parameter(value, name, role) for role, value in given.items()]
    return relay.nn.batch_norm(data, *parameters, **kwargs)[0]


def dense_add_bias(
    data: Any,
    weight: Any = None,
    bias: Any = None,
    units: int | None = None,
    *,
    name: str | None = None,
    **kwargs: Any,
) -> Any:
    product = relay.nn.dense(data, _parameter(weight, name, "weight"), units, **kwargs)
    return relay.nn.bias_add(product, _parameter(bias, name, "bias"), axis=-1)


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    require(data_layout in ("NCHW", "NHWC"), f"the layout is NCHW or NHWC, not {data_layout!r}")
    if data_layout == "NCHW":
        return "OIHW"
    return "HWOI" if is_depthwise else "HWIO"


def conv_bias_relu(data: Any, name: str, layout: str = "NCHW", **window: Any) -> Any:
    layouts = {"data_layout": layout, "kernel_layout": conv_kernel_layout(layout)}
    sums = conv2d(data, name=name, **layouts, **window)
    return relay.nn.relu(relay.nn.bias_add(sums, relay.var(f"{name}_bias"), layout.index("C")))


def norm_relu(data: Any, name: str, **options: Any) -> Any:
    return relay.nn.relu(batch_norm_infer(data, name=name, **options))


def network(output: Any) -> relay.Function:
    """The function of all that the output reads, in the order of first use."""
    return relay.Function(relay.free_vars(output), output)
