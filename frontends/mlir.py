"""Stepwell's own text: parsing any stage, and a module at the graph stage as a `Source`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import SSAValue
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError

from .. import limits
from ..dialects import graph, signature
from ..dialects.array import Constant
from ..dialects.element import dtype_of, shape_of
from ..dialects.graph import Value
from ..dialects.graph.ops import Attributes
from ..dialects.graph.value import DEFINITIONS
from ..dialects.plan import main_function
from ..errors import Error, require
from . import weights
from .source import Declared

_BRACKETS = re.compile(r'"(?:[^"\\\n]|\\.)*+"|//.*|[(\[{}\])]')
_MESSAGE_WIDTH = 400
# xDSL's parser and verifiers assert, index and convert without checking what the text gave them.
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def decode(data: bytes, label: str) -> str:
    """The text of a file, if it is within the limits."""
    if len(data) > limits.MAX_TEXT_BYTES:
        raise Error(f"{label} is longer than the limit of {limits.MAX_TEXT_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(
            f"{label} is not UTF-8 text, at byte {error.start}. Save it as UTF-8."
        ) from None
    depth = 0
    for match in _BRACKETS.finditer(text):
        depth += (match[0] in "([{") - (match[0] in "}])")
        if depth > limits.MAX_NESTING:
            line = text.count("\n", 0, match.start()) + 1
            raise Error(f"{label}:{line}: brackets nest more than {limits.MAX_NESTING} deep")
    return text


def parse(text: str, label: str, context: Context) -> ModuleOp:
    """A module at any stage, not verified yet. Raises `ParseError` or `Error`."""
    parser = Parser(context, "")
    try:
        parser = Parser(context, text, label)
        module = parser.parse_module()
    except RecursionError:
        parser.raise_error("this is nested too deeply")
    except (Error, *_MALFORMED) as error:
        parser.raise_error(str(error) or "this is malformed")
    version = module.attributes.get(signature.FORMAT_ATTRIBUTE)
    number = version.value.data if isinstance(version, IntegerAttr) else None
    if version is not None and (number is None or not 1 <= number <= signature.FORMAT):
        raise Error(
            f"{label} has format {number or version}, and this version reads up to "
            f"{signature.FORMAT}. Upgrade Stepwell."
        )
    return module


def read(data: bytes, path: Path | None, context: Context) -> ModuleOp:
    """A verified module, with the weights from beside `path`."""
    label = str(path or "the model")
    try:
        module = parse(decode(data, label), label, context)
    except ParseError as error:
        raise Error(explain(error)) from None
    except DiagnosticException as error:
        raise Error(f"{label}: {str(error)[:_MESSAGE_WIDTH]}") from None
    verify(module, label)
    if missing := [constant for constant in weights.constants(module) if not constant.is_loaded]:
        if path is None:
            raise Error("this text keeps its weights in a file beside it. Pass its path instead.")
        if not weights.beside(path).exists():
            raise Error(f"{path} needs its weights, but there is no {weights.beside(path)}")
        weights.load(weights.beside(path), missing)
    return module


def explain(error: ParseError) -> str:
    """`file:line:column: message`, and the line."""
    place = error.span.get_location()
    line = error.span.print_with_context().split("\n")[1].strip()
    return f"{place}: {error.msg[:_MESSAGE_WIDTH]}\n    {line[:_MESSAGE_WIDTH]}".rstrip()


def verify(module: ModuleOp, label: str) -> None:
    with labelled(label):
        ops = main_function(module).body.block.ops
        limits.check_node_count(len(ops))
        try:
            module.verify()
        except (DiagnosticException, *_MALFORMED) as error:
            raise Error(str(error)[:_MESSAGE_WIDTH] or "it does not verify") from None
        defined: set[SSAValue] = set(main_function(module).body.block.args)
        for op in ops:
            require(defined.issuperset(op.operands), f"{op.name} reads a value defined after it")
            defined.update(op.results)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Errors raised inside name the file, once."""
    try:
        yield
    except Error as error:
        if label not in str(error):
            error.args = (f"{label}: {error}",)
        raise


@dataclass(frozen=True)
class Step:
    """A graph op. Its operands are numbered: first the inputs, then each step's results."""

    op: str
    operands: tuple[int, ...]
    attributes: Attributes
    source: str


class GraphSource:
    """A module at the graph stage, as a flat list that pickles at any depth."""

    def __init__(self, module: ModuleOp, label: str) -> None:
        self.label = label
        inputs, outputs = signature.named_inputs(module), signature.named_outputs(module)
        self.inputs = tuple(Declared(n, shape_of(v.type), dtype_of(v.type)) for n, v in inputs)
        self.output_names = tuple(name for name, _ in outputs)
        require(len(dict(inputs)) == len(inputs), "two inputs have the same name")
        require(all(dict(outputs)[n] is v for n, v in outputs), "two outputs have the same name")
        static = all(min(shape_of(value.type), default=0) >= 0 for _, value in inputs)
        require(static, "the inputs of @main need static shapes")
        numbers = {value: number for number, (_, value) in enumerate(inputs)}
        self._steps: list[Step | Constant] = []
        for op in main_function(module).body.block.ops:
            if isinstance(op, graph.ConstantOp):
                self._steps.append(op.value.data)
            elif isinstance(op, graph.GraphOp):
                operands = tuple(numbers[operand] for operand in op.operands)
                self._steps.append(Step(op.DEFINITION.name, operands, op.attrs, op.source.data))
            elif not isinstance(op, func.ReturnOp):
                raise Error(f"@main holds {op.name}, which is not a graph op")
            for result in op.results:
                numbers[result] = len(numbers)
        hints = Counter(value.name_hint for value in numbers)
        hinted = {v.name_hint: v for v in numbers if v.name_hint and hints[v.name_hint] == 1}
        self._numbers = {n: numbers[v] for n, v in (*hinted.items(), *inputs, *outputs)}

    def check(self, outputs: Sequence[str]) -> None:
        for name in outputs:
            if name not in self._numbers:
                known = ", ".join(f'"{known}"' for known in list(self._numbers)[-20:])
                raise Error(f'{self.label} has no tensor "{name}". Some that it has: {known}.')

    def convert(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        values = [feeds[declared.name] for declared in self.inputs]
        for step in self._steps:
            if isinstance(step, Constant):
                values.append(Value(step.shape, step.dtype, constant=step))
                continue
            require(step.op in DEFINITIONS, f"graph.{step.op} is unknown. Import what defines it.")
            operands = [values[number] for number in step.operands]
            with graph.source(step.source):
                values += DEFINITIONS[step.op].results(*operands, **step.attributes)
        return [values[self._numbers[name]] for name in outputs]
