"""Checks the reference itself: each op that ONNX can express must give what onnxruntime gives."""

import numpy as np
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as states

from checking import onnxruntime_results

_ALIKE = (
    "Add Relu Abs Exp Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Sigmoid Sqrt Log "
    "Floor Ceil Round Sign Clip Equal Less Greater Where MatMul"
)
_PLAIN = {name.lower(): name for name in _ALIKE.split()} | {
    "subtract": "Sub",
    "multiply": "Mul",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "gather_nd": "GatherND",
}
_ON_AXIS = {
    "concat": "Concat",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "gather": "Gather",
    "gather_elements": "GatherElements",
}
_WINDOWS = {"conv": "Conv", "max_pool": "MaxPool", "avg_pool": "AveragePool"}
_RENAMED = {"kernel": "kernel_shape", "groups": "group", "last": "select_last_index"}


def _in_onnx(name, given):
    """The op's name in ONNX, its further operands and its attributes; or None."""
    given = {_RENAMED.get(key, key): value for key, value in given.items() if value not in ((), "")}
    if name in _PLAIN and not given.get("out_dtype"):
        return _PLAIN[name], [], {}
    if name in _ON_AXIS or name in ("argmax", "argmin"):
        return _ON_AXIS.get(name, f"Arg{name[3:].title()}"), [], given
    if name in ("sum", "mean", "max", "min") and "axes" in given:
        return f"Reduce{name.title()}", [given.pop("axes")], given
    if name == "transpose":
        return "Transpose", [], {"perm": given["axes"]}
    if name == "pad" and not given["value"]:
        return "Pad", [given["pads"]], {}
    if name == "cumulative" and given["combine"] == "add":
        return "CumSum", [given["axis"]], {}
    # onnxruntime leaves dilation out when it works out "same" padding.
    if name in _WINDOWS and not given.pop("pad_value", 0) and "out_dtype" not in given:
        if isinstance(given.get("pads"), str):
            if {*given.get("dilations", [1]), *given["strides"]} != {1}:
                return None
            given["auto_pad"] = given.pop("pads").upper()
        return _WINDOWS[name], [], given
    return None


def compare(case):
    """Gives how many ops were compared. The peer's NaNs, overflows and empty results differ."""
    count, arrays = 0, case.grown.arrays
    for value in (value for value in case.values() if value.node is not None):
        node, ours = value.node, arrays[value]
        operands = [np.array(arrays[operand]) for operand in node.operands]
        is_tame = all(a.size and np.abs(np.float64(a)).max() < 1e3 for a in (ours, *operands))
        if is_tame and (found := _in_onnx(node.definition.name, node.attributes)):
            name, more, attributes = found
            theirs = _run(
                name, [*operands, *(np.array(m, np.int64) for m in more)], attributes, ours
            )
            if theirs is not None:
                share = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}.get(value.dtype, 0)
                room = share * max(np.abs(np.float64(a)).max() for a in (1, ours, *operands))
                np.testing.assert_allclose(ours, theirs, 0, room, err_msg=f"{name} {attributes}")
                count += 1
    return count


def _run(name, operands, attributes, like):
    """None where onnxruntime lacks the type, or refuses the attributes."""
    names = [f"x{number}" for number in range(len(operands))]
    node = helper.make_node(name, names, ["y"], **attributes)
    result = helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(like.dtype), None)
    graph = helper.make_graph(
        [node], "g", [], [result], [*map(numpy_helper.from_array, operands, names)]
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
    try:
        return onnxruntime_results(model, {})["y"]
    except (states.NotImplemented, states.InvalidGraph, states.Fail, states.RuntimeException):
        return None
