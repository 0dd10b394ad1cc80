"""GraphDefs written node by node, with the importer's own descriptors."""

import numpy as np

from stepwell.frontends.tensorflow.schema import DTYPES, graph_def_class

CODES = {name: code for code, (name, _) in DTYPES.items()}


class Called(str):
    """A function's name, as an attribute."""


class Graph:
    def __init__(self, version=22):
        self.proto = graph_def_class()()
        self.proto.versions.producer = version

    def node(self, op, *inputs, name=None, **attributes):
        """Inputs are names, or values for constants. Gives the node's name."""
        names = [given if isinstance(given, str) else self.const(given) for given in inputs]
        node = self.proto.node.add(name=name or f"{op}_{len(self.proto.node)}", op=op, input=names)
        for key, value in attributes.items():
            _fill(node.attr.add(key=key).value, key, value)
        return node.name

    def placeholder(self, name, shape, dtype="float32"):
        return self.node("Placeholder", name=name, dtype=np.dtype(dtype), shape=shape)

    def const(self, value):
        array = np.asarray(value)
        if not isinstance(value, np.ndarray) and array.dtype != bool:
            array = array.astype("float32" if array.dtype.kind == "f" else "int32")
        return self.node("Const", dtype=array.dtype, value=array)

    def function(self, name, parameters, build):
        """`build(graph, *parameters)` gives the names of its results."""
        inner, proto = Graph(), self.proto.library.function.add()
        results = build(inner, *parameters)
        proto.signature.name = name
        for parameter in parameters:
            proto.signature.input_arg.add(name=parameter)
        for number, result in enumerate(results):
            proto.signature.output_arg.add(name=f"result{number}")
            proto.ret.add(key=f"result{number}", value=result)
        proto.node_def.extend(inner.proto.node)
        return Called(name)

    def bytes(self):
        return self.proto.SerializeToString()


def _fill(attribute, key, value):
    if key == "shape":
        attribute.shape.SetInParent()
        for extent in value:
            attribute.shape.dim.add(size=extent)
    elif isinstance(value, np.ndarray):
        attribute.tensor.dtype = CODES[value.dtype.name]
        attribute.tensor.tensor_content = value.tobytes()
        for extent in value.shape:
            attribute.tensor.tensor_shape.dim.add(size=extent)
    elif isinstance(value, np.dtype):
        attribute.type = CODES[value.name]
    elif isinstance(value, list):
        attribute.list.i.extend(value)
    elif isinstance(value, Called):
        attribute.func.name = value
    elif isinstance(value, str):
        attribute.s = value.encode()
    else:
        setattr(attribute, {bool: "b", int: "i", float: "f"}[type(value)], value)
