"""An exported library as a `Model`. This file needs NumPy alone."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .. import runtime
from ..errors import Error
from ..locks import reduced
from .carry import Carried
from .executable import Runner, shapes_of
from .feeds import Array, Code, Port, Shapes
from .image import Image
from .model import Model, TensorSpec, thread_count


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """A library that `Model.export` wrote. `threads` defaults to the cores this process may use."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"`load` takes the path of an exported library, not {type(path).__name__}")
    return LoadedModel(runtime.load(path, thread_count(threads)), threads)


class Runnable(Protocol):
    """A library in this process, or in a driver."""

    @property
    def inputs(self) -> Sequence[Port]: ...

    @property
    def outputs(self) -> Sequence[Port]: ...

    @property
    def carried(self) -> Sequence[Carried]: ...

    @property
    def metadata(self) -> Mapping[str, str]: ...

    def at(self, shapes: Shapes) -> Code: ...

    def contents(self) -> bytes: ...


class LoadedModel(Model):
    def __init__(self, library: Runnable, threads: int | None) -> None:
        self._library, self._threads = library, threads
        inputs = [TensorSpec.of(port.name, port.shape, port.dtype) for port in library.inputs]
        names = [port.name for port in library.outputs]
        carry = {names[each.output]: inputs[each.input].name for each in library.carried}
        super().__init__(inputs, names, carry)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        ports = self._library.outputs
        return tuple(TensorSpec.of(port.name, port.shape, port.dtype) for port in ports)

    @property
    def metadata(self) -> dict[str, str]:
        """What the `extend.Procedure` that it was exported from was given."""
        return dict(self._library.metadata)

    def _code(self, arrays: Sequence[Array]) -> Code:
        return self._library.at(shapes_of(arrays))

    def _runner(self, arrays: Sequence[Array]) -> Runner | None:
        return self._library if isinstance(self._library, Runner) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(_from_bytes, (self._library.contents(), self._threads))


def _from_bytes(data: bytes, threads: int | None) -> LoadedModel:
    return LoadedModel(runtime.Library(Image(data), thread_count(threads)), threads)
