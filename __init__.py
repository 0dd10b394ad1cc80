"""Stepwell: a neural-network compiler for CPUs.

    model = stepwell.compile("resnet18.onnx")
    logits = model(image)

Names are imported at their first use, so that a device that only calls `load` needs NumPy alone.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .errors import Error

__version__ = "0.1.0"
__all__ = ["Error", "Model", "Target", "TensorSpec", "compile", "evaluate", "graph", "load", "te"]

if TYPE_CHECKING:
    from .compiler import compile, evaluate
    from .dialects import graph, te
    from .frontends.builder import *  # noqa: F403
    from .loading import load
    from .model import Model, TensorSpec
    from .targets import Target
else:
    _DIALECTS = ("graph", "te")
    _HOMES = {
        "Model": ".model",
        "Target": ".targets",
        "TensorSpec": ".model",
        "compile": ".compiler",
        "evaluate": ".compiler",
        "load": ".loading",
    }

    def __getattr__(name):
        if name in _DIALECTS:
            value = import_module(f".dialects.{name}", __name__)
        elif name in _HOMES:
            value = getattr(import_module(_HOMES[name], __name__), name)
        elif name[0] != "_" and not find_spec(f".{name}", __name__) and name in _builder().__all__:
            value = getattr(_builder(), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__():
        return [*__all__, *_builder().__all__, "__version__"]

    def _builder():
        return import_module(".frontends.builder", __name__)
