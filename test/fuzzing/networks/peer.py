"""onnxruntime, on a model or on one node."""

import numpy as np
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as states

from checking import onnxruntime_session

FINN = "qonnx.custom_op.general"
OPSETS = [helper.make_opsetid(*pair) for pair in [("", 21), ("com.microsoft", 1), (FINN, 1)]]
# How it turns down operands of the wrong shapes.
REFUSALS = states.Fail, states.InvalidArgument, states.RuntimeException


def typed(name, array, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def untyped(name):
    return helper.make_empty_tensor_value_info(name)


def model_of(graph, functions=()):
    return helper.make_model(graph, ir_version=10, opset_imports=OPSETS, functions=functions)


def session_of(node, feeds, functions=()):
    """It takes arrays of the types that `feeds` has, and of any shapes."""
    inputs = [typed(name, array) for name, array in feeds.items()]
    graph = helper.make_graph([node], "node", inputs, [*map(untyped, node.output)])
    return onnxruntime_session(model_of(graph, functions))


def results(session, feeds):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(np.asarray, session.run(names, feeds)), strict=True))
