"""TFLite files written op by op, with the schema's own classes; and what LiteRT makes of them."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from checking import check, random

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
SAME, VALID = range(2)


@dataclass
class Spec:
    """A tensor that is an input if it has values and is not `fixed`, and else a result's type."""

    dtype: str
    values: np.ndarray | None = None
    scale: object = None
    zero: int = 0
    axis: int = 0
    fixed: bool = False
    is_state: bool = False


def fed(values, scale=None, zero=0):
    values = np.asarray(values)
    return Spec(values.dtype.name, values, scale, zero)


def fixed(values, scale=None, zero=0, axis=0):
    """A constant. Plain Python numbers have 32 bits."""
    array = np.asarray(values)
    if not isinstance(values, np.ndarray) and array.dtype != bool:
        array = array.astype("float32" if array.dtype.kind == "f" and array.size else "int32")
    return Spec(array.dtype.name, array, scale, zero, axis, fixed=True)


def state(shape, dtype="float32", scale=None, zero=0):
    return Spec(dtype, np.zeros(shape, dtype), scale, zero, is_state=True)


def codes(shape, dtype, scale, zero=0, seed=0):
    return fed(random(shape, dtype, seed), scale, zero)


def result(dtype="float32", scale=None, zero=0):
    return Spec(dtype, None, scale, zero)


class File:
    def __init__(self):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.main, self.feeds = Subgraph(self), {}

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def sign(self, key, graph, inputs, outputs):
        def maps(names, tensors):
            return [schema.TensorMapT(*pair) for pair in zip(names, tensors, strict=True)]

        sides = maps(inputs, graph.table.inputs), maps(outputs, graph.table.outputs)
        signature = schema.SignatureDefT(*sides, key, graph.number)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), signature]


class Subgraph:
    """A tensor is its number."""

    def __init__(self, file):
        self.file, self.number = file, len(file.model.subgraphs)
        self.table = schema.SubGraphT([], [], [], [])
        file.model.subgraphs.append(self.table)

    def tensor(self, spec, open_axes=(), shape=None):
        if spec is None or type(spec) is int:
            return -1 if spec is None else spec
        spec = fed(spec) if isinstance(spec, np.ndarray) else spec
        spec = spec if isinstance(spec, Spec) else fixed(spec)
        number, model = len(self.table.tensors), self.file.model
        shape = shape or ([] if spec.values is None else [*spec.values.shape])
        kind = getattr(schema.TensorType, spec.dtype.upper())
        tensor = schema.TensorT(
            shape, kind, 0, f"t{self.number}_{number}", isVariable=spec.is_state
        )
        if open_axes:
            tensor.shapeSignature = [-1 if a in open_axes else n for a, n in enumerate(shape)]
        if spec.scale is not None:
            scales = np.atleast_1d(np.float32(spec.scale))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[spec.zero] * scales.size, quantizedDimension=spec.axis
            )
        if spec.fixed:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(np.frombuffer(spec.values.tobytes(), np.uint8)))
        elif spec.values is not None and not spec.is_state:
            self.table.inputs.append(number)
            if not self.number:
                self.file.feeds[tensor.name] = spec.values
        self.table.tensors.append(tensor)
        return number

    def op(self, kind, operands, results="float32", options=None, custom=None, **fields):
        """`options` names their class, less "Options". Gives the result, or a list of several."""
        listed = results if isinstance(results, list) else [results]
        inputs = [self.tensor(operand) for operand in operands]
        outputs = [self.tensor(result(x) if isinstance(x, str) else x) for x in listed]
        code = getattr(schema.BuiltinOperator, "CUSTOM" if custom is not None else kind)
        name, model = kind if custom is not None else None, self.file.model
        version = 2 if kind == "BROADCAST_TO" else 1
        operator = schema.OperatorT(len(model.operatorCodes), inputs, outputs)
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), name, version, code))
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        operator.customOptions = custom and np.frombuffer(custom, np.uint8)
        self.table.operators.append(operator)
        self.table.outputs = outputs or self.table.outputs
        return outputs if isinstance(results, list) else outputs[0]


def single(*arguments, **fields):
    file = File()
    file.main.op(*arguments, **fields)
    return file


def litert(content, kernels=OpResolverType.BUILTIN_REF):
    """A function from feeds to what LiteRT's reference kernels give. It keeps its state."""
    engine = Interpreter(model_content=content, experimental_op_resolver_type=kernels)

    def run(feeds):
        for port in engine.get_input_details():
            if tuple(port["shape"]) != feeds[port["name"]].shape:
                engine.resize_tensor_input(port["index"], feeds[port["name"]].shape)
        engine.allocate_tensors()
        for port in engine.get_input_details():
            array = np.asarray(feeds[port["name"]])
            # On Windows, NumPy has two kinds of int32, and LiteRT knows one.
            engine.set_tensor(port["index"], array.view(array.dtype.name))
        engine.invoke()
        return [engine.get_tensor(port["index"]) for port in engine.get_output_details()]

    return run


def check_file(file, *, opt_levels=(3,), **options):
    content = file.bytes()
    check(content, file.feeds, litert(content)(file.feeds), opt_levels=opt_levels, **options)
