"""The backend of `torch.compile(net, backend="stepwell")`.

Each graph is compiled at its first call, with its parameters and buffers as constants, and again
when those change.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ...errors import require
from .captured import Captured, picker
from .results import Results
from .variant import OtherSizes, Variant
from .watch import addresses

_OPTIONS = "check", "opt_level", "passes", "precision", "threads", "tuning"
# The compiled models that one graph keeps: equal layers of a network may share it.
_MOST_VARIANTS = 128


def backend(
    module: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """`options` are those of `stepwell.compile`. PyTorch's modes all give the same code."""
    for name in options or {}:
        require(name in _OPTIONS, f'there is no option "{name}". There are: {", ".join(_OPTIONS)}.')
    return _Compiled(Captured(module, examples), dict(options or {}))


class _Compiled:
    def __init__(self, graph: Captured, options: Mapping[str, Any]) -> None:
        self._graph, self._options, self._results = graph, options, Results(graph)
        self._weights, self._variants = picker([*graph.weights]), dict[object, Variant]()
        self._last_compiled: dict[int, object] = {}

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        try:
            made = self._variant(arguments).run(arguments)
        except OtherSizes:  # Tracing again has assumed more than Dynamo's guards hold.
            sizes = [x if type(x) is int else getattr(x, "shape", None) for x in arguments]
            made = self._variant(arguments, *sizes).run(arguments)
        return self._results.completed(*made, arguments)

    def _key(self, arguments: Sequence[Any], sizes: object) -> object:
        weights = self._weights(arguments) + self._graph.own_weights
        return addresses(weights), self._graph.fixed_numbers(arguments), sizes

    def _variant(self, arguments: Sequence[Any], *sizes: Any) -> Variant:
        """It is for just these `sizes`, if there are any."""
        variant = self._variants.get(self._key(arguments, sizes))
        if variant is not None and variant.watch.is_unchanged():
            self._last_compiled = {}
            return variant
        self._thaw_buffers(arguments)
        key = self._key(arguments, sizes)
        kept = ((k, v) for k, v in self._variants.items() if not v.watch.is_abandoned())
        self._variants = {k: v for k, v in kept if k != key}
        if len(self._variants) >= _MOST_VARIANTS:
            del self._variants[next(iter(self._variants))]
        variant = self._variants[key] = Variant(self._graph, arguments, self._options, not sizes)
        return variant

    def _thaw_buffers(self, arguments: Sequence[Any]) -> None:
        """Where only buffers change from one call to the very next, they are state: inputs."""
        weights = self._graph.weights
        now = {place: _identity(arguments[place]) for place in weights}
        changed = [place for place, last in self._last_compiled.items() if now[place] != last]
        if not any(isinstance(arguments[place], torch.nn.Parameter) for place in changed):
            for place in changed:
                del weights[place], now[place]
            self._weights = picker([*weights])
        self._last_compiled = now


def _identity(tensor: Any) -> object:
    return tensor.data_ptr(), tensor.is_inference() or tensor._version
