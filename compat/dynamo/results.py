"""What results are to PyTorch besides their values: differentiable, or views of arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...errors import Error
from .captured import Captured


class _WithoutGradients(torch.autograd.Function):  # type: ignore[misc]
    """Hands a result on, and fails if it is asked for a gradient."""

    @staticmethod
    def forward(context: Any, needing: Any, result: Callable[[], Any]) -> Any:
        return result()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise Error(
            "the stepwell backend of torch.compile is for inference, and gives no gradients. Train "
            "with another backend, or detach the results of the part that it compiles."
        )


def _memory(traced: Any) -> object:
    return (traced.untyped_storage()._cdata, traced.dtype) if torch.is_tensor(traced) else None


class Results:
    def __init__(self, graph: Captured) -> None:
        outputs = graph.module.graph.output_node().args[0]
        self._given = graph.traced
        self._made: list[Any] = [getattr(node, "meta", {}).get("example_value") for node in outputs]
        self._differentiable = [
            place for place, x in enumerate(self._made) if getattr(x, "requires_grad", False)
        ]
        owners = {_memory(x): place for place, x in enumerate(self._given) if _memory(x)}
        self._views = {
            place: owners[_memory(x)] for place, x in enumerate(self._made) if _memory(x) in owners
        }

    def completed(self, results: list[Any], arguments: Sequence[Any]) -> list[Any]:
        if self._differentiable and torch.is_grad_enabled():
            needing = torch.empty(0, requires_grad=True)
            for place in self._differentiable:
                results[place] = _WithoutGradients.apply(needing, lambda x=results[place]: x)
        for place, owner in self._views.items():
            results[place] = self._view(place, owner, arguments)
        return results

    def _view(self, place: int, owner: int, arguments: Sequence[Any]) -> Any:
        """A later write to a view must reach the argument that it is a view of."""
        pairs = zip(self._given, arguments, strict=True)
        sizes = {x.node.expr: number for x, number in pairs if isinstance(x, torch.SymInt)}

        def numbers(*traced: Any) -> list[int]:
            return [x if type(x) is int else int(x.node.expr.subs(sizes)) for x in traced]

        view, base = self._made[place], arguments[owner]
        own, theirs = numbers(view.storage_offset(), self._given[owner].storage_offset())
        offset = base.storage_offset() + own - theirs
        return base.as_strided(numbers(*view.shape), numbers(*view.stride()), offset)
