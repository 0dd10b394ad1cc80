"""The nodes and weights of an ONNX file, with those of its subgraphs and functions."""

from collections.abc import Iterator, Mapping

from ..contents import Listed, Stored
from .refusal import Inspection
from .structure import Functions, Graph
from .weights import DTYPES, Weight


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
    for graph in graphs_of(main, functions):
        attributes = (value for op in graph.ops for value in op.attributes.values())
        for each in *graph.weights.values(), *attributes:
            if isinstance(each, Weight) and each.value is not None:
                assert each.value.constant is not None
                dtype = DTYPES.get(each.type_name, each.type_name.lower())
                yield Stored(each.value.constant, dtype)
