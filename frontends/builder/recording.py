"""Builder expressions as a `Source`: a flat list of steps, which pickles at any depth."""

import contextlib
import importlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...dialects import graph
from ...dialects.array import Constant
from ...dialects.graph import Definition, Value
from ...dialects.graph.value import DEFINITIONS, Node, post_order
from ...errors import Error, require
from ..source import Declared, Source
from .calls import OpenVar

# Which step, and which of its results.
Reference = tuple[int, int]


@dataclass(frozen=True)
class Step:
    """One op. `module` is where its body was written."""

    op: str
    module: str
    operands: tuple[Reference, ...]
    attributes: dict[str, Any]
    source: str

    def definition(self) -> Definition:
        if self.op not in DEFINITIONS:
            with contextlib.suppress(ImportError):  # As pickle finds a class.
                importlib.import_module(self.module)
        if self.op not in DEFINITIONS:
            raise Error(f"the model uses the op {self.op}. Import the file that defines it first.")
        return DEFINITIONS[self.op]


@dataclass(frozen=True, eq=False)
class Recording:
    inputs: tuple[Declared, ...]
    steps: tuple[Step | Constant | str, ...]
    results: dict[str, Reference]
    label: str = "the expression"

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.results)

    def check(self, outputs: Sequence[str]) -> None:
        for name in outputs:
            known = ", ".join(self.results)
            require(name in self.results, f'{self.label} has no output "{name}". It has: {known}.')

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        made: list[Sequence[Value]] = []
        for step in self.steps:
            if isinstance(step, str):
                made.append([feeds[step]])
            elif isinstance(step, Constant):
                made.append([Value(step.shape, step.dtype, constant=step)])
            else:
                operands = [made[i][position] for i, position in step.operands]
                with graph.source(step.source):
                    made.append(step.definition().results(*operands, **step.attributes))
        return [made[i][position] for i, position in (self.results[name] for name in outputs)]


def as_source(outputs: Value | Sequence[Value] | Mapping[str, Value]) -> Source:
    """Inputs stand in the order in which `var` made them.

    Outputs are `output0`, `output1` and so on, unless a mapping names them.
    """
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, Sequence) else [outputs]
        outputs = {f"output{i}": value for i, value in enumerate(listed)}
    require(outputs, "there are no expressions to compile")
    for name, given in outputs.items():
        require(isinstance(name, str), f"an output's name must be text, not {name!r}")
        kind = "an input with no shape" if isinstance(given, OpenVar) else type(given).__name__
        require(isinstance(given, Value), f"{name} must be an expression, not {kind}")

    steps: list[Step | Constant | str] = []
    numbers: dict[Node | Value, int] = {}
    inputs = []

    def reference(value: Value) -> Reference:
        return (numbers[value], 0) if value.node is None else (numbers[value.node], value.position)

    for value in post_order(outputs.values()):
        node = value.node
        if node in numbers:
            continue
        numbers[value if node is None else node] = len(steps)
        if node is not None:
            name, module = node.definition.name, node.definition.body.__module__
            operands = tuple(map(reference, node.operands))
            steps.append(Step(name, module, operands, node.attributes, node.source))
        elif value.constant is not None:
            steps.append(value.constant)
        elif value.name is not None:
            steps.append(value.name)
            inputs.append(value)
        else:
            raise Error("a value that a pass took from the IR cannot be compiled on its own")

    for name, count in Counter(str(value.name) for value in inputs).items():
        advice = "Make it once with `var` and use it again, or give each its own name."
        require(count == 1, f'{count} different inputs are named "{name}". {advice}')
    inputs.sort(key=lambda value: value.position)
    declared = tuple(Declared(str(value.name), value.shape, value.dtype) for value in inputs)
    return Recording(declared, tuple(steps), {n: reference(v) for n, v in outputs.items()})
