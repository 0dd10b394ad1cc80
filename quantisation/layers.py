"""The layers of an ONNX graph that can be quantised, each with its weights as matrices."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ..runtime.feeds import Array
from .network import Network, attributes, is_standard

LAYER_OPS = "Conv", "Gemm", "MatMul"


@dataclass(frozen=True, eq=False)
class Layer:
    """The node at `index`. Its `weight` has the outputs on `output_axis`."""

    index: int
    name: str
    op: str
    weight: Array
    output_axis: int
    groups: int = 1
    dilations: tuple[int, ...] = ()

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.weight.shape[2:]

    @property
    def outputs(self) -> int:
        return int(self.weight.shape[self.output_axis])

    @property
    def channels(self) -> int:
        return int(self.weight.shape[1 - self.output_axis]) * self.groups

    @property
    def depth(self) -> int:
        """How many products are summed for each output."""
        return self.weight.size // self.outputs

    @property
    def matrices(self) -> Array:
        """Groups x outputs of each x depth, where the depth runs over channels and then taps."""
        rows = np.moveaxis(self.weight, self.output_axis, 0)
        return rows.reshape(self.groups, self.outputs // self.groups, -1)

    def stored(self, matrices: Array) -> Array:
        """The inverse of `matrices`."""
        shape = np.moveaxis(self.weight, self.output_axis, 0).shape
        return np.ascontiguousarray(np.moveaxis(matrices.reshape(shape), 0, self.output_axis))

    def along_depth(self, by_channel: Array) -> Array:
        """A value for each channel of the data, shaped to broadcast against `matrices`."""
        return by_channel.repeat(np.prod(self.kernel, dtype=int)).reshape(self.groups, 1, -1)


@dataclass(frozen=True, eq=False)
class Site:
    """A tensor and the layers that read it. They share a quantiser, or stay in floats together.

    `spatial` axes follow the tensor's channels.
    """

    tensor: str
    spatial: int
    layers: tuple[Layer, ...]

    @property
    def channels(self) -> int:
        return self.layers[0].channels

    @property
    def weights(self) -> int:
        return sum(layer.weight.size for layer in self.layers)

    def along_channels(self, by_channel: Array) -> Array:
        return by_channel.reshape(-1, *[1] * self.spatial)


def find_sites(network: Network, takes: Callable[[Layer], bool]) -> list[Site]:
    """Of the layers with constant float32 weights, those that a scheme takes."""
    constants = network.constant_names()
    nodes = {
        index: node
        for index, node in enumerate(network.nodes)
        if is_standard(node, *LAYER_OPS) and _is_plain(node)
        if node.input[1] in constants and node.input[0] not in constants
    }
    weights = network.values(node.input[1] for node in nodes.values())
    readers: dict[tuple[str, int], list[Layer]] = {}
    for index, node in nodes.items():
        if (layer := _layer(index, node, weights[node.input[1]])) and takes(layer):
            readers.setdefault((node.input[0], len(layer.kernel)), []).append(layer)
    return [Site(*key, tuple(layers)) for key, layers in readers.items()]


def _is_plain(node: NodeProto) -> bool:
    given = attributes(node)
    return not given.get("transA") and given.get("alpha", 1) == given.get("beta", 1) == 1


def _layer(index: int, node: NodeProto, weight: Array) -> Layer | None:
    name, given = node.name or node.output[0], attributes(node)
    if weight.dtype != np.float32 or not 0 < np.abs(weight).max(initial=0) < 1e15:
        return None
    if node.op_type == "Conv":
        dilations = tuple(given.get("dilations") or [1] * (weight.ndim - 2))
        return Layer(index, name, node.op_type, weight, 0, given.get("group", 1), dilations)
    output_axis = 0 if given.get("transB") else 1
    return Layer(index, name, node.op_type, weight, output_axis) if weight.ndim == 2 else None
