"""Running the converters over a subgraph, with its branches, loops and variables."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dialects.element import DTYPES, SIGNED
from ...dialects.graph import Value, const
from ...dialects.graph.measuring import is_in_region
from ...errors import Error, require
from ..common.arranging import broadcast_to
from ..common.walk import Walk
from . import arithmetic, custom, detection, layers, recurrent, shaping  # noqa: F401
from .converter import CONVERTERS, Op
from .structure import DAMAGED, File, Operator, Subgraph, Tensor

# The options that name the subgraphs of each op that has any.
_CALLED = {
    "CALL_ONCE": ["init_subgraph_index"],
    "IF": ["then_subgraph_index", "else_subgraph_index"],
    "STABLEHLO_COMPOSITE": ["decomposition_subgraph_index"],
    "WHILE": ["cond_subgraph_index", "body_subgraph_index"],
}
_EFFECTS = "ASSIGN_VARIABLE", "CALL_ONCE"
# These take one step in each call, and so their state must go from call to call.
STEPPING = "LSTM", "RNN"
OPS = {*CONVERTERS, *_CALLED, "ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE"}


def needed_by(graph: Subgraph, results: Iterable[Tensor]) -> list[Operator]:
    """In the file's order, with all that change a variable."""
    wanted, needed = set[Tensor | None](results), []
    for op in reversed(graph.operators):
        if op.kind in (*_EFFECTS, *STEPPING) or not wanted.isdisjoint(op.outputs):
            wanted.update(op.inputs)
            needed.append(op)
    return needed[::-1]


def called_by(file: File, op: Operator) -> list[Subgraph]:
    numbers = [op.options.get(option, -1) for option in _CALLED.get(op.kind, ())]
    exist = all(0 <= number < len(file.subgraphs) for number in numbers)
    require(exist, f'"{op.name}" ({op.kind}) names a subgraph that does not exist. {DAMAGED}')
    return [file.subgraphs[number] for number in numbers]


def with_subgraphs(file: File, ops: Sequence[Operator]) -> Iterator[Operator]:
    """These, and those of every subgraph that they may run, each once."""
    pending, seen = [ops], set[Subgraph]()
    while pending:
        for op in pending.pop():
            yield op
            for graph in (graph for graph in called_by(file, op) if graph not in seen):
                seen.add(graph)
                pending.append(needed_by(graph, graph.outputs))


def variable_name(handle: Operator) -> str:
    parts = (handle.options.get(option) for option in ("container", "shared_name"))
    return "/".join(filter(None, parts)) or handle.name


class Conversion:
    """`variables` has the value of each so far, by its name."""

    def __init__(self, file: File, walk: Walk) -> None:
        self._file, self._walk = file, walk
        self.variables: dict[str, Value] = {}

    def initialise(self, graph: Subgraph) -> None:
        """Give the variables their first values."""
        for op in (op for op in graph.operators if op.kind == "CALL_ONCE"):
            self._call(called_by(self._file, op)[0], [])

    def run(self, graph: Subgraph, feeds: dict[Tensor, Any], wanted: Sequence[Tensor]) -> list[Any]:
        """A variable's handle is its name."""
        values = dict(feeds)

        def value(tensor: Tensor) -> Any:
            if tensor not in values:
                values[tensor] = self._first_value(tensor)
            return values[tensor]

        def convert(op: Operator) -> Any:
            return self._results(op, [None if x is None else value(x) for x in op.inputs])

        for op in needed_by(graph, wanted):
            results = self._walk.node(op.name, op.kind, partial(convert, op))
            states = [x.name for x in op.inputs if x and x.is_state and op.kind in STEPPING]
            fits = len(results) == len(op.outputs) + len(states)
            require(fits, f'"{op.name}" ({op.kind}) has {len(op.outputs)} results. {DAMAGED}')
            for tensor, result in zip(op.outputs, results, strict=False):
                values[tensor] = _checked(op, tensor, result)
            for name, state in zip(states, results[len(op.outputs) :], strict=True):
                self._assign(name, state)
        return [*map(value, wanted)]

    def _first_value(self, tensor: Tensor) -> Value:
        if tensor.is_state and tensor.dtype in DTYPES:
            zero = np.zeros((), tensor.dtype) if tensor.grid is None else tensor.grid.zero
            shape = [1, tensor.shape[-1] or 0] if tensor.shape else []
            return self.variables.get(tensor.name, broadcast_to(const(zero), shape))
        require(tensor.dtype != "variant", f'the list "{tensor.name}" must be made by an op')
        if tensor.constant is None:
            raise Error(f'nothing computes the tensor "{tensor.name}". {DAMAGED}')
        return Value.holding(tensor.constant)

    def _assign(self, name: str, value: Value) -> None:
        require(not is_in_region(), "a variable cannot be changed inside a branch or a loop")
        self.variables[name] = value

    def _results(self, op: Operator, operands: list[Any]) -> Any:
        walk, graphs = self._walk, called_by(self._file, op)
        match op.kind:
            case "VAR_HANDLE":
                return [variable_name(op)]
            case "READ_VARIABLE":
                is_set = isinstance(operands[0], str) and operands[0] in self.variables
                require(is_set, "its variable has no value yet")
                return self.variables[operands[0]]
            case "ASSIGN_VARIABLE":
                name, value = operands
                require(isinstance(name, str) and isinstance(value, Value), DAMAGED)
                self._assign(name, value)
                return []
            case "CALL_ONCE":
                return []
        while operands and operands[-1] is None:
            operands.pop()
        require(not any(isinstance(x, str) for x in operands), "it is given a variable")
        try:
            match op.kind:
                case "STABLEHLO_COMPOSITE":
                    return self._call(graphs[0], operands)
                case "IF":
                    sides = (partial(self._call, graph, operands[1:]) for graph in graphs)
                    return walk.branch(walk.truth(operands[0]), *sides)
                case "WHILE":
                    test, body = (partial(self._call, graph) for graph in graphs)
                    return walk.loop(operands, lambda own: test(own)[0], body, _strides(graphs[1]))
            return CONVERTERS[op.kind](Op(op, walk), *operands)
        except AttributeError:
            if all(x is not None for x in operands):
                raise
            raise Error(f"one of its inputs is missing. {DAMAGED}") from None

    def _call(self, graph: Subgraph, arguments: Sequence[Value]) -> list[Value]:
        fits = len(arguments) == len(graph.inputs)
        require(fits, f"its subgraph takes {len(graph.inputs)} inputs, not {len(arguments)}")
        with self._walk.nested():
            results = self.run(
                graph, dict(zip(graph.inputs, arguments, strict=True)), graph.outputs
            )
        require(all(isinstance(result, Value) for result in results), "it gives a variable")
        return results


def _checked(op: Operator, tensor: Tensor, result: Any) -> Any:
    own = result.dtype if isinstance(result, Value) else "resource"
    # A complex number is a pair of floats here, and a list is a tensor of its items.
    stated = {"complex64": "float32", "variant": own}.get(tensor.dtype, tensor.dtype)
    misfit = f'"{op.name}" ({op.kind}) gives {own}, but "{tensor.name}" is {tensor.dtype}'
    require(own == stated, f"{misfit}. That form of the op is not supported.")
    return result


def _strides(body: Subgraph) -> dict[int, int]:
    """What a loop's body adds to each of its values, where that is all that it does to one."""
    sums = {op.outputs[0]: op for op in body.operators if op.kind == "ADD" and op.outputs}
    found = {}
    for place, (own, result) in enumerate(zip(body.inputs, body.outputs, strict=False)):
        op = sums.get(result)
        if result is own:
            found[place] = 0
        elif op and own.dtype in SIGNED and own.grid is None and len(op.inputs) == 2:
            (step, *others) = [x and x.constant for x in op.inputs if x is not own] or [None]
            is_plain = op.options.get("fused_activation_function", "NONE") == "NONE"
            if is_plain and step and not others and step.shape in ((), (1,) * len(own.shape)):
                found[place] = int(step.array.item())
    return found
