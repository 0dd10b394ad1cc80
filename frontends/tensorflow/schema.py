"""The few protobuf messages of a GraphDef, described here so that TensorFlow is not needed."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_PACKAGE = "stepwell_tensorflow"

# Each field is its number, name and type; `*` marks a repeated one. The numbers are those of
# tensorflow/core/framework/*.proto. Enums are read as integers, and a map as its list of entries.
_MESSAGES = {
    "GraphDef": "1 node *NodeDef, 2 library Library, 4 versions Versions",
    "Versions": "1 producer int32",
    "Library": "1 function *FunctionDef",
    "FunctionDef": "1 signature OpDef, 3 node_def *NodeDef, 4 ret *TextEntry",
    "OpDef": "1 name string, 2 input_arg *Named, 3 output_arg *Named",
    "Named": "1 name string",
    "TextEntry": "1 key string, 2 value string",
    "NodeDef": "1 name string, 2 op string, 3 input *string, 5 attr *AttrEntry",
    "AttrEntry": "1 key string, 2 value AttrValue",
    "AttrValue": "1 list AttrList, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type int32, "
    "7 shape Shape, 8 tensor Tensor, 10 func Named",
    "AttrList": "2 s *bytes, 3 i *int64, 4 f *float, 5 b *bool, 6 type *int32, 7 shape *Shape, "
    "9 func *Named",
    "Shape": "2 dim *Dim, 3 unknown_rank bool",
    "Dim": "1 size int64",
    "Tensor": "1 dtype int32, 2 tensor_shape Shape, 4 tensor_content bytes, 5 float_val *float, "
    "6 double_val *double, 7 int_val *int32, 10 int64_val *int64, 11 bool_val *bool, "
    "13 half_val *int32, 16 uint32_val *uint32, 17 uint64_val *uint64",
}

# TensorFlow's DataType: the NumPy name, and the field of a Tensor that lists such values.
DTYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    17: ("uint16", "int_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}
OTHER_DTYPES = {7: "string", 8: "complex64", 14: "bfloat16", 18: "complex128", 20: "resource"}


@cache
def graph_def_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="graph.proto", package=_PACKAGE, syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        is_union = name == "AttrValue"
        if is_union:
            message.oneof_decl.add(name="value")
        for number, field_name, type_ in map(str.split, fields.split(", ")):
            label = field.LABEL_REPEATED if type_.startswith("*") else field.LABEL_OPTIONAL
            entry = message.field.add(name=field_name, number=int(number), label=label)
            type_ = type_.lstrip("*")
            if type_ in _MESSAGES:
                entry.type, entry.type_name = field.TYPE_MESSAGE, f".{_PACKAGE}.{type_}"
            else:
                entry.type = getattr(field, f"TYPE_{type_.upper()}")
            if is_union:
                entry.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.GraphDef"))
