"""What happens to a name that a module of this package does not define itself."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ...errors import Error

_ROOT = __name__.partition(".")[0]
# Stepwell's own names that are not ops, and so are not Relay's.
_NOT_OPS = "compile", "evaluate", "load", "graph", "te", "from_onnx", "from_tensorflow"


class Unsupported(Error, AttributeError):
    """A name of TVM's that is missing here. `hasattr` takes it for a no."""


def lacking(
    module: str, aliases: Mapping[str, str] | None = None, forward: str | None = None
) -> Callable[[str], Any]:
    """A module's `__getattr__`: a submodule, an alias, an op of Stepwell's, or else an error.

    An alias is `submodule` or `submodule.name`. `forward` is where in `stepwell` the ops are.
    """

    def look_up(name: str) -> Any:
        if name.isidentifier() and not name.startswith("_"):
            child, _, member = (aliases or {}).get(name, name).partition(".")
            if "__path__" in vars(import_module(module)) and find_spec(f"{module}.{child}"):
                found = import_module(f"{module}.{child}")
                return getattr(found, member) if member else found
            if forward is not None and name not in _NOT_OPS:
                ops = getattr(import_module(_ROOT), forward) if forward else import_module(_ROOT)
                if name in dir(ops) and callable(getattr(ops, name)):
                    return getattr(ops, name)
        theirs = module.removeprefix(f"{_ROOT}.compat.")
        raise Unsupported(
            f"{theirs}.{name} is not supported by Stepwell's TVM layer. "
            "docs/from-tvm.md lists what is, and what to use instead."
        )

    return look_up
