"""Calls of one model in a row, of which each hands some of its outputs on to the next."""

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..errors import Error, require
from . import feeds as checks
from .carrier import Carrier
from .carry import Typed
from .executable import Runner
from .feeds import Array, quoted
from .flow import Calls
from .measuring import Refused, require_shape


class Streamed(Protocol):
    """What a stream needs of its `Model`."""

    _calls: Calls
    _input_names: tuple[str, ...]
    _output_names: tuple[str, ...]

    @property
    def inputs(self) -> Sequence[Typed]: ...
    @property
    def carry(self) -> dict[str, str]: ...
    def run(
        self, feeds: Mapping[str, ArrayLike], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]: ...
    def _runner(self, arrays: Sequence[Array]) -> Runner | None: ...


class Stream:
    """What `Model.stream` gives. Calls from several threads take their turns."""

    def __init__(self, model: Streamed, initial: Mapping[str, ArrayLike]) -> None:
        self._model, self._carry, self._lock = model, model.carry, threading.Lock()
        require(
            self._carry,
            "this model carries nothing. Compile it with carry={output: input}, or with --carry.",
        )
        carried = [spec for spec in model.inputs if spec.name in self._carry.values()]
        fed = [spec for spec in model.inputs if spec.name not in self._carry.values()]
        self._names = [spec.name for spec in fed]
        self._types = [np.dtype(spec.dtype) for spec in fed]
        self._shown = [name for name in model._output_names if name not in self._carry]
        # Plain arrays, until a call has shown which code serves.
        self._state: dict[str, Array] | Carrier = _checked(carried, initial)

    def run(
        self, feeds: Mapping[str, ArrayLike], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """As `Model.run`, without the carried inputs and outputs. If it fails, the state stays."""
        try:
            given = checks.in_order(self._names, (), feeds)
        except Error:
            _refuse_carried("input", feeds, self._carry.values())
            raise
        if out is not None:
            _refuse_carried("output", out, self._carry)
        arrays = list(map(checks.dense, self._names, given, self._types))
        with self._lock:
            try:
                if carrier := self._carrier(arrays):
                    results = carrier.step(self._names, arrays, out, self._model._calls)
                    return dict(zip(self._shown, results.values(), strict=True))
            except Refused:
                pass  # The model has other code for these shapes, or says what is wrong.
            return self._call(arrays, out)

    def _carrier(self, feeds: Sequence[Array]) -> Carrier | None:
        if isinstance(self._state, Carrier):
            return self._state
        named = self._state | dict(zip(self._names, feeds, strict=True))
        arrays = [named[name] for name in self._model._input_names]
        if (runner := self._model._runner(arrays)) is None:
            return None
        self._state = carrier = Carrier(runner, arrays)
        return carrier

    def _call(self, feeds: Sequence[Array], out: Mapping[str, Array] | None) -> dict[str, Array]:
        state = self._state.state() if isinstance(self._state, Carrier) else self._state
        results = self._model.run(state | dict(zip(self._names, feeds, strict=True)), out=out)
        self._state = {input_: results.pop(output) for output, input_ in self._carry.items()}
        return results

    def state(self) -> dict[str, Array]:
        """Copies of the carried values, by input name. They can start another stream."""
        with self._lock:
            if isinstance(self._state, Carrier):
                return self._state.state()
            return {name: array.copy() for name, array in self._state.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self._model, self.state())


def _checked(specs: Sequence[Typed], initial: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Copies of the first values."""
    names = [spec.name for spec in specs]
    checks.require_names("the first state", initial, "carried input", names)
    if missing := [name for name in names if name not in initial]:
        raise Error(f"the stream needs a first value for {quoted(missing)}. It may be empty.")
    state = {}
    for spec in specs:
        array = checks.dense(spec.name, initial[spec.name], np.dtype(spec.dtype))
        if spec.shape is not None:
            require_shape(spec.name, spec.shape, array.shape)
        state[spec.name] = array.copy()
    return state


def _refuse_carried(kind: str, given: object, carried: Collection[str]) -> None:
    if isinstance(given, Mapping) and (names := [name for name in given if name in carried]):
        raise Error(
            f"{kind} {quoted(names)} is carried by the stream. Leave it out; `state()` reads it."
        ) from None
