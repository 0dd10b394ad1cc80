"""The backend of `torch.compile(net, backend="stepwell")`.

Each graph is compiled at its first call, with its parameters and buffers as constants, and again
when those change.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...errors import require
from .captured import Captured, picker
from .results import Results
from .variant import OtherSizes, Variant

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

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        key = (*map(id, self._weights(arguments)),), self._graph.fixed_numbers(arguments)
        try:
            results = self._variant(key, arguments, is_open=True).run(arguments)
        except OtherSizes:  # Tracing again has assumed more than Dynamo's guards hold.
            sizes = (x if type(x) is int else getattr(x, "shape", None) for x in arguments)
            results = self._variant((key, *sizes), arguments, is_open=False).run(arguments)
        return self._results.completed(results, arguments)

    def _variant(self, key: object, arguments: Sequence[Any], *, is_open: bool) -> Variant:
        variant = self._variants.get(key)
        if variant is None or not variant.watch.is_unchanged():
            self._variants = {k: v for k, v in self._variants.items() if v.watch.is_unchanged()}
            if len(self._variants) >= _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            variant = self._variants[key] = Variant(self._graph, arguments, self._options, is_open)
        return variant
