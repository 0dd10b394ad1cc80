"""The nodes and weights of an ONNX file, with those of its subgraphs and functions."""

from collections.abc import Iterator, Mapping

from ..contents import Listed, Stored
from .refusal import Inspection
from .structure import Functions, Graph
from .weights import DTYPES, Weight

# The operands whose bytes hold several codes each: the weights, and their zero points.
_PACKED = {
    "com.microsoft.MatMulNBits": slice(1, 4, 2),
    "com.microsoft.GatherBlockQuantized": slice(0, 4, 3),
}


def graphs_of(main: Graph, functions: Functions) -> Iterator[Graph]:
    for graph in main, *(function.graph for function in functions.values()):
        yield from _with_subgraphs(graph)


def _with_subgraphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for op in graph.ops:
        for inner in op.attributes.values():
            if isinstance(inner, Graph):
                yield from _with_subgraphs(inner)


def nodes(
    main: Graph, functions: Functions, opsets: Mapping[str, int], unusable: Mapping[str, str]
) -> Iterator[Listed]:
    inspection, needed = Inspection(functions), main.needed(main.outputs)
    faults = inspection.faults(main, needed, opsets, set(main.inputs), unusable)
    reasons = dict(fault for inner in faults.values() for fault in inner)
    for op in needed:
        for outer in (each for each in op.attributes.values() if isinstance(each, Graph)):
            for graph in _with_subgraphs(outer):
                reasons.update(inspection.branch(graph, opsets))
    for graph in graphs_of(main, functions):
        for op in graph.ops:
            tensors = (op.reads, tuple(filter(None, op.outputs))) if graph is main else ((), ())
            yield Listed(op.name, op.kind, reasons.get(op, ""), *tensors)


def weights(main: Graph, functions: Functions) -> Iterator[Stored]:
    graphs = list(graphs_of(main, functions))
    widths = {
        name: op.attributes.get("bits", 4)
        for graph in graphs
        for op in graph.ops
        if op.kind in _PACKED
        for name in op.inputs[_PACKED[op.kind]]
    }
    for graph in graphs:
        attributes = (("", value) for op in graph.ops for value in op.attributes.values())
        for name, each in *graph.weights.items(), *attributes:
            if isinstance(each, Weight) and each.value is not None:
                assert each.value.constant is not None
                dtype, bits = DTYPES.get(each.type_name, each.type_name.lower()), widths.get(name)
                if dtype == "uint8" and isinstance(bits, int) and bits in (2, 4):
                    yield Stored(each.value.constant, f"uint{bits}", 8 // bits)
                else:
                    yield Stored(each.value.constant, dtype)
