"""`tvm.relay.backend`: the executor and the runtime that a build is for."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ..names import lacking, unsupported

_ALIASES = {"executor": "relay.backend", "runtime": "relay.backend", "vm": "relay.vm"}
__getattr__ = lacking(__name__, _ALIASES)

_ALONE = (
    'Leave it out. For code that needs no runtime, `lib.export_library("net.o")` writes an object '
    'file and its header, and the target "c" with "net.c" one C file (docs/deploy.md).'
)


class _Choice:
    """Only TVM's default exists here. `_idle` are the options that hold whatever their value."""

    _default: ClassVar[str]
    _idle: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        self.name, self._options = name, dict(options or {})
        said = f'tvm.relay.backend.{type(self).__name__}("{name}")'
        if name != self._default:
            raise unsupported(said, _ALONE)
        for option, value in self._options.items():
            if value and option not in self._idle:
                raise unsupported(f'The option "{option}" of {said}', _ALONE)

    def __contains__(self, name: str) -> bool:
        return name in self._options

    def __getitem__(self, name: str) -> Any:
        return self._options[name]

    def __repr__(self) -> str:
        return self.name


class Executor(_Choice):
    _default, _idle = "graph", ("link-params",)  # Constants are always inside the library.


class Runtime(_Choice):
    _default = "cpp"
