"""A captured graph, compiled for one set of weights."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch

from ...driver.api import compile as compile_model
from ...errors import Error, require
from ...frontends.pytorch import tracing
from ...frontends.pytorch.structure import Port
from .captured import LEAST_SYMBOLIC, Captured
from .watch import Watch

_LABEL = "the graph from torch.compile"


class OtherSizes(Exception):
    """A variant for open sizes does not take a call's."""


def _traced(graph: Captured, arguments: Sequence[Any], places: Sequence[int], is_open: bool) -> Any:
    """A program of just the arguments at these places."""
    items = {place: arguments[place].item() for place in graph.floats}
    numbers = {place: SimpleNamespace(item=lambda x=x: x) for place, x in items.items()}
    seen = set[int]()

    def replayed(*given: Any) -> Any:
        whole = dict(zip(places, given, strict=True)) | numbers
        whole |= {n: whole[own].shape[axis] for n, (own, axis) in graph.extents.items()}
        return graph.module.forward(*(whole[place] for place in range(len(whole))))

    def example(argument: Any) -> Any:
        """Each is a tensor of its own to the trace, also where this call passes one twice."""
        if not isinstance(argument, torch.Tensor):
            return argument
        require(argument.is_cpu, f"{_LABEL} has a tensor on {argument.device}. Move it to the CPU.")
        is_shared = (key := _storage(argument)) in seen
        seen.add(key)
        return argument.detach().clone() if is_shared else argument.detach()

    def open_axes(place: int) -> Sequence[int]:
        is_symbolic = place in graph.integers and arguments[place] >= LEAST_SYMBOLIC
        return () if not is_open else [0] if is_symbolic else graph.open_axes[place]

    examples = [example(arguments[place]) for place in places]
    return tracing.exported(replayed, examples, [*map(open_axes, places)])


class Variant:
    def __init__(
        self, graph: Captured, arguments: Sequence[Any], options: Mapping[str, Any], is_open: bool
    ) -> None:
        places = [n for n in range(len(arguments)) if n not in (*graph.floats, *graph.extents)]
        traced = _traced(graph, arguments, places, is_open)
        names = {
            n: graph.weights[place] for n, place in enumerate(places) if place in graph.weights
        }
        program = tracing.program(traced, _LABEL, names)
        place_of = dict(zip(program.order, places, strict=True))
        frozen = {
            name: arguments[place]
            for name, place in place_of.items()
            if place in graph.weights and name not in program.changes and not graph.open_axes[place]
            if not arguments[place].is_inference()  # PyTorch counts no changes to these.
        }
        program = tracing.with_constants(program, frozen)
        self.watch = Watch([*frozen.values(), *graph.own_weights])
        self._inputs = [place_of[port.node] for port in program.ports]
        self._changed = [place_of[name] for name in program.changes]
        self._numbers = {n: arguments[n] for n in graph.integers if n not in self._inputs}
        self._is_open = any(port.formulas for port in program.ports)
        # What makes each result from its array, if it is computed, and else the result itself.
        ports = iter(program.results)
        self._results = [
            (_maker(x.meta["val"], next(ports)), None)
            if isinstance(x, torch.fx.Node)
            else (None, x)
            for x in traced.graph.output_node().args[0]
        ]
        # A graph that does nothing else is still run for its assertions.
        tests = (n for n in program.graph.needed(()) if n.dtype == "bool")
        wanted = *program.results, *program.changes.values()
        wanted = wanted or tuple(Port(n.name, n.name, n.dtype) for n in tests)
        program = replace(program, results=wanted)
        options = {"threads": torch.get_num_threads(), **options}
        self._model = compile_model(program, **options) if program.results else lambda *_: ()

    def run(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
        """The results, and the new values of arguments."""
        if self._changed:
            self._refuse_overlaps(arguments)
        if self._numbers and any(arguments[n] != x for n, x in self._numbers.items()):
            raise OtherSizes
        try:
            made = self._model(*[_array(arguments[place]) for place in self._inputs])
        except Error:
            if self._is_open:
                raise OtherSizes from None
            raise
        arrays = iter(made if isinstance(made, tuple) else [made])
        results = [make(next(arrays)) if make else x for make, x in self._results]
        return results, {place: torch.from_numpy(next(arrays)) for place in self._changed}

    def _refuse_overlaps(self, arguments: Sequence[Any]) -> None:
        """The code reads all its inputs before any is written."""
        sharing = defaultdict[int, list[int]](list)
        for place in {*self._inputs, *self._changed}:
            if isinstance(arguments[place], torch.Tensor):
                sharing[_storage(arguments[place])].append(place)
        for place in self._changed:
            others = (arguments[n] for n in sharing[_storage(arguments[place])] if n != place)
            require(
                not any(np.shares_memory(_bits(arguments[place]), _bits(x)) for x in others),
                f"{_LABEL} writes to an input that overlaps another. Pass a `.clone()` of one.",
            )


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _bits(tensor: Any) -> Any:
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy(
        force=True
    )


def _array(argument: Any) -> Any:
    if not isinstance(argument, torch.Tensor):
        return argument
    return (argument.float() if argument.dtype is torch.bfloat16 else argument).numpy(force=True)


def _maker(traced: Any, port: Port) -> Callable[[Any], Any]:
    """Only the port has the type that autocast gives."""
    if not isinstance(traced, torch.Tensor):
        return lambda array: array.item()
    if port.dtype == "bfloat16":
        return lambda array: torch.from_numpy(array).bfloat16()
    return cast(Callable[[Any], Any], torch.from_numpy)
