"""The table of converters, keyed by domain, op and the version from which each holds."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx

from ...errors import Error, require
from .structure import Graph, Op, Reference, domain_name
from .weights import Weight

# The last opset whose meanings the converters were written from.
NEWEST_OPSET = 29
DATA_DEPENDENT = "its output's shape depends on the data"

_MACHINE_LEARNING = "ai.onnx.ml"

_Body = TypeVar("_Body", bound=Callable[..., Any])
_Parameter = inspect.Parameter
_ATTRIBUTE_TYPES = {"INT": int, "FLOAT": float, "STRING": str, "GRAPH": Graph, "TENSOR": Weight}


@dataclass(frozen=True)
class Converter:
    body: Callable[..., Any]
    since: int
    static: tuple[int, ...]
    refuse: Callable[[Mapping[str, Any]], str | None] | None

    @functools.cached_property
    def parameters(self) -> list[_Parameter]:
        """Those after the node."""
        return list(inspect.signature(self.body).parameters.values())[1:]

    def check_inputs(self, given: Sequence[object]) -> None:
        """`given` has None for an input that is left out, but never at its end."""
        positional = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        named = [p for p in self.parameters if p.kind in positional]
        if len(given) > len(named) and all(p.kind != p.VAR_POSITIONAL for p in self.parameters):
            raise Error(f"it has {len(given)} inputs, but at most {len(named)} are supported")
        for i, parameter in enumerate(named):
            if parameter.default is parameter.empty and (i >= len(given) or given[i] is None):
                raise Error(f"its input {i} ({parameter.name}) is missing")

    def check_attributes(self, given: Mapping[str, Any]) -> None:
        known = {p.name: p for p in self.parameters if p.kind is p.KEYWORD_ONLY}
        if all(p.kind != p.VAR_KEYWORD for p in self.parameters):
            for name in given:
                require(name in known, f'its attribute "{name}" is not supported')
        for name, parameter in known.items():
            missing = parameter.default is parameter.empty and name not in given
            require(not missing, f'its attribute "{name}" is missing')
        settled = {name: value for name, value in given.items() if not isinstance(value, Reference)}
        if self.refuse and (reason := self.refuse(settled)):
            raise Error(reason)


CONVERTERS: dict[tuple[str, str], dict[int, Converter]] = {}
# Why ops that we know of have no converter, by domain and op. "*" is every op of a domain.
REASONS: dict[tuple[str, str], str] = {}
# Domains whose exporters write ops without importing an opset. That means version 1.
UNDECLARED_DOMAINS: set[str] = set()


def converter(
    op: str,
    *,
    domain: str = "",
    since: int = 1,
    static: Sequence[int] = (),
    refuse: Callable[[Mapping[str, Any]], str | None] | None = None,
) -> Callable[[_Body], _Body]:
    """Register how an ONNX op becomes graph ops, from version `since` of its domain on.

        @converter("Scale", domain="org.example")
        def scale(node, data, bias=None, *, factor=1.0):
            return data * factor if bias is None else data * factor + bias

    After the `Node`, positional parameters are the inputs, as graph values, and keyword-only ones
    are the attributes. A node with any other attribute is refused. The function returns a value
    for each output, and raises `stepwell.Error` for what does not fit.

    Two options refuse a node before any shapes are known: `static` lists inputs that decide the
    result's shape by their data, and so must be constant; `refuse(attributes)` may give a reason.
    Registering the same op and version again replaces the earlier converter.
    """

    def register(body: _Body) -> _Body:
        versions = CONVERTERS.setdefault((domain_name(domain), op), {})
        versions[since] = Converter(body, since, tuple(static), refuse)
        return body

    return register


microsoft = functools.partial(converter, domain="com.microsoft")
machine_learning = functools.partial(converter, domain=_MACHINE_LEARNING)


def convert_each(table: Mapping[str, Any], body: Callable[..., Any], *, since: int = 1) -> None:
    """Register `body(meaning, node, ...)` for each op of a table from names to meanings."""
    for op, meaning in table.items():
        converter(op, since=since)(functools.partial(body, meaning))


def sharing_attributes(other: Callable[..., Any]) -> Callable[[_Body], _Body]:
    """Declare that a converter's last parameter, `**attributes`, takes just those of `other`."""

    def declare(body: _Body) -> _Body:
        *own, _ = inspect.signature(body).parameters.values()
        theirs = inspect.signature(other).parameters.values()
        shared = [parameter for parameter in theirs if parameter.kind is parameter.KEYWORD_ONLY]
        vars(body)["__signature__"] = inspect.Signature([*own, *shared])
        return body

    return declare


@functools.cache
def schema_of(op_type: str, version: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """What the standard says of one of its ops, in an opset."""
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


@functools.cache
def _attributes_of(op_type: str, version: int, domain: str) -> dict[str, Any]:
    schema = schema_of(op_type, version, domain)
    return schema.attributes if schema else {}


def find(op: Op, opsets: Mapping[str, int], attributes: Mapping[str, Any]) -> Converter:
    """The converter for a node with these attributes, or an `Error` that says why there is none."""
    versions = CONVERTERS.get((op.domain, op.type))
    if not versions:
        reason = REASONS.get((op.domain, op.type)) or REASONS.get((op.domain, "*"))
        raise Error(reason or "no converter is registered; see stepwell.extend.onnx_op")
    opsets = {**dict.fromkeys(UNDECLARED_DOMAINS, 1), **opsets}
    require(op.domain in opsets, f'the model imports no opset of "{op.domain or "ai.onnx"}"')
    version = opsets[op.domain]
    since = max((start for start in versions if start <= version), default=None)
    if since is None:
        raise Error(
            f"opset {version} is older than {min(versions)}, the first that is supported; "
            "convert the model with onnx.version_converter"
        )
    found = versions[since]
    if not op.domain:
        _check_standard(op, version, since, attributes)
    elif op.domain == _MACHINE_LEARNING and schema_of(op.type, version, op.domain):
        _check_declared(op, version, attributes)
    found.check_attributes(attributes)
    return found


def _check_standard(op: Op, version: int, since: int, attributes: Mapping[str, Any]) -> None:
    schema = schema_of(op.type, version)
    changed = schema.since_version if schema else 0
    if version > onnx.defs.onnx_opset_version():
        schema, changed = None, version
    if changed > max(NEWEST_OPSET, since):
        raise Error(f"its meaning in opset {version} is unknown; export with opset {NEWEST_OPSET}")
    if schema is None:
        return
    most = schema.max_input
    require(not any(op.inputs[most:]), f"in opset {version} it takes at most {most} inputs")
    _check_declared(op, version, attributes)


def _check_declared(op: Op, version: int, attributes: Mapping[str, Any]) -> None:
    declared = _attributes_of(op.type, version, op.domain)
    for name, attribute in declared.items():
        require(name in attributes or not attribute.required, f'its attribute "{name}" is missing')
    for name, value in attributes.items():
        require(name in declared, f'in opset {version} it has no attribute "{name}"')
        kind = declared[name].type.name
        is_list = isinstance(value, tuple)
        items = value[:1] if is_list else [value]  # A list has one type.
        wanted = _ATTRIBUTE_TYPES.get(kind.removesuffix("S"), object)
        fits = is_list == kind.endswith("S") and all(isinstance(item, wanted) for item in items)
        require(fits or isinstance(value, Reference), f'its attribute "{name}" must be {kind}')
