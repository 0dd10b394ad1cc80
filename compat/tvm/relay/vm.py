"""`tvm.relay.vm`: compiling for the virtual machine."""

from collections.abc import Mapping
from typing import Any

from ....errors import Error
from ..names import lacking
from ..target import Target, for_build
from ..vm import Executable
from .compiling import compiled

__getattr__ = lacking(__name__)


def compile(
    mod: Any,
    target: str | Target | None = None,
    target_host: object = None,
    params: Mapping[str, Any] | None = None,
) -> Executable:
    """One compile serves every size of each `Any`."""
    return Executable(compiled(mod, for_build(target, target_host), params, keeps_tuples=True))


class VMCompiler:
    """`compile`, in steps."""

    def __init__(self) -> None:
        self._params: dict[str, Any] = {}
        self._executable: Executable | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._params.update(params)

    def get_params(self) -> dict[str, Any]:
        return dict(self._params)

    def lower(
        self, mod: Any, target: str | Target | None = None, target_host: object = None
    ) -> None:
        self._executable = compile(mod, target, target_host, self._params)

    def codegen(self) -> None:
        self.get_exec()  # `lower` has done the work.

    def get_exec(self) -> Executable:
        if self._executable is None:
            raise Error("there is no executable until `lower` has been called")
        return self._executable
