"""A graph as Dynamo captures it: what each of its arguments is."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

# PyTorch traces an integer below this as a constant.
LEAST_SYMBOLIC = 2


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return lambda items: tuple(items[place] for place in places)


def _layer(node: Any) -> str:
    """`L['self']._modules['head']._parameters['weight']` as `head.weight`."""
    source = str(getattr(getattr(node, "_dynamo_source", None), "name", ""))
    return ".".join(source.split("'")[3::2]) or node.name


class Captured:
    """Arguments go by their places. `traced` has the tensors and numbers that stood for them."""

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        nodes = [node for node in module.graph.nodes if node.op == "placeholder"]
        self.module, self.traced = module, [node.meta.get("example_value") for node in nodes]
        self.weights = {
            place: _layer(node)
            for place, (node, example) in enumerate(zip(nodes, examples, strict=True))
            if isinstance(example, torch.nn.Parameter)
            or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        }
        self.own_weights = (*module.parameters(), *module.buffers())
        # A float that has changed is passed as a tensor, of which the graph takes the item.
        self.floats = [
            place
            for place, node in enumerate(nodes)
            if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
            and all(user.target == "item" for user in node.users)
        ]
        self.open_axes = [
            [axis for axis, size in enumerate(getattr(x, "shape", ())) if type(size) is not int]
            for x in self.traced
        ]
        axes = {
            str(x.shape[axis]): (place, axis)
            for place, x in enumerate(self.traced)
            for axis in self.open_axes[place]
        }
        symbols = {n: str(x) for n, x in enumerate(self.traced) if isinstance(x, torch.SymInt)}
        # The integers that are the extents of tensors, and the others.
        self.extents = {place: axes[name] for place, name in symbols.items() if name in axes}
        self.integers = [place for place in symbols if place not in self.extents]

    def fixed_numbers(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Those that a trace takes as constants."""
        floats = [arguments[place].item() for place in self.floats]
        return *floats, *[min(arguments[place], LEAST_SYMBOLIC) for place in self.integers]
