"""Ops that the standard defines soundly in terms of others. The `onnx` package has their bodies."""

import functools
from typing import Any

import onnx
from onnx import helper

from ....dialects.graph import Value
from ....dialects.graph.origin import current_source
from ....errors import Error
from ....runtime.extents import is_open
from .. import structure, weights
from ..conversion import Node, Operand
from ..registry import converter, schema_of

# The opsets that define each op, up to `NEWEST_OPSET`. Asked about an opset that is newer than
# itself, the `onnx` package answers with the last definition that it has, which may be outdated.
DEFINED_IN = {
    "AffineGrid": [20],
    "BlackmanWindow": [17],
    "CausalConvWithState": [27, 29],
    "CenterCropPad": [18],
    "GeGLU": [29],
    "GroupedMatMul": [29],
    "HammingWindow": [17, 29],
    "HannWindow": [17],
    "NegativeLogLikelihoodLoss": [12, 13, 22],
    "SoftmaxCrossEntropyLoss": [12, 13],
    "SwiGLU": [28],
}


def expand(since: int, node: Node, /, *inputs: Value | None, **attributes: Any) -> list[Operand]:
    """Convert a node of the standard domain through the body that opset `since` gave it."""
    schema: Any = schema_of(node.op.type, node.version)
    if schema is None or schema.since_version < since:
        raise Error(
            f"its definition in opset {since} is newer than onnx {onnx.__version__}. "
            "Run `pip install --upgrade onnx`."
        )
    if schema.has_function:
        version = _nearest(schema.function_opset_versions, node.version)
        body = schema.get_function_with_opset_version(version)
    else:
        body = _body_in_context(schema, node, inputs, attributes)
    function = _parse(body, node.op.type, node.version)
    return node.call(function, inputs, attributes, label=current_source())


def _nearest(versions: list[int], wanted: int) -> int:
    return max((version for version in versions if version <= wanted), default=min(versions))


def _body_in_context(
    schema: Any, node: Node, inputs: tuple[Value | None, ...], attributes: dict[str, Any]
) -> bytes:
    """A body that depends on the node's attributes, types and optional operands."""
    proto = helper.make_node(node.op.type, node.op.inputs[: len(inputs)], node.op.outputs)
    for name, value in attributes.items():
        kind = int(schema.attributes[name].type)
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    types = [
        onnx.TypeProto()
        if value is None
        else helper.make_tensor_type_proto(
            weights.code_of(value.dtype), [None if is_open(n) else int(n) for n in value.shape]
        )
        for value in inputs
    ]
    try:
        body: bytes = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, node.version),
            proto.SerializeToString(),
            [type_.SerializeToString() for type_ in types],
        )
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.defs.SchemaError) as error:
        raise Error(str(error)) from None
    if not body:
        raise Error("the standard gives it no meaning for these inputs and attributes")
    return body


@functools.lru_cache(maxsize=256)
def _parse(body: bytes, op_type: str, version: int) -> structure.Function:
    function = structure.parse_function(onnx.FunctionProto.FromString(body), None)
    schema = schema_of(op_type, version)
    assert schema is not None
    defaults = {
        name: structure.attribute(given.default_value, None) if given.default_value.type else None
        for name, given in schema.attributes.items()
    }
    return structure.Function(function.graph, function.opsets, defaults)


for _name, _versions in DEFINED_IN.items():
    for _since in _versions:
        converter(_name, since=_since)(functools.partial(expand, _since))
