"""`tvm.relay.frontend`. Weights stay inside the module, so the returned params are empty."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from ....dialects.element import dtype_name
from ....dialects.graph import Value, var
from ....dialects.graph.value import post_order
from ....errors import Error, require
from ....frontends.builder.variables import open_shape
from ....frontends.imported import as_graph
from ....frontends.source import Source
from ....locks import LOCK
from ..ir import IRModule
from ..ir.expr import Function, Tuple
from ..names import lacking, unsupported
from .compiling import PRECISION

__getattr__ = lacking(__name__, {"common": "relay.inference"})

Shapes = Mapping[str, Sequence[Any]] | None
Imported = tuple[IRModule, dict[str, Any]]


def from_onnx(
    model: Any,
    shape: Shapes = None,
    dtype: Any = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
    export_node_renamed_model_path: str | None = None,
) -> Imported:
    """The file says its own types and opset. One `dtype` for all is for inputs that lack one."""
    _refuse(
        convert_config=convert_config, export_node_renamed_model_path=export_node_renamed_model_path
    )
    source = _read("onnx", model)
    own = getattr(source, "opsets", {}).get("", opset)
    require(opset in (None, own), f"{source.label} has opset {own}, not {opset}. Leave it out.")
    _require_types(source, dtype if isinstance(dtype, Mapping) else {})
    weights = getattr(source, "graph").weights  # noqa: B009  Older files list these as inputs too.
    names = {each.name for each in source.inputs}
    shapes = {n: s for n, s in _shapes(shape).items() if n in names or n not in weights}
    return _module(source, *_converted(source, shapes))


def from_tensorflow(
    graph: Any,
    layout: str = "NHWC",
    shape: Shapes = None,
    outputs: Sequence[str] | None = None,
    convert_config: Mapping[str, Any] | None = None,
) -> Imported:
    """`layout` was a hint for TVM's kernels. As there, inputs and outputs keep the graph's own."""
    _refuse(convert_config=convert_config)
    source = _read("tensorflow", graph)
    shapes = {name.removesuffix(":0"): extents for name, extents in _shapes(shape).items()}
    inputs, results = _converted(source, shapes, outputs=outputs)
    used = set(post_order(results))
    return _module(source, [each for each in inputs if each in used], results)


def from_tflite(
    model: Any, shape_dict: Shapes = None, dtype_dict: Any = None, op_converter: Any = None
) -> Imported:
    """`model` is a `tflite.Model`, the file's bytes or its path."""
    _refuse(op_converter=op_converter)
    table = getattr(model, "_tab", None)  # A flatbuffer's object is a view of the file's bytes.
    source = _read("tflite", model if table is None else bytes(table.Bytes))
    _require_types(source, dtype_dict or {})
    return _module(source, *_converted(source, _shapes(shape_dict)))


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: Mapping[str, Any] | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    export_renamed_c_graph_path: str | None = None,
    preserve_pytorch_scopes: bool = False,
) -> Imported:
    """Of a TorchScript module, an `nn.Module` or an `ExportedProgram`.

    Each of `input_infos` is `(name, shape)` or `(name, (shape, dtype))`. The options left unread
    bear on the names and the types of params, of which there are none.
    """
    _refuse(
        custom_convert_map=custom_convert_map,
        export_renamed_c_graph_path=export_renamed_c_graph_path,
    )
    require(isinstance(input_infos, list | tuple), "input_infos is a list of (name, shape)")
    infos = [_input_info(each) for each in input_infos]
    if callable(script_module) and not hasattr(script_module, "graph_signature"):
        with LOCK:
            from ....frontends.pytorch.scripts import exported_module

            types = [(shape, dtype) for _, shape, dtype in infos]
            script_module = exported_module(script_module, types, dtype_name(default_dtype))
    source = _read("pytorch", script_module)
    counts = f"{len(source.inputs)} inputs, but input_infos has {len(infos)}"
    require(len(infos) == len(source.inputs), f"{source.label} has {counts}")
    feeds = {
        own.name: var(name, open_shape(name, shape), dtype or own.dtype)
        for own, (name, shape, dtype) in zip(source.inputs, infos, strict=True)
    }
    return _module(source, *_converted(source, {}, feeds))


def _input_info(given: Any) -> tuple[str, list[int | None], str | None]:
    try:
        name, info = given
        is_typed = len(info) == 2 and isinstance(info[1], str)
        shape, dtype = info if is_typed else (info, None)
        require(not any(isinstance(each, Sequence) for each in shape), "a tuple is no input")
        return name, _shapes({name: shape})[name], dtype and dtype_name(dtype)
    except (TypeError, ValueError, Error):
        forms = "(name, shape) or (name, (shape, dtype)), for one tensor"
        raise Error(f"each of input_infos is {forms}; not {given!r}") from None


def _refuse(**arguments: object) -> None:
    for name, given in arguments.items():
        if given:
            advice = "Leave it out. To change what was imported, rewrite the module in a pass."
            raise unsupported(f"The importer's argument `{name}`", advice)


def _read(format_: str, model: Any) -> Source:
    with LOCK:
        source: Source = import_module(f".....frontends.{format_}", __name__).read(model)
    return source


def _shapes(given: Shapes) -> dict[str, Any]:
    """With None for `Any`, and the name for a `te.var`."""

    def extent(each: Any) -> Any:
        is_plain = hasattr(each, "__index__") or isinstance(each, str | float)
        return each if is_plain else getattr(each, "name", None)

    require(isinstance(given, Mapping | None), f"shapes are given by inputs' names, not {given!r}")
    for name, shape in (given or {}).items():
        require(hasattr(shape, "__iter__"), f'the shape of "{name}" is a list, not {shape!r}')
    return {name: [*map(extent, shape)] for name, shape in (given or {}).items()}


def _require_types(source: Source, given: Any) -> None:
    own = {each.name: each.dtype for each in source.inputs}
    for name, dtype in (given if isinstance(given, Mapping) else dict.fromkeys(own, given)).items():
        require(name in own, f'{source.label} has no input "{name}". It has: {", ".join(own)}.')
        said = f'input "{name}" is {own[name]} in the file, and cannot be {dtype}'
        require(dtype_name(dtype) == own[name], f"{source.label}: {said}")


def _converted(
    source: Source,
    shapes: Mapping[str, Any],
    feeds: Mapping[str, Value] | None = None,
    outputs: Sequence[str] | None = None,
) -> tuple[list[Value], list[Value]]:
    with LOCK:
        return as_graph(source, shapes, feeds, outputs)


def _module(source: Source, inputs: Sequence[Value], results: Sequence[Value]) -> Imported:
    _gather_demands(inputs, results)
    body = results[0] if len(results) == 1 else Tuple(results)
    attrs = {} if source.precision == "float32" else {PRECISION: source.precision}
    return IRModule.from_expr(Function(inputs, body, attrs=attrs)), {}


def _gather_demands(inputs: Sequence[Value], results: Sequence[Value]) -> None:
    """What the model demands of its inputs' sizes moves to an input, which no rewrite remakes.

    Only what it demands of extents from data is left to show as a call, on its first result.
    """
    values = [each for each in post_order(results) if each.node is not None]
    demands = {demand.condition: demand for each in values for demand in each.demands}
    for each in values:
        each.demands.clear()
    for condition, demand in demands.items():
        (results if condition.data_symbols else inputs)[0].demands.append(demand)
