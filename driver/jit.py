"""Kernels and weights in this process, joined into an executable. This file does not need xDSL."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ..backends import jit
from ..runtime.abi import MAX_THREADS, MEASURE
from ..runtime.executable import Jitted
from ..runtime.extents import may
from ..runtime.summary import Summary

_interpreters: list[jit.Function] = []


def shared_interpreter(make: Callable[[], jit.Function]) -> jit.Function:
    """The process's one interpreter and pool. It is never freed, since workers run its code."""
    if not _interpreters:
        _interpreters.append(make())
    return _interpreters[0]


class Linked(Jitted):
    """In `program`, a word that is text stands for the address of one of `kernels` or `weights`.

    With open sizes or flow, `MEASURE` is among the kernels.

    The summary loses its constants, so that the only copy of a weight is the one that kernels read.
    """

    cache_key: str | None = None

    def __init__(
        self,
        summary: Summary,
        interpreter: jit.Function,
        program: Sequence[int | str],
        kernels: Mapping[str, jit.Function],
        weights: Mapping[str, NDArray[Any]],
        status_texts: Sequence[str],
        threads: int,
    ) -> None:
        self.interpreter, self.program, self.status_texts = interpreter, program, status_texts
        self.kernels, self.weights = kernels, weights
        addresses = {name: kernel.address for name, kernel in kernels.items()}
        addresses |= {digest: array.ctypes.data for digest, array in weights.items()}
        is_parallel = any(may(launch.tasks > 1) for launch in summary.launches)
        super().__init__(
            replace(summary, constants=(), actions=()),
            interpreter.address,
            addresses.get(MEASURE, 0),
            [addresses[word] if isinstance(word, str) else word for word in program],
            threads=min(threads, MAX_THREADS) if is_parallel else 1,
            status_texts=status_texts,
            owners=(kernels, weights),
        )
