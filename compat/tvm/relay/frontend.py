"""`tvm.relay.frontend`. Weights stay inside the module, so the returned params are empty."""

from collections.abc import Mapping, Sequence
from typing import Any

from .... import from_onnx as read_onnx
from .... import from_tensorflow as read_tensorflow
from ..ir import IRModule
from ..ir.expr import Function
from ..names import lacking
from .analysis import free_vars

__getattr__ = lacking(__name__)

Shapes = Mapping[str, Sequence[int]] | None


def from_onnx(
    model: Any,
    shape: Shapes = None,
    dtype: Any = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
) -> tuple[IRModule, dict[str, Any]]:
    """The file says its own types and opset."""
    return _module(read_onnx(model, shapes=shape)), {}


def from_tensorflow(
    graph: Any, layout: str = "NHWC", shape: Shapes = None, outputs: Sequence[str] | None = None
) -> tuple[IRModule, dict[str, Any]]:
    """`layout` was a hint for TVM's kernels. As there, inputs and outputs keep the graph's own."""
    shapes = {name.removesuffix(":0"): extents for name, extents in (shape or {}).items()}
    return _module(read_tensorflow(graph, shapes=shapes, outputs=outputs)), {}


def _module(body: Any) -> IRModule:
    in_file_order = sorted(free_vars(body), key=lambda variable: variable.serial)
    return IRModule.from_expr(Function(in_file_order, body))
