"""Stepwell: a neural-network compiler for CPUs.

    model = stepwell.compile("resnet18.onnx")
    logits = model(image)

Names are imported at their first use, so that a device that only calls `load` needs NumPy alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import Error
from .locks import IMPORTING as _IMPORTING

__version__ = "0.2.0"
__all__ = [
    "Error",
    "Model",
    "Target",
    "TensorSpec",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "astext",
    "atan",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_to",
    "broadcast_to_like",
    "cast",
    "cast_like",
    "ceil",
    "clip",
    "compile",
    "concatenate",
    "const",
    "copy",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "divide",
    "equal",
    "erf",
    "evaluate",
    "exp",
    "expand_dims",
    "expm1",
    "extend",
    "floor",
    "floor_divide",
    "floor_mod",
    "free_vars",
    "from_onnx",
    "from_tensorflow",
    "full",
    "full_like",
    "gather",
    "gather_nd",
    "graph",
    "greater",
    "greater_equal",
    "image",
    "isfinite",
    "isinf",
    "isnan",
    "layout_transform",
    "left_shift",
    "less",
    "less_equal",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "nn",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "power",
    "prod",
    "reinterpret",
    "repeat",
    "reshape",
    "reshape_like",
    "reverse",
    "right_shift",
    "rint",
    "round",
    "rsqrt",
    "scatter_elements",
    "scatter_nd",
    "shape_of",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "slice_like",
    "sort",
    "split",
    "sqrt",
    "squeeze",
    "stack",
    "std",
    "strided_slice",
    "subtract",
    "sum",
    "take",
    "tan",
    "tanh",
    "te",
    "tile",
    "topk",
    "transpose",
    "trunc",
    "trunc_divide",
    "trunc_mod",
    "tune",
    "var",
    "variance",
    "where",
    "zeros",
    "zeros_like",
]  # fmt: skip

if TYPE_CHECKING:
    from . import extend
    from .dialects import graph, te
    from .driver.api import compile, evaluate
    from .frontends.builder import *
    from .frontends.imported import from_onnx, from_tensorflow
    from .runtime.loading import load
    from .runtime.model import Model, TensorSpec
    from .targets import Target
    from .tuning.search import tune
else:
    _DIALECTS = ("graph", "te")
    _HOMES = {
        "Model": ".runtime.model",
        "Target": ".targets",
        "TensorSpec": ".runtime.model",
        "compile": ".driver.api",
        "evaluate": ".driver.api",
        "from_onnx": ".frontends.imported",
        "from_tensorflow": ".frontends.imported",
        "load": ".runtime.loading",
        "tune": ".tuning.search",
    }

    def _imported(module):
        with _IMPORTING:
            return import_module(module, __name__)

    def __getattr__(name):
        if name in _DIALECTS:
            value = _imported(f".dialects.{name}")
        elif name == "extend":
            value = _imported(".extend")
        elif name in __all__:
            value = getattr(_imported(_HOMES.get(name, ".frontends.builder")), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__():
        return [*__all__, "__version__"]
