"""What a user holds: a model that can be called. This file needs NumPy alone."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import Error
from . import default_threads
from . import feeds as checks
from .executable import Runner
from .extents import Size
from .feeds import Array, Code, Shape
from .flow import Calls
from .latency import Latency, cpu_name, latencies
from .measuring import Refused
from .profile import Profile
from .sizes import declared
from .stream import Stream


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. An open extent is its name or None, and an open rank is None.

    `dtype` is None only for an output that cannot be inferred until the model has been called.
    """

    name: str
    shape: Shape | None
    dtype: np.dtype[Any] | None

    @classmethod
    def of(
        cls, name: str, shape: Sequence[Size | str | None] | None, dtype: DTypeLike
    ) -> "TensorSpec":
        return cls(name, None if shape is None else declared(shape), np.dtype(dtype))

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype or '?'} {checks.spell(self.shape)}"


class Model(ABC):
    """A compiled model. Calls release the GIL, and may come from many threads at once."""

    # As the user gave it.
    _threads: int | None = None

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        output_names: Sequence[str],
        carry: Mapping[str, str] | None = None,
    ) -> None:
        self._inputs, self._output_names = tuple(inputs), tuple(output_names)
        self._input_names = tuple(spec.name for spec in inputs)
        self._input_types = tuple(np.dtype(spec.dtype) for spec in inputs)
        self._calls, self._carry = Calls(), dict(carry or {})

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """What a call takes, in the source model's order and under its names."""
        return self._inputs

    @property
    @abstractmethod
    def outputs(self) -> tuple[TensorSpec, ...]:
        """What a call returns. The shapes are inferred, and never taken from the file."""

    @property
    def pinned(self) -> dict[str, str]:
        """Each extent or value that costs a compile whenever it is new, with the reason."""
        return {}

    @property
    def carry(self) -> dict[str, str]:
        """`{output: input}`, for each value that a stream hands from one call to the next."""
        return dict(self._carry)

    def stream(self, initial: Mapping[str, ArrayLike]) -> Stream:
        """Calls in a row that keep the carried values, given the first of each by input name."""
        return Stream(self, initial)

    def _runner(self, arrays: Sequence[Array]) -> Runner | None:
        """The code for this call, if it is in this process and takes any values of the inputs."""
        return None

    @abstractmethod
    def _code(self, arrays: Sequence[Array]) -> Code:
        """The function for inputs of just these shapes, and the outputs that it fills."""

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """Run the model. Gives one array, or a tuple where there are several outputs."""
        if named or len(arrays) != len(self._input_names):
            arrays = checks.in_order(self._input_names, arrays, named)
        results = self._run(arrays, None)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, feeds: Mapping[str, ArrayLike], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """Run the model on inputs by name. Outputs named in `out` are written into those arrays."""
        results = self._run(checks.in_order(self._input_names, (), feeds), out)
        return dict(zip(self._output_names, results, strict=True))

    def _run(self, given: Sequence[ArrayLike], out: Mapping[str, Array] | None) -> list[Array]:
        arrays = list(map(checks.dense, self._input_names, given, self._input_types))
        try:
            return self._fill(self._code(arrays), arrays, out)
        except Refused:
            if (code := self._code_if_refused(arrays)) is None:
                raise
        return self._fill(code, arrays, out)

    def _code_if_refused(self, arrays: Sequence[Array]) -> Code | None:
        """What a node demands of open sizes may be only an assumption, which other code spares."""
        return None

    def _fill(
        self, code: Code, arrays: list[Array], out: Mapping[str, Array] | None
    ) -> list[Array]:
        function, ports = code
        if out is None:
            results = list(map(checks.blank, ports))
        else:
            results = checks.destinations(ports, out, self._input_names, arrays)
        function(arrays, results, self._calls)
        if out is not None:
            checks.deliver(ports, results, out)
        return results

    def seed(self, seed: int | None) -> None:
        """Start the random numbers of later calls again, from this seed or else a new one."""
        self._calls.reseed(seed)

    def interrupt(self) -> None:
        """Make the calls that are running a loop, on any thread, stop soon with an `Error`."""
        self._calls.interruptions += 1

    def _arrays(self, feeds: Mapping[str, ArrayLike]) -> list[Array]:
        given = checks.in_order(self._input_names, (), feeds)
        return list(map(checks.dense, self._input_names, given, self._input_types))

    def latency(self, feeds: Mapping[str, ArrayLike]) -> Latency:
        """The time of one call, measured where the code runs."""
        (seconds,) = latencies([lambda: self.run(feeds)])
        return Latency(seconds, cpu_name(), thread_count(self._threads))

    def profile(self, feeds: Mapping[str, ArrayLike]) -> Profile:
        """A printable table: each kernel, its source ops, strategy, time, GMAC/s and roofline."""
        raise Error(_NO_GRAPH.format("profile"))

    def export(
        self, path: str | os.PathLike[str], name: str | None = None, *, system: str | None = None
    ) -> None:
        """Write a library, `.o` or `.c` file, and a header whose symbols begin with `name`.

        `system` is "linux", "musl", "windows" or "macos". By default it is the target's own, unless
        the suffix is another's: `.so`, `.dll` or `.dylib`.
        """
        raise Error(_NO_GRAPH.format("export"))

    def ir(self, stage: str) -> str:
        """As text: "graph", "te", "kernels", "loop", "affine", "llvm", "llvm-ir" or "asm"."""
        raise Error(_NO_GRAPH.format("print"))

    def save(self, path: str | os.PathLike[str], stage: str = "graph") -> None:
        """Write `ir(stage)` to a file, and its large weights to another beside it."""
        raise Error(_NO_GRAPH.format("save"))

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(map(str, self.inputs)), ", ".join(self._output_names)
        return f"<stepwell.Model ({inputs}) -> ({outputs})>"


_NO_GRAPH = "a loaded library has no graph to {}. Use `compile` on the model that it came from."


def thread_count(threads: int | None) -> int:
    """What a user's `threads` argument comes to in this process."""
    if threads is None:
        return default_threads()
    if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1:
        raise Error(f"threads must be a whole number from 1 up, not {threads!r}")
    return int(threads)
