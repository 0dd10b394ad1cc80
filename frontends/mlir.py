"""Stepwell's own text: parsing any stage, and a module at the graph stage as a `Source`."""

import bisect
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from xdsl.context import Context
from xdsl.dialects import affine, func
from xdsl.dialects.builtin import (
    AffineMapAttr,
    FileLineColLoc,
    IntAttr,
    IntegerType,
    ModuleOp,
    StringAttr,
)
from xdsl.ir import Block, Operation, SSAValue, TypeAttribute
from xdsl.ir.affine import AffineExpr
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind, StringLiteral

from .. import limits
from ..dialects import flow, graph, signature
from ..dialects.element import dtype_of, shape_of
from ..dialects.plan import main_function
from ..dialects.syntax import MALFORMED
from ..errors import Error, require
from . import weights
from .builder.recording import Input, Recording, bound_sizes
from .builder.steps import AnyStep, Body, Flow, Reference, Step
from .source import Source

_STRING = r'"(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9a-fA-F]{2})*+"'
_MARKS = re.compile(rf'{_STRING}|//.*|["(\[{{}}\])]')
_FORMAT = re.compile(rf'[{{,]\s*"?{signature.FORMAT_ATTRIBUTE}"?\s*=\s*(\w{{1,20}})')
_MESSAGE_WIDTH = 400
_WIDEST_INTEGER = 2**24 - 1  # As in MLIR.
_AFFINE_ACCESSES = affine.LoadOp, affine.VectorLoadOp, affine.StoreOp, affine.VectorStoreOp


def contents(file: BinaryIO, label: str) -> bytes:
    """What to `decode`. A file past the limit is not read, and a pipe only just past it."""
    if file.seekable():
        start = file.tell()
        _check_length(file.seek(0, io.SEEK_END) - start, label)
        file.seek(start)
    return file.read(limits.MAX_TEXT_BYTES + 1)


def _check_length(length: int, label: str) -> None:
    if length > limits.MAX_TEXT_BYTES:
        raise Error(f"{label} is longer than the limit of {limits.MAX_TEXT_BYTES >> 20} MiB")


def decode(data: bytes, label: str) -> str:
    """The text of a file, if it is within the limits."""
    _check_length(len(data), label)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise Error(
            f"{label} is not UTF-8 text, at byte {error.start}. Save it as UTF-8."
        ) from None
    depth = 0
    for mark in _MARKS.finditer(text):
        depth += (mark[0] in "([{") - (mark[0] in "}])")
        if mark[0] == '"':  # xDSL's lexer takes exponential time to find this out.
            fault = "a string is not closed, or has an unknown escape"
        elif depth > limits.MAX_NESTING:
            fault = f"brackets nest more than {limits.MAX_NESTING} deep"
        else:
            continue
        line = text.count("\n", 0, mark.start()) + 1
        raise Error(f"{label}:{line}: {fault}")
    return text


class _Parser(Parser):
    def __init__(self, context: Context, text: str, label: str) -> None:
        super().__init__(context, text, label)
        self._label = StringAttr(label)
        self._line_ends = [found.start() for found in re.finditer("\n", text)]

    def parse_operation(self) -> Operation:
        """Each op keeps its line, for the verifier's messages."""
        line = bisect.bisect_left(self._line_ends, self.pos) + 1
        op = super().parse_operation()
        op.location = FileLineColLoc(self._label, IntAttr(line), IntAttr(1))
        if isinstance(op, _AFFINE_ACCESSES):  # In MLIR, `%x[%i]` has a dimension; in xDSL a symbol.
            old, count = op.map.data, len(op.indices)
            indices = [AffineExpr.dimension(position) for position in range(count)]
            new = old.replace_dims_and_symbols(
                indices[: old.num_dims], indices[old.num_dims :], count, 0
            )
            op.map = AffineMapAttr(new)
        return op

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        """xDSL takes any width, and later works out 2 to that power."""
        found = super()._parse_optional_integer_or_float_type()
        if isinstance(found, IntegerType) and found.width.data > _WIDEST_INTEGER:
            self.raise_error(f"an integer has at most {_WIDEST_INTEGER} bits")
        return found

    def parse_optional_str_literal(self) -> str | None:
        """xDSL prints a name such as "größe" with escapes, and would read that back as bytes."""
        token = self._current_token
        if token.kind is MLIRTokenKind.BYTES_LIT:
            with suppress(UnicodeDecodeError):
                text = StringLiteral.from_span(token.span).bytes_contents.decode()
                self._consume_token()
                return text
        return super().parse_optional_str_literal()


def parse(text: str, label: str, context: Context) -> ModuleOp:
    """A module at any stage, not verified yet. Raises `ParseError` or `Error`."""
    if stated := _FORMAT.search(text):  # Before parsing: a newer format may have new syntax.
        _check_format(stated[1], label)
    parser = _Parser(context, "", label)
    try:
        parser = _Parser(context, text, label)
        return parser.parse_module()
    except RecursionError:
        parser.raise_error("this is nested too deeply")
    except (Error, *MALFORMED) as error:
        parser.raise_error(str(error) or "this is malformed")


def check_format(module: ModuleOp, label: str) -> None:
    if version := module.attributes.get(signature.FORMAT_ATTRIBUTE):
        _check_format(str(version).split(" : ")[0], label)


def _check_format(version: str, label: str) -> None:
    if version not in map(str, range(1, signature.FORMAT + 1)):
        raise Error(
            f"{label} has format {version}, and this version reads up to {signature.FORMAT}. "
            "Upgrade Stepwell."
        )


def read(data: bytes, path: Path | None, context: Context) -> ModuleOp:
    """A module, not verified yet, with the weights from beside `path`."""
    label = str(path or "the model")
    try:
        module = parse(decode(data, label), label, context)
    except ParseError as error:
        raise Error(explain(error)) from None
    except DiagnosticException as error:
        raise Error(f"{label}: {str(error)[:_MESSAGE_WIDTH]}") from None
    if missing := [constant for constant in weights.constants(module) if not constant.is_loaded]:
        if path is None:
            raise Error("this text keeps its weights in a file beside it. Pass its path instead.")
        if (stored := weights.find(path)) is None:
            raise Error(f"{path} needs its weights, but there is no {weights.beside(path)}")
        weights.load(stored, missing)
    return module


class _PortablePrinter(Printer):
    """Our own ops in the generic form, which `mlir-opt` reads without knowing their dialects."""

    def print_op(self, op: Operation) -> None:
        self.print_generic_format = op.dialect_name() in ("scalar", "plan", "llvmx")
        super().print_op(op)


def printed(module: ModuleOp) -> str:
    """From the affine stage down, the text is for upstream's tools too."""
    stream = io.StringIO()
    is_upstream = any(op.dialect_name() in ("affine", "scf", "llvm") for op in module.walk())
    (_PortablePrinter if is_upstream else Printer)(stream).print_op(module)
    return f"{stream.getvalue()}\n"


def explain(error: ParseError) -> str:
    """`file:line:column: message`, and the line."""
    place = error.span.get_location()
    line = error.span.print_with_context().split("\n")[1].strip()
    return f"{place}: {error.msg[:_MESSAGE_WIDTH]}\n    {line[:_MESSAGE_WIDTH]}".rstrip()


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Errors raised inside name the file, once."""
    try:
        yield
    except Error as error:
        if label not in str(error):
            error.args = (f"{label}: {error}",)
        raise


@dataclass(frozen=True, eq=False)
class _NamedRecording(Recording):
    """Its `results` are all the tensors that have a name. By default it gives only `returned`."""

    returned: tuple[str, ...] = ()

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.returned


def as_source(module: ModuleOp, label: str) -> Source:
    """A verified module at the graph stage. It is copied, and never changed."""
    inputs, outputs = signature.named_inputs(module), signature.named_outputs(module)
    require(len(dict(inputs)) == len(inputs), "two inputs have the same name")
    require(len(dict(outputs)) == len(set(outputs)), "two outputs have the same name")
    variables = tuple(Input(name, shape_of(v.type), dtype_of(v.type)) for name, v in inputs)
    steps, places = _steps(main_function(module).body.block, [name for name, _ in inputs])
    hints = Counter(value.name_hint for value in places)
    hinted = [(v.name_hint, v) for v in places if v.name_hint and hints[v.name_hint] == 1]
    named = {name: places[value] for name, value in (*hinted, *inputs, *outputs)}
    sizes = bound_sizes(variables, steps, signature.open_sizes(module))
    precision, returned = signature.precision(module), tuple(name for name, _ in outputs)
    return _NamedRecording(variables, steps, named, sizes, label, precision, returned)


def _steps(
    block: Block, arguments: Sequence[str | int]
) -> tuple[tuple[AnyStep, ...], dict[SSAValue, Reference]]:
    steps: list[AnyStep] = [*arguments]
    places: dict[SSAValue, Reference] = {value: (value.index, 0) for value in block.args}
    for op in block.ops:
        operands = tuple(places[operand] for operand in op.operands)
        places |= {result: (len(steps), result.index) for result in op.results}
        if isinstance(op, graph.ConstantOp):
            steps.append(op.value.data)
        elif isinstance(op, graph.GraphOp):
            name, home = op.DEFINITION.name, op.DEFINITION.body.__module__
            steps.append(Step(name, home, operands, op.attrs, op.source.data))
        elif isinstance(op, flow.FlowOp):
            shapes = tuple(map(shape_of, op.result_types))
            steps.append(Flow(op.header, operands, shapes, tuple(map(body_of, op.blocks))))
        elif not isinstance(op, func.ReturnOp | flow.YieldOp):
            raise Error(f"@main holds {op.name}, which is not a graph op")
    return tuple(steps), places


def body_of(block: Block) -> Body:
    """The steps of a region."""
    (steps, places), last = _steps(block, range(len(block.args))), flow.yield_of(block)
    return Body(steps, tuple(places[operand] for operand in last.operands), last.ending)
