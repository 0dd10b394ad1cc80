"""What results are to PyTorch besides their values: differentiable, strided, or views."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false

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


def _refusing(tensor: Any) -> Any:
    return _WithoutGradients.apply(torch.empty(0, requires_grad=True), lambda: tensor)


class Results:
    def __init__(self, graph: Captured) -> None:
        nodes = graph.module.graph
        self._given = graph.traced
        outputs = nodes.output_node().args[0]
        self._made: list[Any] = [getattr(node, "meta", {}).get("example_value") for node in outputs]
        self._modes = [n.args[0] for n in nodes.nodes if n.target is torch._C._set_grad_enabled]
        owners = {_memory(x): place for place, x in enumerate(self._given) if _memory(x)}
        sharing = defaultdict[object, list[int]](list)
        for place, x in enumerate(self._made):
            sharing[_memory(x)].append(place)
        sharing.pop(None, None)
        self._views = {n: owners[key] for key in owners.keys() & sharing for n in sharing[key]}
        # Results whose memory is not as generated code leaves it: dense, and each its own.
        self._laid_out = [
            places
            for key, places in sharing.items()
            if key not in owners
            and (len(places) > 1 or not is_contiguous_or_false(self._made[places[0]]))
        ]
        apart = {*self._views, *chain(*self._laid_out)}
        self._differentiable = [
            n
            for n, x in enumerate(self._made)
            if getattr(x, "requires_grad", False) and n not in apart
        ]

    def completed(
        self, results: list[Any], changes: Mapping[int, Any], arguments: Sequence[Any]
    ) -> list[Any]:
        """`changes` are the new values of arguments."""
        with torch.set_grad_enabled(records := torch.is_grad_enabled() or any(self._modes)):
            for place, value in changes.items():
                if records and self._given[place].grad_fn is not None:
                    arguments[place].copy_(_refusing(value))
                else:
                    arguments[place].detach().copy_(value)
            for place in self._differentiable:
                results[place] = _refusing(results[place])
            if self._views or self._laid_out:
                self._share(results, arguments)
        if self._modes:
            torch.set_grad_enabled(self._modes[-1])
        return results

    def _share(self, results: list[Any], arguments: Sequence[Any]) -> None:
        """A later write to a view must reach all that shares its memory."""
        pairs = [*zip(self._given, arguments, strict=True)]
        for place in (*self._views, *chain(*self._laid_out)):
            pairs += zip(self._made[place].shape, results[place].shape, strict=True)
        sizes = {x.node.expr: number for x, number in pairs if isinstance(x, torch.SymInt)}

        def numbers(*traced: Any) -> list[int]:
            return [x if type(x) is int else int(x.node.expr.xreplace(sizes)) for x in traced]

        def view(base: Any, place: int, shift: int = 0) -> Any:
            own = self._made[place]
            offset, *strides = numbers(own.storage_offset(), *own.stride())
            base = base if own.requires_grad else base.detach()
            return base.as_strided(results[place].shape, strides, offset + shift)

        for place, owner in self._views.items():
            base, (traced,) = arguments[owner], numbers(self._given[owner].storage_offset())
            results[place] = view(base, place, base.storage_offset() - traced)
        for places in self._laid_out:
            whole = self._made[places[0]]
            (size,) = numbers(whole.untyped_storage().nbytes())
            base = torch.empty(size // whole.element_size(), dtype=whole.dtype)
            for place in places:
                own = view(base, place)
                once = tuple(slice(None if stride else 1) for stride in own.stride())
                own[once] = results[place][once]
            base = _refusing(base) if any(self._made[n].requires_grad for n in places) else base
            for place in places:
                results[place] = view(base, place)
