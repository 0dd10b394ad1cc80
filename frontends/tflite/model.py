"""A `.tflite` file as a `Source`: its inputs and outputs, and what it cannot be compiled for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...dialects.element import DTYPES
from ...dialects.graph import Value, numeric
from ...errors import Error, require
from ...runtime.feeds import quoted
from ...runtime.model import TensorSpec
from .. import detect
from ..common.walk import Walk, unsupported
from ..contents import Contents, Listed, Stored
from ..source import Declared, Source, named
from . import structure
from .conversion import OPS, STEPPING, Conversion, needed_by, variable_name, with_subgraphs
from .custom import FLEX
from .structure import DAMAGED, File, Operator, Signature, Tensor

NEXT = ".next"
# The custom ops that stand for a whole network, compiled for another machine.
_ACCELERATORS = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "an Ethos-U"}


@dataclass(frozen=True, eq=False, repr=False)
class LiteModel:
    """Each of its `states` is one more input, and under its name with `NEXT` one more output."""

    label: str
    file: File
    entry: Signature
    states: dict[str, Tensor]
    precision: str = "float32"

    @property
    def inputs(self) -> tuple[Declared, ...]:
        ports = self.entry.inputs | self.states
        return tuple(Declared(n, t.shape, t.dtype) for n, t in ports.items() if t.dtype in DTYPES)

    @property
    def output_names(self) -> tuple[str, ...]:
        return (*self.entry.outputs, *(name + NEXT for name in self.states))

    def _tensors(self, outputs: Sequence[str]) -> dict[str, Tensor]:
        """Those of these outputs that are no states."""
        known = {tensor.name: tensor for tensor in self.entry.subgraph.tensors} | self.entry.outputs
        for name in outputs:
            own = f"Its own outputs are: {quoted(self.output_names)}."
            require(name in known or name in self.output_names, f'it has no tensor "{name}". {own}')
        return {name: known[name] for name in outputs if name in known}

    def contents(self) -> Contents:
        main, outputs = self.entry.subgraph, self.entry.outputs
        with named(self.label):
            needed = set(with_subgraphs(self.file, needed_by(main, outputs.values())))
        graphs = [g for g in self.file.subgraphs if g is main or not needed.isdisjoint(g.operators)]

        def listed(op: Operator, is_main: bool) -> Listed:
            refusal = f"{what} is not supported" if op in needed and (what := _refused(op)) else ""
            sides = (op.inputs, op.outputs) if is_main else ((), ())
            return Listed(op.name, op.kind, refusal, *((*(x.name for x in s if x),) for s in sides))

        tensors = (tensor for graph in graphs for tensor in graph.tensors)
        return Contents(
            "TFLite",
            tuple(listed(op, graph is main) for graph in graphs for op in graph.operators),
            tuple(Stored(x.constant, x.stored_type) for x in tensors if x.constant is not None),
            tuple(
                TensorSpec.of(n, x.shape, x.dtype) for n, x in outputs.items() if x.dtype in DTYPES
            ),
        )

    def check(self, outputs: Sequence[str]) -> None:
        with named(self.label):
            wanted = self._tensors(outputs)
            ops = [*with_subgraphs(self.file, needed_by(self.entry.subgraph, wanted.values()))]
            for op in (op for op in ops if op.kind in _ACCELERATORS):
                raise Error(
                    f'it is compiled for {_ACCELERATORS[op.kind]} (its op "{op.kind}"), and holds '
                    "no layers for a CPU. Use the file that was given to that compiler."
                )
            if refused := [(what, op.name) for op in ops if (what := _refused(op))]:
                advice = "Name earlier tensors in `outputs` to compile the part before them."
                raise Error(f"{unsupported(refused)} {advice}")
            for name, tensor in wanted.items():
                lacks = f'the output "{name}" is {tensor.dtype}, which is not supported'
                require(tensor.dtype in DTYPES, lacks)

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        self.check(outputs)
        entry, conversion = self.entry, Conversion(self.file, Walk(feeds.values()))
        with named(self.label):
            wanted = self._tensors(outputs)
            conversion.initialise(entry.subgraph)
            first = dict(conversion.variables)
            for name in self.states:
                conversion.variables[name] = _relative(feeds[name], first.get(name))
            given = {tensor: feeds[name] for name, tensor in entry.inputs.items() if name in feeds}
            values = conversion.run(entry.subgraph, given, [*wanted.values()])
            found = dict(zip(wanted, values, strict=True))
            for name in self.states:
                found[name + NEXT] = _relative(conversion.variables[name], first.get(name))
        return [found[name] for name in outputs]


def _relative(value: Value, first: Value | None) -> Value:
    """A state passes as the bits in which it differs from its first value, so zeros start it."""
    if first is None or (first.constant is not None and not first.constant.array.any()):
        return value
    bits = value.dtype.replace("float", "int")
    own, other = (numeric.bitcast(x, dtype=bits) for x in (value, first))
    return numeric.bitcast(own ^ other, dtype=value.dtype)


def _refused(op: Operator) -> str | None:
    """What an op is, if it cannot be compiled."""
    if op.kind not in OPS:
        if op.kind.startswith(FLEX):
            return f"TensorFlow's op {op.kind}"
        return op.kind if op.custom is None else f"the custom op {op.kind}"
    is_complex = op.kind in ("RFFT2D", "COMPLEX_ABS", "REAL", "IMAG", "RESHAPE", "SQUEEZE")
    takes_lists = op.kind in ("IF", "WHILE") or op.kind.startswith(f"{FLEX}TensorList")
    usable = (*DTYPES, "resource", *["complex64"] * is_complex, *["variant"] * takes_lists)
    lacking = [x.dtype for x in (*op.inputs, *op.outputs) if x and x.dtype not in usable]
    return f"{op.kind} of {lacking[0]}" if lacking else None


def _states(file: File, entry: Signature) -> Iterator[tuple[str, Tensor]]:
    """The variables that can change and that a call may read before it assigns them.

    Each comes with a tensor of its type.
    """
    ops = needed_by(entry.subgraph, entry.outputs.values())
    handles = (op for op in with_subgraphs(file, ops) if op.kind == "VAR_HANDLE")
    names = {tensor: variable_name(op) for op in handles for tensor in op.outputs}
    read, changed = dict[str, Tensor](), set[str]()
    for outer in (op for op in ops if op.kind != "CALL_ONCE"):
        for op in with_subgraphs(file, [outer]):
            name = names.get(op.inputs[0]) if op.inputs and op.inputs[0] else None
            if name and op.kind == "READ_VARIABLE" and op.outputs and name not in changed:
                read.setdefault(name, op.outputs[0])
            elif name and op.kind == "ASSIGN_VARIABLE":
                changed.add(name)
            elif op.kind in STEPPING:
                yield from ((x.name, x) for x in op.inputs if x and x.is_state)
    changed.update(_changing(file))
    yield from ((name, tensor) for name, tensor in read.items() if name in changed)


def _changing(file: File) -> Iterator[str]:
    """The variables that any subgraph but an initialiser assigns, or hands to another."""
    ops = (op for graph in file.subgraphs for op in graph.operators)
    initialisers = {op.options.get("init_subgraph_index") for op in ops if op.kind == "CALL_ONCE"}
    for number, graph in enumerate(file.subgraphs):
        if number in initialisers:
            continue
        used = {x for op in graph.operators if op.kind != "READ_VARIABLE" for x in op.inputs}
        for op in graph.operators:
            if op.kind == "VAR_HANDLE" and not used.isdisjoint(op.outputs):
                yield variable_name(op)


def read(model: Any, label: str | None = None, signature: str | None = None) -> Source:
    """Read a path or bytes. With no `signature`, the model is the file's first subgraph."""
    if isinstance(model, str | os.PathLike):
        with detect.opened(Path(model)) as stream:
            label, model = label or os.fspath(model), stream.read()
    with named(label := label or "the TFLite model"):
        kind = type(model).__name__
        is_bytes = isinstance(model, bytes | bytearray | memoryview)
        require(is_bytes, f"a path or bytes are needed, not a {kind}")
        file = structure.parse(bytes(model) if isinstance(model, bytearray) else model)
        graph = file.subgraphs[0]
        entry = Signature(
            graph, *({x.name: x for x in side} for side in (graph.inputs, graph.outputs))
        )
        if signature is not None:
            lacks = f'it has no signature "{signature}". It has: {quoted(file.signatures)}.'
            require(signature in file.signatures, lacks)
            entry = file.signatures[signature]
        require(entry.outputs, f"it has no outputs. {DAMAGED}")
        states = {name: x for name, x in _states(file, entry) if x.dtype in DTYPES}
        require(states.keys().isdisjoint(entry.inputs), "a variable has the name of an input")
        return LiteModel(label, file, entry, states)
