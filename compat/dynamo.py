"""The backend of `torch.compile(net, backend="stepwell")`.

Each graph is compiled at its first call, with its parameters and buffers as constants, and again
when those change.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..driver.api import compile as compile_model
from ..errors import Error, require
from ..frontends.pytorch import tracing

_LABEL = "the graph from torch.compile"
_OPTIONS = "check", "opt_level", "passes", "precision", "threads", "tuning"
# The compiled models that one graph keeps: equal layers of a network may share it.
_MOST_VARIANTS = 256
_VERSION = operator.attrgetter("_version")
NO_GRADIENTS = (
    "the stepwell backend of torch.compile is for inference, and gives no gradients. Train with "
    "another backend, or detach the results of the part that it compiles."
)


def backend(
    module: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """`options` are those of `stepwell.compile`. PyTorch's modes all give the same code."""
    for name in options or {}:
        require(name in _OPTIONS, f'there is no option "{name}". There are: {", ".join(_OPTIONS)}.')
    return _Graph(module, examples, dict(options or {}))


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return lambda items: tuple(items[place] for place in places)


class _Graph:
    def __init__(self, module: Any, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self.module, self.options = module, options
        nodes = [node for node in module.graph.nodes if node.op == "placeholder"]
        traced = [node.meta.get("example_value") for node in nodes]
        self.weights = {
            place: getattr(getattr(node, "_dynamo_source", None), "name", node.name)
            for place, (node, example) in enumerate(zip(nodes, examples, strict=True))
            if isinstance(example, torch.nn.Parameter)
            or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        }
        # Dynamo passes a float that has changed as a tensor, of which the graph takes the item.
        self.floats = [
            place
            for place, node in enumerate(nodes)
            if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
            and all(user.target == "item" for user in node.users)
        ]
        self.open_axes = [
            [
                axis
                for axis, size in enumerate(getattr(x, "shape", [x]))
                if type(size) is torch.SymInt
            ]
            for x in traced
        ]
        axes = {
            str(x.shape[axis]): (place, axis)
            for place, x in enumerate(traced)
            for axis in self.open_axes[place] * isinstance(x, torch.Tensor)
        }
        # The integers that are only the extents of other arguments.
        self.extents = {
            place: axes[str(x)]
            for place, x in enumerate(traced)
            if isinstance(x, torch.SymInt) and str(x) in axes
        }
        self.views = _Views(module, traced)
        self._pick_weights = _picker([*self.weights])
        self._variants: dict[object, _Variant] = {}

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        weights = self._pick_weights(arguments)
        key = *map(id, weights), *(arguments[place].item() for place in self.floats)
        variant = self._variant(key, arguments, self.open_axes)
        try:
            results = variant.run(arguments)
        except _OtherSizes:  # Tracing again has assumed more than Dynamo's guards hold.
            sizes = (x if type(x) is int else getattr(x, "shape", None) for x in arguments)
            fixed = self._variant((*key, *sizes), arguments, [[]] * len(arguments))
            results = fixed.run(arguments)
        if torch.is_grad_enabled():
            needing = [x for x in arguments if getattr(x, "requires_grad", False)]
            results = self.views.without_gradients(results, needing[0]) if needing else results
        return self.views.restored(results, arguments)

    def _variant(self, key: object, arguments: Sequence[Any], axes: Sequence[Any]) -> "_Variant":
        variant = self._variants.get(key)
        if variant is None or not variant.watch.is_unchanged():
            if len(self._variants) >= _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            variant = self._variants[key] = _Variant(self, arguments, axes)
        return variant


class _OtherSizes(Exception):
    """A variant for open sizes does not take a call's."""


class _Variant:
    """The model for one set of weights."""

    def __init__(self, graph: _Graph, arguments: Sequence[Any], axes: Sequence[Any]) -> None:
        for x in (x for x in arguments if isinstance(x, torch.Tensor) and not x.is_cpu):
            raise Error(f"{_LABEL} has a tensor on {x.device}. Stepwell runs on the CPU.")
        items = {place: arguments[place].item() for place in graph.floats}
        places = [n for n in range(len(arguments)) if n not in items and n not in graph.extents]

        def replayed(*given: Any) -> Any:
            whole = dict(zip(places, given, strict=True))
            whole |= {n: SimpleNamespace(item=lambda x=x: x) for n, x in items.items()}
            whole |= {n: whole[own].shape[axis] for n, (own, axis) in graph.extents.items()}
            return graph.module.forward(*(whole[place] for place in range(len(whole))))

        # Each is a tensor of its own to the trace, also where this call passes one twice.
        examples = [
            x.detach() if isinstance(x, torch.Tensor) else x for x in _picker(places)(arguments)
        ]
        traced = tracing.exported(replayed, examples, [axes[place] for place in places])
        names = {n: _layer(graph.weights[p]) for n, p in enumerate(places) if p in graph.weights}
        program = tracing.program(traced, _LABEL, names)
        own = dict(zip(program.conditions[0].order, places, strict=True))
        frozen = {n: p for n, p in own.items() if p in graph.weights and n not in program.changes}
        frozen = {name: place for name, place in frozen.items() if not axes[place]}
        copies = tracing.Weights()
        constants = {
            name: copies.constant(name, arguments[place]) for name, place in frozen.items()
        }
        program = tracing.with_constants(program, constants)
        self.watch = _Watch(
            [arguments[p] for p in graph.weights], [arguments[p] for p in frozen.values()]
        )
        self._is_open, self._places = any(axes), [own[port.node] for port in program.ports]
        numbers = (p for p in places if type(arguments[p]) is int and p not in self._places)
        self._numbers = {place: arguments[place] for place in numbers}
        self._changed = [own[name] for name in program.changes]
        self._outputs = [
            x.meta["val"] if isinstance(x, torch.fx.Node) else x
            for x in traced.graph.output_node().args[0]
        ]
        self._is_computed = [
            isinstance(x, torch.fx.Node) for x in traced.graph.output_node().args[0]
        ]
        program = replace(program, results=(*program.results, *program.changes.values()))
        options = {"threads": torch.get_num_threads(), **graph.options}
        self._model = compile_model(program, **options) if program.results else None

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        if self._numbers and any(arguments[n] != x for n, x in self._numbers.items()):
            raise _OtherSizes
        try:
            made = self._model(*(_array(arguments[n]) for n in self._places)) if self._model else ()
        except Error:
            if self._is_open:
                raise _OtherSizes from None
            raise
        arrays = iter(made if isinstance(made, tuple) else [made])
        results = [
            _like(example, next(arrays)) if is_computed else example
            for example, is_computed in zip(self._outputs, self._is_computed, strict=True)
        ]
        for place, array in zip(self._changed, arrays, strict=True):
            arguments[place].detach().copy_(torch.from_numpy(array))
        return results


def _layer(source: Any) -> str:
    """`L['self']._modules['head']._parameters['weight']` as `head.weight`."""
    text = source() if callable(source) else source
    return ".".join(str(text).split("'")[3::2]) or str(text)


def _array(argument: Any) -> Any:
    if not isinstance(argument, torch.Tensor):
        return argument
    return (argument.float() if argument.dtype is torch.bfloat16 else argument).numpy(force=True)


def _like(example: Any, array: np.ndarray) -> Any:
    if not isinstance(example, torch.Tensor):
        return array.item()
    tensor = torch.from_numpy(array)
    return tensor.bfloat16() if example.dtype is torch.bfloat16 else tensor


class _Watch:
    """Whether weights still have the values that were compiled in.

    PyTorch counts each change, but for those made through `.data` or NumPy. So a few elements of
    each tensor are compared too.
    """

    def __init__(self, held: Sequence[Any], tensors: Sequence[Any]) -> None:
        self._held = held  # So that no other tensors take their identities.
        self._tensors = tensors
        self._counted = [x for x in tensors if not x.is_inference()]
        storages = (torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()) for x in tensors)
        flat = (each.numpy() for each in storages)
        self._samples = [x[len(x) // 16 * 8 :][:8].data for x in flat]
        self._first = self._state()

    def _state(self) -> object:
        places = [*map(torch.Tensor.data_ptr, self._tensors)]
        return [*map(_VERSION, self._counted)], places, b"".join(self._samples)

    def is_unchanged(self) -> bool:
        return self._state() == self._first


class _Refusal(torch.autograd.Function):  # type: ignore[misc]
    """Hands a result on, and fails if it is asked for a gradient."""

    @staticmethod
    def forward(context: Any, needing: Any, result: Callable[[], Any]) -> Any:
        return result()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise Error(NO_GRADIENTS)


class _Views:
    """What results are to PyTorch, besides their values: views of arguments, or differentiable."""

    def __init__(self, module: Any, traced: Sequence[Any]) -> None:
        outputs = module.graph.output_node().args[0]
        examples = [
            x.meta.get("example_value") if isinstance(x, torch.fx.Node) else x for x in outputs
        ]
        self._differentiable = [getattr(x, "requires_grad", False) for x in examples]
        given = {x.untyped_storage()._cdata for x in traced if isinstance(x, torch.Tensor)}
        self._aliases = {
            place: outputs[place]
            for place, x in enumerate(examples)
            if isinstance(x, torch.Tensor) and x.untyped_storage()._cdata in given
        }
        self._inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._module = module

    def without_gradients(self, results: Sequence[Any], needing: Any) -> list[Any]:
        pairs = zip(results, self._differentiable, strict=True)
        return [_Refusal.apply(needing, lambda x=x: x) if needs else x for x, needs in pairs]

    def restored(self, results: list[Any], arguments: Sequence[Any]) -> list[Any]:
        """A later write to a view must reach its argument, so PyTorch takes the view itself."""
        for place, node in self._aliases.items():
            results[place] = self._view(node, results[place], arguments)
        return results

    def _view(self, node: Any, result: Any, arguments: Sequence[Any]) -> Any:
        example = node.meta["example_value"]
        sizes = {
            size.node.expr: actual
            for each, argument in zip(self._inputs, arguments, strict=True)
            if isinstance(size := each.meta.get("example_value"), torch.SymInt)
            for actual in [argument]
        }

        def number(size: Any) -> int:
            return size if type(size) is int else int(size.node.expr.subs(sizes))

        for each, argument in zip(self._inputs, arguments, strict=True):
            base = each.meta.get("example_value")
            if (
                isinstance(base, torch.Tensor)
                and base.dtype == example.dtype
                and (base.untyped_storage()._cdata == example.untyped_storage()._cdata)
            ):
                offset = number(example.storage_offset()) - number(base.storage_offset())
                strides = [*map(number, example.stride())]
                return argument.as_strided(
                    result.shape, strides, argument.storage_offset() + offset
                )
        return result
