"""Small ONNX models for tests, and their comparison with onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import stepwell as sw
from checking import assert_same, onnxruntime_results


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def parse(text, opset=18, domains=""):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}{domains}]>\n{text}'
    )


def single(op, opset, *operands, outputs=1, fed=1, domain="", version=1, **attributes):
    """A model of one node, and its feeds. Operands after the first `fed` are initializers."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(operands)]
    given = [(name, np.asarray(array)) for name, array in zip(names, operands, strict=True) if name]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, "node", domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in given[:fed]
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(array, name) for name, array in given[fed:]],
    )
    opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid(domain, version)] * bool(
        domain
    )
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), dict(given[:fed])


def evaluate(*arguments, **options):
    return list(sw.evaluate(*single(*arguments, **options)).values())


def agrees(*arguments, tolerance=2e-5, **options):
    """One node gives what onnxruntime gives."""
    model, feeds = single(*arguments, **options)
    who = helper.printable_node(model.graph.node[0])
    expected = onnxruntime_results(model, feeds)
    assert_same(sw.evaluate(model, feeds), expected, tolerance, tolerance, who)
