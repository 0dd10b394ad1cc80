"""Stepwell: a neural-network compiler for CPUs.

    model = stepwell.compile("resnet18.onnx")
    logits = model(image)

Names are imported at their first use, so that a device that only calls `load` needs NumPy alone.
"""

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .errors import Error as Error
from .locks import IMPORTING as _IMPORTING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from . import extend as extend
    from .dialects import graph as graph
    from .dialects import te as te
    from .driver.api import compile as compile
    from .driver.api import evaluate as evaluate
    from .frontends.builder import *
    from .frontends.builder import image as image
    from .frontends.builder import nn as nn
    from .frontends.imported import from_onnx as from_onnx
    from .frontends.imported import from_pytorch as from_pytorch
    from .frontends.imported import from_tensorflow as from_tensorflow
    from .frontends.imported import from_tflite as from_tflite
    from .quantisation.api import quantize as quantize
    from .reports.benchmark import bench as bench
    from .reports.comparison import compare as compare
    from .reports.description import info as info
    from .reports.verification import verify as verify
    from .runtime.loading import load as load
    from .runtime.model import Model as Model
    from .runtime.model import TensorSpec as TensorSpec
    from .runtime.stream import Stream as Stream
    from .samples.reading import read_samples as read_samples
    from .targets import Target as Target
    from .tuning.search import tune as tune
else:
    _MODULES = {"extend": ".extend", "graph": ".dialects.graph", "te": ".dialects.te"}
    # Every other public name is one of the builder's.
    _HOMES = {
        "Model": ".runtime.model",
        "Stream": ".runtime.stream",
        "Target": ".targets",
        "TensorSpec": ".runtime.model",
        "bench": ".reports.benchmark",
        "compare": ".reports.comparison",
        "compile": ".driver.api",
        "evaluate": ".driver.api",
        "from_onnx": ".frontends.imported",
        "from_pytorch": ".frontends.imported",
        "from_tensorflow": ".frontends.imported",
        "from_tflite": ".frontends.imported",
        "info": ".reports.description",
        "load": ".runtime.loading",
        "quantize": ".quantisation.api",
        "read_samples": ".samples.reading",
        "tune": ".tuning.search",
        "verify": ".reports.verification",
    }

    def _imported(module):
        with _IMPORTING:
            return import_module(module, __name__)

    def _builder_names():
        return _imported(".frontends.builder").__all__

    def _is_builders(name):
        """Python also asks for special names, and for a submodule before it imports one."""
        is_plain = name.isidentifier() and not name.startswith("_")
        return is_plain and not find_spec(f"{__name__}.{name}") and name in _builder_names()

    def __getattr__(name):
        if name == "__all__":
            value = sorted(["Error", *_MODULES, *_HOMES, *_builder_names()])
        elif name in _MODULES:
            value = _imported(_MODULES[name])
        elif name in _HOMES or _is_builders(name):
            value = getattr(_imported(_HOMES.get(name, ".frontends.builder")), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__():
        names = ["Error", "__version__", *_MODULES, *_HOMES]
        with suppress(ImportError):  # A device may lack the compiler's packages.
            names += _builder_names()
        return names
