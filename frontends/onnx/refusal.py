"""What cannot be compiled, found up front and told in one message with the way around it."""

import json
from collections.abc import Mapping, Sequence

from ...errors import Error, require
from ...limits import MAX_NESTING, check_node_count
from . import registry
from .conversion import MAKES_SEQUENCE, local_function
from .structure import Function, Functions, Graph, Op
from .weights import Weight

# For each refused node, the ops at fault (itself, or those inside its function) and why.
Faults = dict[Op, list[tuple[Op, str]]]


class Inspection:
    """A search for the nodes that no shapes could make work."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._seen: dict[tuple[Function, frozenset[str]], tuple[list[tuple[Op, str]], int]] = {}
        self._nodes = 0

    def faults(
        self,
        body: Graph,
        ops: Sequence[Op],
        opsets: Mapping[str, int],
        data: set[str],
        unusable: Mapping[str, str],
        depth: int = 0,
    ) -> Faults:
        """`data` names the inputs that vary, and `unusable` those of a type that we lack."""
        deep = f"functions call each other more than {MAX_NESTING} deep, or call themselves"
        require(depth <= MAX_NESTING, deep)
        types = {name: w.type_name.lower() for name, w in body.weights.items() if w.value is None}
        types |= unusable
        data = varying(ops, data)
        found: Faults = {}
        for op in ops:
            self._nodes += 1
            if function := local_function(op, self._functions):
                inner = self._inside(function, op, opsets, data, depth)
            else:
                inner = [(op, reason)] if (reason := _reason(op, opsets, data)) else []
            check_node_count(self._nodes)  # Functions can make a small file stand for any number.
            lacking = [types[name] for name in op.inputs if name in types] + [
                weight.type_name.lower()
                for weight in op.attributes.values()
                if isinstance(weight, Weight) and weight.value is None
            ]
            if inner or lacking:
                found[op] = inner or [(op, f"values of type {lacking[0]} are not supported")]
        return found

    def branch(self, body: Graph, opsets: Mapping[str, int]) -> list[tuple[Op, str]]:
        """The faults of a subgraph. It is inspected only once it is known to be taken."""
        found = self.faults(body, body.needed(body.outputs), opsets, set(), {})
        return [fault for inner in found.values() for fault in inner]

    def _inside(
        self, function: Function, call: Op, opsets: Mapping[str, int], data: set[str], depth: int
    ) -> list[tuple[Op, str]]:
        body = function.graph
        given = {i for i, outer in zip(body.inputs, call.inputs, strict=False) if outer in data}
        key = function, frozenset(given)
        if key in self._seen:
            self._nodes += self._seen[key][1]
        else:
            before, opsets = self._nodes, {**opsets, **function.opsets}
            found = self.faults(body, body.needed(body.outputs), opsets, given, {}, depth + 1)
            faults = dict.fromkeys(fault for inner in found.values() for fault in inner)
            self._seen[key] = list(faults), self._nodes - before
        return self._seen[key][0]


def _reason(op: Op, opsets: Mapping[str, int], data: set[str]) -> str | None:
    try:
        converter = registry.find(op, opsets, op.attributes)
    except Error as error:
        return str(error)
    deciding = [name for i, name in enumerate(op.inputs) if i in converter.static]
    return None if data.isdisjoint(deciding) else registry.DATA_DEPENDENT


def varying(ops: Sequence[Op], inputs: set[str]) -> set[str]:
    """The tensors that depend on the elements of these inputs, and not just on their shapes."""
    data = set(inputs)
    for op in ops:
        if op.kind not in ("Shape", "Size") and not data.isdisjoint(op.reads):
            data.update(filter(None, op.outputs))
    return data


def refusal(body: Graph, outputs: Sequence[str], faults: Faults) -> Error:
    """Every fault, with a count and a node's name, and the outputs that stop before them all."""
    groups: dict[tuple[str, str], list[str]] = {}
    for inner in faults.values():
        for op, reason in inner:
            groups.setdefault((op.kind, reason), []).append(op.name)
    lines = ["it holds ops that cannot be compiled:"]
    for (kind, reason), names in groups.items():
        count = "1 node," if len(names) == 1 else f"{len(names)} nodes, such as"
        lines.append(f'  {kind} ({count} "{names[0]}"): {reason}')
    if cut := _cut(body, outputs, faults):
        listed = json.dumps(cut, ensure_ascii=False)
        lines.append(f"To compile the part before them, pass outputs={listed}")
    else:
        lines.append("Nothing is computed before them, so no part can be compiled alone.")
    return Error("\n".join(lines))


def _cut(body: Graph, outputs: Sequence[str], faults: Faults) -> list[str]:
    """The computed tensors that the lost part reads, and the outputs that are not lost."""
    ops = body.needed(outputs)
    data = varying(ops, set(body.inputs)).difference(body.inputs)
    lost: set[str] = set()
    for op in ops:
        if op in faults or not lost.isdisjoint(op.reads):
            lost.update(filter(None, op.outputs))
    edge: dict[str, None] = {}
    for op in reversed(ops):
        # A sequence cannot be an output, so the cut moves up to the tensors that it holds.
        if op.kind in MAKES_SEQUENCE and any(name in edge for name in op.outputs):
            lost.update(op.outputs)
        if not lost.isdisjoint(op.outputs):
            edge |= dict.fromkeys(name for name in reversed(op.reads) if name in data)
    return [name for name in dict.fromkeys([*outputs, *reversed(edge)]) if name not in lost]
